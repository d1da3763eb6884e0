//! Profiles the sweep's calls here or in the lab, or reads stored profiles, and explains them.

use super::guest::{Guest, Side};
use super::measure::{MeasuringCommand, is_given};
use super::stored;
use crate::analysis::PooledRuns;
use crate::lab::{Job, Machine};
use crate::model::units::{self, Sizes};
use crate::model::{Clock, Error, Mode, Op, Profiler, Result, Row};
use crate::render::{Explanation, ExplanationFormat};
use crate::store::read::Detail;
use crate::sys::{console, host, signals};
use crate::workload::kinds::sweep;
use crate::workload::{Overtime, Plan, Repetitions};
use crate::{probe, run};
use clap::{ArgMatches, Args as _, FromArgMatches};
use itertools::Itertools;
use std::path::PathBuf;
use std::time::Duration;

pub const NAME: &str = "explain";

/// Long enough for some thousands of samples in a round.
const SAMPLING_PACE: Repetitions = Repetitions {
    least: 3,
    most: 1_000_000,
    budget: Duration::from_millis(500),
};
const SAMPLING_ROUNDS: u64 = 3;
/// The flags that apply to stored runs.
const FOR_SHOWING: [&str; 6] = ["runs", "op", "top", "format", "sizes", "modes"];

#[derive(clap::Args)]
struct Args {
    /// Stored runs to explain, in place of measuring; the second is compared with the first
    #[arg(value_name = "RUN", num_args = 0..=2)]
    runs: Vec<PathBuf>,
    /// Show only this call
    #[arg(long, value_parser = sweep::DECLARATION.ops.iter().map(Op::name).collect_vec())]
    op: Option<String>,
    /// How many functions to list
    #[arg(long, value_name = "N", default_value_t = 6)]
    top: usize,
    #[arg(long, default_value = "table")]
    format: ExplanationFormat,
    #[command(flatten)]
    guest: Guest,
}

pub fn command() -> clap::Command {
    let own = Args::augment_args(clap::Command::new(NAME));
    let about = "Say where the cost goes, by stage and kernel function, or what changed";
    MeasuringCommand::default()
        .define_flags(own)
        .about(about)
        .mut_arg("no_copy", |arg| arg.hide(true).default_value("true"))
        .mut_arg("no_natural", |arg| arg.hide(true).default_value("true"))
        .mut_arg("no_wait", |arg| arg.hide(true))
        .mut_arg("sizes", |arg| arg.default_value("16M"))
        .mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: plain]"))
        .mut_arg("rounds", |arg| arg.help("Fresh processes to repeat it in [default: 3; 1 in the lab]"))
        .mut_arg("kernel", |arg| {
            arg.help("Count in the lab, on a Debian series (6.1, 6.12, 6.18), host, a linux-image .deb, or a build tree; give two to see what changed")
        })
        .after_help(
            "With --kernel or --append it counts every instruction on Soft-RoCE in a virtual machine. \
             Without, it samples the calls on this host's device. The exit codes are the sweep's.",
        )
}

pub fn run(matches: &ArgMatches) -> Result<u8> {
    let args = Args::from_arg_matches(matches).map_err(|error| Error::new(error.to_string()))?;
    let (sides, code) = if std::env::var_os(probe::CALLS_VARIABLE).is_some() {
        // This is the same command again, inside the lab. The one outside shows the results.
        return Ok(run::exit_code(&run::execute(&plan(
            matches,
            Profiler::Counted,
        )?)?));
    } else if !args.runs.is_empty() {
        (args.stored(matches)?, 0)
    } else if args.guest.kernel.is_empty() && args.guest.append.is_empty() {
        sample(matches)?
    } else {
        args.count(matches.get_flag("quiet"))?
    };
    args.show(sides)?;
    Ok(code)
}

fn plan(matches: &ArgMatches, profiler: Profiler) -> Result<Plan> {
    let mut plan = MeasuringCommand::default().plan(matches)?;
    if !is_given(matches, "modes") {
        let first = plan.cases[0].mode.clone();
        plan.cases.retain(|case| case.mode == first);
    }
    plan.settings.profiler = Some(profiler);
    plan.skips_round = |_, _| false;
    // The profile has every call that was made, so the rows must have them too.
    (plan.settings.patience, plan.overtime) = (None, Overtime::None);
    if profiler == Profiler::Sampled && !is_given(matches, "iters") {
        plan.settings.repetitions = SAMPLING_PACE;
    }
    if !is_given(matches, "rounds") {
        plan.rounds = if host::clock() == Clock::Native {
            SAMPLING_ROUNDS
        } else {
            1
        };
    }
    Ok(plan)
}

/// The first of `command`'s flags that was given and is not among `allowed`.
fn stray_flag(command: clap::Command, matches: &ArgMatches, allowed: &[&str]) -> Option<String> {
    let mut flags = command
        .get_arguments()
        .filter(|arg| !allowed.contains(&arg.get_id().as_str()));
    let stray = flags.find(|arg| is_given(matches, arg.get_id().as_str()))?;
    Some(format!("--{}", stray.get_long()?))
}

