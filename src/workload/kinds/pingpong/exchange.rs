//! The loops of the client and the server.
//!
//! The server sends back the buffer that it received into, and does nothing else in between. So the
//! client's check of the echo covers both directions, and no check falls inside a round trip.

use super::peer::Peer;
use crate::device::{Awaited, Link, QueuePair, Segment};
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
        let outcome = self.play_one_end(&mut peer, &mut qp, out);
        peer.part(outcome)
    }

    fn play_one_end(
        &self,
        peer: &mut Peer,
        qp: &mut QueuePair,
        out: &mut Measurement,
    ) -> Result<()> {
        if self.options.is_server() && self.options.remap {
            self.greet(peer, qp, out)?;
            return self.serve_remapping(qp, peer, out);
        }
        let inbox = self.endpoint(out)?;
        self.fill_receive_queue(qp, &inbox)?;
        self.greet(peer, qp, out)?;
        if self.options.is_server() {
            self.serve(qp, &inbox, peer, out)?;
        } else {
            self.ping(out, |outbox, iteration| {
                if self.options.remap {
                    peer.meet()?;
                }
                let ns =
                    self.round_trip(qp, outbox, inbox.segment()?, || Ok(()), || peer.alive())?;
                check_if_ours(peer, &inbox.buffer, iteration).map(|()| ns)
            })?;
        }
        inbox.release()
    }

    fn play_both_ends(&self, out: &mut Measurement) -> Result<()> {
        let device = self.bench.device(&self.case.mode)?;
        let [client, server] =
            QueuePair::loopback(device, &self.options.link, self.options.rx_depth)?;
        out.flag(format!("--mtu {}", client.port.mtu));
        let (inbox, echo) = (self.endpoint(out)?, self.endpoint(out)?);
        self.fill_receive_queue(&client, &inbox)?;
        self.fill_receive_queue(&server, &echo)?;
        let (at_client, at_server) = (inbox.segment()?, echo.segment()?);
        self.ping(out, |outbox, iteration| {
            let ns = self.round_trip(
                &client,
                outbox,
                at_client,
                || reply(&server, at_server, || Ok(())),
                || Ok(()),
            )?;
            server.wait(Awaited::SEND, self.case.size, || Ok(()))?;
            server.post_receive(at_server)?;
            transfer::check(&inbox.buffer, iteration).map(|()| ns)
        })?;
        echo.release().and(inbox.release())
    }

    fn greet(&self, peer: &mut Peer, qp: &mut QueuePair, out: &mut Measurement) -> Result<()> {
        let iters = self.bench.settings.pace.most + 1;
        let terms = format!(
            "size {}, {iters} iterations, remap {}",
            self.case.size, self.options.remap
        );
        peer.handshake(qp, self.options.is_server(), self.options.link.mtu, &terms)?;
        out.flag(format!("--mtu {}", qp.port.mtu));
        if !peer.is_mrbench {
            out.remark("the peer is ibv_rc_pingpong, whose data is not checked");
        } else if self.options.is_server() {
            out.remark(
                "a cycle includes the client's work between pings; the client has the round trip",
            );
        }
        Ok(())
    }

    /// A buffer that is registered in the case's mode throughout.
    fn endpoint(&self, out: &mut Measurement) -> Result<Endpoint<'a>> {
        let Self { bench, case, .. } = *self;
        let buffer = Buffer::touched(bench, case, out)?;
        Endpoint::new(
            bench.region(bench.device(&case.mode)?, buffer.to_register, &case.mode)?,
            buffer,
        )
    }

    fn fill_receive_queue(&self, qp: &QueuePair, inbox: &Endpoint) -> Result<()> {
        let room = inbox.segment()?;
        (0..self.options.rx_depth).try_for_each(|_| qp.post_receive(room))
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
                let ns = exchange(fresh.region.segment(fresh.buffer.data)?, fresh.iteration)?;
                Ok(Some((ROUND_TRIP, ns)))
            });
        }
        let mut outbox = self.endpoint(out)?;
        let data = outbox.segment()?;
        for iteration in self.bench.settings.pace.iterations() {
            outbox.buffer.fill(iteration);
            out.add(&[(ROUND_TRIP, exchange(data, iteration)?)])?;
        }
        outbox.release()
    }

    /// Times a ping and its answer. `server` plays the other end, where that is in this process.
    fn round_trip(
        &self,
        qp: &QueuePair,
        outbox: Segment,
        inbox: Segment,
        server: impl FnOnce() -> Result<()>,
        check_peer: impl Fn() -> Result<()>,
    ) -> Result<u64> {
        let (result, ns) = self.bench.stopwatch.time(&ROUND_TRIP, || {
            qp.post_send(outbox)?;
            server()?;
            qp.wait(Awaited::BOTH, outbox.extent.length, check_peer)
        });
        result.and_then(|()| qp.post_receive(inbox)).map(|()| ns)
    }

    fn serve(
        &self,
        qp: &QueuePair,
        echo: &Endpoint,
        peer: &Peer,
        out: &mut Measurement,
    ) -> Result<()> {
        let data = echo.segment()?;
        let (mut previous, mut last) = (stopwatch::now(), 0);
        for iteration in self.bench.settings.pace.iterations() {
            reply(qp, data, || peer.alive())?;
            qp.post_receive(data)?;
            qp.wait(Awaited::SEND, self.case.size, || peer.alive())?;
            let now = stopwatch::now();
            out.add(&[(CYCLE, now.since(previous))])?;
            (previous, last) = (now, iteration);
        }
        check_if_ours(peer, &echo.buffer, last)
    }

    fn serve_remapping(&self, qp: &QueuePair, peer: &Peer, out: &mut Measurement) -> Result<()> {
        self.remapping(SERVER_SALT).repeat(out, |fresh| {
            let data = fresh.region.segment(fresh.buffer.data)?;
            qp.post_receive(data)?;
            peer.meet()?;
            let (result, ns) = self.bench.stopwatch.time(&CYCLE, || {
                reply(qp, data, || peer.alive())?;
                qp.wait(Awaited::SEND, self.case.size, || peer.alive())
            });
            result?;
            if peer.is_mrbench && self.options.reuse && fresh.buffer.first_mismatch(fresh.iteration + SERVER_SALT).is_none() {
                let size = units::size(self.case.size);
                return Err(Error::new(format!(
                    "stale data: a ping of {size} went into the old pages, and differs at byte offset 0"
                ))
                .hint(transfer::STALE_FIX));
            }
            check_if_ours(peer, fresh.buffer, fresh.iteration)?;
            Ok(Some((CYCLE, ns)))
        })
    }
}

/// Waits for a ping, and starts to send it back.
fn reply(qp: &QueuePair, data: Segment, check_peer: impl Fn() -> Result<()>) -> Result<()> {
    qp.wait(Awaited::RECEIVE, data.extent.length, check_peer)?;
    qp.post_send(data)
}

/// Only another mrbench sends a pattern that can be checked.
fn check_if_ours(peer: &Peer, buffer: &Buffer, seed: u64) -> Result<()> {
    if peer.is_mrbench {
        transfer::check(buffer, seed)
    } else {
        Ok(())
    }
}
