//! What differs between real hosts.

use crate::host::Host;

const QUICK: &str = "-q --rounds 1 -n 2 --modes plain";
const NODES: &str = "/sys/devices/system/node";

/// Node 0 has CPUs 0 to 3, and node 1 has 1500 and 1501. mlx5_N is on node N.
fn two_sockets() -> Host {
    let host = Host::with(&["mlx5_1", "mlx5_0"]);
    host.file(&format!("{NODES}/online"), "0-1");
    host.file(&format!("{NODES}/has_memory"), "0-1");
    for (node, cpus) in ["0-3", "1500-1501"].into_iter().enumerate() {
        host.file(&format!("{NODES}/node{node}/cpulist"), cpus);
        host.fact(
            &format!("mlx5_{node}"),
            "device/numa_node",
            &node.to_string(),
        );
    }
    host.file("/sys/devices/system/cpu/online", "0-3,1500-1501");
    host.status("Cpus_allowed_list", "0-2047");
    host
}

/// The CPUs that the command's processes asked for.
fn cpus(host: &Host, line: &str) -> Vec<u32> {
    let said = host
        .run(&format!("MANY_CPUS=1 {line} {QUICK} -o run --force"))
        .exits(0)
        .err;
    let lines = said
        .lines()
        .filter_map(|line| line.strip_prefix("running on ")?.parse().ok());
    lines
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

#[test]
fn the_process_moves_to_the_nics_node_unless_it_is_placed_or_cannot() {
    let host = two_sockets();
    let everywhere = [0, 1, 2, 3, 1500, 1501];
    assert_eq!(cpus(&host, "-s 4K"), [1500, 1501]);
    assert_eq!(host.environment("run")["home_numa_node"], "1");
    assert_eq!(cpus(&host, "-s 4K --no-numa"), everywhere);
    assert_eq!(host.environment("run")["home_numa_node"], "");
    assert_eq!(cpus(&host, "-s 4K --cpu 1501"), [1501]);
    cpus(&host, "threads -s 1M --threads 1,2");
    assert_eq!(host.environment("run")["home_numa_node"], "1");
    assert_eq!(cpus(&host, "threads -s 1M --threads 1,4"), everywhere);
    assert!(matches!(
        cpus(&host, "-s 4K -d mlx5_0,mlx5_1")[..],
        [0..4, 1500]
    ));
    host.status("Cpus_allowed_list", "2-3");
    assert_eq!(cpus(&host, "-s 4K"), [2, 3]);
}

#[test]
fn enabled_idle_states_are_recorded() {
    let host = two_sockets();
    for (index, (name, disabled)) in [("POLL", 0), ("C1", 0), ("C6", 1)].into_iter().enumerate() {
        let state = format!("/sys/devices/system/cpu/cpu1500/cpuidle/state{index}");
        host.file(&format!("{state}/name"), name);
        host.file(&format!("{state}/disable"), disabled);
    }
    cpus(&host, "-s 4K");
    assert_eq!(host.environment("run")["idle_states"], "POLL C1");
}

#[test]
fn memory_that_is_only_movable_cannot_be_pinned() {
    let host = Host::with(&["mlx5_0"]);
    let pages = |mib: usize| (mib << 20) / rustix::param::page_size();
    let zone = |node, name, free, cache| {
        format!(
            "Node {node}, zone {name}\n pages free {}\n managed 1\n nr_zone_active_file {}\n",
            pages(free),
            pages(cache)
        )
    };
    host.file(
        "/proc/zoneinfo",
        zone(0, "Normal", 20, 180) + &zone(1, "Movable", 90_000, 0),
    );
    host.status("Mems_allowed_list", "0-1");
    host.run(&format!("{QUICK} -s 64M,256M -o run"))
        .exits(1)
        .says("200 MiB is available")
        .says("movable");
    host.expect("run", "size_bytes=67108864", "ok", "");
}

#[test]
fn page_sizes_come_from_the_system() {
    let host = Host::with(&["mlx5_0"]);
    host.file(
        "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size",
        512 << 20,
    );
    host.file(
        "/sys/kernel/mm/transparent_hugepage/enabled",
        "always madvise [never]",
    );
    let pool = |kib: u32, pages: u32| {
        host.file(
            &format!("/sys/kernel/mm/hugepages/hugepages-{kib}kB/nr_hugepages"),
            pages,
        )
    };
    let sweep = || host.run("-q -s 4K --modes contiguous --rounds 1 -o run --force");
    pool(524_288, 0);
    sweep().prints("echo 2 > /sys/kernel/mm/hugepages/hugepages-524288kB/nr_hugepages");
    pool(2048, 4);
    // Whether this machine really has such pages or not, the pool is tried.
    sweep().prints("2 MiB hugetlb pool");
}

#[test]
fn the_ceiling_reads_smaps_a_few_times_however_far_it_goes() {
    let host = Host::with(&["mlx5_0"]);
    let readings = |size: &str| {
        let done = host
            .run(&format!("WATCH=1 ceiling -q --modes plain -s {size}"))
            .exits(0);
        done.err.matches("reading smaps").count()
    };
    // Two searches, to four times the size. A reading for each 64 MiB would be 12 more.
    assert!(readings("1G") <= readings("256M") + 7);
}

#[test]
fn huge_pages_are_not_advised_where_too_few_blocks_are_free() {
    let host = Host::with(&["mlx5_0"]);
    host.file(
        "/proc/buddyinfo",
        "Node 0, zone Normal 99999 0 0 0 0 0 0 0 0 2 25",
    );
    let done = host
        .run("startup -q --size 400M --sample 8M --threads 1 --rounds 1 -o run")
        .exits(0);
    assert!(
        !done
            .out
            .lines()
            .any(|line| line.starts_with("Best") && line.contains("contiguous"))
    );
    host.expect(
        "run",
        "workload=startup mode=contiguous",
        "ok",
        "only 104 MiB is free in blocks of 2 MiB",
    );
}
