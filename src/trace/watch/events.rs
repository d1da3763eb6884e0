//! What the kernel reports: a probe was hit, or a process forked, started a program or mapped code.

use super::points::{Point, Verb};
use crate::stacks::{Mapping, Syscall, USER_REGISTERS, mask, take, take_registers};
use itertools::Itertools;
use perf_event::data::Record;
use perf_event::{Builder, SampleFlag};

/// perf's numbers for the registers of a function's arguments and, last, of its result.
#[cfg(target_arch = "x86_64")]
const KERNEL_REGISTERS: [u8; 7] = [5, 4, 3, 2, 16, 17, 0];
#[cfg(not(target_arch = "x86_64"))]
const KERNEL_REGISTERS: [u8; 7] = [0, 1, 2, 3, 4, 5, 0];
/// How many bytes of the program's stack come with a registration.
pub const DEEP_STACK: u32 = 10 << 10;
const EXEC: u16 = 1 << 13;

pub struct Event {
    /// On the monotonic clock.
    pub ns: u64,
    /// The process and the thread. Both are 0 for a process outside mrbench's pid namespace.
    pub pid: u32,
    pub thread: u32,
    pub what: What,
}

pub enum What {
    Hit(Hit),
    Fork {
        parent: u32,
    },
    Exec {
        program: String,
    },
    Map(Mapping),
    /// A buffer was full, so events may be missing from now until this time.
    Overflow {
        until: u64,
    },
}

pub struct Hit {
    pub point: Point,
    pub arguments: [u64; 6],
    pub result: u64,
    pub syscall: Syscall,
}

/// What a probe's samples hold, after their source, process and time.
#[derive(Clone, Copy)]
pub struct Shape {
    pub point: Point,
    /// Masks of registers.
    user: u64,
    kernel: u64,
    stack_bytes: u32,
}

impl Shape {
    /// Chooses what to sample at a probe. Stacks are copied at the probes that lie outside the recorded time.
    pub fn of(point: Point, with_stacks: bool) -> Self {
        let kernel = match point {
            Point::Enter(Verb::Dereg) | Point::Unmap | Point::Discard => &KERNEL_REGISTERS[..3],
            Point::EnterDriver(_) => &KERNEL_REGISTERS[..6],
            Point::Leave(_) | Point::LeaveDriver | Point::LeaveWithoutKey => &KERNEL_REGISTERS[6..],
            Point::Enter(_) | Point::Close => &[],
        };
        let stack_bytes = match point {
            // Eight bytes of stack show whether the process still has its memory, or is dying.
            Point::Close => 8,
            _ if !with_stacks => 0,
            Point::Leave(Verb::Dereg) | Point::Unmap | Point::Discard => 1 << 10,
            Point::Enter(verb) if verb != Verb::Dereg => DEEP_STACK,
            _ => 0,
        };
        let has_user = stack_bytes > 0 || matches!(point, Point::Enter(_) | Point::Discard);
        let user = mask(if has_user { &USER_REGISTERS } else { &[] });
        Self {
            point,
            user,
            kernel: mask(kernel),
            stack_bytes,
        }
    }

    pub fn ask(&self, builder: &mut Builder) {
        let parts = [
            (SampleFlag::REGS_USER, self.user),
            (SampleFlag::STACK_USER, self.stack_bytes.into()),
            (SampleFlag::REGS_INTR, self.kernel),
        ];
        for (flag, _) in parts.into_iter().filter(|&(_, wanted)| wanted != 0) {
            builder.sample(flag);
        }
        // perf-event2's `sample_regs_intr` sets the mask of the user registers by mistake, so the fields are set directly.
        let asked = builder.attrs_mut();
        (asked.sample_regs_user, asked.sample_regs_intr) = (self.user, self.kernel);
        asked.sample_stack_user = self.stack_bytes;
    }

    /// Parses a sample. perf-event2 cannot parse that of a dying process, which has no user registers.
    pub fn parse(&self, mut bytes: &[u8]) -> Option<Event> {
        let [_, ids, ns] = [(); 3].map(|()| take(&mut bytes));
        let [pid, thread] = ids?
            .to_ne_bytes()
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_ne_bytes)
            .collect_array()?;
        let syscall = Syscall::of_sample(&mut bytes, self.user, self.stack_bytes > 0)?;
        let [arguments @ .., result] = take_registers(&mut bytes, self.kernel, KERNEL_REGISTERS)?;
        Some(Event {
            ns: ns?,
            pid,
            thread,
            what: What::Hit(Hit {
                point: self.point,
                arguments,
                result,
                syscall,
            }),
        })
    }
}

impl Event {
    /// Parses a notice of a fork, an exec or mapped code. Returns `None` for any other record.
    pub fn of_notice(record: &perf_event::Record, ns: u64) -> Option<Self> {
        let (pid, what) = match record.parse_record().ok()? {
            Record::Fork(it) if it.pid == it.tid => (it.pid, What::Fork { parent: it.ppid }),
            Record::Comm(it) if record.misc() & EXEC != 0 => {
                let program = String::from_utf8_lossy(&it.comm).into();
                (it.pid, What::Exec { program })
            }
            Record::Mmap2(it) => {
                let (range, path) = (it.addr..it.addr + it.len, it.filename_os().into());
                (
                    it.pid,
                    What::Map(Mapping::new(range, it.pgoff, path, it.ino()?)),
                )
            }
            _ => return None,
        };
        Some(Self {
            ns,
            pid,
            thread: pid,
            what,
        })
    }

    pub fn hit(&self) -> Option<&Hit> {
        match &self.what {
            What::Hit(hit) => Some(hit),
            _ => None,
        }
    }

    /// Roughly how much memory the event takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.hit().map_or(0, |hit| hit.syscall.stack.len())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_sample_is_parsed_whole_or_not_at_all(has_user: bool, filled in 0..=8u64, cut in 0..3usize) {
        let user = if has_user { vec![2; 1 + mask(&USER_REGISTERS).count_ones() as usize] } else { vec![0] };
        let stack = if has_user { vec![8, 0, filled] } else { vec![0] };
        let words = [vec![1, 7 << 32 | 7, 9], user, stack].concat();
        let bytes = words[..words.len() - cut].iter().flat_map(|it: &u64| it.to_ne_bytes()).collect_vec();
        let event = Shape::of(Point::Close, false).parse(&bytes);
        let found = event.as_ref().and_then(|it| Some((it.pid, it.ns, it.hit()?.syscall.sp, it.hit()?.syscall.stack.len() as u64)));
        assert_eq!(found, (cut == 0).then_some(if has_user { (7, 9, 2, filled) } else { (7, 9, 0, 0) }));
    }
}
