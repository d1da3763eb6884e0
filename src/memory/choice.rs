//! A mode's kind of memory, with the user's word on where to get it.

use super::headroom::Headroom;
use super::kinds::{ALL, source_of};
use super::source::{Backing, Reach, Source, Supply};
use crate::model::{Error, Mode, Result, State};
use serde::{Deserialize, Serialize};
use std::ops::Deref;

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    /// The folder in which the file mode makes its file: tmpfs, hugetlbfs, a disk [default: /dev/shm]
    #[arg(long, value_name = "DIR")]
    pub path: Option<String>,
    /// The GPU whose memory the gpu modes use [default: that of a cuda device, else 0]
    #[arg(long, value_name = "N")]
    pub gpu: Option<u16>,
}

impl Options {
    /// For a device that may itself be a GPU, which is then the default.
    pub fn on_gpu(&self, device: Option<u16>) -> Self {
        Self {
            gpu: self.gpu.or(device),
            ..self.clone()
        }
    }

    /// Fails if one is given that none of these modes would heed.
    pub fn check_heeded(&self, modes: &[&Mode]) -> Result<()> {
        for (flag, is_given) in [
            ("--path", self.path.is_some()),
            ("--gpu", self.gpu.is_some()),
        ] {
            let heeds = |source: &&dyn Source| source.option() == Some(flag);
            if is_given
                && !modes
                    .iter()
                    .filter_map(|mode| source_of(mode).ok())
                    .any(|source| heeds(&source))
            {
                let wanted = ALL.iter().copied().find(heeds).map_or("", Source::name);
                return Err(
                    Error::new(format!("{flag} applies to none of the modes chosen"))
                        .hint(format!("add --modes {wanted}")),
                );
            }
        }
        Ok(())
    }
}

/// It dereferences to its [`Source`].
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub mode: &'a Mode,
    pub options: &'a Options,
    source: &'static dyn Source,
}

impl Deref for Memory<'_> {
    type Target = dyn Source;

    fn deref(&self) -> &Self::Target {
        self.source
    }
}

impl<'a> Memory<'a> {
    pub fn of(mode: &'a Mode, options: &'a Options) -> Result<Self> {
        Ok(Self {
            mode,
            options,
            source: source_of(mode)?,
        })
    }

    /// With no options given.
    pub fn usual(mode: &'a Mode) -> Result<Self> {
        Self::of(
            mode,
            const {
                &Options {
                    path: None,
                    gpu: None,
                }
            },
        )
    }

    /// For a buffer that is no case's subject.
    pub fn reference() -> Self {
        Self::usual(const { &Mode::REFERENCE }).expect("the reference mode is listed")
    }

    pub(super) fn available_backings(self) -> Result<Vec<Box<dyn Backing>>> {
        self.source.backings(self.options)
    }

    /// The size of the pages that it would really get, which for a file depends on the folder.
    pub fn real_page_size(self) -> Result<u64> {
        Ok(self.available_backings()?[0].page_size())
    }

    /// What it would be taken from, unless that is only the host's free memory.
    pub fn supply(self) -> Result<Option<Supply>> {
        Ok(self.available_backings()?[0].supply())
    }

    /// Fails with the reason unless this much of it could be had now.
    pub fn check_room(self, bytes: u64) -> Result<()> {
        let check = |backing: &dyn Backing| {
            let bytes = bytes.next_multiple_of(backing.page_size());
            backing.admit(bytes)?;
            match backing.supply() {
                Some(supply) if supply.free_bytes < bytes => {
                    Err(backing.explain(Error::new(format!("{} is too small", supply.name)), bytes))
                }
                _ => Ok(()),
            }
        };
        let outcomes = self
            .available_backings()?
            .into_iter()
            .map(|backing| check(&*backing));
        outcomes
            .reduce(|best, next| best.or_else(|error| next.or(Err(error))))
            .unwrap_or_else(|| Headroom::now().check(bytes))
    }

    /// Whether it can be registered in the way that its mode says, whatever the device.
    pub fn check_registration(self) -> Result<()> {
        if self.mode.registration.exports() && self.reach() != Reach::Gpu {
            return Err(Error::unsupported(format!(
                "{} memory cannot be exported as a dma-buf",
                self.name()
            ))
            .hint("GPU memory can: gpu+dmabuf"));
        }
        self.source.allows(self.mode.registration, self.options)
    }

    pub fn check_state(self, state: State) -> Result<()> {
        match (state, self.reach()) {
            (State::Cold, Reach::Gpu) => Err(Error::unsupported(
                "GPU memory is never cold: it is there once it is allocated",
            )),
            (State::Attached, Reach::Private | Reach::Gpu) => Err(Error::unsupported(format!(
                "{} memory is not shared, so it cannot be attached",
                self.name()
            ))
            .hint("use --modes shm, shm-huge or file")),
            _ => Ok(()),
        }
    }

    /// For a workload that reads or writes it.
    pub fn require_host(self) -> Result<()> {
        if self.reach() == Reach::Gpu {
            return Err(Error::unsupported(
                "this command touches the buffer, and the CPU cannot touch GPU memory",
            )
            .hint("sweep, threads, held, churn and reopen register it"));
        }
        Ok(())
    }
}
