use crate::model::{Error, Result, units};
use crate::sys::{console, launcher};
use crate::trace::Trace;
use crate::trace::files;
use crate::trace::record::{Request, record};
use crate::trace::screens::{self as render, Format};
use crate::workload::Storage;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    override_usage = "mrbench trace [OPTIONS] -- PROGRAM [ARGUMENT]...\n       mrbench trace [--format FORMAT] DIR...",
    after_help = "With a program, the summary goes to stderr, and mrbench ends as the program did: with its exit code, or by its signal. \
                  With folders, the summary goes to stdout."
)]
pub struct Args {
    /// Folders of traces to read, such as the --out of a job
    #[arg(value_name = "DIR", required_unless_present = "command", conflicts_with_all = ["command", "out", "force", "no_stacks", "max_size", "quiet"])]
    folders: Vec<PathBuf>,
    /// The trace's folder [default: a new one under results/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a run that is already in the folder
    #[arg(long)]
    force: bool,
    /// Record only each call's direct caller, which is a little faster
    #[arg(long)]
    no_stacks: bool,
    /// Stop recording at this size; a call takes 96 bytes
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = units::parse_size)]
    max_size: u64,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// perfetto is Trace Event JSON, with every call
    #[arg(long, default_value = "table")]
    format: Format,
    /// The program to run, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if self.command.is_empty() {
            let traces = files::load(&self.folders)?;
            return render::show(&traces, self.format)
                .try_for_each(console::print)
                .map(|()| 0);
        }
        if self.format == Format::Perfetto {
            return Err(Error::new("--format perfetto is for a stored trace")
                .hint("record first, then run: mrbench trace DIR --format perfetto"));
        }
        let (ending, trace) = record(&Request {
            command: self.command,
            with_stacks: !self.no_stacks,
            limit: self.max_size,
            storage: Storage {
                out: self.out,
                force: self.force,
                ..Storage::default()
            },
        })?;
        if let Some(trace) = trace {
            // A job has one summary, and not one for each rank.
            report(
                trace,
                self.format,
                self.quiet || launcher::rank().is_some_and(|rank| rank > 0),
            );
        }
        Ok(ending.imitate())
    }
}

fn report(trace: Trace, format: Format, is_quiet: bool) {
    let traces = [trace];
    if is_quiet {
        return render::warnings(&traces).iter().for_each(console::warn);
    }
    for piece in render::show(&traces, format) {
        let _ = std::io::stderr().write_all(&piece);
    }
    let [Trace { path, facts, .. }] = &traces;
    if format == Format::Table && !path.as_os_str().is_empty() {
        console::say(format!("\nsaved the trace in {}", path.display()));
        if let Some(job) = path.parent().filter(|_| facts.rank.is_some()) {
            let job = job.to_string_lossy();
            console::say(format!(
                "that was rank 0; for all ranks, run: mrbench trace {}",
                shlex::try_quote(&job).unwrap_or_default()
            ));
        }
    }
}
