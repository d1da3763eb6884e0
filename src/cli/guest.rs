//! The lab's flags, which `lab` and `explain` share, and the boots that they describe.

use crate::analysis::PooledRuns;
use crate::lab::{self, Finder, Job, Kernel, Machine};
use crate::model::units::{self, MIB};
use crate::model::{Clock, Error, Result, Run};
use crate::run::{LAB_APPEND_VARIABLE, LAB_SIDE_VARIABLE, LAB_SUBFOLDER_VARIABLE};
use crate::store::LATER_BOOT;
use crate::store::read::{self, Detail};
use crate::sys::{console, signals};
use itertools::{Itertools, iproduct};
use std::path::PathBuf;
use std::time::Duration;

const USUAL_MEMORY: &str = "3G";

#[derive(clap::Args)]
pub struct Guest {
    /// A Debian series (6.1, 6.12, 6.18), host, a kernel's .deb or .rpm, or a build tree; give several to
    /// run on each and compare the later ones with the first [default: Debian's with ODP, or else this system's own]
    #[arg(help_heading = "The virtual machine", short, long, value_name = "K")]
    pub kernel: Vec<String>,
    /// Add to the kernel's command line; give it twice to compare two, as in --append '' --append init_on_alloc=0
    #[arg(help_heading = "The virtual machine", long, value_name = "PARAMETERS", value_parser = lab::parse_parameters)]
    pub append: Vec<String>,
    /// The guest's memory
    #[arg(help_heading = "The virtual machine", long, value_name = "SIZE", default_value = USUAL_MEMORY, value_parser = units::parse_size)]
    memory: u64,
    /// Give the guest an empty ext4 file system of this size at /run/disk, kept in its memory
    #[arg(help_heading = "The virtual machine", long, value_name = "SIZE", value_parser = units::parse_size)]
    disk: Option<u64>,
    /// Let the guest write in this folder too, besides the current one and /tmp
    #[arg(help_heading = "The virtual machine", long, value_name = "DIR")]
    pub share: Vec<PathBuf>,
    /// Stop the command after this long
    #[arg(help_heading = "The virtual machine", long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    timeout: Option<Duration>,
    /// Give up on a guest that has not come up after this long, not counting its waits for a CPU
    #[arg(help_heading = "The virtual machine", long, value_name = "SECONDS", default_value = "180", value_parser = units::parse_seconds)]
    boot_timeout: Duration,
    /// The Debian mirror for kernels [default: the one in this machine's apt sources]
    #[arg(
        help_heading = "The virtual machine",
        long,
        value_name = "URL",
        env = "MRBENCH_MIRROR"
    )]
    mirror: Option<String>,
    /// Look for a newer release than the cached one
    #[arg(help_heading = "The virtual machine", long)]
    refresh: bool,
}

impl Guest {
    /// Checks that this host can run the lab, and returns a machine that counts instructions.
    pub fn counted_machine(&self) -> Result<Machine> {
        lab::check_tools()?;
        if self.memory < 256 * MIB {
            return Err(Error::new("the guest needs at least --memory 256M"));
        }
        if self
            .disk
            .is_some_and(|size| !(8 * MIB..=self.memory / 2).contains(&size))
        {
            return Err(Error::new(
                "a --disk is at least 8M, and at most half of the guest's --memory",
            ));
        }
        signals::catch()?;
        Ok(Machine {
            clock: Clock::Counted,
            profiled: false,
            kvm: false,
            cpus: 1,
            memory: self.memory,
            disk: self.disk,
            boot_timeout: self.boot_timeout,
            timeout: self.timeout,
        })
    }

    /// The flags that would boot two sides again. `sides` has their indices in [`Side::all`].
    pub fn flags_for(&self, sides: [usize; 2]) -> Vec<String> {
        let lines = self.append.len().max(1);
        let kernels = sides
            .iter()
            .map(|side| side / lines)
            .dedup()
            .filter_map(|at| self.kernel.get(at));
        let appended = sides
            .iter()
            .map(|side| side % lines)
            .dedup()
            .filter_map(|at| self.append.get(at));
        let mut flags = kernels.map(|name| ("--kernel", name.clone())).collect_vec();
        flags.extend(appended.map(|line| ("--append", line.clone())));
        flags.extend(
            (Ok(self.memory) != units::parse_size(USUAL_MEMORY))
                .then(|| ("--memory", units::compact_size(self.memory))),
        );
        flags.extend(self.disk.map(|size| ("--disk", units::compact_size(size))));
        flags
            .into_iter()
            .flat_map(|(flag, value)| [flag.into(), value])
            .collect()
    }

    /// Finds all kernels before any is booted, so that a mistake in the last does not waste a run on the first.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        let finder = self.finder();
        match &self.kernel[..] {
            [] => Ok(vec![finder.default()?]),
            names => names.iter().map(|name| finder.find(name)).collect(),
        }
    }

    pub fn finder(&self) -> Finder {
        Finder {
            mirror: self.mirror.clone(),
            refresh: self.refresh,
            disk: self.disk.is_some(),
        }
    }
}

/// A kernel with a command line, and the runs made on it so far.
pub struct Side<'a> {
    kernel: &'a Kernel,
    parameters: &'a str,
    /// The first side has the number 1.
    number: usize,
    /// Its folder under `--out`. No two sides share one.
    folder: String,
    pub runs: Vec<Run>,
}

impl<'a> Side<'a> {
    /// Every kernel with every command line.
    pub fn all(kernels: &'a [Kernel], appended: &'a [String]) -> Vec<Self> {
        let lines = appended.iter().map(String::as_str).pad_using(1, |_| "");
        let mut sides: Vec<Self> = Vec::new();
        for (kernel, parameters) in iproduct!(kernels, lines) {
            let mut folder = kernel.release.clone();
            if sides.iter().any(|earlier| earlier.folder == folder) {
                folder += &format!("-{}", sides.len() + 1);
            }
            sides.push(Self {
                kernel,
                parameters,
                number: sides.len() + 1,
                folder,
                runs: Vec::new(),
            });
        }
        sides
    }

    pub fn boot(&self, machine: &Machine, job: &Job, quiet: bool) -> Result<lab::Boot> {
        if !quiet {
            let parameters =
                (!self.parameters.is_empty()).then(|| format!(" ({})", self.parameters));
            console::say(format!(
                "lab: booting {}{} with Soft-RoCE, {} clock",
                self.kernel.release,
                parameters.unwrap_or_default(),
                machine.clock.name()
            ));
        }
        machine.run(self.kernel, self.parameters, job)
    }

    /// Makes the job write its runs in this side's folder for this boot.
    pub fn direct(&self, job: &mut Job, boot: u32) {
        let subfolder = match boot {
            1 => self.folder.clone(),
            _ => format!("{}/{LATER_BOOT}{boot}", self.folder),
        };
        let variables = [
            (LAB_SUBFOLDER_VARIABLE, subfolder),
            (LAB_APPEND_VARIABLE, self.parameters.into()),
            (LAB_SIDE_VARIABLE, self.number.to_string()),
        ];
        job.variables
            .extend(variables.map(|(name, value)| (name.into(), value.into())));
    }

    pub fn add(&mut self, runs: &[PathBuf], detail: Detail) -> Result<()> {
        for path in runs {
            self.runs.extend(read::folder(path, detail)?);
        }
        Ok(())
    }

    pub fn pooled(&self) -> Result<PooledRuns> {
        PooledRuns::single(self.folder.as_ref(), self.runs.clone())
    }
}
