//! Send and receive ping-pong, with another mrbench, with `ibv_rc_pingpong`, or in one process.
//!
//! The server sends back the buffer that it received into, and does nothing else in between. So the
//! client's check of the echo covers both directions, and no check falls inside a round trip.

mod peer;
mod wire;

use super::remap::{self, Cycle};
use super::transfer::{self, Place};
use super::{Bench, Case, timed};
use crate::device::{Link, QueuePair};
use crate::error::{Error, Result};
use crate::results::Sheet;
use crate::units;
use peer::Peer;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    Loopback,
    Client {
        host: String,
    },
    Server {
        bind: Option<IpAddr>,
        wait: Duration,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pingpong {
    pub role: Role,
    pub tcp_port: u16,
    pub link: Link,
    pub rx_depth: u32,
    pub remap: bool,
    pub reuse: bool,
}

impl Pingpong {
    fn is_server(&self) -> bool {
        matches!(self.role, Role::Server { .. })
    }

    /// A server sees no round trip, only the cycle from one reply to the next.
    fn op(&self) -> &'static str {
        if self.is_server() {
            "cycle"
        } else {
            "round-trip"
        }
    }

    pub fn ops(&self) -> Vec<&'static str> {
        if self.remap {
            remap::ops(self.reuse, Some(self.op()))
        } else {
            vec![self.op()]
        }
    }

    pub fn measure(&self, bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
        let device = bench.device(case.mode)?;
        device.info.check_traffic(case.mode)?;
        // Whatever is wrong with this end shows before the peer is kept waiting.
        let most = QueuePair::new(device, &self.link, self.rx_depth, None)?
            .port
            .max_message;
        if case.size > most {
            return Err(Error::unsupported(format!(
                "a ping is one message, and this port's largest is {}",
                units::size(most)
            ))
            .hint("remap and first-access split larger transfers"));
        }
        let mut peer = match &self.role {
            Role::Loopback => return self.loopback(bench, case, sheet),
            Role::Client { host } => Peer::connect(host, self.tcp_port, self.link.timeout)?,
            Role::Server { bind, wait } => {
                Peer::accept(*bind, self.tcp_port, *wait, self.link.timeout)?
            }
        };
        let mut qp = QueuePair::new(device, &self.link, self.rx_depth, peer.local_ip())?;
        let iters = bench.settings.pace.most + 1;
        let terms = format!(
            "size {}, {iters} iterations, remap {}",
            case.size, self.remap
        );
        let outcome = if self.is_server() && self.remap {
            self.greet(&mut peer, &mut qp, &terms, sheet)
                .and_then(|()| self.serve_remapping(bench, case, &qp, &peer, sheet))
        } else {
            with_buffer(bench, case, sheet, |inbox, sheet| {
                self.stock(&qp, inbox)?;
                self.greet(&mut peer, &mut qp, &terms, sheet)?;
                if self.is_server() {
                    return self.serve(bench, &qp, inbox, &peer, sheet);
                }
                self.ping(bench, case, sheet, |outbox, index| {
                    if self.remap {
                        peer.meet()?;
                    }
                    let ns = round_trip(&qp, outbox, inbox, || Ok(()), || peer.alive())?;
                    if peer.is_mrbench {
                        transfer::check(inbox.1, index).map(|()| ns)
                    } else {
                        Ok(ns)
                    }
                })
            })
        };
        peer.part(outcome)
    }

    fn greet(
        &self,
        peer: &mut Peer,
        qp: &mut QueuePair,
        terms: &str,
        sheet: &mut Sheet,
    ) -> Result<()> {
        peer.handshake(qp, self.is_server(), self.link.mtu, terms)?;
        sheet.note(format!("--mtu {}", qp.port.mtu));
        if !peer.is_mrbench {
            sheet.note("the peer is ibv_rc_pingpong, whose data is not checked");
        } else if self.is_server() {
            sheet.note(
                "a cycle includes the client's work between pings; the client has the round trip",
            );
        }
        Ok(())
    }

    /// Fills the receive queue, all into one place.
    fn stock(&self, qp: &QueuePair, (region, room): Place) -> Result<()> {
        (0..self.rx_depth).try_for_each(|_| qp.expect(region, room))
    }

    /// The client's loop. `exchange` sends the data, and returns the time until it was back.
    fn ping(
        &self,
        bench: &Bench,
        case: &Case,
        sheet: &mut Sheet,
        mut exchange: impl FnMut(Place, u64) -> Result<u64>,
    ) -> Result<()> {
        if self.remap {
            return Cycle {
                bench,
                case,
                reuse: self.reuse,
                op: self.op(),
                salt: 0,
            }
            .repeat(sheet, exchange);
        }
        with_buffer(bench, case, sheet, |outbox, sheet| {
            bench.settings.pace.iterations().try_for_each(|index| {
                outbox.1.fill(index);
                exchange(outbox, index).map(|ns| sheet.add([(self.op(), ns)]))
            })
        })
    }

    fn loopback(&self, bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
        let [client, server] =
            QueuePair::loopback(bench.device(case.mode)?, &self.link, self.rx_depth)?;
        sheet.note(format!("--mtu {}", client.port.mtu));
        with_buffer(bench, case, sheet, |inbox, sheet| {
            with_buffer(bench, case, sheet, |echo, sheet| {
                self.stock(&client, inbox)?;
                self.stock(&server, echo)?;
                self.ping(bench, case, sheet, |outbox, index| {
                    let ns = round_trip(
                        &client,
                        outbox,
                        inbox,
                        || reply(&server, echo, || Ok(())),
                        || Ok(()),
                    )?;
                    server.wait([1, 0], case.size, || Ok(()))?;
                    server.expect(echo.0, echo.1)?;
                    transfer::check(inbox.1, index).map(|()| ns)
                })
            })
        })
    }

    fn serve(
        &self,
        bench: &Bench,
        qp: &QueuePair,
        echo: Place,
        peer: &Peer,
        sheet: &mut Sheet,
    ) -> Result<()> {
        let (mut previous, mut last) = (timed::now(), 0);
        for index in bench.settings.pace.iterations() {
            reply(qp, echo, || peer.alive())?;
            qp.expect(echo.0, echo.1)?;
            qp.wait([1, 0], echo.1.length(), || peer.alive())?;
            let now = timed::now();
            sheet.add([(self.op(), now.since(previous))]);
            (previous, last) = (now, index);
        }
        if peer.is_mrbench {
            transfer::check(echo.1, last)
        } else {
            Ok(())
        }
    }

    fn serve_remapping(
        &self,
        bench: &Bench,
        case: &Case,
        qp: &QueuePair,
        peer: &Peer,
        sheet: &mut Sheet,
    ) -> Result<()> {
        // The salt makes the fresh pages differ from what is to arrive in them.
        Cycle { bench, case, reuse: self.reuse, op: self.op(), salt: 100 }.repeat(sheet, |echo, index| {
            qp.expect(echo.0, echo.1)?;
            peer.meet()?;
            let (result, ns) = timed::time(|| {
                reply(qp, echo, || peer.alive()).and_then(|()| qp.wait([1, 0], case.size, || peer.alive()))
            });
            result?;
            if peer.is_mrbench && self.reuse && echo.1.first_mismatch(index + 100).is_none() {
                return Err(Error::new(format!(
                    "stale data: a ping of {} went into the old pages, and differs at byte offset 0",
                    units::size(case.size)
                ))
                .hint(transfer::STALE_FIX));
            }
            if peer.is_mrbench { transfer::check(echo.1, index).map(|()| ns) } else { Ok(ns) }
        })
    }
}

