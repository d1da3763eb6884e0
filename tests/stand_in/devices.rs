//! What differs between real NICs.

use crate::common::*;
use crate::host::Host;

const QUICK: &str = "-q --rounds 1 -n 2";

#[test]
fn the_default_is_the_fastest_active_port_that_opens_and_its_link_is_recorded() {
    let host = Host::with(&["mlx5_0", "mlx5_1", "denied_0", "mlx5_2"]);
    host.port("mlx5_0", 1, "1: DOWN", "400 Gb/sec (4X NDR)");
    host.port("mlx5_1", 1, "4: ACTIVE", "25 Gb/sec (1X EDR)");
    host.port("denied_0", 1, "4: ACTIVE", "400 Gb/sec (4X NDR)");
    host.port("mlx5_2", 1, "1: DOWN", "10 Gb/sec (4X SDR)");
    host.port("mlx5_2", 2, "4: ACTIVE", "200 Gb/sec (4X HDR)");
    host.fact("mlx5_2", "device/current_link_speed", "16.0 GT/s PCIe");
    host.fact("mlx5_2", "device/current_link_width", "8");
    host.run(&format!("MLX5_SINGLE_THREADED=1 {QUICK} -s 4K -o run"))
        .exits(0)
        .says("using mlx5_2 (port 2 active, InfiniBand, 200 Gb/sec (4X HDR))");
    let record = host.environment("run");
    let keys = [
        "device",
        "device_kind",
        "link_layer",
        "link_rate",
        "pcie_link",
        "MLX5_SINGLE_THREADED",
    ];
    assert_eq!(
        keys.map(|key| &record[key]),
        [
            "mlx5_2",
            "nic",
            "InfiniBand",
            "200 Gb/sec (4X HDR)",
            "16.0 GT/s PCIe x8",
            "set to '1'"
        ]
    );
    host.run("doctor")
        .exits(0)
        .prints("port 1 down")
        .prints("cannot open denied_0: EPERM");

    host.port("mlx5_2", 2, "1: DOWN", "10 Gb/sec (4X SDR)");
    host.run(&format!("{QUICK} -s 4K -o later"))
        .exits(0)
        .says("using mlx5_1");
    host.mrbench("compare run later --strict")
        .exits(1)
        .prints("mlx5_2");
}

#[test]
fn held_keeps_the_calls_that_miss_the_key_cache() {
    let host = Host::with(&["mlx5_0"]);
    host.run(&format!(
        "MISS=1 held {QUICK} --modes plain --held 0,100 --held-size 8K -s 4K,1M -o run"
    ))
    .exits(0)
    .prints("p99");
    let [pile] = &host.rows("run", "op=pile-up")[..] else {
        panic!("one row for the one pile");
    };
    assert_eq!(
        ["size_bytes", "held", "samples"].map(|key| &pile[key]),
        ["8192", "100", "100"]
    );
    // Only the first pile misses.
    assert!(host.median("run", "op=first-pile") >= 2e6 && number(pile, "min_ns") < 2e6);
}

#[test]
fn a_nic_comes_before_soft_roce_and_a_virtual_function_is_recorded() {
    let host = Host::with(&["rxe0", "mlx5_0"]);
    host.fact("rxe0", "node_desc", "rxe");
    host.port("mlx5_0", 1, "1: DOWN", "10 Gb/sec (4X SDR)");
    host.fact("mlx5_0", "device/physfn/vendor", "0x15b3");
    host.fact("smi0", "node_desc", "a sub-device");
    host.run(&format!("{QUICK} -s 4K -o run"))
        .exits(0)
        .says("using mlx5_0");
    assert_eq!(host.environment("run")["virtual_function"], "true");
    assert!(!host.run("doctor").exits(0).out.contains("smi0"));
}

#[test]
fn relaxed_ordering_is_measured_only_where_the_driver_acts_on_it() {
    let host = Host::with(&["mlx5_0", "efa_0", "irdma_0"]);
    let line = format!(
        "WATCH=1 {QUICK} -s 4K -d mlx5_0,efa_0,irdma_0 --modes plain --access relaxed-ordering -o all"
    );
    host.run(&line).exits(0).says("iova2 0x100001");
    host.expect("all/mlx5_0", "workload=sweep", "ok", "relaxed-ordering");
    for run in ["all/efa_0", "all/irdma_0"] {
        host.expect(
            run,
            "workload=sweep",
            "unsupported",
            "ignores relaxed-ordering",
        );
    }
}

#[test]
fn a_refusal_is_not_blamed_on_memory_that_is_fine() {
    let host = Host::with(&["efa_0"]).with_gpus();
    host.file("/sys/module/nvidia_peermem/refcnt", 0);
    let refused = |errno: i32, modes: &str| {
        host.run(&format!("REFUSE={errno} {QUICK} -s 64K --modes {modes}"))
            .exits(2)
    };
    let on_disk = format!("file --path {}", env!("CARGO_TARGET_TMPDIR"));
    for modes in ["gpu", &on_disk] {
        let said = refused(libc::EOPNOTSUPP, modes).says("access flags").err;
        assert!(
            !said.contains("BAR1") && !said.contains("write-back"),
            "{said}"
        );
    }
    assert!(
        !refused(libc::EFAULT, "gpu")
            .says("takes no GPU memory by address")
            .err
            .contains("BAR1")
    );
}

