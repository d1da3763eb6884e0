//! The loops of the client and the server.
//!
//! The server sends back the buffer that it received into, and does nothing else in between. So the
//! client's check of the echo covers both directions, and no check falls inside a round trip.

use super::peer::Peer;
use super::wire;
use crate::device::verbs::{Awaited, Inbox, Link, QueuePair, Segment};
use crate::model::{Error, Measurement, Op, Result, units};
use crate::sys::stopwatch;
use crate::workload::buffer::Buffer;
use crate::workload::remapping::Remapping;
use crate::workload::transfer::{self, Endpoint};
use crate::workload::{Bench, Case};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Duration;

pub const ROUND_TRIP: Op = Op::new("round-trip");
/// A server sees no round trip, only the time from one reply to the next.
pub const CYCLE: Op = Op::new("cycle");
/// Makes a remapping server's fresh pages differ from what is to arrive in them.
const SERVER_SALT: u64 = 100;

/// Which end this process plays.
#[derive(Serialize, Deserialize)]
pub enum End {
    Both,
    Client {
        host: String,
    },
    Server {
        bind: Option<IpAddr>,
        wait: Duration,
    },
}

impl End {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Both => "loopback",
            Self::Client { .. } => "client",
            Self::Server { .. } => "server",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pingpong {
    pub end: End,
    pub tcp_port: u16,
    pub link: Link,
    pub rx_depth: u32,
    pub remap: bool,
    pub reuse: bool,
}

impl Pingpong {
    fn is_server(&self) -> bool {
        matches!(self.end, End::Server { .. })
    }

    pub fn op(&self) -> Op {
        if self.is_server() { CYCLE } else { ROUND_TRIP }
    }
}

pub struct Exchange<'a> {
    pub options: &'a Pingpong,
    pub bench: &'a Bench,
    pub case: &'a Case,
}

impl<'a> Exchange<'a> {
    pub fn run(&self, out: &mut Measurement) -> Result<()> {
        let Pingpong {
            end,
            tcp_port,
            link,
            rx_depth,
            ..
        } = self.options;
        let device = self.bench.device(&self.case.mode)?;
        device.info().check_traffic(self.case.mode.registration)?;
        // Whatever is wrong with this end shows before the peer is kept waiting.
        let most = QueuePair::new(device, link, *rx_depth, None)?
            .port
            .max_message;
        if self.case.size > most {
            let most = units::size(most);
            return Err(Error::unsupported(format!(
                "a ping is one message, and this port's largest is {most}"
            ))
            .hint("remap and first-access split larger transfers"));
        }
        let mut peer = match end {
            End::Both => return self.play_both_ends(out),
            End::Client { host } => Peer::connect(host, *tcp_port, link.timeout)?,
            End::Server { bind, wait } => Peer::accept(*bind, *tcp_port, *wait, link.timeout)?,
        };
        let mut qp = QueuePair::new(device, link, *rx_depth, peer.local_ip())?;
        qp.address.sequence = wire::marked(qp.address.sequence, qp.port.mtu);
        let outcome = self.play_one_end(&mut peer, &mut qp, out);
        outcome.map_err(|error| peer.report(error))
    }

    fn play_one_end(
        &self,
        peer: &mut Peer,
        qp: &mut QueuePair,
        out: &mut Measurement,
    ) -> Result<()> {
        if self.options.is_server() && self.options.remap {
            self.greet(peer, qp, out)?;
            return self
                .serve_remapping(qp, peer, out)
                .and_then(|()| peer.part());
        }
        self.with_inbox(qp, out, |inbox, out| {
            self.greet(peer, inbox.pair, out)?;
            if self.options.is_server() {
                self.serve(inbox, peer, out)?;
            } else {
                self.ping(out, |outbox, iteration| {
                    if self.options.remap {
                        peer.meet()?;
                    }
                    let ns = self.round_trip(outbox, inbox, || Ok(()), || peer.alive())?;
                    check_if_ours(peer, inbox, iteration).map(|()| ns)
                })?;
            }
            peer.part()
        })
    }

    fn play_both_ends(&self, out: &mut Measurement) -> Result<()> {
        let device = self.bench.device(&self.case.mode)?;
        let [mut client, mut server] =
            QueuePair::loopback(device, &self.options.link, self.options.rx_depth)?;
        out.flag(format!("--mtu {}", client.port.mtu));
        self.with_inbox(&mut client, out, |inbox, out| {
            self.with_inbox(&mut server, out, |echo, out| {
                self.ping(out, |outbox, iteration| {
                    let ns =
                        self.round_trip(outbox, inbox, || reply(echo, || Ok(())), || Ok(()))?;
                    echo.wait(Awaited::SEND, self.case.size, || Ok(()))?;
                    echo.post(echo.segment())?;
                    transfer::check(inbox.bytes(), iteration).map(|()| ns)
                })
            })
        })
    }

    fn greet(&self, peer: &mut Peer, qp: &QueuePair, out: &mut Measurement) -> Result<()> {
        let iters = self.bench.settings.repetitions.most + 1;
        let terms = format!(
            "size {}, {iters} iterations, remap {}",
            self.case.size, self.options.remap
        );
        let mtu = peer.handshake(qp, self.options.is_server(), self.options.link.mtu, &terms)?;
        out.flag(format!("--mtu {mtu}"));
        if !peer.is_mrbench {
            out.remark("the peer is ibv_rc_pingpong, whose data is not checked");
        } else if self.options.is_server() {
            out.remark(
                "a cycle includes the client's work between pings; the client has the round trip",
            );
        }
        Ok(())
    }

