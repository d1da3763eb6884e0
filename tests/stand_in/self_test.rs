//! `doctor --self-test` on a NIC that works, and on one whose provider does not.

use crate::host::Host;

#[test]
fn every_workload_is_tried_on_one_device_of_each_model() {
    let host = Host::with(&["mlx5_0", "mlx5_1", "efa_0"]);
    let done = host
        .run("doctor --self-test -o report.txt")
        .exits(0)
        .says("saved report.txt");
    assert!(done.out.contains("Modes on efa_0") && !done.out.contains("mlx5_1"));
    let report = host.read("report.txt");
    for workload in [
        "sweep",
        "pingpong",
        "remap",
        "first-access",
        "reopen",
        "held",
        "churn",
    ] {
        assert!(
            report.contains(&format!("\n{workload},odp-implicit,")),
            "{workload}"
        );
    }
    assert!(report.contains("== mrbench doctor") && report.contains("link_rate"));
    host.run("doctor --self-test -o report.txt")
        .exits(2)
        .says("choose a new file");
    assert_eq!(host.read("report.txt"), report);
}

#[test]
fn a_crash_is_a_finding() {
    let host = Host::with(&["mlx5_0"]);
    host.run("CRASH=1 doctor --self-test -d mlx5_0 -o report.txt")
        .exits(1)
        .prints("sweep: odp: the measuring process died");
    assert!(host.read("report.txt").contains("crashed (signal: 6"));
}

#[test]
fn a_hang_is_cut_short() {
    let host = Host::with(&["mlx5_0"]);
    let mark = host.path("hung");
    host.run(&format!(
        "HANG={} doctor --self-test -d mlx5_0",
        mark.display()
    ))
    .exits(1)
    .prints("doctor: stopped after 12 s")
    .prints("ceiling");
}
