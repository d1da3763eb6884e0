//! A mode's kind of memory, together with the flags that say where to get it.

use super::kinds::{ALL, source_of};
use super::source::{Backing, Reach, Source, Supply};
use crate::model::{Error, Mode, Result, State};
use serde::{Deserialize, Serialize};
use std::ops::Deref;

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    /// The folder in which the file mode makes its file: tmpfs, hugetlbfs, a disk [default: /dev/shm]
    #[arg(help_heading = "What to measure", long, value_name = "DIR")]
    pub path: Option<String>,
    /// The GPU whose memory the gpu modes use [default: that of a cuda device, else 0]
    #[arg(help_heading = "What to measure", long, value_name = "N")]
    pub gpu: Option<u16>,
    /// Whether the pages must outlive their mapping, for `--state attached`.
    #[arg(skip)]
    pub is_attached: bool,
}

impl Options {
    /// The same options, with `device` as the default GPU if the device is one.
    pub fn on_gpu(&self, device: Option<u16>) -> Self {
        Self {
            gpu: self.gpu.or(device),
            ..self.clone()
        }
    }

    /// Fails if a flag is given that none of these modes would use.
    pub fn check_used(&self, modes: &[&Mode]) -> Result<()> {
        let given = [
            self.path.as_ref().map(|_| "--path"),
            self.gpu.map(|_| "--gpu"),
        ];
        let unused = ALL
            .iter()
            .filter(|source| modes.iter().all(|mode| mode.memory != source.name()));
        for source in unused {
            if let Some(flag) = source.option().filter(|&flag| given.contains(&Some(flag))) {
                return Err(
                    Error::new(format!("{flag} applies to none of the modes chosen"))
                        .hint(format!("add --modes {}", source.name())),
                );
            }
        }
        Ok(())
    }
}

/// The memory of one mode. It dereferences to its [`Source`].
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

    /// The mode's memory, with default options.
    pub fn usual(mode: &'a Mode) -> Result<Self> {
        Self::of(
            mode,
            const {
                &Options {
                    path: None,
                    gpu: None,
                    is_attached: false,
                }
            },
        )
    }

    /// Plain memory, for a buffer that is not itself being measured.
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

    /// The pool or file system that it comes from. `None` if it only needs the host's free memory.
    pub fn supply(self) -> Result<Option<Supply>> {
        Ok(self.available_backings()?[0].supply())
    }

    /// Fails with the reason unless this much of it is available now.
    pub fn check_room(self, bytes: u64) -> Result<()> {
        let mut errors = Vec::new();
        for backing in self.available_backings()? {
            match check_room_in(&*backing, bytes.next_multiple_of(backing.page_size())) {
                Ok(()) => return Ok(()),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.swap_remove(0))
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
            (State::Attached, _) if !self.can_be_attached() => Err(Error::unsupported(format!(
                "{} memory is not shared, so it cannot be attached",
                self.name()
            ))
            .hint("use --modes shm, shm-huge, hugetlb-2m, hugetlb-1g or file")),
            _ => Ok(()),
        }
    }

    /// Fails if the CPU cannot read and write this memory.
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

/// Checks the whole pool too, which `admit` leaves to mmap.
fn check_room_in(backing: &dyn Backing, bytes: u64) -> Result<()> {
    backing.admit(bytes)?;
    match backing.supply() {
        Some(supply) if supply.free_bytes < bytes => {
            Err(backing.explain(Error::new(format!("{} is too small", supply.name)), bytes))
        }
        _ => Ok(()),
    }
}
