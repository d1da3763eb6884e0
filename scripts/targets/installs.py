#!/usr/bin/env python3
"""Whether mrbench installs and runs on other systems than the one that built it. It needs root, for chroot.

packages: the tarball on Debian 11, 12 and 13 and on glibc 2.28 with rdma-core 28, where it and this system's
          own build also trace two programs; the .deb with no libibverbs.
source: `cargo install --git` in a bare Debian with only the packages that docs/install.md lists.
crate: the same for what `cargo package` makes, which then sweeps on Soft-RoCE too.
qemu: explain's plugin, as the tarball has it, in this system's QEMU and in Debian 13's.
aarch64: `cargo check` for it.
choices: each choice of scripts/bench, and none, as a user without root and from an empty cache.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import MRBENCH, ROOT, harness, mrbench, output, run_part, summary, verdict

SWEEP = "sweep -q -s 4K,1M --modes plain --rounds 1"


def shell(script: str, *words: str | Path) -> str:
    return output("bash", "-euc", script, "bash", *words)


def debian(suite: str, root: Path, variant: str, *packages: str) -> Path:
    """Make a root file system, from the mirror that this system's apt uses."""
    shell(". scripts/packages.sh; install_packages mmdebstrap debian-archive-keyring")
    sources = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    include = f"--include={','.join(packages)}"
    output("mmdebstrap", "--quiet", f"--variant={variant}", include, suite, root, sources.split()[0])
    return root


def measured(name: str, run: Path, device: str) -> bool:
    rows = summary(run)
    library = re.findall(r"^libibverbs,(.*)$", (run / "environment.csv").read_text(), re.MULTILINE)[0]
    works = bool(rows) and all((row["status"], row["device"]) == ("ok", device) for row in rows)
    return verdict(f"{name}: {len(rows)} rows on {device}, libibverbs {library or 'absent'}", works)


def in_lab(name: str, folder: Path, *program: str | Path) -> bool:
    """Sweep and send on Soft-RoCE, with a command that ends in the program."""
    # A failure is in the run's rows, and must not end the other checks.
    script = f'"$@" {SWEEP} -o {name}; "$@" pingpong --loopback -q -n 5 --out {name}-pingpong; true'
    mrbench("lab", "-q", "--", "sh", "-c", script, "sh", *program, folder=folder)
    return all(measured(run, folder / run, "rxe0") for run in (name, f"{name}-pingpong"))


def traces(name: str, folder: Path, libraries: list[str | Path]) -> bool:
    """Trace a program that links libibverbs and one that uses dlvsym, with these libraries."""
    # The last mrbench needs this system's glibc, so only its program gets the other libraries.
    tracers = {"tarball": (libraries, "bin/mrbench", []), "own build": ([], MRBENCH, libraries)}
    script, runs = "", []
    for tracer, (before, program, after) in tracers.items():
        for traced in ("./awkward pairs", "./traced by-version"):
            runs.append(f"{name}-{tracer}-{traced[2:]}".replace(" ", "-"))
            words = [*before, program, "trace", "-q", "-o", runs[-1], "--", *after, *traced.split()]
            script += shlex.join(map(str, words)) + "\n"
    mrbench("lab", "-q", "--", "sh", "-ec", script, folder=folder)
    calls = [re.findall(r",(ibv_\w+),rxe0,.*,ok,", (folder / run / "calls.csv").read_text()) for run in runs]
    return verdict(f"{name}: {len(runs)} traces", all(own == ["ibv_reg_mr", "ibv_dereg_mr"] for own in calls))


def with_libraries(root: Path, *folders: Path) -> list[str | Path]:
    """The start of a command that sees the libraries of another root, and none of this system's."""
    binds = [(root / "etc/libibverbs.d", "/etc/libibverbs.d"), (folders[0], "/usr/lib/x86_64-linux-gnu")]
    mounts = "".join(f"mount --bind {source} {target}; " for source, target in binds)
    path = ":".join(map(str, folders))
    return ["unshare", "-m", "busybox", "sh", "-ec", f'{mounts} LD_LIBRARY_PATH={path} exec "$@"', "sh"]