/// A side for each device, and the exit code.
fn sample(matches: &ArgMatches) -> Result<(Vec<PooledRuns>, u8)> {
    if let Some(flag) = stray_flag(Guest::augment_args(clap::Command::new(NAME)), matches, &[]) {
        return Err(
            Error::new(format!("{flag} is for the lab")).hint("add --kernel, or leave it out")
        );
    }
    let plan = plan(matches, Profiler::Sampled)?;
    probe::check_sampling()?;
    let runs = run::execute(&plan)?;
    let code = run::exit_code(&runs);
    let sides = runs
        .into_iter()
        .flat_map(|run| PooledRuns::split(&run.path.clone(), vec![run]));
    Ok((sides.collect(), code))
}

/// Keeps only the wanted rows, unless no profile would be left.
fn choose(side: &mut PooledRuns, is_wanted: impl Fn(&Row) -> bool) -> Result<()> {
    let profiled = side
        .run
        .rows
        .iter()
        .filter(|row| !row.profile.is_empty())
        .collect_vec();
    if !profiled.is_empty() && !profiled.iter().any(|row| is_wanted(row)) {
        let sizes = profiled.iter().map(|row| row.cell.size).sorted().dedup();
        return Err(
            Error::new(format!("{} has no such profile", side.name)).hint(format!(
                "it has {}, at {}",
                profiled
                    .iter()
                    .map(|row| row.cell.line())
                    .unique()
                    .join(", "),
                sizes.map(units::size).join(", ")
            )),
        );
    }
    side.run.rows.retain(is_wanted);
    Ok(())
}

impl Args {
    fn stored(&self, matches: &ArgMatches) -> Result<Vec<PooledRuns>> {
        if let Some(flag) = stray_flag(command(), matches, &FOR_SHOWING) {
            return Err(Error::new(format!(
                "{flag} is for measuring, and these runs are stored"
            ))
            .hint("choose among their profiles with --sizes, --modes and --op"));
        }
        let sizes = matches
            .get_one::<Sizes>("sizes")
            .filter(|_| is_given(matches, "sizes"));
        let modes = matches
            .get_many::<Mode>("modes")
            .map(Itertools::collect_vec);
        let is_wanted = |row: &Row| {
            sizes.is_none_or(|Sizes(sizes)| sizes.contains(&row.cell.size))
                && modes
                    .as_ref()
                    .is_none_or(|modes| modes.contains(&&row.cell.mode))
        };
        let mut sides = stored::sides(&stored::each(&self.runs)?, Detail::Profiles)?;
        sides
            .iter_mut()
            .try_for_each(|side| choose(side, is_wanted))?;
        Ok(sides)
    }

    /// A side for each kernel and command line, and the exit code.
    fn count(&self, quiet: bool) -> Result<(Vec<PooledRuns>, u8)> {
        let machine = Machine {
            profiled: true,
            ..self.guest.counted_machine()?
        };
        let command = ["mrbench".into()]
            .into_iter()
            .chain(std::env::args_os().skip(1));
        let mut job = Job::new(command.collect(), &self.guest.share, &machine)?;
        job.all_to_stderr = true;
        let kernels = self.guest.kernels()?;
        kernels
            .iter()
            .try_for_each(|kernel| kernel.check_symbols())?;
        let mut sides = Side::all(&kernels, &self.guest.append);
        let (is_alone, mut worst) = (sides.len() == 1, 0);
        for side in &mut sides {
            if !is_alone {
                side.direct(&mut job, 1);
            }
            let done = side.boot(&machine, &job, quiet)?;
            side.add(&done.runs, Detail::Profiles)?;
            worst = done.code.max(worst);
            // The guest or the lab has already printed the cause.
            if side.runs.is_empty() || done.code > 2 || signals::interrupted() {
                return Ok((Vec::new(), worst.max(2)));
            }
        }
        Ok((sides.iter().map(Side::pooled).try_collect()?, worst))
    }

    /// Each later side against the first.
    fn show(&self, mut sides: Vec<PooledRuns>) -> Result<()> {
        for side in &mut sides {
            choose(side, |row| {
                self.op.as_ref().is_none_or(|op| op == row.cell.op.name())
            })?;
        }
        if sides.len() > 2
            && matches!(
                self.format,
                ExplanationFormat::Json | ExplanationFormat::Folded
            )
        {
            return Err(Error::new(format!(
                "this format holds one run or two, and there are {}",
                sides.len()
            ))
            .hint("they are stored: name two of their folders at a time"));
        }
        let explanations = match &sides[..] {
            [] => Vec::new(),
            [only] => vec![Explanation::of(only)?],
            [base, later @ ..] => later
                .iter()
                .map(|new| Explanation::between(base, new))
                .try_collect()?,
        };
        if self.format == ExplanationFormat::Folded {
            // CSV and folded stacks have no place for the sources and the warnings.
            let lines = explanations
                .iter()
                .flat_map(|it| [it.sources(), it.warnings()].concat());
            lines.for_each(console::say);
        }
        let texts = explanations.iter().map(|it| it.show(self.format, self.top));
        console::print(texts.collect_vec().join(&b'\n'))
    }
}
