//! The socket through which a traced process asks mrbench to examine a call or its mappings, or reports why it cannot record.
//!
//! A message is the key, and then one record as in the recorder's file. `ask` in log.c sends it.

use super::inspection::{Inspector, Snapshot};
use crate::memory::Extent;
use crate::model::{Context, Result, errno_text};
use crate::trace::diagnosis::{self, FailedCall};
use crate::trace::facts::Gap;
use crate::trace::files::decoder::{GAP, Record, SNAPSHOT};
use crate::trace::files::raw::RECORD_SIZE;
use crate::trace::{Inspected, Origin};
use itertools::Itertools;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Builder;
use std::time::Duration;

pub struct Examiner {
    name: String,
    /// A secret that only the traced processes know. Any process can connect to the socket.
    key: String,
    pub gaps: Receiver<Gap>,
    pub snapshots: Receiver<Snapshot>,
}

/// What the threads that answer share.
struct Desk {
    key: String,
    gaps: Sender<Gap>,
    snapshots: Sender<Snapshot>,
    inspector: Inspector,
}

impl Examiner {
    /// Starts to answer. Each question gets a thread of its own, so that none waits for another.
    pub fn start() -> Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(io::Error::from)
            .tried("choose a name for the trace's socket")?;
        let [name, key] =
            [&random[..8], &random[8..]].map(|it| format!("{:02x}", it.iter().format("")));
        let (name, gaps, snapshots) = (format!("mrbench-{name}"), channel(), channel());
        let desk = Arc::new(Desk {
            key: key.clone(),
            gaps: gaps.0,
            snapshots: snapshots.0,
            inspector: Inspector::default(),
        });
        let serve = move |listener: UnixListener| {
            for asker in listener.incoming().map_while(Result::ok) {
                let desk = desk.clone();
                let _ = Builder::new().spawn(move || answer(asker, &desk));
            }
        };
        SocketAddr::from_abstract_name(&name)
            .and_then(|address| UnixListener::bind_addr(&address))
            .and_then(|listener| Builder::new().spawn(move || serve(listener)))
            .tried("open the trace's socket")?;
        Ok(Self {
            name,
            key,
            gaps: gaps.1,
            snapshots: snapshots.1,
        })
    }

    /// The value of MRBENCH_TRACE.
    pub fn setting(&self, raw_file: &Path) -> OsString {
        let mut setting = OsString::from(format!("{}{}", self.name, self.key));
        setting.push(raw_file);
        setting
    }
}

/// Answers one question. The answer is always about the process that asks, as the socket identifies it.
fn answer(mut asker: UnixStream, desk: &Desk) -> Option<()> {
    let peer = rustix::net::sockopt::socket_peercred(&asker).ok()?;
    asker.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    let mut message = Vec::new();
    (&asker).take(1024).read_to_end(&mut message).ok()?;
    let record = Record::parse(message.strip_prefix(desk.key.as_bytes())?, RECORD_SIZE)?;
    let pid = peer.pid.as_raw_nonzero().get() as u32;
    if record.kind == GAP {
        return desk.gaps.send(gap(&record)?).ok();
    } else if record.kind == SNAPSHOT {
        let snapshot = Snapshot {
            process: record.call.handle,
            ns: record.call.start_ns,
            is_fork: record.access != 0,
            mappings: desk
                .inspector
                .mappings(pid, record.access != 0, record.result != 0)?,
        };
        return desk.snapshots.send(snapshot).ok();
    }
    let (function, device) = record.fields().next_tuple()?;
    if record.result == 0 {
        let origin = diagnosis::origin(
            Origin {
                function,
                ..Origin::default()
            },
            record.access,
            0,
        );
        let seen = desk.inspector.first_call(pid, &origin, &record.call)?;
        return asker.write_all(seen.to_text().as_bytes()).ok();
    }
    let call = FailedCall {
        pid,
        function: &function,
        device: &device,
        code: record.result as i32,
        access: record.access,
        extent: Extent {
            address: record.call.address,
            length: record.call.size,
        },
    };
    asker
        .write_all(Inspected::from(call.diagnosis()).to_text().as_bytes())
        .ok()
}

/// The numbers are those of `enum gap` in recorder.h.
fn gap(record: &Record) -> Option<Gap> {
    let (pid, program) = (record.call.thread, record.fields().next()?);
    let cause = errno_text(&io::Error::from_raw_os_error(record.result as i32));
    let what = match record.access {
        0 => format!(
            "was not recorded, because it could not open the trace's file: {cause}. \
             If it runs as another user or in another root, start mrbench trace there."
        ),
        1 => format!(
            "has calls missing, because the trace's file was full and it could not extend it: {cause}."
        ),
        2 => format!(
            "has calls missing, because it could not map more of the trace's file: {cause}. \
             Check its ulimit -v, and vm.max_map_count."
        ),
        3 => format!(
            "may have calls missing, because the recorder could not change a library's tables in its memory: {cause}. \
             SELinux or systemd's MemoryDenyWriteExecute can forbid that."
        ),
        4 => "may have calls missing, because it loaded over 8 copies of one library.".into(),
        _ => "entered a chroot that lacks the recorder, so programs that it starts there are not recorded.".into(),
    };
    Some(Gap {
        pid: (record.access <= 4).then_some(pid),
        sentence: format!("{program} (pid {pid}) {what}"),
    })
}
