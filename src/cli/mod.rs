//! The command line: one file per subcommand, arguments in and an exit code out.

mod advise;
mod ceiling;
mod churn;
mod compare;
mod doctor;
mod first_access;
mod fleet;
mod held;
mod lab;
mod link;
mod manual;
pub mod options;
mod pingpong;
mod remap;
mod reopen;
mod report;
mod sweep;
mod threads;

use crate::error::Result;
use crate::{console, run};
use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Measures what RDMA memory registration costs. With no command, runs the sweep.
#[derive(Parser)]
#[command(
    name = "mrbench",
    version,
    args_conflicts_with_subcommands = true,
    max_term_width = 110
)]
#[command(
    after_help = "Exit codes of the measuring commands: 0 every supported case was measured; \
    1 some failed, and the rest is saved; 2 bad request, or nothing could be measured; \
    128 + the signal if interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    sweep: sweep::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Time registration and deregistration over sizes and modes
    Sweep(sweep::Args),
    /// List devices, modes and limits, with the fix for each obstacle
    Doctor(doctor::Args),
    /// Run a command against Soft-RoCE in a throw-away virtual machine
    Lab(lab::Args),
    /// Tell whether NEW is slower than BASE, where, and what else differed
    Compare(compare::Args),
    /// Write charts, tables and verdicts as one HTML file, or the main chart as SVG
    Report(report::Args),
    /// Time send and receive round trips, with a peer or in one process
    Pingpong(pingpong::Args),
    /// Time each phase of mapping, registering, sending and unmapping at one address
    Remap(remap::Args),
    /// Time registration with the first transfers, where on-demand paging pays
    FirstAccess(first_access::Args),
    /// Time opening the device and closing it again
    Reopen(reopen::Args),
    /// Time registering one large buffer with several threads
    Threads(threads::Args),
    /// Time one more registration while many regions are held
    Held(held::Args),
    /// Register and deregister for a long time, and watch for drift and leaks
    Churn(churn::Args),
    /// Find the largest region and total that can be registered, and the limit
    Ceiling(ceiling::Args),
    /// Fit the measured costs, and say what to do about them
    Advise(advise::Args),
    /// Rank many hosts' runs against their median, and flag the outliers
    Fleet(fleet::Args),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the man page, or write one for each command
    Man(manual::Man),
    #[command(name = run::worker::COMMAND, hide = true)]
    Round { parent: u32 },
    #[command(name = crate::lab::TETHER_COMMAND, hide = true)]
    Tether {
        parent: u32,
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::Sweep(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::Lab(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Pingpong(args) => args.run(),
            Self::Remap(args) => args.run(),
            Self::FirstAccess(args) => args.run(),
            Self::Reopen(args) => args.run(),
            Self::Threads(args) => args.run(),
            Self::Held(args) => args.run(),
            Self::Churn(args) => args.run(),
            Self::Ceiling(args) => args.run(),
            Self::Advise(args) => args.run(),
            Self::Fleet(args) => args.run(),
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
            Self::Round { parent } => run::worker::serve(parent).map(|()| 0),
            Self::Tether { parent, command } => crate::lab::tether(parent, &command),
        }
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
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { refused } else { 0 });
        }
    };
    ExitCode::from(
        cli.command
            .unwrap_or(Command::Sweep(cli.sweep))
            .run()
            .unwrap_or_else(|error| {
                console::say(format!("error: {error}"));
                crate::signals::exit_code().unwrap_or(refused)
            }),
    )
}

#[test]
fn the_arguments_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}

#[test]
fn every_command_in_the_docs_parses() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = crate::host::files::entries(root.join("docs"));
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
            Cli::try_parse_from(&words[start..end])
                .map(drop)
                .unwrap_or_else(|error| panic!("{words:?}: {error}"));
            checked += 1;
        }
    }
    assert!(checked > 20);
}
