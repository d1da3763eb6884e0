//! The command line: one file per subcommand, arguments in and an exit code out.

mod ab;
mod advise;
mod compare;
mod doctor;
mod explain;
mod fleet;
mod guest;
mod help;
mod history;
mod lab;
mod manual;
mod measure;
mod replay;
mod report;
mod stored;
mod trace;

use crate::model::{Error, Result};
use crate::run;
use crate::sys::{console, signals};
use clap::{ArgMatches, FromArgMatches, Subcommand};
use measure::MeasuringCommand;
use std::process::ExitCode;

/// The commands that take none of a workload's flags.
#[derive(Subcommand)]
enum OtherCommand {
    /// List devices, modes and limits, with the fix for each obstacle
    Doctor(doctor::Args),
    /// Run a command against Soft-RoCE in a temporary virtual machine
    Lab(lab::Args),
    /// Record a program's own registrations, and say what they cost and why any failed
    Trace(trace::Args),
    /// Tell whether NEW is slower than BASE, where, and what else differed
    Compare(compare::Args),
    /// Write charts, tables and verdicts as one HTML file, or the main chart as SVG
    Report(report::Args),
    /// Fit the measured costs, and say what to do about them
    Advise(advise::Args),
    /// Rank many hosts' runs against their median, and flag the outliers
    Fleet(fleet::Args),
    /// Follow nightly runs through time: where the cost changed, and what else did
    History(history::Args),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the man page, or write one for each command
    Man(manual::Man),
    #[command(name = run::SERVE_COMMAND, hide = true)]
    Round { parent: u32 },
    #[command(name = crate::lab::TETHER_COMMAND, hide = true)]
    Tether {
        parent: u32,
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
}

impl OtherCommand {
    fn run(self) -> Result<u8> {
        match self {
            Self::Doctor(args) => args.run(),
            Self::Lab(args) => args.run(),
            Self::Trace(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Advise(args) => args.run(),
            Self::Fleet(args) => args.run(),
            Self::History(args) => args.run(),
            Self::Completions(args) => args.run(command()),
            Self::Man(args) => args.run(command()),
            Self::Round { parent } => run::serve(parent).map(|()| 0),
            Self::Tether { parent, command } => crate::lab::tether(parent, &command),
        }
    }
}

/// With its help laid out.
fn command() -> clap::Command {
    help::arrange(bare_command())
}

fn bare_command() -> clap::Command {
    let subcommand = |own: MeasuringCommand| own.define(clap::Command::new(own.name));
    let top = MeasuringCommand::default()
        .define(clap::Command::new("mrbench"))
        .subcommands(MeasuringCommand::all().map(subcommand))
        .subcommands([ab::command(), explain::command(), replay::command()]);
    OtherCommand::augment_subcommands(top)
        .about("Measures what RDMA memory registration costs. With no command, runs the sweep")
        .version(env!("CARGO_PKG_VERSION"))
        .args_conflicts_with_subcommands(true)
        .after_help(
            "Start with `mrbench doctor`, then `mrbench sweep`. `mrbench COMMAND --help` has a \
             command's flags and an example. -V prints the version.\n\n\
             Exit codes of the measuring commands: 0 all that is supported was measured; \
             1 some failed, and the rest is saved; 2 bad request, or nothing could be measured; \
             128 + the signal if interrupted.",
        )
}

fn dispatch(matches: &ArgMatches) -> Result<u8> {
    let unparsed = |error: clap::Error| Error::new(error.to_string());
    let Some((name, own_matches)) = matches.subcommand() else {
        return MeasuringCommand::default().run(matches);
    };
    if let Some(measuring) = MeasuringCommand::all().find(|own| own.name == name) {
        measuring.run(own_matches)
    } else if name == ab::NAME {
        ab::run(own_matches)
    } else if name == replay::NAME {
        replay::run(own_matches)
    } else if name == explain::NAME {
        explain::run(own_matches)
    } else {
        OtherCommand::from_arg_matches(matches)
            .map_err(unparsed)?
            .run()
    }
}

/// Runs the `mrbench` command on this process's arguments.
pub fn main() -> ExitCode {
    // Looked for by hand, because it also governs the exit code of a command line that does not parse.
    let bisecting = std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| word == "--bisect");
    let refused = if bisecting {
        compare::EXIT_ABORT_BISECT
    } else {
        2
    };
    // Laying the help out takes time, so that is done only when there is help or an error to show.
    let matches = match bare_command()
        .try_get_matches()
        .or_else(|_| command().try_get_matches())
    {
        Ok(matches) => matches,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { refused } else { 0 });
        }
    };
    ExitCode::from(dispatch(&matches).unwrap_or_else(|error| {
        console::say(format!("error: {error}"));
        signals::exit_code().unwrap_or(refused)
    }))
}

#[test]
fn the_arguments_are_consistent() {
    command().debug_assert();
}

#[test]
fn every_command_in_the_docs_parses() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = crate::sys::files::entries(root.join("docs"));
    pages.extend(["README.md", "results/README.md"].map(|page| root.join(page)));
    let text: String = pages
        .iter()
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect();
    let code = text
        .split("```sh\n")
        .skip(1)
        .filter_map(|block| block.split("```").next());
    let mut checked = 0;
    for words in code.flat_map(str::lines).filter_map(shlex::split) {
        let end = words
            .iter()
            .position(|word| word == ">")
            .unwrap_or(words.len());
        // In `mrbench lab -- mrbench sweep` and `srun mrbench sweep` too.
        for start in (0..end).filter(|&at| words[at] == "mrbench") {
            command()
                .try_get_matches_from(&words[start..end])
                .map(drop)
                .unwrap_or_else(|error| panic!("{words:?}: {error}"));
            checked += 1;
        }
    }
    assert!(checked > 20);
}
