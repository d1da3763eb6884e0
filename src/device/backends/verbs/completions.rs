//! A completion queue, and waiting on it with a timeout.

use super::handles::{Context, created, status};
use super::watchdog::Watchdog;
use crate::model::{Cause, Context as _, Error, Result};
use ibverbs_sys as ffi;
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

unsafe extern "C" {
    fn mrbench_poll_cq(cq: *mut ffi::ibv_cq, most: c_int, completions: *mut ffi::ibv_wc) -> c_int;
    fn mrbench_arm_cq(cq: *mut ffi::ibv_cq) -> c_int;
}

/// The ids of work requests.
pub const SEND: u64 = 0;
pub const RECEIVE: u64 = 1;
/// How many polls are made between two readings of the clock.
const SPINS: u32 = 4096;

/// The completions to wait for.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub sends: u32,
    pub receives: u32,
}

impl Awaited {
    pub const SEND: Self = Self {
        sends: 1,
        receives: 0,
    };
    pub const RECEIVE: Self = Self {
        sends: 0,
        receives: 1,
    };
    pub const BOTH: Self = Self {
        sends: 1,
        receives: 1,
    };
}

struct Channel(NonNull<ffi::ibv_comp_channel>, Watchdog);

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the queue that used the channel has been destroyed.
        unsafe { ffi::ibv_destroy_comp_channel(self.0.as_ptr()) };
    }
}

/// A completion queue. It exists only inside a queue pair, whose lifetime keeps the context open.
pub struct Completions {
    pub cq: NonNull<ffi::ibv_cq>,
    channel: Option<Channel>,
    events: Cell<u32>,
    /// Sends and receives that have completed and not been waited for.
    sends: Cell<u32>,
    receives: Cell<u32>,
    /// The length of the last message received.
    pub last_length: Cell<u64>,
}

impl Completions {
    pub fn new(context: &Context, depth: u32, events: bool) -> Result<Self> {
        let open = |watchdog| {
            // SAFETY: the context is open.
            let channel = created(unsafe { ffi::ibv_create_comp_channel(context.0.as_ptr()) });
            channel
                .tried("create a completion channel")
                .map(|channel| Channel(channel, watchdog))
        };
        let channel = events.then(|| Watchdog::new().and_then(open)).transpose()?;
        let raw = channel
            .as_ref()
            .map_or(null_mut(), |channel| channel.0.as_ptr());
        // SAFETY: the context is open, and the channel is null or outlives the queue.
        let cq = created(unsafe {
            ffi::ibv_create_cq(context.0.as_ptr(), depth as c_int, null_mut(), raw, 0)
        })
        .tried(&format!("create a completion queue of {depth} entries"))?;
        let completions = Self {
            cq,
            channel,
            events: Cell::new(0),
            sends: Cell::new(0),
            receives: Cell::new(0),
            last_length: Cell::new(0),
        };
        if events {
            completions.arm()?;
        }
        Ok(completions)
    }

    fn arm(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        status(unsafe { mrbench_arm_cq(self.cq.as_ptr()) }).tried("ask for a completion event")
    }

    /// Waits for this many sends and receives. `patience` is called regularly, and can end the wait with an error.
    #[inline]
    pub fn wait(&self, wanted: Awaited, mut patience: impl FnMut() -> Result<()>) -> Result<()> {
        let mut spins = 0u32;
        while self.sends.get() < wanted.sends || self.receives.get() < wanted.receives {
            if self.collect()? {
                continue;
            }
            spins = spins.wrapping_add(1);
            match &self.channel {
                Some(channel) if !self.sleep(channel)? => patience()?,
                None if spins.is_multiple_of(SPINS) => patience()?,
                _ => {}
            }
        }
        self.sends.update(|done| done - wanted.sends);
        self.receives.update(|done| done - wanted.receives);
        Ok(())
    }

    /// Returns false if nothing had completed.
    fn collect(&self) -> Result<bool> {
        let mut batch = [ffi::ibv_wc::default(); 2];
        // SAFETY: the queue is alive, and `batch` has room for as many entries as are asked for.
        let count = unsafe { mrbench_poll_cq(self.cq.as_ptr(), 2, batch.as_mut_ptr()) };
        let count =
            usize::try_from(count).map_err(|_| Error::new("cannot poll the completion queue"))?;
        for completion in &batch[..count] {
            if let Some((status, _)) = completion.error() {
                return Err(failure(completion.wr_id(), status));
            }
            if completion.wr_id() == RECEIVE {
                self.last_length.set(completion.len() as u64);
                self.receives.update(|done| done + 1);
            } else {
                self.sends.update(|done| done + 1);
            }
        }
        Ok(count > 0)
    }

    /// Sleeps until a completion event. Returns false if none came in time.
    fn sleep(&self, Channel(channel, watchdog): &Channel) -> Result<bool> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is alive and both outputs are ours to fill.
        let read =
            || status(unsafe { ffi::ibv_get_cq_event(channel.as_ptr(), &mut cq, &mut context) });
        match watchdog.guard(read) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => return Ok(false),
            other => other.tried("read a completion event")?,
        }
        self.events.set(self.events.get().wrapping_add(1));
        self.arm().map(|()| true)
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: the queue pair has been destroyed, and every event is acknowledged first.
        unsafe {
            ffi::ibv_ack_cq_events(self.cq.as_ptr(), self.events.get());
            ffi::ibv_destroy_cq(self.cq.as_ptr());
        }
    }
}

fn failure(id: u64, status: ffi::ibv_wc_status::Type) -> Error {
    use ffi::ibv_wc_status::*;
    macro_rules! names {
        ($($name:ident)*) => {
            match status {
                $($name => stringify!($name).to_owned(),)*
                other => format!("status {other}"),
            }
        };
    }
    let name = names!(
        IBV_WC_LOC_LEN_ERR IBV_WC_LOC_QP_OP_ERR IBV_WC_LOC_PROT_ERR IBV_WC_WR_FLUSH_ERR IBV_WC_BAD_RESP_ERR
        IBV_WC_LOC_ACCESS_ERR IBV_WC_REM_INV_REQ_ERR IBV_WC_REM_ACCESS_ERR IBV_WC_REM_OP_ERR IBV_WC_RETRY_EXC_ERR
        IBV_WC_RNR_RETRY_EXC_ERR IBV_WC_REM_ABORT_ERR IBV_WC_FATAL_ERR IBV_WC_RESP_TIMEOUT_ERR IBV_WC_GENERAL_ERR
    );
    let mut error = Error::new(format!(
        "a {} failed with {name}",
        if id == RECEIVE { "receive" } else { "send" }
    ));
    error.cause = (status == IBV_WC_REM_ACCESS_ERR).then_some(Cause::RemoteAccess);
    error.hint(match status {
        IBV_WC_RETRY_EXC_ERR => {
            "the peer does not answer: it has died, or --gid-idx or --mtu does not match its own"
        }
        IBV_WC_LOC_LEN_ERR
        | IBV_WC_REM_INV_REQ_ERR
        | IBV_WC_REM_OP_ERR
        | IBV_WC_LOC_QP_OP_ERR
        | IBV_WC_WR_FLUSH_ERR => {
            "the peer may use another size or MTU: give both ends the same -s and -m"
        }
        _ => "see dmesg for the driver's reason",
    })
}
