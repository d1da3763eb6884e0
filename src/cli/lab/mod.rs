mod if_needed;

use super::compare::{self, Judging};
use super::guest::{Guest, Side};
use crate::analysis::Verdict;
use crate::analysis::gate::compare::Comparison;
use crate::lab::{EXIT_BROKEN, Job, Machine};
use crate::model::{Clock, Error, Result, units};
use crate::render::{ComparisonFormat as Format, Document};
use crate::store::read::Detail;
use crate::sys::{console, signals};
use clap::value_parser;
use itertools::Itertools;
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is the command's or, with several kernels or command lines, the comparison's; 124 after --timeout; 125 if the guest failed."
)]
pub struct Args {
    #[command(flatten)]
    guest: Guest,
    /// Count instructions in place of time: repeatable on a noisy host
    #[arg(long, conflicts_with_all = ["kvm", "cpus"])]
    counted: bool,
    /// Use KVM in place of emulation
    #[arg(long)]
    kvm: bool,
    /// The guest's CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..=255))]
    cpus: u32,
    /// Run the command on this host if it has a verbs device, or if the lab cannot start
    #[arg(long, conflicts_with_all = ["kernel", "counted"])]
    if_needed: bool,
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
        if self.if_needed {
            return if_needed::run(&self);
        }
        let (machine, job) = self.prepare()?;
        let kernels = self.guest.kernels()?;
        match &mut Side::all(&kernels, &self.guest.append)[..] {
            [only] => Ok(only.boot(&machine, &job, self.quiet)?.code),
            sides => self.compare(&machine, sides, job),
        }
    }

    fn prepare(&self) -> Result<(Machine, Job)> {
        let mut machine = self.guest.counted_machine()?;
        if !self.counted {
            machine = Machine {
                clock: Clock::Emulated,
                kvm: self.kvm,
                cpus: self.cpus,
                ..machine
            };
        }
        let job = Job::new(self.command.clone(), &self.guest.share, &machine)?;
        Ok((machine, job))
    }

    /// Sets each later side against the first. Under the counted clock, anything but a pass is
    /// checked in another boot, and if the two disagree a third decides.
    fn compare(&self, machine: &Machine, sides: &mut [Side], mut job: Job) -> Result<u8> {
        let mut unsettled = (0..sides.len()).collect_vec();
        for boot in 1.. {
            // Output for a program, such as JSON, must be alone on stdout.
            job.all_to_stderr =
                boot > 1 || matches!(self.format, Format::Csv | Format::Json | Format::Mail);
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
                // To git bisect, 0 would mean that this commit is good.
                return Ok(if self.judging.bisect {
                    EXIT_BROKEN
                } else {
                    worst
                });
            }
            let pooled: Vec<_> = sides.iter().map(Side::pooled).try_collect()?;
            let comparisons: Vec<_> = pooled[1..]
                .iter()
                .map(|new| self.judging.compare(&pooled[0], new, Default::default()))
                .try_collect()?;
            let verdicts = comparisons.iter().map(|comparison| comparison.verdict);
            let doubted = verdicts
                .clone()
                .positions(|verdict| self.doubts(verdict, boot));
            unsettled = [0].into_iter().chain(doubted.map(|at| at + 1)).collect();
            if unsettled.len() == 1 {
                for comparison in &comparisons {
                    compare::print(std::slice::from_ref(comparison), self.format)?;
                }
                for (comparison, side) in comparisons.iter().zip(1..) {
                    self.suggest_explain(comparison, side)?;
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
        side.direct(job, boot);
        let done = side.boot(machine, job, self.quiet)?;
        if done.code <= 1 {
            side.add(&done.runs, Detail::Rounds)?;
        }
        Ok(done.code)
    }

    /// If the sweep is slower on the side at `index`, prints the `explain` command that finds the cause.
    fn suggest_explain(&self, comparison: &Comparison, index: usize) -> Result<()> {
        let Some(cell) = comparison.worst_of_the_sweep() else {
            return Ok(());
        };
        let mut words = vec!["mrbench".to_owned(), "explain".into()];
        words.extend(self.guest.flags_for([0, index]));
        words.extend(["-s".into(), units::compact_size(cell.size)]);
        words.extend([
            "--modes".into(),
            cell.mode.to_string(),
            "--op".into(),
            cell.op.to_string(),
        ]);
        if cell.offset > 0 {
            words.extend(["--offset".into(), cell.offset.to_string()]);
        }
        let row = comparison.new.run.rows.iter().find(|row| row.cell == *cell);
        let flags = row
            .iter()
            .flat_map(|row| row.flags())
            .filter(|flag| flag.starts_with("--"));
        words.extend(flags.flat_map(|flag| flag.splitn(2, ' ')).map(String::from));
        let mut document = Document::default();
        document.paragraph(format!(
            "The worst is {cell}. To see which kernel functions grew:"
        ));
        document.command(shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default());
        if self.format == Format::Table {
            console::print(format!("\n{}", document.text()))
        } else {
            console::say(document.text());
            Ok(())
        }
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
