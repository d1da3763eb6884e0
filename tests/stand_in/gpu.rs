//! The cuda device, and GPU memory on a NIC.

use crate::common::*;
use crate::host::Host;
use itertools::Itertools;

const QUICK: &str = "-q --rounds 1 -n 2 --force -o run";

fn ops(host: &Host, filter: &str) -> String {
    host.rows("run", filter)
        .iter()
        .map(|row| &row["op"])
        .join(" ")
}

#[test]
fn host_memory_is_registered_in_every_workload_and_nothing_is_left() {
    let host = Host::with(&["efa_0"]).with_gpus();
    for command in [
        "sweep -s 1,1M --offset 100 --unaligned",
        "sweep -s 1M --state cold",
        "threads -s 4M --threads 1,2",
        "held --held 0,50",
        "churn",
        "reopen",
        "remap -s 64K",
    ] {
        let done = host
            .run(&format!(
                "TRACE=1 {command} -d cuda --modes plain,shm {QUICK}"
            ))
            .exits(0)
            .prints("Not a NIC's figures: the CUDA driver's calls");
        assert!(!done.err.contains("leaked"), "{command}");
        host.expect("run", "device=cuda", "ok", "");
    }
    assert_eq!(host.environment("run")["board"], "Stand-in 0");
    host.run(&format!("startup -d cuda --size 1G --sample 4M {QUICK}"))
        .exits(0)
        .prints("cuMemHostRegister(p, size, 0);");
    host.run(&format!("-d cuda -s 4K {QUICK}")).exits(0);
    host.expect("run", "mode=odp", "unsupported", "no on-demand paging");
}

#[test]
fn a_context_is_made_once_for_a_round_and_each_time_for_reopen() {
    let host = Host::with(&["efa_0"]).with_gpus();
    let contexts = |command: &str| {
        let done = host
            .run(&format!(
                "TRACE=1 {command} -d cuda:1 --modes plain {QUICK}"
            ))
            .exits(0);
        assert!(!done.err.contains("context on 0"));
        done.err.matches("context on 1").count()
    };
    // One more is the parent's, to describe the device.
    assert_eq!(contexts("sweep -s 4K..64K"), 2);
    assert_eq!(contexts("reopen"), 2 + 3);
}

#[test]
fn it_is_never_the_default_and_its_errors_are_diagnosed() {
    let host = Host::with(&["denied_0"]).with_gpus();
    host.run(&format!("-s 4K {QUICK}"))
        .exits(2)
        .says("denied_0");
    let line = format!("-d cuda -s 4K --modes plain {QUICK}");
    host.run(&format!("FAIL_INIT=803 {line}"))
        .exits(2)
        .says("SYSTEM_DRIVER_MISMATCH")
        .says("reboot");
    host.run("FAIL_INIT=100 doctor")
        .prints("CUDA_VISIBLE_DEVICES");
    let done = host
        .run(&format!("FAIL_REGISTER=2 {line}"))
        .exits(2)
        .says("cannot register 4 KiB (plain) on cuda: CUDA_ERROR_OUT_OF_MEMORY")
        .says("nvidia-smi");
    assert!(!done.err.contains("memlock"));
    host.run(&format!("FAIL_REGISTER=12345 {line}"))
        .exits(2)
        .says("CUDA error 12345");
    host.run("-d cuda:2").exits(2).says("there is no GPU 2");
    host.run("-d cuda:x").exits(2).says("cuda, cuda:1");

    host.write("libcuda.so.1", "");
    host.run(&line).exits(2).says("cannot load the CUDA driver");
}

#[test]
fn the_export_is_timed_apart_and_alone_where_there_is_no_nic() {
    let host = Host::with(&["mlx5_0", "efa_0"]).with_gpus();
    let both = format!("--modes gpu+dmabuf,gpu {QUICK}");
    host.run(&format!("TRACE=1 -d cuda:1 -s 1 {both}")).exits(0);
    assert_eq!(
        ops(&host, "mode=gpu+dmabuf status=ok huge_percent="),
        "export close"
    );
    host.expect(
        "run",
        "mode=gpu+dmabuf",
        "ok",
        "--gpu 1; on GPU 1 (Stand-in 1)",
    );
    host.expect("run", "mode=gpu", "unsupported", "use a NIC");
    host.run(&format!("churn -d cuda {both}"))
        .exits(2)
        .prints("mrbench sweep times the export");

    host.run(&format!(
        "-d mlx5_0 -s 5000 --offset 4000 --unaligned {both}"
    ))
    .exits(0);
    assert_eq!(
        ops(&host, "mode=gpu+dmabuf status=ok"),
        "export reg dereg close"
    );
    host.expect("run", "mode=gpu", "unsupported", "modprobe nvidia_peermem");
    host.file("/sys/module/nvidia_peermem/refcnt", 0);
    for command in [
        "sweep -s 16M,32M",
        "threads -s 4M --threads 2",
        "held --held 20",
        "churn",
        "reopen",
    ] {
        let done = host
            .run(&format!("TRACE=1 {command} -d mlx5_0 {both}"))
            .exits(0);
        assert!(!done.err.contains("leaked"), "{command}");
        host.expect("run", "", "ok", "on GPU 0");
    }
    for command in [
        "remap",
        "first-access",
        "pingpong --loopback",
        "sweep --state cold",
    ] {
        host.run(&format!("{command} -d mlx5_0 -s 4K --modes gpu -q"))
            .exits(2)
            .prints("unsupported");
    }
    host.run(&format!("-d mlx5_0 -s 2G {both}"))
        .exits(2)
        .says("cannot allocate 2 GiB on GPU 0");
    host.run(&format!("-d efa_0 -s 4K {both}"))
        .exits(0)
        .prints("efa_0 cannot register a dma-buf");
    host.run(&format!("NO_DMABUF=1 -d mlx5_0 -s 4K {both}"))
        .exits(0)
        .prints("open kernel module");
    host.run(&format!("-d mlx5_0 -s 4K --modes dmabuf,gpu+odp {QUICK}"))
        .exits(2)
        .prints("GPU memory can: gpu+dmabuf")
        .prints("has no on-demand paging");
}

