#!/bin/bash
# usage: repositories.sh ubuntu|fedora TREE
# Packs a kernel from the lab's cache as that system does, into ./repository. With APT_CONFIG=$PWD/apt.conf and ./bin on the
# PATH, that is then this machine's only source of kernels.
set -eu
tree=$(realpath "$2")
release=$(cat "$tree/include/config/kernel.release")
mkdir -p repository lists/partial bin empty
: >sources.list
cat >apt.conf <<END
Dir::Etc::SourceList "$PWD/sources.list";
Dir::Etc::SourceParts "$PWD/empty";
Dir::State::Lists "$PWD/lists";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
END

# put FILE PATH
put() { install -D -m 644 "$1" "$2"; }

# modules ROOT_OF_MOST ROOT_OF_SOFT_ROCE COMPRESSOR...
modules() {
    install -D -m 644 -t "$1/lib/modules/$release/kernel" "$tree"/*.ko
    mkdir -p "$2/lib/modules/$release/kernel"
    mv "$1/lib/modules/$release/kernel/rdma_rxe.ko" "$2/lib/modules/$release/kernel"
    "${@:3}" "$2/lib/modules/$release/kernel/rdma_rxe.ko"
}

ubuntu() {
    release=${release%-amd64}-generic
    put "$tree/arch/x86/boot/bzImage" "image/boot/vmlinuz-$release"
    put "$tree/.config" "modules/boot/config-$release"
    modules modules modules-extra zstd -q --rm
    for part in image modules modules-extra; do
        mkdir "$part/DEBIAN"
        printf 'Package: %s\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: test\n' \
            "linux-$part-$release" >"$part/DEBIAN/control"
        dpkg-deb -Znone --build "$part" repository >/dev/null
    done
    # A vendor's source comes first, and has one of Debian's names for its suite.
    for suite in stable noble; do
        mkdir -p "repository/dists/$suite/main/binary-amd64"
        (cd repository && dpkg-scanpackages . 2>/dev/null >"dists/$suite/main/binary-amd64/Packages")
        echo "deb [trusted=yes arch=amd64] file:$PWD/repository $suite main" >>sources.list
    done
}

fedora() {
    local version=${release%%[-+]*}
    release=$version-1.x86_64
    put "$tree/arch/x86/boot/bzImage" "core/lib/modules/$release/vmlinuz"
    put "$tree/.config" "core/lib/modules/$release/config"
    modules modules-core modules-extra xz -0
    for part in core modules-core modules-extra; do
        printf 'Name: kernel-%s\nVersion: %s\nRelease: 1\nSummary: test\nLicense: GPL-2.0\nAutoReqProv: no\n%%description\n%%files\n/lib\n' \
            "$part" "$version" >spec
        rpmbuild --quiet -bb --buildroot "$PWD/$part" --define "_topdir $PWD/rpm" --define "_rpmdir $PWD/repository" \
            --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' --define '_binary_payload w1.gzdio' spec
    done
    cat >bin/dnf <<END
#!/bin/bash
# Stands in for: dnf --quiet repoquery --arch=ARCH --queryformat=FORMAT NAME..., and dnf --quiet download NAME...
shopt -s nullglob
case \$2 in
repoquery) for name in "\${@:5}"; do for file in "$PWD/repository/\$name"{-[0-9]*,.rp[m]}; do rpm -qp "\$4" "\$file"; done; done ;;
download) for name in "\${@:3}"; do cp "$PWD/repository/\$name.rpm" . || exit; done ;;
*) exit 1 ;;
esac
END
    chmod +x bin/dnf
}

case $1 in
ubuntu) ubuntu ;;
fedora) fedora ;;
esac
