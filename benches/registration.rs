//! The criterion sweep. Settings come from the `MRBENCH_*` variables; see docs/cargo-bench.md.

use criterion::measurement::{Measurement, ValueFormatter, WallTime};
use criterion::{AxisScale, PlotConfiguration, PlottingBackend};
use criterion::{Bencher, BenchmarkId, Criterion, SamplingMode, Throughput};
use mrbench::harness::{self, Batch, Driver, Offer};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Criterion plans its samples from the wall time of the warm-up, so one delay there would leave it with few calls. A
/// delayed batch is made again, and criterion sees only the last try.
const WARM_UP_TRIES: u32 = 6;

fn main() -> ExitCode {
    if harness::is_worker() {
        return mrbench::main();
    }
    // Criterion's defaults would take 25 minutes. Its own flags override these.
    let (milliseconds, samples) = if harness::is_emulated() {
        (30, 10)
    } else {
        (120, 20)
    };
    let in_target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("criterion");
    let home = std::env::var_os("CRITERION_HOME").map_or(in_target, PathBuf::from);
    let mut criterion = Criterion::default()
        .with_measurement(CallTime)
        .output_directory(&home)
        // Gnuplot, the default where it is installed, takes minutes longer.
        .plotting_backend(PlottingBackend::Plotters)
        .warm_up_time(Duration::from_millis(milliseconds / 10))
        .measurement_time(Duration::from_millis(milliseconds))
        .sample_size(samples)
        .nresamples(1001);
    if harness::is_emulated() {
        criterion = criterion.without_plots();
    }
    criterion = criterion.configure_from_args();
    if !harness::keeps_samples() {
        criterion = criterion.without_plots();
    }
    harness::run(&mut Sweep(Some(criterion)), &home)
}

/// It is `None` only while a builder method has the value.
struct Sweep(Option<Criterion<CallTime>>);

impl Driver for Sweep {
    fn keep_baseline(&mut self, name: &str) {
        self.0 = self
            .0
            .take()
            .map(|it| it.retain_baseline(name.into(), false));
    }

    fn group(&mut self, op: &str, fill: &mut dyn FnMut(Offer)) {
        let Some(criterion) = &mut self.0 else { return };
        let mut group = criterion.benchmark_group(op);
        group
            .sampling_mode(SamplingMode::Flat)
            .plot_config(PlotConfiguration::default().summary_scale(AxisScale::Logarithmic));
        fill(&mut |benchmark, routine| {
            PHASE.store(0, Relaxed);
            let mut last_phase = 0;
            let batch = |bencher: &mut Bencher<CallTime>| {
                let phase = PHASE.load(Relaxed);
                let (is_warm_up, mut was_delayed) = (phase == 1, false);
                for _ in 0..WARM_UP_TRIES {
                    bencher.iter_custom(|calls| {
                        let timing = routine(Batch {
                            calls,
                            starts_afresh: std::mem::replace(&mut last_phase, phase) != phase,
                            is_warm_up,
                        });
                        was_delayed = timing.was_delayed;
                        timing.time
                    });
                    if !(is_warm_up && was_delayed) {
                        break;
                    }
                }
            };
            let id = BenchmarkId::new(&benchmark.mode, &benchmark.size);
            group
                .throughput(Throughput::Bytes(benchmark.bytes))
                .bench_function(id, batch);
        });
    }

    fn finish(&mut self) {
        self.0.iter().for_each(Criterion::final_summary);
    }
}

/// 1 during a benchmark's warm-up, and 2 during its samples.
static PHASE: AtomicU64 = AtomicU64::new(0);

/// The time inside the calls, which mrbench measures. Criterion does not tell a routine when the
/// warm-up is over, but it asks for a zero at the start of each phase.
struct CallTime;

impl Measurement for CallTime {
    type Intermediate = ();
    type Value = Duration;

    fn zero(&self) -> Duration {
        PHASE.fetch_add(1, Relaxed);
        Duration::ZERO
    }

    fn start(&self) {}

    fn end(&self, (): ()) -> Duration {
        unreachable!("iter_custom reads no clock of criterion's")
    }

    fn add(&self, a: &Duration, b: &Duration) -> Duration {
        WallTime.add(a, b)
    }

    fn to_f64(&self, time: &Duration) -> f64 {
        WallTime.to_f64(time)
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        WallTime.formatter()
    }
}
