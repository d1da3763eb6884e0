use super::compare::Judging;
use crate::analysis::{PooledRuns, Verdict};
use crate::lab::{self, EXIT_BROKEN, Finder, Job, Kernel, Machine};
use crate::model::Clock;
use crate::model::units::{self, MIB};
use crate::model::{Error, Result};
use crate::render::Format;
use crate::run::LAB_SUBFOLDER_VARIABLE;
use crate::store::read::{self, Detail};
use crate::sys::{console, signals};
use clap::value_parser;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is the command's or, with several kernels, the comparison's; 124 after --timeout; 125 if the guest failed."
)]
pub struct Args {
    /// A Debian series (6.1, 6.12, 6.18), host, a linux-image .deb, or a build tree; give several to
    /// run on each and compare the later ones with the first [default: one with ODP]
    #[arg(short, long, value_name = "K")]
    kernel: Vec<String>,
    /// Count instructions in place of time: repeatable on a noisy host
    #[arg(long, conflicts_with_all = ["kvm", "cpus"])]
    counted: bool,
    /// Use KVM in place of emulation
    #[arg(long)]
    kvm: bool,
    /// The guest's CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..=255))]
    cpus: u32,
    /// The guest's memory
    #[arg(long, value_name = "SIZE", default_value = "3G", value_parser = units::parse_size)]
    memory: u64,
    /// Let the guest write in this folder too, besides the current one and /tmp
    #[arg(long, value_name = "DIR")]
    share: Vec<PathBuf>,
    /// Stop the command after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    timeout: Option<Duration>,
    /// Give up on a guest that has not come up after this long
    #[arg(long, value_name = "SECONDS", default_value = "180", value_parser = units::parse_seconds)]
    boot_timeout: Duration,
    /// The Debian mirror for kernels [default: the one in this machine's apt sources]
    #[arg(long, value_name = "URL", env = "MRBENCH_MIRROR")]
    mirror: Option<String>,
    /// Look for a newer release of the series than the cached one
    #[arg(long)]
    refresh: bool,
    /// Print nothing but the command's output and errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    judging: Judging,
    /// The form of the comparison between kernels
    #[arg(long, default_value = "table")]
    format: Format,
    /// What to run, in the current folder; `mrbench` in the guest is this program
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        lab::check_tools()?;
        if self.memory < 256 * MIB {
            return Err(Error::new("the guest needs at least --memory 256M"));
        }
        signals::catch()?;
        let machine = Machine {
            clock: if self.counted {
                Clock::Counted
            } else {
                Clock::Emulated
            },
            kvm: self.kvm,
            cpus: if self.counted { 1 } else { self.cpus },
            memory: self.memory,
            boot_timeout: self.boot_timeout,
            timeout: self.timeout,
        };
        let job = Job::new(self.command.clone(), &self.share, machine.clock)?;
        let finder = Finder {
            mirror: self.mirror.clone(),
            refresh: self.refresh,
        };
        // All are found first, so that a mistake in the last does not waste a run on the first.
        let kernels: Vec<_> = self
            .kernel
            .iter()
            .map(|wanted| finder.find(Some(wanted)))
            .collect::<Result<_>>()?;
        match &kernels[..] {
            [] => Ok(self.boot(&machine, &finder.find(None)?, &job)?.code),
            [kernel] => Ok(self.boot(&machine, kernel, &job)?.code),
            _ => self.compare(&machine, &kernels, job),
        }
    }

    fn boot(&self, machine: &Machine, kernel: &Kernel, job: &Job) -> Result<lab::Boot> {
        if !self.quiet {
            console::say(format!(
                "lab: booting {} with Soft-RoCE, {} clock",
                kernel.release,
                machine.clock.name()
            ));
        }
        machine.run(kernel, job)
    }

    fn compare(&self, machine: &Machine, kernels: &[Kernel], mut job: Job) -> Result<u8> {
        // Results for a program must be the only thing on stdout.
        job.all_to_stderr = matches!(self.format, Format::Csv | Format::Json);
        let (mut sides, mut worst) = (Vec::new(), 0);
        for (index, kernel) in kernels.iter().enumerate() {
            let repeat = kernels[..index]
                .iter()
                .any(|earlier| earlier.release == kernel.release);
            let name = if repeat {
                format!("{}-{}", kernel.release, index + 1)
            } else {
                kernel.release.clone()
            };
            job.variables
                .insert(LAB_SUBFOLDER_VARIABLE.into(), (&name).into());
            let boot = self.boot(machine, kernel, &job)?;
            worst = worst.max(boot.code);
            // Exit code 1 leaves a run whose failed cells belong in the comparison.
            match boot.code {
                0 | 1 => {}
                code if !self.judging.bisect || signals::interrupted() => return Ok(code),
                _ if index > 0 => return Ok(EXIT_BROKEN),
                code => {
                    return Err(Error::new(format!(
                        "the command exited with {code} on the first kernel"
                    )));
                }
            }
            let runs: Vec<_> = boot
                .runs
                .iter()
                .map(|path| read::folder(path, Detail::Rounds))
                .collect::<Result<_>>()?;
            let runs = runs.concat();
            if !runs.is_empty() {
                let mut side = PooledRuns::single(kernel.release.as_ref(), runs)?;
                side.name = name;
                sides.push(side);
            }
        }
        if sides.len() < kernels.len() {
            console::say(
                "lab: the command did not make a run on every kernel, so there is nothing to compare",
            );
            return Ok(worst);
        }
        let judge = |new| self.judging.judge(&sides[0], new, Vec::new(), self.format);
        let verdicts: Vec<Verdict> = sides[1..].iter().map(judge).collect::<Result<_>>()?;
        Ok(verdicts
            .into_iter()
            .max()
            .map_or(0, |verdict| self.judging.exit_code(verdict)))
    }
}
