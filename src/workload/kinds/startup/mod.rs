//! The whole cost of getting a large buffer registered, recipe by recipe, on a sample of it.

mod candidates;
mod recipe;

use crate::model::units::{self, Sizes};
use crate::model::{Environment, Error, Facts, Mode, Op, Result, State};
use crate::workload::remapping::MAP;
use crate::workload::request::{Command, rising};
use crate::workload::{
    Axis, BYSTANDER, Declaration, Faults, Figure, Finding, Overtime, Plan, Repetitions, Request,
    counted, modes,
};
use candidates::Candidates;
use clap::value_parser;
use itertools::Itertools;
use std::time::Duration;

pub const FAULT: Op = Op::new("fault");
/// A second registration, which tells how much of the first was page faults. It is not in the total.
pub const REG_WARM: Op = Op::new("reg-warm");

pub const TOUCHING: Declaration = Declaration {
    name: "startup",
    ops: &[Op::TOTAL, MAP, FAULT, Op::REG, BYSTANDER],
    unjudged: &[BYSTANDER],
    axis: Axis::Threads,
    predicts: true,
    figure: Figure::TimeForWhole,
    finding: Some(Finding::Recipe {
        faults: Faults::Touch,
    }),
    ..Declaration::USUAL
};
pub const POPULATING: Declaration = Declaration {
    name: "startup-populate",
    finding: Some(Finding::Recipe {
        faults: Faults::Populate,
    }),
    ..TOUCHING
};
pub const REGISTERING: Declaration = Declaration {
    name: "startup-cold",
    ops: &[Op::TOTAL, MAP, Op::REG, REG_WARM, BYSTANDER],
    finding: Some(Finding::Recipe {
        faults: Faults::Registration,
    }),
    ..TOUCHING
};

const ROUNDS: u64 = 2;
/// The sample is sized for rounds of this length, and no further round begins after [`OVERTIME`].
const ROUND: Duration = Duration::from_secs(16);
const OVERTIME: Duration = Duration::from_secs(34);

/// Find the fastest way to allocate, fault in and register a large buffer
#[derive(clap::Args)]
#[command(mut_arg("sizes", |arg| arg.long("size").alias(None).value_name("SIZE").required(true)
    .help("The whole buffer, as in 200G. Only a sample of it is allocated")))]
#[command(mut_arg("modes", |arg| arg.help("The memory and registration that your program has now [default: plain]")))]
#[command(mut_arg("state", |arg| arg.help("Where your program's pages are when it registers them")))]
#[command(mut_arg("iters", |arg| arg.help("Tries of each recipe in a round, after the first [default: 1]")))]
#[command(mut_arg("rounds", |arg| arg.help("Rounds: fresh processes in which to repeat it all [default: what fits in a minute]")))]
#[command(mut_arg("offset", |arg| arg.hide(true)))]
#[command(mut_arg("unaligned", |arg| arg.hide(true)))]
#[command(
    after_help = "With --state attached every recipe is one for attaching to filled shared memory."
)]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// The size of the sample that is measured [default: up to 1G, so that it ends within a minute]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    sample: Option<u64>,
    /// Numbers of threads [default: 1 and the CPUs allowed, 16 at most]
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=1024))]
    threads: Vec<u64>,
    /// Sizes of region to try, besides one region for each thread
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "2M", value_parser = units::parse_size)]
    chunk: Vec<u64>,
}

/// The user's full size and present recipe. They are stored in environment.csv.
pub struct Question {
    pub full_size: u64,
    pub modes: Vec<Mode>,
    pub faults: Faults,
}

impl Question {
    const FULL_SIZE: &str = "full_size";
    const MODES: &str = "present_modes";
    const FAULTS: &str = "present_faults";

    fn record(&self, record: &mut Environment) {
        record.set_option(Self::FULL_SIZE, self.full_size);
        record.set_option(Self::MODES, self.modes.iter().join(","));
        record.set_option(
            Self::FAULTS,
            serde_json::json!(self.faults).as_str().unwrap_or_default(),
        );
    }

    pub fn of(Facts { options, .. }: &Facts) -> Option<Self> {
        let modes = options.get(Self::MODES)?.split(',');
        Some(Self {
            full_size: options.get(Self::FULL_SIZE)?.parse().ok()?,
            modes: modes.map(|mode| mode.to_owned().into()).collect(),
            faults: serde_json::from_value(options.get(Self::FAULTS)?.as_str().into()).ok()?,
        })
    }
}

impl Command for Flags {
    const EXAMPLE: &str = "--size 200G --modes shm --state cold";
    const SMALL_TRIAL: &str = "--size 2M --threads 1";

    fn plan(mut self) -> Result<Plan> {
        let question = self.question()?;
        // `--state` describes the user's present recipe alone, except that `attached` applies to every recipe.
        let selection = &mut self.request.selection;
        if selection.state == State::Cold {
            selection.state = State::Touched;
        }
        let candidates = Candidates {
            question: &question,
            options: &self.request.selection.memory,
            attaches: self.request.selection.state == State::Attached,
            threads: self.thread_counts()?,
            chunks: rising(self.chunk.clone()),
            devices: &self.request.selection.device,
        };
        let cost = candidates.cost_per_byte()?;
        let fits = (counted::long_run(ROUND).as_secs_f64() / cost) as u64;
        let sample = self
            .sample
            .unwrap_or_else(|| candidates::bounded_sample(fits))
            .min(question.full_size);
        let mut plan = self.request.plan(candidates.cases(sample)?, ROUNDS)?;
        plan.settings.repetitions =
            Repetitions::exactly(self.request.repetition.iters.unwrap_or(1));
        if self.request.repetition.rounds.is_none() && plan.rounds == ROUNDS {
            let enough = Duration::from_secs_f64(10.0 * cost * sample as f64);
            plan.overtime = Overtime::ForAll(OVERTIME.min(enough));
        }
        question.record(&mut plan.facts);
        Ok(plan)
    }
}

impl Flags {
    fn question(&self) -> Result<Question> {
        let selection = &self.request.selection;
        let (Some(Sizes(sizes)), [0], false) =
            (&selection.sizes, &selection.offset[..], selection.unaligned)
        else {
            return Err(Error::new(
                "a start-up takes a --size, and no --offset or --unaligned",
            ));
        };
        let &[full_size] = &sizes[..] else {
            return Err(Error::new(
                "--size is one size here, that of the whole buffer",
            ));
        };
        let mut modes = selection.modes.iter().unique().cloned().collect_vec();
        if modes.is_empty() {
            modes.push(modes::defaults_in(selection.state).remove(0));
        }
        Ok(Question {
            full_size,
            modes,
            faults: Faults::leading_to(selection.state),
        })
    }

    fn thread_counts(&self) -> Result<Vec<u64>> {
        if !self.threads.is_empty() {
            return Ok(rising(self.threads.clone()));
        }
        let most = (self.request.repetition.cpus()?.len() as u64).min(16);
        Ok(rising(vec![1, if most >= 12 { 4 } else { 1 }, most]))
    }
}
