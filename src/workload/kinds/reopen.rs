//! A program's start and end: open the device, make a domain, register once, and undo it all.
//!
//! The device is closed between iterations, so it can be removed and added meanwhile.

use crate::device::verbs::Link;
use crate::device::{self, Device, Info, Lifecycle};
use crate::model::{Error, Measurement, Op, Registration, Result, units};
use crate::sys::signals;
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::link::LinkFlags;
use crate::workload::request::Command;
use crate::workload::transfer::{Endpoint, Loopback};
use crate::workload::{Bench, Case, Declaration, Plan, Request, timed};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

pub const DECLARATION: Declaration = Declaration {
    name: "reopen",
    ops: &[
        Lifecycle::OPEN,
        Lifecycle::ALLOC_PD,
        Op::REG,
        Op::DEREG,
        Lifecycle::DEALLOC_PD,
        Lifecycle::CLOSE,
        Op::TOTAL,
    ],
    has_throughput: false,
    ..Declaration::USUAL
};

/// Time opening the device and closing it again
#[derive(clap::Args)]
#[command(
    after_help = "The default size is 4K. If the device disappears, mrbench waits up to --timeout for it."
)]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Leave the device closed for this long after each iteration
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    pause: Option<Duration>,
    #[command(flatten)]
    link: LinkFlags,
}

impl Command for Flags {
    const EXAMPLE: &str = "--modes plain -n 100";
    const SMALL_TRIAL: &str = "-s 64K -n 1";

    fn plan(self) -> Result<Plan> {
        let pause = self.pause.unwrap_or_default();
        let workload = Reopen {
            link: self.link.link(),
            pause,
        };
        let mut plan = self.request.plan(self.request.cases(workload, "4K")?, 10)?;
        plan.facts.set_option("pause_s", pause.as_secs_f64());
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Reopen {
    link: Link,
    pause: Duration,
}

#[typetag::serde]
impl Workload for Reopen {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        context.device.can.protection_domains
            || ![Lifecycle::ALLOC_PD, Lifecycle::DEALLOC_PD].contains(op)
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let timeout = self.link.timeout;
        let mut known = patiently(timeout, || incarnation(&bench.device_name))?;
        let device = device::open_for(&bench.device_name, case.mode.registration)?;
        device::check_mode(&*device, bench.settings.memory(&case.mode)?)?;
        let info = device.info().clone();
        let mut buffer = Buffer::in_state(bench, case, out)?;
        let carries = self.carries_data(&*device, out)?;
        drop(device);

        for iteration in bench.settings.repetitions.iterations() {
            let times = loop {
                let current = patiently(timeout, || incarnation(&info.name))?;
                if current != known {
                    self.welcome_back(&info, carries, out)?;
                    known = current;
                }
                match open_register_close(bench, case, &info, &buffer) {
                    Ok(times) => break times,
                    Err(error) => forgive_if_gone(error, &info, known)?,
                }
            };
            buffer.restore(iteration, out)?;
            out.add_with_total(&times)?;
            signals::sleep(self.pause);
        }
        Ok(())
    }
}

impl Reopen {
    /// Checks a transfer if the device can make one at all, and says why not if it cannot.
    fn carries_data(&self, device: &dyn Device, out: &mut Measurement) -> Result<bool> {
        let connects = device.info().check_traffic(Registration::Pinned);
        match connects.and_then(|()| Loopback::new(device, &self.link).map(drop)) {
            Ok(()) => self.check_transfer(device).map(|()| true),
            Err(why) => {
                out.remark(format!("no transfer was checked: {}", why.lines[0]));
                Ok(false)
            }
        }
    }

    fn welcome_back(&self, info: &Info, carries: bool, out: &mut Measurement) -> Result<()> {
        if carries {
            patiently(self.link.timeout, || {
                self.check_transfer(&*device::open(&info.name)?)
            })?;
            out.remark("the device was re-registered, and carried a checked transfer again");
        } else {
            out.remark("the device was re-registered");
        }
        Ok(())
    }

    fn check_transfer(&self, device: &dyn Device) -> Result<()> {
        let mut loopback = Loopback::new(device, &self.link)?;
        let mut from = Endpoint::counterpart(device, 4096)?;
        let mut to = Endpoint::counterpart(device, 4096)?;
        from.buffer.fill(0);
        let untimed = &Default::default();
        loopback
            .transfer(
                untimed,
                &Op::TOTAL,
                from.segment()?,
                to.receive_buffer()?,
                0,
            )
            .map(drop)
    }
}

fn open_register_close(
    bench: &Bench,
    case: &Case,
    info: &Info,
    buffer: &Buffer,
) -> Result<Vec<(Op, u64)>> {
    let mut times = Vec::new();
    let Lifecycle(steps) = info
        .backend
        .lifecycle(info, &bench.stopwatch, &mut |device| {
            let mut region = bench.region(device, buffer.to_register, &case.mode)?;
            times.extend(timed::pair(&mut region, &bench.stopwatch, 0)?);
            Ok(())
        })?;
    Ok([times, steps].concat())
}

fn incarnation(name: &str) -> Result<i32> {
    device::incarnation(name).ok_or_else(|| {
        Error::new(format!("{name} has gone and not come back")).hint("--timeout waits longer")
    })
}

/// Returns `error`, unless it happened because the device was being removed.
fn forgive_if_gone(error: Error, device: &Info, known: i32) -> Result<()> {
    patiently(Duration::from_secs(1), || {
        if incarnation(&device.name) == Ok(known) {
            Err(error.clone())
        } else {
            Ok(())
        }
    })
}

/// Tries until `attempt` works, or gives its last error once `limit` has passed.
fn patiently<T>(limit: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < limit && signals::checkpoint().is_ok() => {
                signals::sleep(Duration::from_millis(50))
            }
            done => return done,
        }
    }
}
