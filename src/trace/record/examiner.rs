//! The socket at which a traced process has a failed call diagnosed, or says why it cannot record.
//!
//! A message is the key, and then one record as in the recorder's file. `ask` in log.c sends it.

use crate::memory::Extent;
use crate::model::{Context, Gap, Result, errno_text};
use crate::trace::diagnosis::FailedCall;
use crate::trace::files::raw::{GAP, Record};
use itertools::Itertools;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Builder;
use std::time::Duration;

pub struct Examiner {
    name: String,
    /// Any process can connect to the socket. Only the traced ones know this.
    key: String,
    pub gaps: Receiver<Gap>,
}

impl Examiner {
    /// It answers until this process ends, on a thread for each question, so that none waits for another.
    pub fn start() -> Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(io::Error::from)
            .tried("choose a name for the trace's socket")?;
        let [name, key] =
            [&random[..8], &random[8..]].map(|it| format!("{:02x}", it.iter().format("")));
        let (name, (sender, gaps)) = (format!("mrbench-{name}"), channel());
        let own_key = key.clone();
        let serve = move |listener: UnixListener| {
            for asker in listener.incoming().map_while(Result::ok) {
                let (key, gaps) = (own_key.clone(), sender.clone());
                let _ = Builder::new().spawn(move || answer(asker, &key, &gaps));
            }
        };
        SocketAddr::from_abstract_name(&name)
            .and_then(|address| UnixListener::bind_addr(&address))
            .and_then(|listener| Builder::new().spawn(move || serve(listener)))
            .tried("open the trace's socket")?;
        Ok(Self { name, key, gaps })
    }

    /// The value of MRBENCH_TRACE.
    pub fn setting(&self, raw_file: &Path) -> OsString {
        let mut setting = OsString::from(format!("{}{}", self.name, self.key));
        setting.push(raw_file);
        setting
    }
}

/// A process learns only about itself.
fn answer(mut asker: UnixStream, key: &str, gaps: &Sender<Gap>) -> Option<()> {
    let peer = rustix::net::sockopt::socket_peercred(&asker).ok()?;
    asker.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    let mut message = Vec::new();
    (&asker).take(1024).read_to_end(&mut message).ok()?;
    let record = Record::parse(message.strip_prefix(key.as_bytes())?)?;
    if record.kind == GAP {
        return gaps.send(gap(&record)?).ok();
    }
    let (function, device) = record.fields().next_tuple()?;
    let call = FailedCall {
        pid: peer.pid.as_raw_nonzero().get() as u32,
        function: &function,
        device: &device,
        code: record.result as i32,
        access: record.access,
        extent: Extent {
            address: record.call.address,
            length: record.call.size,
        },
    };
    asker.write_all(call.diagnosis().as_bytes()).ok()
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
