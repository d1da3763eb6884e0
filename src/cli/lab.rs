use super::compare::{self, Judging};
use crate::analysis::{PooledRuns, Verdict};
use crate::lab::{self, EXIT_BROKEN, Finder, Job, Kernel, Machine};
use crate::model::units::{self, MIB};
use crate::model::{Clock, Error, Result, Run};
use crate::render::Format;
use crate::run::LAB_SUBFOLDER_VARIABLE;
use crate::store::LATER_BOOT;
use crate::store::read::{self, Detail};
use crate::sys::{console, signals};
use clap::value_parser;
use itertools::{Itertools, iproduct};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is the command's or, with several kernels or command lines, the comparison's; 124 after --timeout; 125 if the guest failed."
)]
pub struct Args {
    /// A Debian series (6.1, 6.12, 6.18), host, a linux-image .deb, or a build tree; give several to
    /// run on each and compare the later ones with the first [default: one with ODP]
    #[arg(short, long, value_name = "K")]
    kernel: Vec<String>,
    /// Add to the kernel's command line; give it twice to compare two, as in --append '' --append init_on_alloc=0
    #[arg(long, value_name = "PARAMETERS", value_parser = lab::parse_parameters)]
    append: Vec<String>,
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
    /// Give the guest an empty ext4 file system of this size at /run/disk, kept in its memory
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    disk: Option<u64>,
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
    /// The form of the comparison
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
        if self
            .disk
            .is_some_and(|size| !(8 * MIB..=self.memory / 2).contains(&size))
        {
            return Err(Error::new(
                "a --disk is at least 8M, and at most half of the guest's --memory",
            ));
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
            disk: self.disk,
            boot_timeout: self.boot_timeout,
            timeout: self.timeout,
        };
        let job = Job::new(self.command.clone(), &self.share, machine.clock)?;
        let finder = Finder {
            mirror: self.mirror.clone(),
            refresh: self.refresh,
            disk: self.disk.is_some(),
        };
        // All are found first, so that a mistake in the last does not waste a run on the first.
        let mut kernels: Vec<_> = self
            .kernel
            .iter()
            .map(|wanted| finder.find(Some(wanted)))
            .try_collect()?;
        if kernels.is_empty() {
            kernels.push(finder.find(None)?);
        }
        match &mut Side::all(&kernels, &self.append)[..] {
            [only] => Ok(self.boot(&machine, only, &job)?.code),
            sides => self.compare(&machine, sides, job),
        }
    }

    fn boot(&self, machine: &Machine, side: &Side, job: &Job) -> Result<lab::Boot> {
        if !self.quiet {
            console::say(format!(
                "lab: booting {} with Soft-RoCE, {} clock",
                with_parameters(&side.kernel.release, side.parameters),
                machine.clock.name()
            ));
        }
        machine.run(side.kernel, side.parameters, job)
    }

    /// Sets each later side against the first. Under the counted clock, anything but a pass is
    /// checked in another boot, and if the two disagree a third decides.
    fn compare(&self, machine: &Machine, sides: &mut [Side], mut job: Job) -> Result<u8> {
        let mut unsettled = (0..sides.len()).collect_vec();
        for boot in 1.. {
            // Results for a program must be the only thing on stdout.
            job.all_to_stderr = boot > 1 || matches!(self.format, Format::Csv | Format::Json);
            let mut worst = 0;
            for &index in &unsettled {
                let code = self.measure(machine, &mut sides[index], boot, &mut job)?;
                // Exit code 1 leaves a run whose failed cells belong in the comparison.
                if code > 1 {
                    return self.give_up(code, index);
                }
                worst = worst.max(code);
            }
            if sides.iter().any(|side| side.runs.is_empty()) {
                console::say(
                    "lab: the command did not make a run in every boot, so there is nothing to compare",
                );
                return Ok(worst);
            }
            let pooled: Vec<_> = sides.iter().map(Side::pooled).try_collect()?;
            let comparisons: Vec<_> = pooled[1..]
                .iter()
                .map(|new| self.judging.compare(&pooled[0], new, Vec::new()))
                .try_collect()?;
            let verdicts = comparisons.iter().map(|comparison| comparison.verdict);
            let doubted = verdicts
                .clone()
                .positions(|verdict| self.doubts(verdict, boot));
            unsettled = [0].into_iter().chain(doubted.map(|at| at + 1)).collect();
            if unsettled.len() == 1 {
                for comparison in &comparisons {
                    compare::print(comparison, self.format)?;
                }
                return Ok(verdicts
                    .max()
                    .map_or(0, |worst| self.judging.exit_code(worst)));
            }
            if !self.quiet {
                console::say("lab: the counts differ; booting again to confirm it");
            }
        }
        unreachable!("no verdict is doubted after the third boot")
    }

    fn doubts(&self, verdict: Verdict, boots: u32) -> bool {
        self.counted
            && matches!(
                (verdict, boots),
                (Verdict::Regression, 1) | (Verdict::TooNoisy, 1 | 2)
            )
    }

    /// Adds the runs of one more boot to `side`, and returns the command's exit code.
    fn measure(&self, machine: &Machine, side: &mut Side, boot: u32, job: &mut Job) -> Result<u8> {
        let subfolder = match boot {
            1 => side.folder.clone(),
            _ => format!("{}/{LATER_BOOT}{boot}", side.folder),
        };
        job.variables
            .insert(LAB_SUBFOLDER_VARIABLE.into(), subfolder.into());
        let lab::Boot { code, runs } = self.boot(machine, side, job)?;
        for path in runs.iter().filter(|_| code <= 1) {
            side.runs.extend(read::folder(path, Detail::Rounds)?);
        }
        Ok(code)
    }

    /// The exit code after the command has failed with `code` on the side at `index`.
    fn give_up(&self, code: u8, index: usize) -> Result<u8> {
        if !self.judging.bisect || signals::interrupted() {
            Ok(code)
        } else if index > 0 {
            Ok(EXIT_BROKEN)
        } else {
            Err(Error::new(format!(
                "the command exited with {code} on the first kernel"
            )))
        }
    }
}

/// A kernel with a command line, and the runs made on it so far.
struct Side<'a> {
    kernel: &'a Kernel,
    parameters: &'a str,
    /// Under `--out`. No two sides share one.
    folder: String,
    runs: Vec<Run>,
}

impl<'a> Side<'a> {
    /// Every kernel with every command line.
    fn all(kernels: &'a [Kernel], appended: &'a [String]) -> Vec<Self> {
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
                folder,
                runs: Vec::new(),
            });
        }
        sides
    }

    fn pooled(&self) -> Result<PooledRuns> {
        let mut pooled = PooledRuns::single(self.folder.as_ref(), self.runs.clone())?;
        pooled.name = with_parameters(&self.folder, self.parameters);
        Ok(pooled)
    }
}

fn with_parameters(name: &str, parameters: &str) -> String {
    if parameters.is_empty() {
        name.into()
    } else {
        format!("{name} ({parameters})")
    }
}