#[test]
fn cargo_bench_offers_the_ops_that_the_device_has() {
    let host = Host::with(&["mlx5_0"]).with_gpus();
    let mut bench = host.cargo_bench("run", "");
    bench
        .env("LD_LIBRARY_PATH", host.path(""))
        .env("DEVICES", "mlx5_0");
    bench.envs([
        ("MRBENCH_DEVICE", "cuda"),
        ("MRBENCH_MODES", "shm,gpu+dmabuf"),
        ("MRBENCH_SIZES", "4K"),
    ]);
    Done::of(&mut bench)
        .exits(0)
        .prints("close/gpu+dmabuf/4KiB");
    assert_eq!(ops(&host, "status=ok"), "reg dereg export close");
}

#[test]
fn doctor_checks_the_way_from_each_gpu_to_a_nic() {
    let host = Host::with(&["mlx5_0"]).with_gpus();
    let put = |place: &str, node: u8, bar1: &str, iommu: &str| {
        let address = place.rsplit('/').next().unwrap();
        host.file(&format!("/sys/devices/{place}/numa_node"), node);
        host.file(&format!("/sys/devices/{place}/iommu_group/type"), iommu);
        host.file(
            &format!("/sys/devices/{place}/resource"),
            format!("0x0 0xffffff 0x0\n0x0 {bar1} 0x0"),
        );
        std::fs::create_dir_all(host.path("root/sys/bus/pci/devices")).unwrap();
        let link = host.path(&format!("root/sys/bus/pci/devices/{address}"));
        std::os::unix::fs::symlink(format!("../../../devices/{place}"), link).unwrap();
    };
    put(
        "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:1a:00.0",
        0,
        "0x7fffffff",
        "identity",
    );
    put(
        "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0/0000:1b:00.0",
        0,
        "0x0",
        "identity",
    );
    put(
        "pci0000:20/0000:20:01.0/0000:2a:00.0",
        1,
        "0xfffffff",
        "DMA-FQ",
    );
    host.fact(
        "mlx5_0",
        "device/uevent",
        "DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:1b:00.0",
    );
    host.file(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module",
    );
    let done = host
        .run("NO_DMABUF=1 doctor")
        .exits(0)
        .prints("path to mlx5_0: through a PCIe switch")
        .prints("proprietary kernel module has no dma-buf")
        .prints("lacks nvidia_peermem")
        .prints("less than 256 MiB of GPU 1 can be registered")
        .prints("the IOMMU translates between GPU 1 and mlx5_0")
        .prints("from GPU 1 to its nearest NIC, mlx5_0, is across NUMA nodes");
    assert!(
        !done
            .out
            .split("\n\n")
            .find(|part| part.starts_with("Obstacles"))
            .unwrap()
            .contains("GPU 0")
    );
}

#[test]
fn a_gpu_that_uses_the_hosts_page_tables_says_that_it_pins_nothing() {
    let host = Host::with(&[]).with_gpus();
    for command in ["sweep -s 4K --no-copy", "held --held 5", "reopen"] {
        let line = format!("{command} -d cuda --modes plain {QUICK}");
        host.run(&format!("HOST_PAGE_TABLES=1 {line}"))
            .exits(0)
            .prints("nothing is pinned");
        host.expect("run", "op=reg", "ok", "nothing is pinned");
        assert!(!host.run(&line).exits(0).out.contains("nothing is pinned"));
    }
}

#[test]
fn an_alts_log_never_gives_an_export_as_another_call() {
    let host = Host::with(&["mlx5_0"]).with_gpus();
    for (device, start, ops) in [
        ("mlx5_0", "sz", ["reg", "dereg"]),
        ("cuda", "# sz", ["export", "close"]),
    ] {
        let line = format!("-d {device} --modes gpu+dmabuf -s 2M,4M --format alts {QUICK}");
        let log = host.run(&line).exits(0).out;
        let expected = [2 << 20, 4 << 20].map(|size: u64| {
            let times = ops.map(|op| {
                let row = &host.rows("run", &format!("op={op} size_bytes={size}"))[0];
                format!("{op} {}", (number(row, "mean_ns") / 1000.0).round())
            });
            format!("{start} {size:#x} \t{}", times.join(" \t"))
        });
        assert_eq!(log.lines().skip(1).collect_vec(), expected);
    }
}
