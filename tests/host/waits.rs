//! How a comparison of times divides a rise between work and waiting.

use crate::common::*;

#[test]
fn a_rise_is_divided_between_work_and_waiting() {
    let dir = Scratch::new();
    for (name, ns, on_cpu) in [
        ("base", 100_000, "20"),
        ("firmware", 200_000, "10"),
        ("kernel", 200_000, "60"),
        ("old", 200_000, ""),
    ] {
        dir.write(
            name,
            format!("size_bytes,mode,median_ns,on_cpu_percent\n4096,plain,{ns},{on_cpu}\n"),
        );
    }
    let says = |new: &str| dir.mrbench(&format!("compare base {new}")).exits(1);
    says("firmware").prints("slower; work +0 ns and waiting +100 µs");
    says("kernel").prints("slower; work +100 µs and no change in waiting");
    assert!(!says("old").out.contains("waiting"));
}
