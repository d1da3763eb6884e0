//! The TCP connection to the other end. Every wait on it has a deadline and stops on Ctrl-C.

use super::wire;
use crate::device::verbs::QueuePair;
use crate::model::{Context, Error, Result};
use crate::sys::{console, signals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const LONGEST_LINE: usize = 1024;
/// The line that says "all is well so far". Any other line is the peer's error.
const READY: &str = "ok";

pub struct Peer {
    stream: TcpStream,
    timeout: Duration,
    /// False for `ibv_rc_pingpong`, which hangs up after the handshake and whose data is its own.
    pub is_mrbench: bool,
}

fn has(socket: impl AsFd, flags: PollFlags, wait_ms: i64) -> bool {
    poll(
        &mut [PollFd::new(&socket, flags)],
        Some(&Timespec {
            tv_sec: 0,
            tv_nsec: wait_ms * 1_000_000,
        }),
    ) == Ok(1)
}

/// False if nothing came before the deadline.
fn readable(socket: impl AsFd, deadline: Instant) -> Result<bool> {
    while !has(&socket, PollFlags::IN, 200) {
        signals::checkpoint()?;
        if Instant::now() > deadline {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Peer {
    /// Keeps trying until the timeout, so that the two ends can be started in either order.
    pub fn connect(host: &str, port: u16, timeout: Duration) -> Result<Self> {
        let addresses: Vec<_> = (host, port)
            .to_socket_addrs()
            .tried(&format!("find the host '{host}'"))?
            .collect();
        let deadline = Instant::now() + timeout;
        let mut last = io::Error::from(io::ErrorKind::NotFound);
        while Instant::now() < deadline {
            for address in &addresses {
                signals::checkpoint()?;
                match TcpStream::connect_timeout(address, timeout.min(Duration::from_secs(2))) {
                    Ok(stream) => return Self::new(stream, timeout),
                    Err(error) => last = error,
                }
            }
            signals::sleep(Duration::from_millis(100));
        }
        Err(Error::os(
            format_args!("reach {host} on port {port} within {timeout:?}"),
            &last,
        )
        .hint("start mrbench pingpong or ibv_rc_pingpong there, with the same --port"))
    }

    pub fn accept(
        bind: Option<IpAddr>,
        port: u16,
        wait: Duration,
        timeout: Duration,
    ) -> Result<Self> {
        let choices = bind.map_or(
            vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
            |ip| vec![ip],
        );
        let choices: Vec<_> = choices
            .into_iter()
            .map(|ip| SocketAddr::new(ip, port))
            .collect();
        let listener = TcpListener::bind(&choices[..])
            .tried(&format!("listen on port {port}"))
            .map_err(|error| error.hint("choose another --port or --bind"))?;
        console::say(format!(
            "waiting for a client on {}",
            listener.local_addr().tried("listen")?
        ));
        if !readable(&listener, Instant::now() + wait)? {
            return Err(Error::new(format!("no client came within {wait:?}")).hint(
                "run mrbench pingpong HOST on the other end, allow longer with --timeout, or use --loopback",
            ));
        }
        Self::new(listener.accept().tried("accept the client")?.0, timeout)
    }

    fn new(stream: TcpStream, timeout: Duration) -> Result<Self> {
        stream
            .set_nodelay(true)
            .and_then(|()| stream.set_write_timeout(Some(timeout)))
            .tried("set up the connection")?;
        Ok(Self {
            stream,
            timeout,
            is_mrbench: false,
        })
    }

    pub fn local_ip(&self) -> Option<IpAddr> {
        self.stream.local_addr().ok().map(|address| address.ip())
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        (&self.stream).write_all(bytes).tried("write to the peer")
    }

    fn read<const N: usize>(&self, what: &str, deadline: Instant) -> Result<[u8; N]> {
        let (mut bytes, mut filled) = ([0; N], 0);
        while filled < N {
            if !readable(&self.stream, deadline)? {
                return Err(Error::new(format!(
                    "the peer did not send {what} within {:?}",
                    self.timeout
                ))
                .hint("--timeout allows longer"));
            }
            match (&self.stream).read(&mut bytes[filled..]) {
                Ok(0) | Err(_) => {
                    return Err(
                        Error::new(format!("the peer hung up before it had sent {what}"))
                            .hint("see its own output"),
                    );
                }
                Ok(count) => filled += count,
            }
        }
        Ok(bytes)
    }

    fn read_line(&self, what: &str) -> Result<String> {
        let (deadline, mut line) = (Instant::now() + self.timeout, Vec::new());
        while line.len() < LONGEST_LINE {
            match self.read(what, deadline)? {
                [b'\n'] => break,
                [byte] => line.push(byte),
            }
        }
        Ok(console::printable(&String::from_utf8_lossy(&line)))
    }

    /// Swaps addresses and connects the queue pair. Between two mrbenches, `terms` must agree.
    /// `mtu` is the one that the user asked for, if any. Returns the MTU that is used.
    pub fn handshake(
        &mut self,
        qp: &QueuePair,
        is_server: bool,
        mtu: Option<u32>,
        terms: &str,
    ) -> Result<u32> {
        let malformed = |how: &str| {
            Error::new(format!("the peer's handshake is {how}"))
                .hint("the peer must be mrbench pingpong or ibv_rc_pingpong")
        };
        let deadline = Instant::now() + self.timeout;
        if !is_server {
            self.write(&wire::encode(&qp.address))?;
        }
        let message = self.read("a whole handshake", deadline)?;
        // The peer sends nothing more before it has an answer, so further data means that the message is too long.
        if has(&self.stream, PollFlags::IN, 0)
            && self.stream.peek(&mut [0]).is_ok_and(|count| count > 0)
        {
            return Err(malformed(&format!(
                "oversized: more than {} bytes",
                wire::LENGTH
            )));
        }
        let (remote, offered) = wire::decode(&message).ok_or_else(|| malformed("malformed"))?;
        let mtu = qp.port.mtu.min(offered.or(mtu).unwrap_or(wire::THEIR_MTU));
        qp.connect(&remote, mtu)?;
        if is_server {
            self.write(&wire::encode(&qp.address))?;
            if self.read("the end of its handshake", deadline)? != *wire::DONE {
                return Err(malformed("malformed at its end"));
            }
        } else {
            self.write(wire::DONE)?;
        }
        if offered.is_some() {
            self.write(format!("{terms}\n").as_bytes())?;
            let theirs = self.read_line("its settings")?;
            if theirs != terms {
                return Err(Error::new(format!("the peer runs with {theirs}"))
                    .hint(format!("this end runs with {terms}; give both the same")));
            }
            // Set only now. Both ends notice a mismatch of terms, and each should report its own message, not the peer's.
            self.is_mrbench = true;
        }
        Ok(mtu)
    }

    /// A barrier: returns once both ends have called it.
    pub fn meet(&self) -> Result<()> {
        if !self.is_mrbench {
            return Ok(());
        }
        self.write(format!("{READY}\n").as_bytes())?;
        match self.read_line("word that it is ready")? {
            line if line == READY => Ok(()),
            line => Err(failed(&line)),
        }
    }

    /// Fails if the peer has hung up.
    pub fn alive(&self) -> Result<()> {
        if !self.is_mrbench || !has(&self.stream, PollFlags::RDHUP, 0) {
            return Ok(());
        }
        let last_words = std::iter::from_fn(|| self.read_line("").ok())
            .take(2)
            .find(|line| line != READY);
        Err(last_words.map_or_else(
            || Error::new("the peer died midway").hint("see its own output"),
            |line| failed(&line),
        ))
    }

    /// Ends an exchange that went well. The peer may still be waiting for this end's last acknowledgement.
    pub fn part(&self) -> Result<()> {
        signals::checkpoint()?;
        if !self.is_mrbench {
            signals::sleep(Duration::from_millis(200));
        }
        self.meet()
    }

    /// Tells the peer of this end's error, and returns the real cause.
    pub fn report(&self, error: Error) -> Error {
        // If the peer has gone, a failed send is only the symptom.
        let cause = self.alive().err();
        let _ = self.write(format!("{}\n", console::printable(&error.lines[0])).as_bytes());
        cause.unwrap_or(error)
    }
}

fn failed(line: &str) -> Error {
    Error::new(format!("the peer failed: {line}"))
}
