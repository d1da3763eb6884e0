//! The command line: one file per subcommand, arguments in and an exit code out.

mod ab;
mod advise;
mod baseline;
mod compare;
mod doctor;
mod explain;
mod fleet;
mod guest;
mod history;
mod lab;
mod manual;
mod measure;
mod replay;
mod report;
mod stored;
mod trace;

use crate::model::{Cell, Error, Result, group_by};
use crate::run;
use crate::sys::{console, signals};
use clap::{ArgMatches, FromArgMatches, Subcommand};
use itertools::Itertools;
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
    /// Write charts, tables and verdicts as HTML, SVG, Markdown, LaTeX or CSV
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

/// The commands that most people need come first in the help.
const FIRST: [&str; 6] = [
    "doctor",
    Cell::IMPLIED_WORKLOAD,
    "compare",
    "report",
    "trace",
    "lab",
];

/// The arguments of an example, for each command that is not a workload's.
const EXAMPLES: [(&str, &str); 13] = [
    ("doctor", "--self-test"),
    ("compare", "before after --strict"),
    ("report", "before after --out report.html"),
    ("trace", "-o run -- mpirun -n 2 ./app"),
    (
        "lab",
        "--counted --kernel 6.1 --kernel 6.12 -- mrbench sweep",
    ),
    (ab::NAME, "--a '' --b 'RDMAV_FORK_SAFE=1' -s 64K,1M"),
    (explain::NAME, "--kernel 6.1 --kernel 6.12 -s 16M"),
    (replay::NAME, "run --modes plain,contiguous,odp"),
    ("advise", "results/my-run --size 200G"),
    ("history", "nightly --out history.html"),
    ("fleet", "/shared/job"),
    ("completions", "bash"),
    ("man", "--out man1"),
];

/// The headings of the help. A command that is not named here goes under the last.
const HEADINGS: [(&str, &[&str]); 4] = [
    ("Main commands", &FIRST),
    ("Many runs", &["advise", "history", "fleet"]),
    ("For the shell", &["completions", "man"]),
    ("More to measure", &[]),
];

const WAYS: &str = "\
Four ways to compare:
  sweep --baseline  Measures until it is sure, and judges against earlier runs
  compare           Judges stored runs, across reboots and hosts
  ab                Measures two configurations in turns, and judges
  sweep -d A,B      Measures two devices in turns, with no verdict

In a checkout, cargo bench runs the same sweep under criterion.";

/// Clap has no headings for commands.
fn help_template(top: &clap::Command, width: usize) -> String {
    let heading = |name: &str| HEADINGS.iter().position(|(_, names)| names.contains(&name));
    let shown = top.get_subcommands().filter(|it| !it.is_hide_set());
    let shown = shown.sorted_by_key(|it| it.get_display_order());
    let groups = group_by(shown, |it| {
        heading(it.get_name()).unwrap_or(HEADINGS.len() - 1)
    });
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (heading, commands) in groups {
        text += &format!("{}:\n", HEADINGS[heading].0);
        for command in commands {
            let name = format!("  {:14}", command.get_name());
            let options = textwrap::Options::new(width)
                .initial_indent(&name)
                .subsequent_indent("                ");
            text += &textwrap::fill(&command.get_about().iter().join(""), options);
            text.push('\n');
        }
        text.push('\n');
    }
    text + WAYS + "{after-help}"
}

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    MeasuringCommand::all()
        .map(|own| (own.name, own.example()))
        .chain(EXAMPLES)
}

fn command() -> clap::Command {
    let subcommand = |own: MeasuringCommand| own.define(clap::Command::new(own.name));
    let top = MeasuringCommand::default()
        .define(clap::Command::new("mrbench"))
        .subcommands(MeasuringCommand::all().map(subcommand))
        .subcommands([ab::command(), explain::command(), replay::command()]);
    let mut top = OtherCommand::augment_subcommands(top);
    for (place, (name, arguments)) in examples().enumerate() {
        let order = FIRST
            .iter()
            .position(|&it| it == name)
            .unwrap_or(FIRST.len() + place);
        top = top.mut_subcommand(name, |own| {
            let rest = own
                .get_after_help()
                .map_or(String::new(), |text| format!("\n\n{text}"));
            own.display_order(order)
                .after_help(format!("Example:\n  mrbench {name} {arguments}{rest}"))
        });
    }
    let width = console::width().min(110);
    let template = help_template(&top, width);
    top.about("Measures what RDMA memory registration costs. With no command, runs the sweep")
        .version(env!("CARGO_PKG_VERSION"))
        .args_conflicts_with_subcommands(true)
        .term_width(width)
        .help_template(template)
        .after_help(
            "`mrbench COMMAND --help` has a command's flags and an example. -V prints the version.\n\n\
             Exit codes of the measuring commands: 0 all that is supported was measured; \
             1 some failed, and the rest is saved; 2 bad request, or nothing could be measured or saved; \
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
    // This flag is looked for by hand, because it also sets the exit code for a command line that does not parse.
    let bisecting = std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| word == "--bisect");
    let refused = if bisecting {
        compare::EXIT_ABORT_BISECT
    } else {
        2
    };
    let matches = match command().try_get_matches() {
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
    for own in command().get_subcommands().filter(|it| !it.is_hide_set()) {
        let (name, example) = examples().find(|it| it.0 == own.get_name()).unwrap();
        let words = shlex::split(&format!("mrbench {name} {example}")).unwrap();
        command().try_get_matches_from(words).expect(name);
    }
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
