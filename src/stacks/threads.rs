//! Looking at a thread without stopping it. /proc shows where a thread sleeps, and one perf sample where it runs.

use super::{Code, Frame, Syscall, USER_REGISTERS, Unwinding, mask, take, up_to_the_library};
use crate::sys::files;
use itertools::Itertools;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const STACK_BYTES: usize = 32 << 10;
/// How far above the stack pointer a frame pointer is looked for.
const GUESSED_BYTES: u64 = 1 << 10;
const MOST_NAMED: usize = 4;
const PERF_SAMPLE: u32 = 9;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Running,
    Sleeping,
    /// It waits for a lock in user space.
    Locked,
    Stopped,
}

pub struct Sighting {
    pub pid: u32,
    pub thread: u32,
    pub activity: Activity,
    /// How often the thread has gone to sleep.
    pub sleeps: Option<u64>,
    /// The kernel's function in which it sleeps.
    pub wait_channel: Option<String>,
    /// `None` without the right to see the thread's registers.
    pub syscall: Option<Syscall>,
    /// The outermost frame is first.
    pub stack: Vec<Frame>,
}

/// Keeps the tables of the files that it has met.
#[derive(Default)]
pub struct Observer {
    unwinding: Unwinding,
    code: HashMap<u32, Code>,
}

/// For a thread that is not running: the number of its system call and the arguments, if it is in one, and then its stack and
/// instruction pointers.
fn words_of_sleeper(thread: u32) -> Option<Vec<u64>> {
    let text = files::text(format!("/proc/{thread}/syscall"))?;
    let words = text.split(' ').map(|word| match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse::<i64>().ok().map(|it| it as u64),
    });
    words.collect()
}

/// The stack and instruction pointers of a thread that is not running.
pub fn place_of_sleeper(thread: u32) -> Option<[u64; 2]> {
    words_of_sleeper(thread)?.last_chunk().copied()
}

fn of_sleeper(thread: u32, words: &[u64]) -> Option<Syscall> {
    let (mut stack, &[sp, ip]) = (vec![0; STACK_BYTES], words.last_chunk()?);
    let memory = File::open(format!("/proc/{thread}/mem")).ok()?;
    let length = memory.read_at(&mut stack, sp).ok()?;
    stack.truncate(length);
    let arguments = words[1..].first_chunk().copied().unwrap_or_default();
    // The copy is of no use if the thread has moved meanwhile.
    (words_of_sleeper(thread)? == words).then_some(Syscall {
        arguments,
        ip,
        sp,
        fp: 0,
        lr: 0,
        stack,
    })
}

