use crate::model::{Error, Result, units};
use crate::sys::{console, launcher};
use crate::trace::Trace;
use crate::trace::files;
use crate::trace::record::record;
use crate::trace::recording::Options;
use crate::trace::screens::{self as render, Format};
use crate::trace::watch::{self, Outcome};
use crate::workload::Storage;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(
    override_usage = "mrbench trace [OPTIONS] -- PROGRAM [ARGUMENT]...\n       mrbench trace [OPTIONS] --pid PID | --all\n       mrbench trace [--format FORMAT] DIR...",
    after_help = "With a program, the summary goes to stderr, and mrbench ends as the program did: with its exit code, or by its signal. \
                  Otherwise the summary goes to stdout.",
    group = clap::ArgGroup::new("watch").args(["pid", "all"]).conflicts_with("command")
)]
pub struct Args {
    /// Folders of traces to read, such as the --out of a job
    #[arg(value_name = "DIR", required_unless_present_any = ["command", "watch", "duration", "metrics"], conflicts_with_all = ["command", "watch", "out", "force", "no_stacks", "max_size", "quiet"])]
    folders: Vec<PathBuf>,
    /// Watch this running process and its new children, with the kernel's probes. Needs root
    #[arg(long)]
    pid: Option<u32>,
    /// Watch every process of this host in that way
    #[arg(long)]
    all: bool,
    /// End the watch after this long [default: at Ctrl-C, SIGTERM or the end of the process]
    #[arg(long, value_name = "TIME", requires = "watch", conflicts_with_all = ["command", "folders"], value_parser = units::parse_seconds)]
    duration: Option<Duration>,
    /// Keep Prometheus metrics of the watch in this file. Calls are then stored only with --out
    #[arg(long, value_name = "FILE", requires = "watch", conflicts_with_all = ["command", "folders"])]
    metrics: Option<PathBuf>,
    /// How often the metrics are written
    #[arg(long, value_name = "TIME", default_value = "15s", requires = "metrics", value_parser = units::parse_seconds)]
    interval: Duration,
    /// The trace's folder [default: a new one under results/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a run that is already in the folder
    #[arg(long)]
    force: bool,
    /// Record no stacks, which is faster. A program that mrbench starts still gives each call's direct caller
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
        if !self.folders.is_empty() {
            let traces = files::load(&self.folders)?;
            return render::show(&traces, self.format)
                .try_for_each(console::print)
                .map(|()| 0);
        }
        if self.format == Format::Perfetto {
            return Err(Error::new("--format perfetto is for a stored trace")
                .hint("record first, then run: mrbench trace DIR --format perfetto"));
        }
        let options = Options {
            with_stacks: !self.no_stacks,
            limit: self.max_size,
            storage: Storage {
                out: self.out.clone(),
                force: self.force,
                ..Storage::default()
            },
        };
        if self.command.is_empty() {
            return self.watch(options).map(|()| 0);
        }
        let (ending, trace) = record(&self.command, &options)?;
        if let Some(trace) = trace {
            // A job has one summary, and not one for each rank.
            let is_quiet = self.quiet || launcher::rank().is_some_and(|rank| rank > 0);
            report(trace, self.format, is_quiet, |piece| {
                Ok(_ = std::io::stderr().write_all(&piece))
            })?;
        }
        Ok(ending.imitate())
    }

    fn watch(self, options: Options) -> Result<()> {
        let stores_calls = self.metrics.is_none() || self.out.is_some();
        if !stores_calls && self.format != Format::Table {
            return Err(
                Error::new("--format needs stored calls, and --metrics alone stores none")
                    .hint("add --out DIR"),
            );
        }
        let request = watch::Request {
            pid: self.pid,
            duration: self.duration,
            recording: stores_calls.then_some(options),
            metrics: self.metrics.map(|path| (path, self.interval)),
            is_live: self.all && !self.quiet && std::io::stdout().is_terminal(),
        };
        watch::watch(&request, |outcome| match outcome {
            Outcome::Stored(trace) => report(*trace, self.format, self.quiet, console::print),
            Outcome::Counted(_) if self.quiet => Ok(()),
            Outcome::Counted(table) => console::print(table),
        })
    }
}

fn report(
    trace: Trace,
    format: Format,
    is_quiet: bool,
    print: fn(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let traces = [trace];
    if is_quiet {
        render::warnings(&traces).iter().for_each(console::warn);
        return Ok(());
    }
    render::show(&traces, format).try_for_each(print)?;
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
    Ok(())
}
