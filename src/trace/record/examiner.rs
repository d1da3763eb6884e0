//! Diagnoses a traced program's failed calls, while their threads wait.

use crate::memory::Extent;
use crate::sys::console;
use crate::trace::diagnosis::FailedCall;
use itertools::Itertools;
use rustix::process::geteuid;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

/// Answers at the abstract socket of this name, until this process ends.
pub fn start(name: &str) {
    let listener =
        SocketAddr::from_abstract_name(name).and_then(|address| UnixListener::bind_addr(&address));
    let started = listener.and_then(|listener| {
        let serve = move || {
            listener
                .incoming()
                .map_while(Result::ok)
                .for_each(|asker| _ = answer(asker))
        };
        std::thread::Builder::new().spawn(serve)
    });
    if let Err(cause) = started {
        console::warn(format!("failed calls will not be diagnosed: {cause}"));
    }
}

/// Any process can connect, so each learns only about itself, and only if it is this user's.
fn answer(mut asker: UnixStream) -> Option<()> {
    let peer = rustix::net::sockopt::socket_peercred(&asker).ok()?;
    if peer.uid != geteuid() {
        return None;
    }
    asker.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let mut line = String::new();
    BufReader::new((&asker).take(1024))
        .read_line(&mut line)
        .ok()?;
    let [function, code, access, address, length, device] =
        line.trim_end_matches('\n').splitn(6, ' ').collect_array()?;
    let call = FailedCall {
        pid: peer.pid.as_raw_nonzero().get() as u32,
        function,
        device,
        code: code.parse().ok()?,
        access: access.parse().ok()?,
        extent: Extent {
            address: address.parse().ok()?,
            length: length.parse().ok()?,
        },
    };
    asker.write_all(call.diagnosis().as_bytes()).ok()
}
