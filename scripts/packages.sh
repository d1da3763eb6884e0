# shellcheck shell=bash
# Sourced by the other scripts: which packages are needed, and installing the missing ones.

# shellcheck disable=SC2034 # used by the scripts that source this
{
    BUILD_PACKAGES=(build-essential libclang-dev libibverbs-dev ibverbs-providers)
    LAB_PACKAGES=(qemu-system-x86 busybox-static iproute2 xz-utils zstd)
}

# What dnf calls the Debian packages that it does not call the same.
declare -A DNF_NAMES=(
    ["build-essential"]=gcc ["libclang-dev"]=clang-devel ["libibverbs-dev"]=rdma-core-devel
    ["ibverbs-providers"]=libibverbs ["ibverbs-utils"]=libibverbs-utils ["busybox-static"]=busybox
    ["iproute2"]=iproute ["xz-utils"]=xz ["python3-venv"]=python3 ["rpm"]=rpm-build
    ["gnuplot-nox"]=gnuplot-minimal ["openmpi-bin"]=openmpi ["shellcheck"]=ShellCheck ["libfabric-bin"]=libfabric
    ["musl-tools"]=musl-gcc ["libc6-i386"]=glibc.i686 ["texlive-latex-base"]=texlive-latex
)

# Takes Debian's names. Fails if one of the packages cannot be installed.
install_packages() {
    local missing install
    prepare_installing "$@" || return
    ((${#missing[@]} == 0)) || as_root "${install[@]}" "${missing[@]}" >&2
}

# Takes Debian's names, and installs those that this system offers and this user may install. It never fails.
install_if_possible() {
    local missing install package
    prepare_installing "$@" && ((${#missing[@]})) || return 0
    as_root "${install[@]}" "${missing[@]}" >&2 && return
    # One unknown package stops all the others.
    for package in "${missing[@]}"; do
        as_root "${install[@]}" "$package" >/dev/null 2>&1 || echo "Going on without the package $package." >&2
    done
}

# Sets the caller's `missing` to this system's names of the packages that it lacks, and `install` to the command that installs them.
prepare_installing() {
    local package
    missing=()
    if [[ -e /etc/debian_version ]] && command -v apt-get >/dev/null; then
        for package in "$@"; do
            [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
        done
        ((${#missing[@]})) || return 0
        can_be_root "apt-get install ${missing[*]}" || return
        as_root apt-get update -qq || echo "Some package lists could not be updated; going on." >&2
        install=(env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends)
    elif command -v dnf >/dev/null; then
        for package in "$@"; do
            package=${DNF_NAMES[$package]:-$package}
            rpm --quiet --query "$package" || rpm --quiet --query --whatprovides "$package" || missing+=("$package")
        done
        ((${#missing[@]})) || return 0
        can_be_root "dnf install ${missing[*]}" || return
        install=(dnf install --quiet --assumeyes)
    else
        echo "This system has neither apt nor dnf. If a step fails, install its equivalents of: $*" >&2
    fi
}

can_be_root() {
    echo "Running $1" >&2
    if ((EUID != 0)) && ! { command -v sudo >/dev/null && sudo true; }; then
        echo "That needs root, which this user cannot become." >&2
        return 2
    fi
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
