//! Every workload once in every mode, with all that it printed in one file for a bug report.

use super::trial::Trial;
use crate::device::{self, Info};
use crate::model::{Context, Mode, Result, Row, Status};
use crate::render::{self, Document, Table};
use crate::sys::{console, host, signals};
use crate::workload::{kinds, modes};
use itertools::Itertools;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_secs(55);
const LIMIT_OF_ONE: Duration = Duration::from_secs(12);

pub struct SelfTest {
    /// The report is written as the test goes, so that it shows how far the test got if the host crashes.
    file: File,
    path: PathBuf,
    started: Instant,
    summary: Document,
    any_worked: bool,
    any_failed: bool,
}

impl SelfTest {
    /// Returns the exit code: 0, 1 if something failed, or 2 if nothing worked.
    pub fn run(named: &[String], out: Option<PathBuf>) -> Result<u8> {
        signals::catch()?;
        for name in named {
            device::open(name)?;
        }
        let dated = || {
            format!(
                "mrbench-self-test-{}.txt",
                host::now().strftime("%Y%m%d-%H%M%S")
            )
        };
        let mut test = Self::begin(out.unwrap_or_else(|| dated().into()))?;
        let mishap = test.trial("doctor")?.mishap;
        test.summary
            .list(mishap.map(|mishap| format!("doctor: {mishap}")));
        for device in if named.is_empty() {
            one_of_each_model()
        } else {
            named.to_vec()
        } {
            test.try_device(&device)?;
        }
        let summary = test.summary.text();
        test.write(&format!("\n== Summary\n{summary}"))?;
        console::print(summary)?;
        console::say(format!(
            "saved {}: attach it to a bug report. It has this host's name and kernel command line",
            test.path.display()
        ));
        Ok(if test.any_worked {
            test.any_failed.into()
        } else {
            2
        })
    }

    fn begin(path: PathBuf) -> Result<Self> {
        let file = create(&path)?;
        let mut test = Self {
            file,
            path,
            started: Instant::now(),
            summary: Document::default(),
            any_worked: false,
            any_failed: false,
        };
        test.write(&format!(
            "mrbench {} self-test\n",
            env!("CARGO_PKG_VERSION")
        ))?;
        Ok(test)
    }

    fn write(&mut self, text: &str) -> Result<()> {
        let written = self.file.write_all(text.as_bytes());
        written
            .and_then(|()| self.file.sync_data())
            .tried_on("write", &self.path)
    }

    fn trial(&mut self, line: &str) -> Result<Trial> {
        self.write(&format!("\n== mrbench {line}\n"))?;
        let limit = LIMIT
            .saturating_sub(self.started.elapsed())
            .min(LIMIT_OF_ONE);
        let trial = Trial::run(&shlex::split(line).unwrap_or_default(), limit)?;
        let lines = trial.printed.lines().chain(trial.mishap.as_deref());
        self.write(&(lines.map(console::printable).join("\n") + "\n"))?;
        self.any_worked |= trial.rows().any(Row::is_ok);
        // A command that had only the rest of the time budget may have been slow, and not stuck.
        let was_cut_short = trial.ran_out_of_time && limit < LIMIT_OF_ONE;
        self.any_failed |= trial.has_failed_rows() || (trial.mishap.is_some() && !was_cut_short);
        Ok(trial)
    }

    fn try_device(&mut self, device: &str) -> Result<()> {
        self.summary.heading(format!("Modes on {device}"));
        if let Err(error) = device::open(device) {
            self.summary.list([error.one_line()]);
            self.any_failed = true;
            return Ok(());
        }
        let modes = modes::listed();
        let mut table = Table::new(&["command", "ok", "unsupported", "failed"], 1, []);
        let (mut findings, mut record) = (Vec::new(), None);
        for listing in kinds::ALL {
            let Some(command) = &listing.command else {
                continue;
            };
            let (name, flags) = (listing.declaration.name, command.small_trial);
            if self.started.elapsed() + Duration::from_secs(2) > LIMIT {
                findings.push(format!(
                    "{name}: not tried, because time ran out; name one device with -d"
                ));
                continue;
            }
            let (device, all) = (
                shlex::try_quote(device).unwrap_or_default(),
                modes.iter().join(","),
            );
            let trial = self.trial(&format!(
                "{name} -d {device} {flags} --modes {all} --rounds 1 -q --format csv"
            ))?;
            let statuses = modes
                .iter()
                .filter_map(|mode| status(&trial, mode))
                .counts();
            let counts = [Status::Ok, Status::Unsupported, Status::Failed]
                .map(|status| statuses.get(&status).unwrap_or(&0).to_string());
            table
                .rows
                .push([name.to_owned()].into_iter().chain(counts).collect());
            findings.extend(troubles(&trial).map(|trouble| format!("{name}: {trouble}")));
            record = record.or(trial.runs.into_iter().next());
        }
        if let Some(run) = &record {
            let mut facts = Document::default();
            facts.table(render::environment(run));
            self.write(&format!("\n== The record of {device}\n{}", facts.text()))?;
        }
        self.summary.table(table);
        self.summary.list(findings);
        Ok(())
    }
}

fn create(path: &Path) -> Result<File> {
    File::create_new(path)
        .tried_on("create", path)
        .map_err(|error| error.hint("choose a new file in a writable folder with --out"))
}

/// One device of each model, because eight alike would give the same result. The default device comes first.
fn one_of_each_model() -> Vec<String> {
    let default = device::default_device().map(|device| device.name);
    let names = default.into_iter().chain(
        device::ALL
            .iter()
            .flat_map(|backend| backend.device_names()),
    );
    let model = |name: &String| {
        let Info { kind, hardware, .. } =
            device::open(name).map_err(|_| name.clone())?.info().clone();
        Ok::<_, String>((
            kind.name,
            hardware.driver,
            hardware.board,
            hardware.firmware,
            device::has_cache(name).then(|| name.clone()),
        ))
    };
    names.unique_by(model).collect()
}

/// The worst of the mode's rows.
fn status(trial: &Trial, mode: &Mode) -> Option<Status> {
    [Status::Failed, Status::Unsupported, Status::Ok]
        .into_iter()
        .find(|&status| {
            trial
                .rows()
                .any(|row| row.cell.mode == *mode && row.status == status)
        })
}

/// What failed. If the command left no rows, that is the error that it printed.
fn troubles(trial: &Trial) -> impl Iterator<Item = String> {
    let failed = trial.rows().filter(|row| row.status == Status::Failed);
    let failures = failed
        .map(|row| format!("{}: {}", row.cell.mode, row.note()))
        .unique();
    let refusal = trial
        .printed
        .lines()
        .next()
        .filter(|_| trial.runs.is_empty());
    let refusal = refusal.map(|line| line.trim_start_matches("error: ").to_owned());
    trial
        .mishap
        .clone()
        .into_iter()
        .chain(refusal)
        .chain(failures)
}