def packages(folder: Path) -> list[bool]:
    tarball, deb = (ROOT / line for line in output("scripts/package").split())
    output("tar", "-xf", tarball, "--strip-components", "1", "-C", folder)
    program = folder / "bin/mrbench"
    old = folder / "old"
    conda = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", str(old)]
    output(*conda, "sysroot_linux-64=2.28", "rdma-core=28", "libnl")
    sysroot = old / "x86_64-conda-linux-gnu/sysroot"
    for name, links in (("awkward", ["-libverbs"]), ("traced", [])):
        flags = [
            f"--sysroot={sysroot}",
            f"-B{sysroot}/usr/lib64",
            "-idirafter",
            "/usr/include",
            f"-L{old}/lib",
        ]
        output("cc", f"tests/common/{name}.c", "-o", folder / name, *flags, *links, "-ldl", "-lpthread")

    systems = {"on-glibc-2.28": with_libraries(old, sysroot / "lib64", old / "lib"), "on-this-system": []}
    for suite in ("bullseye", "trixie"):
        root = debian(suite, folder / suite, "extract", "ibverbs-providers")
        # Debian 11 has not yet moved /lib into /usr.
        shell('[[ -L $1/lib || ! -d $1/lib ]] || cp -a "$1/lib" "$1/usr"', root)
        systems[f"on-{suite}"] = with_libraries(root, root / "usr/lib/x86_64-linux-gnu")
    met = []
    for name, libraries in systems.items():
        met += [in_lab(name, folder, *libraries, program), traces(name, folder, libraries)]

    root = debian("bookworm", folder / "none", "essential", "libc6")
    shutil.copy(deb, root / "mrbench.deb")
    said = chroot(
        root,
        f"dpkg -i mrbench.deb; mrbench doctor; mrbench {SWEEP} -o run; mrbench report run -o run.html;"
        "mrbench compare run run; ls /usr/share/man/man1/mrbench* /usr/share/bash-completion/completions",
    )
    expected = ["apt-get install ibverbs-providers", "o regression", "mrbench-sweep.1.gz"]
    advises = verdict(
        "the .deb works with no libibverbs", all(text in " ".join(said.split()) for text in expected)
    )
    return [*met, measured("with no libibverbs", root / "run", "io_uring"), advises]


def chroot(root: Path, script: str, *shared: Path) -> str:
    """Run a script in a root file system. The mounts end with it."""
    mounts = 'for path in "${@:3}"; do mkdir -p "$1$path"; mount --rbind "$path" "$1$path"; done'
    inner = f'{mounts}; exec chroot "$1" sh -ec "$2"'
    return output("unshare", "-m", "bash", "-euc", inner, "-", root, script, "/proc", "/sys", "/dev", *shared)


def qemu(folder: Path) -> list[bool]:
    output("tar", "-xf", ROOT / output("scripts/package").split()[0], "--strip-components", "1", "-C", folder)
    root = debian("trixie", folder / "trixie", "extract", "qemu-system-x86")
    libraries, newer = root / "usr/lib/x86_64-linux-gnu", folder / "newer/qemu-system-x86_64"
    newer.parent.mkdir()
    newer.write_text(
        f"#!/bin/sh\nQEMU_MODULE_DIR={libraries}/qemu exec {libraries}/ld-linux-x86-64.so.2"
        f" --library-path {libraries} {root}/usr/bin/qemu-system-x86_64"
        f' -L {root}/usr/share/qemu -L {root}/usr/share/seabios "$@"\n'
    )
    newer.chmod(0o755)
    met = []
    for path in (folder / "bin", f"{newer.parent}:{folder}/bin"):
        script = 'export PATH=$1:$PATH; cd "$2"; qemu-system-x86_64 --version | head -1; shift 2; "$@"'
        explain = ["mrbench", "explain", "-q", "-k", "6.12", "-s", "4K,16M", "--format", "json"]
        version, printed = shell(script, path, folder, *explain).split("\n", 1)
        cells = json.loads(printed)["runs"][0]["cells"]
        error = max(abs(cell["total_ns"] / cell["measured_ns"] - 1) for cell in cells)
        met.append(verdict(f"{version}: profiles within 0.5% of the clock ({error:.3%})", error <= 0.005))
    return met


def installed(root: Path, line: int, put_source: Callable[[], object], origin: str) -> bool:
    """Install into a bare Debian that has only the packages of docs/install.md, up to this apt-get line."""
    lines = re.findall(r"apt-get install ([a-z].*)", (ROOT / "docs/install.md").read_text())
    listed = " ".join(lines[:line]).split()
    debian("bookworm", root, "essential", *listed)
    put_source()
    toolchain, cargo = Path(output("rustc", "--print", "sysroot").strip()), Path.home() / ".cargo"
    # Rust, and the way to the crates, are this system's.
    chroot(
        root,
        f"export PATH={toolchain}/bin:/opt/bin:/usr/bin CARGO_HOME={cargo};"
        f"cargo install --locked {origin} --root /opt; timeout 60 mrbench {SWEEP} -o run",
        toolchain,
        cargo / "registry",
        Path("/etc/ssl/certs"),
    )
    return measured(f"cargo install {origin} with {' '.join(listed)}", root / "run", "io_uring")


