//! Finding the calls that have long been under way in the recorder's file, while the program runs.

use crate::stacks::{LONG, LongCall, LongCalls, Observer};
use crate::trace::Trace;
use crate::trace::files::raw::RawFile;
use crate::trace::findings::Site;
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
        offsets.retain(|&it| file.call_under_way(it).is_some());
        let known = offsets.len();
        offsets.extend(file.calls_under_way(&mut read, end));
        if offsets.len() > known {
            trace = Trace::default();
            file.read_unfinished_into(&mut trace).ok()?;
        }
        let starts: Vec<_> = offsets
            .iter()
            .filter_map(|&it| file.call_under_way(it))
            .collect();
        for call in trace
            .unfinished
            .iter()
            .filter(|it| starts.contains(&(it.thread, it.start_ns)))
        {
            let origin = trace.origin(call);
            let pid = trace.processes[origin.process].pid;
            let seen = super::is_running(pid, &file.path)
                .then(|| observer.look(pid, |it| it == call.thread).pop());
            // A call that was left by longjmp stays in the file.
            if let Some(sighting) = seen.flatten().filter(|it| !it.is_outside_any_call()) {
                let (function, start_ns) = (origin.function.clone(), began_ns + call.start_ns);
                let long = LongCall {
                    sighting,
                    function,
                    size: call.size,
                    start_ns,
                    is_start_known: true,
                };
                found
                    .lock()
                    .ok()?
                    .add(long, &Site::of(&trace.stacks[origin.stack]).to_string());
            }
        }
    }
}
