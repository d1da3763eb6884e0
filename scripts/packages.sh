# shellcheck shell=bash
# Sourced by the other scripts: which Debian packages are needed, and installing the missing ones.

# shellcheck disable=SC2034 # used by the scripts that source this
{
    BUILD_PACKAGES=(build-essential cmake libclang-dev libibverbs-dev ibverbs-providers pkg-config python3)
    LAB_PACKAGES=(qemu-system-x86 busybox-static iproute2 xz-utils debian-archive-keyring)
}

install_packages() {
    if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
        echo "This is not Debian. If a step fails, install your system's equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "As root, run: apt-get install ${missing[*]}" >&2
            return 2
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq || echo "Some package lists could not be updated; going on." >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}
