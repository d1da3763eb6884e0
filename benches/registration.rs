//! The criterion sweep. Settings come from the `MRBENCH_*` variables; see docs/sweep.md.

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use mrbench::harness;
use std::process::ExitCode;
use std::time::Duration;

/// Criterion also runs `main` to list benchmarks, test them, profile them or reload old results.
fn measuring() -> bool {
    let has = |flag: &str| {
        std::env::args_os().any(|word| word.to_string_lossy().split('=').next() == Some(flag))
    };
    has("--bench")
        && !["--list", "--test", "--profile-time", "--load-baseline"]
            .into_iter()
            .any(has)
}

fn main() -> ExitCode {
    // Criterion's defaults would take 25 minutes. Its own flags override these.
    let (milliseconds, samples, resamples) = if harness::emulated() {
        (50, 10, 1001)
    } else {
        (500, 20, 2000)
    };
    let mut criterion = Criterion::default()
        .without_plots()
        .warm_up_time(Duration::from_millis(milliseconds / 10))
        .measurement_time(Duration::from_millis(milliseconds))
        .sample_size(samples)
        .nresamples(resamples)
        .configure_from_args();
    harness::run(measuring(), |benchmark, routine| {
        criterion
            .benchmark_group(benchmark.op)
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Bytes(benchmark.bytes))
            .bench_function(
                BenchmarkId::new(benchmark.mode, benchmark.size),
                |bencher| {
                    // Criterion plans by the wall time of iter_custom, which must not include the set-up.
                    routine(0);
                    bencher.iter_custom(&mut *routine);
                },
            );
    })
}
