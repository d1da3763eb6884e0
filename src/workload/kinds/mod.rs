//! One file or folder for each workload, and the table that lists them.

mod ceiling;
mod churn;
mod copy;
mod first_access;
mod held;
mod pingpong;
mod remap;
mod reopen;
pub mod replay;
mod rereg;
pub mod startup;
pub mod sweep;
pub mod threads;
mod windows;

use super::declaration::{Declaration, Role};
use super::plan::Plan;
use super::request::Command;
use crate::model::units::GIB;
use crate::model::{Cell, Clock, Error, Mode, Result, Row};

/// Commands are offered in this order.
pub const ALL: &[Listing] = &[
    Listing::with_command::<sweep::Flags>(&sweep::DECLARATION),
    Listing::alone(&copy::DECLARATION),
    Listing::with_command::<pingpong::Flags>(&pingpong::STEADY),
    Listing::alone(&pingpong::REMAPPING),
    Listing::with_command::<remap::Flags>(&remap::DECLARATION),
    Listing::with_command::<first_access::Flags>(&first_access::TOUCHED),
    Listing::alone(&first_access::UNTOUCHED),
    Listing::with_command::<reopen::Flags>(&reopen::DECLARATION),
    Listing::with_command::<threads::Flags>(&threads::DECLARATION),
    Listing::with_command::<held::Flags>(&held::DECLARATION),
    Listing::with_command::<churn::Flags>(&churn::DECLARATION),
    Listing::with_command::<ceiling::Flags>(&ceiling::DECLARATION),
    Listing::with_command::<startup::Flags>(&startup::TOUCHING),
    Listing::alone(&startup::POPULATING),
    Listing::alone(&startup::REGISTERING),
    Listing::with_command::<windows::Flags>(&windows::DECLARATION),
    Listing::with_command::<rereg::Flags>(&rereg::DECLARATION),
    Listing::alone(&replay::DECLARATION),
];

pub struct Listing {
    pub declaration: &'static Declaration,
    /// The subcommand of the same name. None for a workload that some other command plans.
    pub command: Option<Subcommand>,
}

pub struct Subcommand {
    /// Adds the flags and the help.
    pub define: fn(clap::Command) -> clap::Command,
    pub plan: fn(&clap::ArgMatches) -> Result<Plan>,
    pub example: &'static str,
    pub small_trial: &'static str,
}

impl Listing {
    const fn with_command<C: Command>(declaration: &'static Declaration) -> Self {
        Self {
            declaration,
            command: Some(Subcommand {
                define: C::augment_args,
                plan: plan::<C>,
                example: C::EXAMPLE,
                small_trial: C::SMALL_TRIAL,
            }),
        }
    }

    const fn alone(declaration: &'static Declaration) -> Self {
        Self {
            declaration,
            command: None,
        }
    }
}

fn plan<C: Command>(matches: &clap::ArgMatches) -> Result<Plan> {
    C::from_arg_matches(matches)
        .map_err(|error| Error::new(error.to_string()))?
        .plan()
}

/// What the workload of this name declares. Results may name one that this program does not know.
pub fn declared(workload: &str) -> &'static Declaration {
    let mut known = ALL.iter().map(|listing| listing.declaration);
    known
        .find(|declaration| declaration.name == workload)
        .unwrap_or(&Declaration::USUAL)
}

/// Whether the cell can decide a verdict. A copy registers nothing, and the cost of `natural` memory changes with each boot.
pub fn is_judged(cell: &Cell) -> bool {
    let declared = declared(&cell.workload);
    declared.role != Role::Control
        && !declared.unjudged.contains(&cell.op)
        && cell.mode.memory != Mode::NATURAL_MEMORY
}

/// Like [`is_judged`], for a cell's figure on this clock.
pub fn is_judged_on(clock: Clock, cell: &Cell) -> bool {
    is_judged(cell) && (clock.is_time() || !declared(&cell.workload).scheduled.contains(&cell.op))
}

/// The row's size over its typical time, where that means something.
pub fn gib_per_s(row: &Row) -> Option<f64> {
    let cell = &row.cell;
    let is_implicit = !cell.mode.registration.has_size()
        && cell.op.name().ends_with(crate::model::Op::REG.name());
    let sizeless = is_implicit || cell.mode.registration.is_cached() || cell.op == super::BYSTANDER;
    let ns = row
        .typical()
        .filter(|&ns| ns > 0.0 && !sizeless && declared(&cell.workload).has_throughput)?;
    Some(cell.size as f64 / GIB as f64 / (ns * 1e-9))
}
