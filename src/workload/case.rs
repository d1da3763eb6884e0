//! A case is one point to measure.

use super::bench::{Bench, Settings};
use super::counted;
use super::declaration::{Declaration, Role};
use crate::device::Info;
use crate::model::units::{GIB, MIB};
use crate::model::{Cell, Error, Measurement, Mode, Op, Result, State};
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{cpus, pages};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Buffers are shared from this size up. A smaller buffer of its own gets more scattered pages than a piece of a large
/// one, and that changes its cost.
const SHARED_FROM: u64 = 16 * MIB;

/// A workload with its options. It is serialised because another process does the measuring.
#[typetag::serde]
pub trait Workload: Send + Sync {
    fn declaration(&self) -> &'static Declaration;

    /// Whether one of the declared ops applies here.
    fn has_op(&self, _op: &Op, _setting: &OpContext) -> bool {
        true
    }

    /// Corrects the cell of an op that works on another buffer than the case's.
    fn relabel(&self, _cell: &mut Cell) {}

    /// Whether the workload obeys `--state`.
    fn takes_state(&self) -> bool {
        true
    }

    /// Whether the case must be the run's very first. It is then measured only in the first round.
    fn comes_first(&self) -> bool {
        false
    }

    /// Whether the workload can reuse the previous case's buffer, and leave its own for the next.
    fn hands_buffers_on(&self) -> bool {
        false
    }

    /// The most bytes and regions that the case has registered at one time.
    fn footprint(&self, case: &Case) -> (u64, u64) {
        (case.size, case.held)
    }

    /// Measures the case into `out`. What is in `out` is kept even if this fails.
    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()>;
}

/// What decides which ops a case has.
pub struct OpContext<'a> {
    pub mode: &'a Mode,
    pub device: &'a Info,
    pub state: State,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub workload: Arc<dyn Workload>,
    pub mode: Mode,
    pub size: u64,
    pub offset: u64,
    pub threads: u64,
    pub held: u64,
}

impl Case {
    pub const LEAST_PATIENCE: Duration = Duration::from_secs(60);

    /// How long the case may go without progress. Each term is many times what the slowest device needs.
    pub fn patience(&self) -> Duration {
        let (bytes, regions) = self.workload.footprint(self);
        let seconds = 30.0 * (self.offset + bytes) as f64 / GIB as f64 + 0.005 * regions as f64;
        Self::LEAST_PATIENCE + Duration::from_secs(seconds as u64)
    }

    pub fn cells(&self, device: &Info, settings: &Settings) -> Vec<Cell> {
        let context = OpContext {
            mode: &self.mode,
            device,
            state: settings.state,
        };
        let declaration = self.workload.declaration();
        let ops = declaration
            .ops
            .iter()
            .filter(|op| self.workload.has_op(op, &context));
        ops.map(|op| self.cell(op)).collect()
    }

    pub fn cell(&self, op: &Op) -> Cell {
        let mut cell = Cell {
            workload: self.workload.declaration().name.into(),
            mode: self.mode.clone(),
            size: self.size,
            offset: self.offset,
            threads: self.threads,
            held: self.held,
            op: op.clone(),
        };
        self.workload.relabel(&mut cell);
        cell
    }

    /// Measures this case. The results and any error go into `out`.
    pub fn measure(&self, bench: &Bench, out: &mut Measurement) {
        self.annotate(&bench.settings, out);
        if bench.settings.raw {
            for series in &mut out.series {
                series.repeated.keep_every_call();
            }
        }
        if !self.shares_buffer(&bench.settings) {
            bench.leftover.take();
        }
        let Stopwatch { meter, sleeps, .. } = &bench.stopwatch;
        sleeps.take();
        out.sleeps = meter.as_ref().map(|_| sleeps.clone());
        out.cpus.insert(cpus::current());
        out.error = self.workload.measure(bench, self, out).err();
        out.cpus.insert(cpus::current());
        self.correct(bench, out);
        bench.collect_findings(out);
        if self.workload.declaration().role != Role::Control
            && let Some(state) = bench.device_state()
        {
            out.note(state);
        }
    }

    /// Corrects what no workload can know: that the device was removed, or that its deregistrations only queue their work.
    fn correct(&self, bench: &Bench, out: &mut Measurement) {
        let (declared, name) = (self.workload.declaration(), &bench.device_name);
        if out.error.is_some() && bench.has_lost_its_device() {
            out.error = Some(
                Error::new(format!("{name} was removed during the run"))
                    .hint("see dmesg, and rdma link"),
            );
        }
        let deregisters = out.series.iter().any(|series| series.cell.op == Op::DEREG);
        if declared.holds_many_regions
            && deregisters
            && bench
                .device(&self.mode)
                .is_ok_and(|it| it.unpins_many_regions_late())
        {
            out.series
                .retain(|series| ![Op::DEREG, Op::TOTAL].contains(&series.cell.op));
            out.remark(format!(
                "dereg is left out, because on this kernel {name} only queues the unpinning"
            ));
        }
    }

    /// Adds a note of the options that no column shows, so that a summary.csv still has them without its folder.
    pub fn annotate(&self, settings: &Settings, out: &mut Measurement) {
        if self.workload.declaration().role == Role::Control {
            return;
        }
        settings.flags().into_iter().for_each(|flag| out.flag(flag));
        if let Some(flag) = settings
            .memory(&self.mode)
            .ok()
            .and_then(|memory| memory.flag(memory.options))
        {
            out.flag(flag);
        }
        if !self.mode.registration.has_size() {
            out.remark("the region is the whole address space");
        }
        if !self.workload.declaration().depends_on_size(&self.mode) {
            out.remark("this row stands for every size");
        }
    }

    /// Notes that a prefetch has nothing to do, because the case's memory is already touched.
    pub fn remark_on_idle_prefetch(&self, out: &mut Measurement) {
        if self.mode.registration.prefetches() {
            out.remark(
                "registering maps touched memory, so the prefetch finds nothing to fault in",
            );
        }
    }

    /// Refuses implicit ODP, for a workload that needs several regions.
    pub fn require_size(&self) -> Result<()> {
        if self.mode.registration.has_size() {
            return Ok(());
        }
        Err(Error::unsupported(
            "one implicit region covers the whole address space, so several regions cannot be measured",
        )
        .hint("mrbench sweep times that one"))
    }

    /// Whether the case can reuse part of a larger case's buffer of the same memory. That matters because faulting in
    /// the largest buffers takes most of a sweep's time.
    pub fn shares_buffer(&self, settings: &Settings) -> bool {
        self.workload.hands_buffers_on()
            && !self.mode.registration.is_cached()
            && self.size >= SHARED_FROM
            && settings.state == State::Touched
            && counted::allows_shared_buffers()
    }

    /// The bytes from the start of the buffer to the end of the data.
    pub fn span(&self) -> u64 {
        self.offset + self.size
    }

    /// The bytes from the page boundary at or below the data to the end of the data.
    pub fn region_bytes(&self) -> u64 {
        self.offset % pages::page_size() + self.size
    }
}
