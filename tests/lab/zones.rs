//! Memory that cannot be pinned where it is: a movable zone, and a file on DAX.

use crate::common::*;

#[test]
fn a_movable_zone_and_a_dax_file_are_named() {
    let dir = Scratch::new();
    dir.build_cases();
    let script = r#"
        # hold NAME COMMAND...: runs doctor on the command while it waits.
        hold() {
            local name=$1; shift
            HOLD=/run/$name.pid "$@" &
            until [ -s /run/$name.pid ]; do sleep 0.1; done
            step $name mrbench doctor --pid $!
            kill $!
        }
        /usr/sbin/mkfs.ext4 -q -b 4096 /dev/pmem0; mkdir /run/pmem; mount -o dax /dev/pmem0 /run/pmem
        step dax mrbench trace -- ./cases file /run/pmem/file
        step sweep mrbench -q -s 4K --modes file --path /run/pmem --rounds 1 -n 1
        hold dax-doctor ./cases file /run/pmem/file
        hold zone-doctor ./cases pieces 1
        step zone mrbench trace -- choom -n 1000 -- ./cases pieces 32
    "#;
    dir.boot(
        "--cpus 1 --memory 768M --disk 16M --append 'kernelcore=224M memmap=32M!512M mitigations=off cryptomgr.notests'",
        script,
    );
    dir.step("dax")
        .exits(0)
        .first_finding("on a DAX mount")
        .first_finding("DAX device");
    dir.step("dax-doctor")
        .first_finding("/run/pmem/file on a DAX mount");
    dir.step("sweep").exits(2).says("on a DAX mount");
    dir.step("zone-doctor")
        .first_finding("outside their movable zones");
    dir.step("zone")
        .exits(137)
        .first_finding("OOM killer")
        .first_finding("outside its movable zone")
        .says("was under way");
}