/// Without the right to sample the kernel, this finds only a thread that runs in user space.
fn of_runner(thread: u32) -> Option<Syscall> {
    let open = |in_kernel: bool| {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder
            .observe_pid(thread as i32)
            .exclude_kernel(!in_kernel)
            .exclude_hv(true);
        builder
            .sample_period(1_000_000)
            .wakeup_events(1)
            .enabled(true);
        builder.sample(SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
        let asked = builder.attrs_mut();
        (asked.sample_regs_user, asked.sample_stack_user) =
            (mask(&USER_REGISTERS), STACK_BYTES as u32);
        builder.build()?.sampled(2 * STACK_BYTES)
    };
    let mut sampler = open(true).or_else(|_| open(false)).ok()?;
    let record = sampler.next_blocking(Some(Duration::from_millis(100)))?;
    let bytes = (record.ty() == PERF_SAMPLE).then(|| record.to_vec())?;
    let mut bytes = &bytes[..];
    take(&mut bytes)?;
    Syscall::of_sample(&mut bytes, mask(&USER_REGISTERS), true)
}

impl Observer {
    /// Looks at those threads of a process that are still there, and that `is_wanted`.
    pub fn look(&mut self, pid: u32, is_wanted: impl Fn(u32) -> bool) -> Vec<Sighting> {
        let code = Code::read(pid).unwrap_or_default();
        let threads = files::entries(format!("/proc/{pid}/task"));
        let threads = threads.iter().filter_map(|it| files::name(it).parse().ok());
        let found = threads
            .filter(|&it| is_wanted(it))
            .filter_map(|thread| self.thread(&code, pid, thread));
        let found = found.collect();
        self.code
            .retain(|pid, _| std::fs::exists(format!("/proc/{pid}")).unwrap_or(false));
        self.code.insert(pid, code);
        found
    }

    fn thread(&mut self, code: &Code, pid: u32, thread: u32) -> Option<Sighting> {
        let status = crate::sys::process::Process::with_id(thread).status()?;
        let words = words_of_sleeper(thread);
        let is_at_a_lock = words
            .as_ref()
            .is_some_and(|it| it[0] == libc::SYS_futex as u64);
        let wait_channel = files::text(format!("/proc/{thread}/wchan")).filter(|it| it != "0");
        let activity = match status.state.chars().next()? {
            'Z' | 'X' => return None,
            'R' => Activity::Running,
            'T' | 't' => Activity::Stopped,
            _ if is_at_a_lock || wait_channel.iter().any(|it| it.contains("futex")) => {
                Activity::Locked
            }
            _ => Activity::Sleeping,
        };
        let mut syscall = match &words {
            Some(words) => of_sleeper(thread, words),
            None => (activity == Activity::Running)
                .then(|| of_runner(thread))
                .flatten(),
        };
        let mut stack = Vec::new();
        if let Some(syscall) = &mut syscall {
            let may_guess = words.is_some() && (is_at_a_lock || syscall.is_verbs_ioctl());
            stack = self.stack(code, pid, syscall, may_guess);
        }
        let sleeps = status.voluntary_ctxt_switches;
        Some(Sighting {
            pid,
            thread,
            activity,
            sleeps,
            wait_channel,
            syscall,
            stack,
        })
    }

    /// /proc lacks the frame pointer, which some code cannot be unwound without. So this tries the places near the stack
    /// pointer until the stack is whole. That is safe only if the innermost functions have small frames: a large one can hold stale frames.
    fn stack(
        &mut self,
        code: &Code,
        pid: u32,
        syscall: &mut Syscall,
        may_guess: bool,
    ) -> Vec<Frame> {
        let mut unwind = |syscall: &Syscall| {
            code.frames(&code.unwind(syscall, [pid; 2], &mut self.unwinding), pid)
        };
        let (plain, known) = (unwind(syscall), syscall.fp);
        if is_whole(&plain) || !may_guess {
            return plain;
        }
        for fp in (syscall.sp..syscall.sp.saturating_add(GUESSED_BYTES)).step_by(8) {
            syscall.fp = fp;
            let guessed = unwind(syscall);
            if is_whole(&guessed) {
                return guessed;
            }
        }
        syscall.fp = known;
        plain
    }
}

/// Whether a stack reaches up to where the C library starts a program or a thread.
fn is_whole(stack: &[Frame]) -> bool {
    let is_the_start = |it: &Frame| {
        ["libc.so", "libpthread"]
            .iter()
            .any(|name| it.library.starts_with(name))
            || ["__libc_start", "start_thread"]
                .iter()
                .any(|name| it.function.starts_with(name))
    };
    // Above main, or a thread's own function, the C library has two frames.
    let outermost = stack.iter().take(3).filter(|it| is_the_start(it)).count();
    outermost >= 2 && stack.iter().skip(2).any(|it| !is_the_start(it))
}

impl Sighting {
    /// The function that registers or deregisters, if the thread is in one.
    pub fn call(&self) -> Option<&str> {
        let name = &self.stack.iter().find(|it| it.is_a_call())?.function;
        // ibv_reg_mr jumps to ibv_reg_mr_iova2, and so is not on the stack.
        Some(name.trim_end_matches("_iova2"))
    }

    pub fn is_running(&self) -> bool {
        self.activity == Activity::Running
    }

    pub fn is_outside_any_call(&self) -> bool {
        is_whole(&self.stack) && self.call().is_none()
    }

    pub fn callers(&self) -> &[Frame] {
        up_to_the_library(&self.stack)
    }

    /// The length that is being registered, if the kernel has been asked for that.
    pub fn size(&self) -> Option<u64> {
        let is_asking = self.stack.iter().any(|it| it.function == "ibv_cmd_reg_mr");
        Some(
            self.syscall
                .as_ref()
                .filter(|_| is_asking)?
                .registration()?
                .1,
        )
    }

    /// As in "sleeps in the kernel, in handle_userfault".
    pub fn doing(&self) -> String {
        let inside = self.stack[self.callers().len()..].iter().rev();
        let names = inside
            .map(|it| &*it.function)
            .filter(|it| !it.contains("+0x"));
        let names = names.dedup().take(MOST_NAMED).join(" < ");
        let with = |word: &str, names: &str| match names {
            "" => String::new(),
            _ => format!(", {word} {names}"),
        };
        let in_kernel = with("in", self.wait_channel.as_deref().unwrap_or_default());
        let is_in_driver = self.syscall.as_ref().is_none_or(Syscall::is_verbs_ioctl);
        match self.activity {
            Activity::Running if self.syscall.is_some() && is_in_driver => {
                "is running in the kernel's verbs".into()
            }
            Activity::Running => format!("is running{}", with("in", &names)),
            Activity::Sleeping if is_in_driver => format!("sleeps in the kernel{in_kernel}"),
            Activity::Sleeping => {
                format!("sleeps in the kernel{in_kernel}{}", with("under", &names))
            }
            Activity::Locked => format!(
                "waits for a lock in user space, outside the kernel's driver{}",
                with("in", &names)
            ),
            Activity::Stopped => "is stopped by a signal or a debugger".into(),
        }
    }
}
