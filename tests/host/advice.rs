//! advise and fleet.

use crate::common::*;

const HEADER: &str = "workload,mode,size_bytes,threads,op,device,kernel,clock,median_ns\n";

#[test]
fn advice_follows_from_the_cells() {
    let dir = Scratch::new();
    Synthetic {
        noise: 0.0,
        ..Synthetic::default()
    }
    .write(&dir, "sweep");
    let copies: String = (10..=25)
        .map(|power| {
            format!(
                "copy,plain,{},1,copy,test0,1.0,native,{}\n",
                1 << power,
                1 << (power - 2)
            )
        })
        .collect();
    let threads = "threads,plain,1073741824,1,reg,test0,1.0,native,900\nthreads,plain,1073741824,4,reg,test0,1.0,native,300\n";
    dir.write("more.csv", format!("{HEADER}{copies}{threads}"));
    let done = dir
        .mrbench("advise sweep more.csv")
        .exits(0)
        .prints("plain reg         all    20.0 µs   107 ms")
        // 30 µs + 0.15 ns per byte against 0.25 ns per byte: they meet at 300,000 bytes.
        .prints("Registering plain memory for one use beats copying it from 512 KiB up")
        .prints("Extrapolation from sizes up to 1 GiB: registering 200 GiB of plain memory would take 21.5 s")
        .prints("In huge pages it would take 2.15 s")
        .prints("With 4 threads it would take 7.16 s")
        .prints("UCX_IB_MEM_REG_OVERHEAD=20.0us UCX_IB_MEM_REG_GROWTH=0.100ns")
.prints("UCX_RCACHE_ENABLE=n");
    assert!(!done.out.contains("Do not tune"));
    assert_eq!(
        dir.mrbench("advise sweep -s 1M --format json")
            .exits(0)
            .json()["advice"][0]["projection"]["extrapolated"],
        false
    );
    dir.mrbench("report sweep -o report.html").exits(0);
    assert!(dir.read("report.html").contains("Advice from"));
}

#[test]
fn runs_with_other_options_are_advised_apart_and_none_is_dropped_in_silence() {
    let dir = Scratch::with_released_runs();
    let advice = |runs: &str| {
        dir.mrbench(&format!("advise {runs} --format json"))
            .exits(0)
            .json()
    };
    for file in ["", "/summary.csv"] {
        let runs = ["sweep-a", "sweep-cold"].map(|run| format!("{run}{file}"));
        let together = advice(&runs.join(" "));
        for (index, run) in runs.iter().enumerate() {
            assert_eq!(together["advice"][index], advice(run)["advice"][0]);
            assert_eq!(together["advice"][index]["faults"]["included"], index == 1);
        }
    }
    dir.mrbench("advise sweep-a")
        .prints("leave out the page faults, which");
    dir.mrbench("advise sweep-a threads")
        .prints("touching as much plain memory first would take");
    dir.mrbench("advise sweep-a first-access")
        .exits(0)
        .prints("Not used: first-access: advice does not use");

    dir.write("mixed/warm/summary.csv", dir.read("sweep-a/summary.csv"));
    dir.write("mixed/cold/summary.csv", dir.read("sweep-cold/summary.csv"));
    assert_eq!(advice("mixed")["advice"].as_array().unwrap().len(), 2);
    dir.mrbench("report mixed -o report.html").exits(0);
    assert!(!dir.read("report.html").contains("would take"));
}

#[test]
fn figures_that_are_not_a_nics_say_so() {
    let dir = Scratch::with_released_runs();

    let done = dir
        .mrbench("advise sweep-a")
        .exits(0)
        .prints("io_uring's page pinning. Do not tune a NIC")
        .prints("Registering plain memory for one use beats copying it from 64 KiB up.");
    assert!(!done.out.contains("UCX_"));
    Synthetic {
        clock: "counted",
        ..Synthetic::default()
    }
    .write(&dir, "counted");
    assert!(
        !dir.mrbench("advise counted")
            .exits(0)
            .prints("count of instructions is a fixed part")
            .out
            .contains("UCX_IB")
    );
    dir.mrbench("-d io_uring -q -s 4K --rounds 1 --no-copy -o tiny")
        .exits(0);
    dir.mrbench("advise tiny").exits(2).says("too few sizes");
}

#[test]
fn a_fleet_flags_slow_and_failing_hosts_and_survives_a_damaged_one() {
    let dir = Scratch::new();
    let usual = || Synthetic {
        environment: "iommu,off\n",
        noise: 0.1,
        ..Synthetic::default()
    };
    (0..8).for_each(|host| usual().write(&dir, &format!("fleet/good{host}")));
    dir.mrbench("fleet fleet")
        .exits(0)
        .prints("Outliers: 0 of 8");
    Synthetic {
        factor: |size| if size >= 1 << 20 { 1.6 } else { 1.0 },
        environment: "iommu,DMA\n",
        ..usual()
    }
    .write(&dir, "fleet/slow");
    Synthetic {
        factor: |size| f64::from(size < 1 << 30),
        ..usual()
    }
    .write(&dir, "fleet/failing");
    dir.write("fleet/damaged/summary.csv", "nonsense");
    dir.mrbench("fleet fleet")
        .exits(1)
        .prints("Outliers: 2 of 10")
        .prints("plain reg, 64 MiB to 1 GiB: 1.6")
        .prints("iommu is DMA; on most it is off")
        .prints("are unsupported: 1")
        .prints("Left out: fleet/damaged");
    assert!(
        dir.mrbench("fleet fleet --format csv")
            .out
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("slow,")
    );
    Synthetic {
        clock: "counted",
        ..usual()
    }
    .write(&dir, "fleet/other");
    dir.mrbench("fleet fleet").exits(2).says("one clock");
}

#[test]
fn nothing_is_extrapolated_below_the_sizes_that_were_measured() {
    let dir = Scratch::new();
    let row = |power| {
        format!(
            "sweep,plain,{},1,reg,test0,1.0,native,{}\n",
            1u64 << power,
            1u64 << (power - 3)
        )
    };
    dir.write(
        "large.csv",
        HEADER.to_owned() + &(24..=30).map(row).collect::<String>(),
    );
    let advice = |size| {
        dir.mrbench(&format!("advise large.csv -s {size}"))
            .exits(0)
            .out
    };
    assert!(
        advice("64M").contains("registering 64 MiB")
            || advice("64M").contains("Registering 64 MiB")
    );
    assert!(
        !advice("64M").contains("UCX_IB")
            && advice("64K").contains("Nothing is projected")
            && !advice("64K").contains("registering 64 KiB"),
        "{}",
        advice("64K")
    );
}
