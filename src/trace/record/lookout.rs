//! Finding the calls that have long been under way in the recorder's file, while the program runs.

use crate::stacks::Observer;
use crate::trace::Trace;
use crate::trace::files::raw::RawFile;
use crate::trace::findings::Site;
use crate::trace::recording::monotonic_ns;
use crate::trace::stuck::{LONG, LongCall, LongCalls};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub struct Lookout(Arc<Mutex<LongCalls>>, u64);

impl Lookout {
    /// It has a thread of its own, because reading a stuck process's memory can block.
    pub fn start(raw_file: PathBuf, began_ns: u64) -> Self {
        let found = Arc::<Mutex<_>>::default();
        let shared = found.clone();
        let _ = std::thread::Builder::new()
            .spawn(move || keep_watch(RawFile::open(raw_file).ok()?, began_ns, &shared));
        Self(found, began_ns)
    }

    pub fn add_notes(&self, trace: &mut Trace) {
        let Ok(found) = self.0.lock() else { return };
        for place in 0..trace.unfinished.len() {
            let call = trace.unfinished[place];
            if let Some(long) = found
                .by_thread
                .get(&call.thread)
                .filter(|it| it.start_ns == self.1 + call.start_ns)
            {
                trace.unfinished[place].origin =
                    trace.origin_with(&call, |seen| seen.note = long.note());
            }
        }
    }
}

fn keep_watch(file: RawFile, began_ns: u64, found: &Mutex<LongCalls>) -> Option<()> {
    let (mut observer, mut trace, mut read, mut offsets) =
        (Observer::default(), Trace::default(), 0, Vec::new());
    loop {
        let end = file.end()?;
        std::thread::sleep(LONG);
        let known = offsets.len();
        offsets.extend(file.calls_under_way(&mut read, end));
        if offsets.len() > known {
            trace = Trace::default();
            file.read_unfinished_into(&mut trace).ok()?;
        }
        let calls = offsets.iter().filter_map(|&it| file.call_under_way(it));
        for (thread, start_ns) in calls {
            let Some(call) = trace
                .unfinished
                .iter()
                .find(|it| (it.thread, it.start_ns) == (thread, start_ns))
            else {
                continue;
            };
            let origin = trace.origin(call);
            let pid = trace.processes[origin.process].pid;
            let sighting = super::is_running(pid, &file.path)
                .then(|| observer.look(pid, |it| it == thread).pop());
            // A call that was left by longjmp stays in the file.
            if let Some(sighting) = sighting.flatten().filter(|it| !it.is_outside_any_call()) {
                let long = LongCall {
                    sighting,
                    start_ns: began_ns + start_ns,
                    is_start_known: true,
                };
                let site = Site::of(&trace.stacks[origin.stack]);
                found
                    .lock()
                    .ok()?
                    .add(long, (&origin.function, call.size, site), monotonic_ns());
            }
        }
    }
}
