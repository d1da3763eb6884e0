# shellcheck shell=bash
# Sourced from the project's root: sets up `cargo zigbuild`. Zig brings the headers and symbol lists of
# every glibc and architecture, so no old system or cross toolchain is needed.

# Not under target: Zig would name its headers by relative paths, which a build script then cannot find.
zig=${XDG_CACHE_HOME:-$HOME/.cache}/mrbench/zig
[[ -x $zig/bin/pip ]] || python3 -m venv "$zig"
"$zig/bin/pip" install --quiet 'cargo-zigbuild>=0.20,<1' 'ziglang>=0.14,<0.16'
# Of this system's headers, only libibverbs's may be seen.
mkdir -p "$zig/verbs"
ln -sfn /usr/include/infiniband "$zig/verbs/infiniband"
export PATH=$zig/bin:$PATH CPATH=$zig/verbs