#[test]
fn the_code_of_every_recipe_compiles_and_registers_its_buffer() {
    let host = Host::with(&["mlx5_0"]).with_gpus();
    let mut all = std::collections::BTreeSet::new();
    for flags in [
        "-d mlx5_0",
        "-d mlx5_0 --state attached",
        "-d io_uring",
        "-d cuda",
    ] {
        let line = format!(
            "startup -q --size 8M --threads 2 --rounds 1 --path /dev/shm {flags} --format json"
        );
        let json = host.run(&line).exits(0).json();
        let recipes = json["runs"][0]["ranking"]["recipes"]
            .as_array()
            .unwrap()
            .iter();
        all.extend(recipes.map(|recipe| {
            serde_json::from_value::<Vec<String>>(recipe["code"].clone())
                .unwrap()
                .join("\n")
        }));
    }
    let recipes: String = all
        .iter()
        .map(|code| format!("BEGIN\n{code}\nEND\n"))
        .collect();
    assert!(
        all.len() > 20
            && !recipes.contains("io_uring")
            && recipes.contains("ibv_advise_mr")
            && recipes.contains("mrs[")
    );
    host.write("recipes.h", recipes);
    host.build_program(
        "recipes",
        include_str!("recipes.c"),
        "-L. -l:libibverbs.so.1 -l:libcuda.so.1",
    );
    Done::of(
        host.command("./recipes")
            .env("DEVICES", "mlx5_0")
            .env("LD_LIBRARY_PATH", "."),
    )
    .exits(0);
}

#[test]
fn implicit_odp_has_one_row_unless_data_moves() {
    let host = Host::with(&["mlx5_0"]);
    let run = |line: &str| host.run(&format!("{line} -q --rounds 1 --modes odp-implicit"));
    run("sweep -o sweep")
        .exits(0)
        .prints("stands for every size");
    assert_eq!(host.rows("sweep", "status=ok gib_per_s=").len(), 2);
    assert_eq!(host.table("sweep/summary.csv").len(), 2);
    run("held -o held").exits(0);
    host.expect("held", "held=0", "ok", "");
    host.expect("held", "held=100000", "unsupported", "whole address space");
    run("threads -s 8M").exits(2).prints("whole address space");
    run("ceiling").exits(2).prints("whole address space");
    run("first-access -s 4K,64K -o access").exits(0);
    assert_eq!(
        host.rows("access", "workload=first-access op=first").len(),
        2
    );

    host.mark_quiet("sweep");
    // The first release wrote a row for each size.
    let summary = host.read("sweep/summary.csv");
    let larger = summary
        .split_once('\n')
        .unwrap()
        .1
        .replace("implicit,1,", "implicit,2,");
    host.write("old.csv", summary + &larger);
    host.mrbench("compare old.csv sweep/summary.csv --strict")
        .exits(0);
}

#[test]
fn traffic_has_a_route_header_where_required_and_no_limit_where_none_is_stated() {
    let host = Host::with(&["mlx5_0", "mana_0"]);
    for device in ["mlx5_0", "mana_0"] {
        host.run(&format!("pingpong --loopback {QUICK} -d {device} -s 64K"))
            .exits(0);
    }
}

#[test]
fn efa_and_iwarp_measure_all_that_needs_no_connection() {
    let host = Host::with(&["efa_0", "irdma_0"]);
    for (device, why) in [("efa_0", "no reliable-connected"), ("irdma_0", "is iWARP")] {
        let run = |line: &str| {
            host.run(&format!(
                "{line} run --force {QUICK} -d {device} -s 4K --modes plain"
            ))
        };
        for line in [
            "pingpong --loopback --out",
            "first-access -o",
            "remap --reuse -o",
        ] {
            run(line).exits(2).prints(why);
        }
        run("remap -o").exits(0).prints("no data was checked");
        run("reopen -o").exits(0).prints(why);
    }
}

#[test]
fn a_container_with_some_of_the_devices_is_told_which_node_it_lacks() {
    let host = Host::with(&["mlx5_0"]);
    host.add_to_sysfs("mlx5_3", 3);
    host.run("-d mlx5_3")
        .exits(2)
        .says("--device /dev/infiniband/uverbs3");
}

#[test]
fn without_libibverbs_all_else_works() {
    let host = Host::with(&[]);
    host.write("libibverbs.so.1", "");
    host.run("doctor").exits(0).prints("dnf install libibverbs");
    host.run(&format!("{QUICK} -s 4K -o run"))
        .exits(0)
        .says("libibverbs cannot be loaded");
    host.mark_quiet("run");
    host.run("compare run run").exits(0);
    host.run("report run -o run.html").exits(0);
}

#[test]
fn re_registration_is_set_against_registering_again() {
    let host = Host::with(&["mlx5_0"]);
    let done = host
        .run(&format!("WATCH=1 rereg {QUICK} -s 8K -o run"))
        .exits(0);
    done.says("rereg 4 0 0x5\nrereg 1 8192 0\n")
        .prints("Changing the access")
        .prints("Changing the range");
    assert_eq!(host.rows("run", "status=ok").len(), 4);
    host.run(&format!("FAIL_REREG=1 rereg {QUICK} -s 8K"))
        .exits(2)
        .says("ENOMEM")
        .says("with code -4");
}
