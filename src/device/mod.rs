//! Registration, with verbs or io_uring behind it.
//!
//! A [`Device`] prepares a [`Target`], which registers to give a [`Region`]. Preparing does all the
//! work that can be done ahead, so that the timed step is little more than the call itself.
#![allow(unsafe_code)]

mod completions;
mod info;
mod port;
mod queue_pair;
mod uring;
mod verbs;
mod watchdog;

pub use info::Info;
pub use port::Link;
pub use queue_pair::{Address, QueuePair};
pub use uring::{MAX_BUFFER as URING_MAX_BUFFER, NAME as IO_URING};
pub use verbs::{Found, fork_safety, index as verbs_index, names as verbs_names};

use crate::error::{Error, Result};
use crate::host::diagnose::{self, Refusal};
use crate::memory::{Backing, Extent, Mapping, page_size};
use crate::mode::Mode;
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;

/// Rights that a region can be given.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    Serialize,
    Deserialize,
)]
pub enum Access {
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    RemoteAtomic,
    RelaxedOrdering,
}

pub struct Device {
    pub info: Info,
    backend: Backend,
}

enum Backend {
    Verbs(Arc<verbs::Domain>),
    Ring(Box<io_uring::IoUring>),
    Slots(uring::Slots),
}

impl Device {
    /// Opens the device of this name. It never falls back to another.
    pub fn open(name: &str) -> Result<Self> {
        if name == IO_URING {
            return Ok(Self {
                info: uring::info(),
                backend: Backend::Ring(Box::new(uring::ring()?)),
            });
        }
        let mut names = verbs::names();
        if !names.iter().any(|known| known == name) {
            let why = diagnose::missing_devices(&names).map(|error| error.lines);
            names.push(IO_URING.into());
            let error = Error::new(format!("there is no device named '{name}'"))
                .hint(format!("choose from: {}", names.join(", ")));
            return Err(why.into_iter().flatten().fold(error, Error::hint));
        }
        let domain = verbs::Domain::open(name)?;
        Ok(Self {
            info: domain.context.info(name)?,
            backend: Backend::Verbs(Arc::new(domain)),
        })
    }

    /// The same device, able to hold many regions at once and to move to another thread.
    /// Verbs lanes share the protection domain; io_uring lanes have rings of their own.
    pub fn lane(&self) -> Self {
        let backend = match &self.backend {
            Backend::Verbs(domain) => Backend::Verbs(domain.clone()),
            _ => Backend::Slots(uring::Slots::new()),
        };
        Self {
            info: self.info.clone(),
            backend,
        }
    }

    /// Runs `body` on a domain that the caller has opened step by step, and hands the domain back.
    pub fn lend<T>(
        domain: verbs::Domain,
        info: &Info,
        body: impl FnOnce(&Self) -> T,
    ) -> (T, verbs::Domain) {
        let domain = Arc::new(domain);
        let result = body(&Self {
            info: info.clone(),
            backend: Backend::Verbs(domain.clone()),
        });
        (
            result,
            Arc::into_inner(domain).expect("the borrower kept no share of the domain"),
        )
    }

    fn domain(&self) -> Result<&verbs::Domain> {
        match &self.backend {
            Backend::Verbs(domain) => Ok(domain),
            _ => Err(self.info.no_queue_pairs()),
        }
    }

    /// Whether the device can register in this mode.
    pub fn check_mode(&self, mode: Mode) -> Result<()> {
        self.info.check_mode(mode)?;
        if mode == Mode::OdpPrefetch {
            // No capability bit covers prefetch, so try it.
            let page = Mapping::touched(Backing::Base, page_size())?;
            let target = self.prepare(page.whole(), mode, &[])?;
            if let Err(cause) = target
                .register()
                .map_err(|cause| target.refused(cause, 0))?
                .prefetch(page.whole())
            {
                let mut error = Error::os(
                    format_args!("prefetch with ibv_advise_mr on {}", self.info.name),
                    &cause,
                );
                if matches!(
                    cause.raw_os_error(),
                    Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT)
                ) {
                    error = Error::unsupported(error.one_line())
                        .hint("mlx5 has it; Soft-RoCE needs Linux 6.17 and rdma-core 59 or later");
                }
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn prepare<'a>(
        &'a self,
        extent: Extent<'a>,
        mode: Mode,
        access: &[Access],
    ) -> Result<Target<'a>> {
        self.info.check_mode(mode)?;
        let call = match &self.backend {
            Backend::Verbs(domain) => Call::Verbs(verbs::Call::new(domain, extent, mode, access)),
            Backend::Ring(ring) => Call::Set(uring::SetCall::new(ring, extent)),
            Backend::Slots(slots) => Call::Slot(slots.reserve(extent)?),
        };
        Ok(Target {
            call,
            extent,
            mode,
            info: &self.info,
        })
    }
}

/// Memory that is ready to be registered.
pub struct Target<'a> {
    pub extent: Extent<'a>,
    pub mode: Mode,
    call: Call<'a>,
    info: &'a Info,
}

enum Call<'a> {
    Verbs(verbs::Call<'a>),
    Set(uring::SetCall<'a>),
    Slot(uring::SlotCall<'a>),
}

impl<'a> Target<'a> {
    /// The registration call alone, without the prefetch of `odp-prefetch`.
    #[inline(always)]
    pub fn register(&self) -> io::Result<Region<'a>> {
        Ok(Region(match &self.call {
            Call::Verbs(call) => Handle::Mr(call.register()?),
            Call::Set(call) => Handle::Set(call.register()?),
            Call::Slot(call) => Handle::Slot(call.register()?),
        }))
    }

    /// Explains a failure of `register`, while `held` other regions are still registered.
    pub fn refusal(&self, cause: io::Error, held: u64) -> Refusal<'a> {
        Refusal {
            device: self.info,
            mode: self.mode,
            length: self.extent.length(),
            held,
            cause,
        }
    }

    pub fn refused(&self, cause: io::Error, held: u64) -> Error {
        self.refusal(cause, held).error()
    }
}

/// Registered memory. Dropping it deregisters it, but only `deregister` reports a failure.
pub struct Region<'a>(Handle<'a>);

enum Handle<'a> {
    Mr(verbs::Mr),
    Set(uring::Set<'a>),
    Slot(uring::Slot<'a>),
}

impl Region<'_> {
    #[inline(always)]
    pub fn deregister(self) -> io::Result<()> {
        match self.0 {
            Handle::Mr(mr) => mr.deregister(),
            Handle::Set(set) => set.deregister(),
            Handle::Slot(slot) => slot.deregister(),
        }
    }

    pub fn prefetch(&self, extent: Extent) -> io::Result<()> {
        match &self.0 {
            Handle::Mr(mr) => mr.prefetch(extent),
            _ => Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP)),
        }
    }
}
