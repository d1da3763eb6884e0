//! Where the lab gets its kernel on systems other than Debian, and what `lab --if-needed` chooses. A script stands in for QEMU.

use crate::common::*;
use crate::host::Host;
use crate::lab::add_guest;

const BOOTS: &str = r#": >started; cp kernel initramfs "$DIR"; echo 0 >exit"#;
const SWEEP: &str = "sweep -q -s 4K --modes plain --rounds 1 -n 2 --force -o run";

/// A host whose only repository is this system's, with Linux 6.8. Its running kernel cannot serve the lab.
fn system(name: &str, devices: &[&str], guest: &str) -> Host {
    let host = Host::with(devices);
    add_guest(&host, guest);
    host.edit(
        "tree/.config",
        "CONFIG_RDMA_RXE=y",
        "CONFIG_RDMA_RXE=m\nCONFIG_MODULES=y",
    );
    host.edit(
        "tree/.config",
        "CONFIG_INET=y",
        "CONFIG_INET=y\nCONFIG_BLK_DEV_LOOP=y\nCONFIG_EXT4_FS=y",
    );
    host.write("tree/include/config/kernel.release", "6.8.0-50-amd64");
    host.write("tree/arch/x86/boot/bzImage", "packaged");
    host.write("tree/rdma_rxe.ko", "ib_register_device\0depends=ib_core\0");
    host.write("tree/ib_core.ko", "the kernel's core");
    running_kernel(&host, "config", "CONFIG_RDMA_RXE=m");
    let script = format!("{ROOT}/tests/common/repositories.sh");
    Done::of(host.command(script).args([name, "tree"])).exits(0);
    host
}

fn running_kernel(host: &Host, file: &str, contents: &str) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    host.file(
        &format!("/usr/lib/modules/{}/{file}", release.trim()),
        contents,
    );
}

fn variables(host: &Host) -> String {
    let (dir, path) = (host.path(""), std::env::var("PATH").unwrap());
    let dir = dir.display();
    format!("DIR={dir} APT_CONFIG={dir}apt.conf XDG_CACHE_HOME={dir}cache 'PATH={dir}bin:{path}'")
}

fn lab(host: &Host, flags: &str) -> Done {
    let mut command = host.command_for(&format!(
        "{} lab {flags} -- {MRBENCH} {SWEEP}",
        variables(host)
    ));
    Done::of(
        command
            .env_remove("MRBENCH_MIRROR")
            .env_remove("MRBENCH_DEVICE"),
    )
}

fn has_module(host: &Host, text: &str) -> bool {
    let image = std::fs::read(host.path("initramfs")).unwrap();
    image.windows(text.len()).any(|it| it == text.as_bytes())
}

#[test]
fn without_debians_archive_the_systems_own_packages_are_fetched_once() {
    for (name, release, package) in [
        (
            "ubuntu",
            "6.8.0-50-generic",
            "linux-image-6.8.0-50-generic_1_amd64.deb",
        ),
        ("fedora", "6.8.0-1.x86_64", "kernel-core-6.8.0-1.x86_64.rpm"),
    ] {
        let host = system(name, &[], BOOTS);
        lab(&host, "")
            .exits(0)
            .says("using this system's packaged kernel (not Debian's kernel: this system has no apt source of Debian's archive;")
            .says(&format!("booting {release}"));
        assert!(host.read("kernel") == "packaged" && has_module(&host, "ib_register_device"));
        lab(&host, &format!("-k repository/{package}"))
            .exits(0)
            .says(release);
        lab(&host, "-k 6.8").exits(2).says("--mirror");

        std::fs::remove_dir_all(host.path("repository")).unwrap();
        let done = lab(&host, "--if-needed").exits(0);
        let done = done.says(&format!(
            "in the lab, with this system's packaged kernel, {release}. Not a verbs device: "
        ));
        assert!(!done.err.contains("downloading"));
    }
}

#[test]
fn a_running_kernel_that_can_serve_comes_first_and_ofeds_modules_are_passed_over() {
    let host = system("ubuntu", &[], BOOTS);
    for (file, contents) in [
        ("config", &*host.read("tree/.config")),
        ("vmlinuz", "running"),
        ("kernel/rdma_rxe.ko", &host.read("tree/rdma_rxe.ko")),
        ("kernel/ib_core.ko", "the kernel's core"),
        ("updates/dkms/rdma_rxe.ko", "an empty module"),
        (
            "updates/dkms/ib_core.ko",
            "another core\0depends=mlx_compat\0",
        ),
        (
            "extra/mlnx-ofa_kernel/ib_core.ko",
            "another core\0depends=mlx_compat\0",
        ),
    ] {
        running_kernel(&host, file, contents);
    }
    lab(&host, "").exits(0).says("using the running kernel");
    assert!(host.read("kernel") == "running\n" && has_module(&host, "the kernel's core"));
    assert!(!has_module(&host, "an empty module") && !has_module(&host, "another core"));

    running_kernel(
        &host,
        "updates/dkms/rdma_rxe.ko",
        "patched ib_register_device",
    );
    lab(&host, "").exits(0);
    assert!(has_module(&host, "patched"));
}

#[test]
fn a_verbs_device_comes_before_the_lab() {
    let host = system("none", &["mlx5_0"], BOOTS);
    lab(&host, "--if-needed")
        .exits(0)
        .says("Measuring on the verbs device mlx5_0.\n");
    host.expect("run", "device=mlx5_0", "ok", "");
    assert!(!host.path("kernel").exists());
}

#[test]
fn io_uring_is_measured_if_the_lab_has_no_kernel_or_does_not_come_up() {
    for (name, cause) in [
        ("none", "Not the running kernel: "),
        ("ubuntu", "the guest did not come up."),
    ] {
        let host = system(name, &[], "exit 1");
        lab(&host, "--if-needed")
            .exits(0)
            .says("Measuring on io_uring, which is not a NIC. Not a verbs device: ")
            .says(cause);
        host.expect("run", "device=io_uring", "ok", "");
    }
    // A command that fails in the guest has had its turn.
    let host = system("ubuntu", &[], ": >started; echo 125 >exit");
    lab(&host, "--if-needed").exits(125);
    assert!(!host.path("run").exists());
}

#[test]
fn with_nothing_to_measure_on_it_gives_the_commands_that_fit_this_kernel() {
    let host = system("none", &[], BOOTS);
    host.build_program(
        "no_io_uring",
        include_str!("../common/no_io_uring.c"),
        "-O2",
    );
    let nothing = || {
        let lab = host.command_for(&format!("{} lab --if-needed -- true", variables(&host)));
        let mut command = host.command(host.path("no_io_uring"));
        command.arg(MRBENCH).args(lab.get_args());
        command.envs(
            lab.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        Done::of(command.env_remove("MRBENCH_MIRROR"))
            .exits(2)
            .says("cannot set up io_uring: EPERM")
    };
    nothing().says("modprobe rdma_rxe\n    rdma link add rxe0 type rxe netdev lo\n");
    running_kernel(&host, "config", "# CONFIG_RDMA_RXE is not set");
    assert!(
        !nothing()
            .says("sysctl kernel.io_uring_disabled=0")
            .err
            .contains("modprobe")
    );
}
