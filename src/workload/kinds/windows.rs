//! Granting a peer access through a memory window, beside doing so by registering.

use crate::device::verbs::{Link, QueuePair, ReceiveBuffer, Window, WindowType};
use crate::device::{Access, Device, Region};
use crate::model::Mode;
use crate::model::{Error, Measurement, Op, Result};
use crate::sys::pages::page_size;
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::link::LinkFlags;
use crate::workload::request::Command;
use crate::workload::transfer::{self, Endpoint};
use crate::workload::{Bench, Case, Declaration, Finding, Plan, Request, Shortcut, counted, timed};
use serde::{Deserialize, Serialize};

/// Each type, with its ops in order: allocate, bind, invalidate and free.
const TYPES: [(WindowType, [Op; 4]); 2] = [
    (
        WindowType::One,
        [Op::new("alloc-1"), BIND_1, INVALIDATE_1, Op::new("free-1")],
    ),
    (
        WindowType::Two,
        [Op::new("alloc-2"), BIND_2, INVALIDATE_2, Op::new("free-2")],
    ),
];
const BIND_1: Op = Op::new("bind-1");
const BIND_2: Op = Op::new("bind-2");
const INVALIDATE_1: Op = Op::new("invalidate-1");
const INVALIDATE_2: Op = Op::new("invalidate-2");

pub const DECLARATION: Declaration = Declaration {
    name: "windows",
    ops: &[
        Op::REG,
        Op::DEREG,
        Op::new("alloc-1"),
        BIND_1,
        INVALIDATE_1,
        Op::new("free-1"),
        Op::new("alloc-2"),
        BIND_2,
        INVALIDATE_2,
        Op::new("free-2"),
    ],
    scheduled: &[BIND_1, INVALIDATE_1, BIND_2, INVALIDATE_2],
    has_throughput: false,
    moves_data: true,
    finding: Some(Finding::Shortcuts(&[
        Shortcut {
            name: "Binding and invalidating a window of type 1",
            ops: &[BIND_1, INVALIDATE_1],
        },
        Shortcut {
            name: "Binding and invalidating a window of type 2",
            ops: &[BIND_2, INVALIDATE_2],
        },
    ])),
    ..Declaration::USUAL
};

/// Time memory windows, and compare them with registering
#[derive(clap::Args)]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory [default: plain]")))]
#[command(mut_arg("state", |arg| arg.hide(true)))]
#[command(after_help = "The default sizes are 4K..64M.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    link: LinkFlags,
}

impl Command for Flags {
    const EXAMPLE: &str = "-s 4K,1M,64M";

    fn plan(self) -> Result<Plan> {
        let cases = self.request.cases_in(
            &[Mode::REFERENCE],
            Windows {
                link: self.link.link(),
            },
            "4K..64M",
        )?;
        let mut plan = self.request.plan(cases, 10)?;
        plan.require_traffic()?;
        self.link.record(&mut plan.facts);
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Windows {
    link: Link,
}

#[typetag::serde]
impl Workload for Windows {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn takes_state(&self) -> bool {
        false
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let (device, stopwatch) = (bench.device(&case.mode)?, &bench.stopwatch);
        if case.mode.registration.is_on_demand() {
            return Err(Error::unsupported(
                "mrbench binds windows only to pinned regions",
            ));
        }
        device.info().check_traffic(case.mode.registration)?;
        let mut buffer = Buffer::touched(bench, case, out)?;
        let memory = bench.settings.memory(&case.mode)?;
        let mut parent = Region::new(device, buffer.to_register, memory, &[Access::BindWindows])?;
        parent.register_untimed(0)?;
        for (kind, ops) in &TYPES {
            self.check(device, &parent, &mut buffer, *kind, ops)?;
        }
        let repetitions = counted::paused_repetitions(bench.settings.repetitions, &buffer);
        let [pair, _peer] = QueuePair::loopback(device, &self.link, 1)?;
        for (kind, [alloc, bind, invalidate, free]) in TYPES {
            for _ in repetitions.iterations() {
                counted::pause();
                let (mut window, allocating) =
                    Window::allocate(device, verbs_of(&parent), kind, stopwatch, &alloc)?;
                counted::pause();
                let binding = window.bind(&pair, stopwatch, &bind)?;
                counted::pause();
                let invalidating = window.invalidate(&pair, stopwatch, &invalidate)?;
                counted::pause();
                let freeing = window.free(stopwatch, &free)?;
                out.add(&[
                    (alloc.clone(), allocating),
                    (bind.clone(), binding),
                    (invalidate.clone(), invalidating),
                    (free.clone(), freeing),
                ])?;
            }
        }
        parent.deregister_untimed()?;
        let mut region = bench.region(device, buffer.to_register, &case.mode)?;
        repetitions.iterations().try_for_each(|_| {
            out.add(&timed::pair_after(
                counted::pause,
                &mut region,
                stopwatch,
                0,
            )?)
        })
    }
}

fn verbs_of<'a>(region: &'a Region) -> &'a crate::device::verbs::MemoryRegion<'a> {
    region
        .verbs()
        .expect("a device with queue pairs is a verbs device")
}

impl Windows {
    /// A peer's write to the buffer's last bytes must arrive, and must be refused after the invalidation.
    fn check(
        &self,
        device: &dyn Device,
        parent: &Region,
        buffer: &mut Buffer,
        kind: WindowType,
        [op, ..]: &[Op; 4],
    ) -> Result<()> {
        let (untimed, length) = (&Default::default(), buffer.data.length.min(page_size()));
        let [pair, peer] = QueuePair::loopback(device, &self.link, 1)?;
        pair.allow_remote_writes()?;
        let mut source = Endpoint::counterpart(device, length)?;
        let (mut window, _) = Window::allocate(device, verbs_of(parent), kind, untimed, op)?;
        let last = buffer.data.part(buffer.data.length - length, length);
        let mut write = |window: &Window, seed| {
            source.buffer.fill(seed);
            let arrived = window.write_through(
                &peer,
                source.segment()?,
                ReceiveBuffer::new(parent, buffer.mapping.bytes_mut(last))?,
            )?;
            arrived
                .map(|bytes| transfer::check(bytes, seed))
                .transpose()
        };
        let fault = |what| {
            Error::new(format!(
                "a write through a window of type {} {what}",
                kind as u8
            ))
            .hint("the device or its driver is at fault")
        };
        window.bind(&pair, untimed, op)?;
        write(&window, kind as u64)?
            .ok_or_else(|| fault("was refused while the window was bound"))?;
        window.invalidate(&pair, untimed, op)?;
        write(&window, 0)?.map_or(Ok(()), |()| {
            Err(fault("arrived after the window was invalidated"))
        })
    }
}