def source(folder: Path) -> list[bool]:
    root = folder / "root"
    clone = partial(output, "git", "clone", "--quiet", ROOT, root / "source")
    return [installed(root, 1, clone, "--git file:///source")]


def crate(folder: Path) -> list[bool]:
    root = folder / "root"
    output("cargo", "package", "--quiet", "--no-verify", "--allow-dirty", "--target-dir", folder)
    (archive,) = (folder / "package").glob("mrbench-*.crate")
    unpack = partial(output, "tar", "-xf", archive, "-C", root)
    works = installed(root, 2, unpack, f"--path /{archive.stem}")
    return [works, in_lab("packaged", folder, root / "opt/bin/mrbench")]


def choices(folder: Path) -> list[bool]:
    """Run the benchmark as scripts/bench does, on systems that lack more and more."""
    shutil.copy(MRBENCH, folder / "mrbench")
    shutil.copy(harness(), folder / "benchmark")
    output("cc", "tests/common/no_io_uring.c", "-o", folder / "no_io_uring")
    folder.chmod(0o755)
    bench: list[str | Path] = [
        folder / "mrbench",
        "lab",
        "--if-needed",
        "--",
        folder / "benchmark",
        "--bench",
        "--noplot",
    ]

    def system(name: str, kind: str = "", before: str = "", root_does: str = "") -> tuple[Path, str]:
        """Return the user's folder, and what mrbench said."""
        home = folder / name
        home.mkdir()
        variables = f"HOME={home} MRBENCH_SIZES=4K MRBENCH_OUT=run CRITERION_HOME=criterion"
        if kind:
            (tree,) = (folder / "debian/.cache/mrbench/kernels").iterdir()
            output(ROOT / "tests/common/repositories.sh", kind, tree, folder=home)
            variables += f" APT_CONFIG={home}/apt.conf"
        shutil.chown(home, 65534)
        user = (
            f"setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH={home}/bin:/usr/bin {variables}"
        )
        script = f'{root_does}\nexec {user} {before} "$@"'
        command: list[str | Path] = ["unshare", "-m", "sh", "-ec", script, "sh", *bench]
        said = subprocess.run(command, cwd=home, capture_output=True, text=True, check=False).stderr
        return home, said

    def chose(what: str, device: str, found: tuple[Path, str]) -> bool:
        home, said = found
        line = next((line for line in said.splitlines() if line.startswith("Measuring on")), said)
        rows = summary(home / "run") if (home / "run").exists() else []
        has_figures = any((row["status"], row["device"]) == ("ok", device) for row in rows)
        return verdict(f"{home.name}: {line}", what in line and has_figures)

    met = [chose("Debian's kernel, ", "rxe0", system("debian"))]
    inner = f"{folder}/mrbench lab -q --"
    met.append(
        chose("the verbs device rxe0", "rxe0", system("verbs", before=f"HOME={folder}/debian {inner}"))
    )
    met += [chose("packaged kernel, ", "rxe0", system(kind, kind)) for kind in ("ubuntu", "fedora")]
    install = (
        f"mount -t tmpfs none /boot; tree=$(echo {folder}/debian/.cache/mrbench/kernels/*); r=$(uname -r);"
        "cp $tree/.config /boot/config-$r; cp $tree/arch/x86/boot/bzImage /boot/vmlinuz-$r;"
        "mkdir -p added/modules work; ln -s $tree added/modules/$r;"
        "mount -t overlay -o lowerdir=/usr/lib,upperdir=added,workdir=work none /usr/lib"
    )
    met.append(chose("with the running kernel", "rxe0", system("running", "none", root_does=install)))
    no_qemu = "mount --bind /dev/null /usr/bin/qemu-system-x86_64"
    met.append(chose("io_uring", "io_uring", system("no-qemu", "none", root_does=no_qemu)))
    _, said = system("nothing", "none", f"{folder}/no_io_uring", no_qemu)
    return [*met, verdict(f"nothing: {said}", "modprobe rdma_rxe" in said and "rdma link add" in said)]


def aarch64(_folder: Path) -> list[bool]:
    target = "aarch64-unknown-linux-gnu"
    output("rustup", "target", "add", target)
    script = f". scripts/zig.sh; cargo-zigbuild check --locked --all-targets --target {target}"
    done = subprocess.run(["bash", "-ec", f"{script} --target-dir target/zig"], cwd=ROOT, check=False)
    return [verdict(f"cargo check for {target}", done.returncode == 0)]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, packages, qemu, source, crate, aarch64, choices))
