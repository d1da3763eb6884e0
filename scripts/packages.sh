# shellcheck shell=bash
# Sourced by the other scripts: which packages are needed, and installing the missing ones.

# shellcheck disable=SC2034 # used by the scripts that source this
{
    BUILD_PACKAGES=(build-essential libclang-dev libibverbs-dev ibverbs-providers)
    LAB_PACKAGES=(qemu-system-x86 busybox-static iproute2 xz-utils debian-archive-keyring)
}

# What dnf calls the Debian packages that it does not call the same.
declare -A DNF_NAMES=(
    ["build-essential"]=gcc ["libclang-dev"]=clang-devel ["libibverbs-dev"]=rdma-core-devel
    ["ibverbs-providers"]=libibverbs ["ibverbs-utils"]=libibverbs-utils ["busybox-static"]=busybox
    ["iproute2"]=iproute ["xz-utils"]=xz ["debian-archive-keyring"]=debian-keyring ["python3-venv"]=python3
    ["gnuplot-nox"]=gnuplot-minimal ["openmpi-bin"]=openmpi ["shellcheck"]=ShellCheck ["libfabric-bin"]=libfabric
    ["musl-tools"]=musl-gcc ["libc6-i386"]=glibc.i686
)

# Takes Debian's names.
install_packages() {
    local package missing=()
    if command -v apt-get >/dev/null; then
        for package in "$@"; do
            [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
        done
        ((${#missing[@]})) || return 0
        can_be_root "apt-get install ${missing[*]}" || return
        as_root apt-get update -qq || echo "Some package lists could not be updated; going on." >&2
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
    elif command -v dnf >/dev/null; then
        for package in "$@"; do
            package=${DNF_NAMES[$package]:-$package}
            rpm --quiet --query --whatprovides "$package" || missing+=("$package")
        done
        ((${#missing[@]})) || return 0
        can_be_root "dnf install ${missing[*]}" || return
        as_root dnf install --quiet --assumeyes "${missing[@]}" >&2
    else
        echo "This system has neither apt nor dnf. If a step fails, install its equivalents of: $*" >&2
    fi
}

can_be_root() {
    if ((EUID != 0)) && ! command -v sudo >/dev/null; then
        echo "As root, run: $1" >&2
        return 2
    fi
    echo "Running $1" >&2
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