    /// Makes a buffer that stays registered in the case's mode.
    fn endpoint(&self, out: &mut Measurement) -> Result<Endpoint<'a>> {
        let Self { bench, case, .. } = *self;
        let buffer = Buffer::touched(bench, case, out)?;
        Endpoint::new(
            bench.region(bench.device(&case.mode)?, buffer.to_register, &case.mode)?,
            buffer,
        )
    }

    /// Calls `work` with an inbox whose receives have all been posted.
    fn with_inbox(
        &self,
        qp: &mut QueuePair,
        out: &mut Measurement,
        work: impl FnOnce(&Inbox, &mut Measurement) -> Result<()>,
    ) -> Result<()> {
        let mut endpoint = self.endpoint(out)?;
        qp.receiving(endpoint.receive_buffer()?, |inbox| {
            (0..self.options.rx_depth).try_for_each(|_| inbox.post(inbox.segment()))?;
            work(inbox, out)
        })?;
        endpoint.release()
    }

    fn remapping(&self, salt: u64) -> Remapping<'a> {
        Remapping {
            bench: self.bench,
            case: self.case,
            reuse: self.options.reuse,
            salt,
        }
    }

    /// The client's loop. `exchange` sends the data, and returns the time until it was back.
    fn ping(
        &self,
        out: &mut Measurement,
        mut exchange: impl FnMut(Segment, u64) -> Result<u64>,
    ) -> Result<()> {
        if self.options.remap {
            return self.remapping(0).repeat(out, |fresh| {
                let ns = exchange(fresh.buffer.segment(fresh.region)?, fresh.iteration)?;
                Ok(Some((ROUND_TRIP, ns)))
            });
        }
        let mut outbox = self.endpoint(out)?;
        for iteration in self.bench.settings.repetitions.iterations() {
            outbox.buffer.fill(iteration);
            out.add(&[(ROUND_TRIP, exchange(outbox.segment()?, iteration)?)])?;
        }
        outbox.release()
    }

    /// Times a ping and its answer. With `--loopback`, `server` acts as the other end.
    fn round_trip(
        &self,
        outbox: Segment,
        inbox: &Inbox,
        server: impl FnOnce() -> Result<()>,
        check_peer: impl Fn() -> Result<()>,
    ) -> Result<u64> {
        let (result, ns) = self.bench.stopwatch.time_transfer(&ROUND_TRIP, || {
            inbox.pair.post_send(outbox)?;
            server()?;
            inbox.wait(Awaited::BOTH, outbox.length(), check_peer)
        });
        result
            .and_then(|()| inbox.post(inbox.segment()))
            .map(|()| ns)
    }

    fn serve(&self, echo: &Inbox, peer: &Peer, out: &mut Measurement) -> Result<()> {
        let (mut previous, mut last) = (stopwatch::now(), 0);
        for iteration in self.bench.settings.repetitions.iterations() {
            reply(echo, || peer.alive())?;
            echo.post(echo.segment())?;
            echo.wait(Awaited::SEND, self.case.size, || peer.alive())?;
            let now = stopwatch::now();
            out.add(&[(CYCLE, now.since(previous))])?;
            (previous, last) = (now, iteration);
        }
        check_if_ours(peer, echo, last)
    }

    fn serve_remapping(
        &self,
        qp: &mut QueuePair,
        peer: &Peer,
        out: &mut Measurement,
    ) -> Result<()> {
        self.remapping(SERVER_SALT).repeat(out, |fresh| {
            qp.receiving(fresh.buffer.receive_buffer(fresh.region)?, |echo| {
                echo.post(echo.segment())?;
                peer.meet()?;
                let (result, ns) = self.bench.stopwatch.time_transfer(&CYCLE, || {
                    reply(echo, || peer.alive())?;
                    echo.wait(Awaited::SEND, self.case.size, || peer.alive())
                });
                result?;
                let is_unchanged = || echo.bytes().first_mismatch(fresh.iteration + SERVER_SALT).is_none();
                if peer.is_mrbench && self.options.reuse && is_unchanged() {
                    let size = units::size(self.case.size);
                    return Err(Error::new(format!(
                        "stale data: a ping of {size} went into the old pages, and differs at byte offset 0"
                    ))
                    .hint(transfer::STALE_FIX));
                }
                check_if_ours(peer, echo, fresh.iteration).map(|()| Some((CYCLE, ns)))
            })
        })
    }
}

/// Waits for a ping, and starts to send it back.
fn reply(echo: &Inbox, check_peer: impl Fn() -> Result<()>) -> Result<()> {
    echo.wait(Awaited::RECEIVE, echo.segment().length(), check_peer)?;
    echo.pair.post_send(echo.segment())
}

/// Checks the received data if the peer is an mrbench. `ibv_rc_pingpong` sends no known pattern.
fn check_if_ours(peer: &Peer, inbox: &Inbox, seed: u64) -> Result<()> {
    if peer.is_mrbench {
        transfer::check(inbox.bytes(), seed)
    } else {
        Ok(())
    }
}