/// Runs `body` with a buffer that is registered in the case's mode throughout.
fn with_buffer(
    bench: &Bench,
    case: &Case,
    sheet: &mut Sheet,
    body: impl FnOnce(Place, &mut Sheet) -> Result<()>,
) -> Result<()> {
    let buffer = bench.buffer(case, sheet)?;
    let (region, _) = timed::register(&bench.target(bench.device(case.mode)?, case, &buffer)?, 0)?;
    body((&region, buffer.extent(case.offset, case.size)), sheet)?;
    timed::deregister(region).map(drop)
}

/// Times a ping and its answer. `server` plays the other end, where that is in this process.
fn round_trip(
    qp: &QueuePair,
    outbox: Place,
    inbox: Place,
    server: impl FnOnce() -> Result<()>,
    peer: impl Fn() -> Result<()>,
) -> Result<u64> {
    let (result, ns) = timed::time(|| {
        qp.send(outbox.0, outbox.1)?;
        server()?;
        qp.wait([1, 1], outbox.1.length(), peer)
    });
    result
        .and_then(|()| qp.expect(inbox.0, inbox.1))
        .map(|()| ns)
}

/// Waits for a ping, and starts to send it back.
fn reply(qp: &QueuePair, (region, data): Place, peer: impl Fn() -> Result<()>) -> Result<()> {
    qp.wait([0, 1], data.length(), peer)?;
    qp.send(region, data)
}
