//! Shared and file-backed memory on Soft-RoCE.

use crate::common::*;
use crate::guest;

#[test]
fn each_kind_of_memory_in_each_state() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        quick="-q --rounds 1 -n 2 -s 3M"
        step off mrbench $quick --modes shm-huge
        echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled
        echo 8 >/proc/sys/vm/nr_hugepages
        shared=shm,shm-huge,file,shm+odp,shm-huge+odp
        for state in touched cold attached; do
            MRBENCH_PROBES=faults mrbench $quick --no-copy --state $state -o $state \
                --modes plain,contiguous,hugetlb-2m,hugetlb-2m+odp,$shared,gpu,gpu+dmabuf
        done
        mrbench first-access -q --rounds 1 -n 2 -s 64K --state attached --modes shm,shm+odp -o sent
        step stale mrbench remap -q --rounds 1 -n 2 -s 64K --reuse --modes shm,shm+odp -o stale
        mrbench startup -q --size 1T --sample 4M --threads 2 --rounds 1 --modes shm -o startup >startup.out
        awk '/^HugePages_Free/ { print $2 }' /proc/meminfo >free
    "#,
    );
    dir.step("off").exits(2).prints("shmem_enabled");
    for (state, flag) in [
        ("touched", ""),
        ("cold", "--cold"),
        ("attached", "--state attached"),
    ] {
        let shared = [
            ("shm", 0.0),
            ("shm+odp", 0.0),
            ("shm-huge", 100.0),
            ("shm-huge+odp", 100.0),
            ("file", 0.0),
            ("hugetlb-2m", 100.0),
            ("hugetlb-2m+odp", 100.0),
        ];
        let private = [("plain", 0.0), ("contiguous", 100.0)];
        for (mode, huge) in shared.into_iter().chain(private) {
            let filter = format!("mode={mode} device=rxe0");
            if state == "attached" && private.contains(&(mode, huge)) {
                dir.expect(state, &filter, "unsupported", "not shared");
            } else {
                dir.expect(state, &filter, "ok", flag);
                assert_eq!(
                    number(&dir.rows(state, &filter)[0], "huge_percent"),
                    huge,
                    "{mode} {state}"
                );
            }
        }
        dir.expect(state, "mode=file", "ok", "on tmpfs");
        dir.expect(
            state,
            "mode=gpu+dmabuf",
            "unsupported",
            "rxe0 cannot register a dma-buf",
        );
        dir.expect(
            state,
            "mode=gpu",
            "unsupported",
            "rxe0 cannot register GPU memory",
        );
    }
    // Every call finds the pages as the state says: 3 MiB is 768 faults, or none.
    for (state, faults) in [("touched", 0), ("cold", 768), ("attached", 768)] {
        dir.expect(
            state,
            "mode=shm op=reg",
            "ok",
            &format!("faults per reg: {faults};"),
        );
    }
    dir.expect(
        "sent",
        "workload=first-access-cold",
        "ok",
        "--state attached",
    );
    dir.step("stale").exits(1);
    dir.expect("stale", "mode=shm", "failed", "stale data");
    dir.expect("stale", "mode=shm+odp", "ok", "");
    dir.expect("startup", "mode=hugetlb-2m", "ok", "nr_hugepages");
    let printed = dir.read("startup.out");
    assert!(
        printed.contains("first use") && printed.contains("ibv_reg_mr"),
        "{printed}"
    );
    assert_eq!(dir.read("free").trim(), "8");
}

#[test]
fn each_file_system_is_named_and_a_full_one_is_an_error() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        quick="-q --rounds 1 -n 2"
        echo 4 >/proc/sys/vm/nr_hugepages
        mkdir /run/huge '/run/a tmpfs' /run/small
        mount -t hugetlbfs none /run/huge
        mount -t tmpfs -o huge=always none '/run/a tmpfs'
        mount -t tmpfs -o size=4M none /run/small
        for state in touched cold attached; do
            step huge-$state mrbench $quick --modes file --path /run/huge -s 4M,64M --state $state -o huge-$state
        done
        mrbench $quick --modes file --path '/run/a tmpfs' -s 4M -o thp
        step disk mrbench $quick --modes file,file+odp --path /run/disk -s 1M -o disk

        echo mine >/run/small/mine
        step sweep mrbench $quick --modes file --path /run/small -s 1M,8M -o small
        step threads mrbench threads $quick --modes file --path /run/small -s 8M
        step doctor mrbench doctor --path /run/small

        # The room goes while the case is under way.
        mrbench remap -q --rounds 1 -n 999999999 -s 1M --modes file --path /run/small -o race >/dev/null 2>&1 &
        until [ "$(stat -f -c %a /run/small)" -lt 1000 ]; do :; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>/run/small/filler 2>/dev/null || :; done
        rm /run/small/filler

        mrbench churn -q --duration 1h -s 1M --modes file --path /run/small >/dev/null 2>&1 &
        until [ "$(stat -f -c %a /run/small)" -lt 1000 ]; do sleep 0.1; done
        kill -9 $!
        until [ "$(stat -f -c %a /run/small)" -eq 1023 ]; do sleep 0.1; done
        find /run/small /run/huge /run/disk -type f -exec cat {} + -print >left
        umount /run/small /run/huge '/run/a tmpfs'
    "#,
    );
    for state in ["touched", "cold", "attached"] {
        let run = format!("huge-{state}");
        dir.step(&run).exits(1).says("nr_hugepages");
        dir.expect(
            &run,
            "size_bytes=4194304 huge_percent=100",
            "ok",
            "on hugetlbfs pagesize=2M",
        );
    }
    dir.expect("thp", "huge_percent=100", "ok", "on tmpfs huge=always");
    dir.step("disk")
        .exits(1)
        .says("EFAULT")
        .says("/run/disk (ext4)")
        .says("write-back");
    dir.expect("disk", "mode=file+odp", "ok", "on ext4");
    assert_eq!(dir.environment("disk")["file_system"], "ext4");
    dir.step("sweep")
        .exits(1)
        .says("does not fit in /run/small (tmpfs)");
    dir.expect("small", "size_bytes=1048576", "ok", "");
    dir.step("threads").exits(2).says("--shm-size");
    assert!(
        !dir.step("doctor")
            .prints("room for file memory (--path): ")
            .out
            .contains("does not fit")
    );
    dir.expect(
        "race",
        "op=fill",
        "failed",
        "file system or hugetlb pool is full",
    );
    assert_eq!(dir.read("left"), "/run/small/mine\nmine\n");
}
