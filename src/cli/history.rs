use super::compare::parse_percent;
use crate::analysis::Verdict;
use crate::analysis::history::History;
use crate::model::{Error, Result, Run};
use crate::render::{self, Prose};
use crate::store::read::{self, Detail};
use crate::sys::console;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no regression; 1 the newest run is in a regression; 2 bad request; \
                  3 the newest run cannot be read, or looks slower but that may be noise."
)]
pub struct Args {
    /// A folder of runs, such as one from each night
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The smallest change that counts, in percent
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_percent, allow_negative_numbers = true)]
    threshold: f64,
    /// Leave out the runs before this day (UTC), as after a slow-down that has been accepted
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<Date>,
    /// Also write an HTML page, with a chart against time
    #[arg(short, long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    #[arg(long, default_value = "table")]
    format: Prose,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if let Some(out) = self.out.as_ref().filter(|out| !super::report::is_html(out)) {
            return Err(
                Error::new(format!("cannot tell what to write to {}", out.display()))
                    .hint("end --out in .html"),
            );
        }
        let Found {
            mut runs,
            passed_over,
            newest_is_unread,
        } = Found::in_folder(&self.folder)?;
        runs.retain(|(time, _)| self.since <= Some(TimeZone::UTC.to_datetime(*time).date()));
        if runs.len() < 2 {
            let error = Error::new(format!(
                "a history takes 2 runs or more, and this is {}",
                runs.len()
            ));
            let error = passed_over.into_iter().take(5).fold(error, Error::hint);
            return Err(error.hint("name the folder that holds the run folders, and check --since"));
        }
        let history = History::of(runs, self.threshold);
        let verdict = match history.verdict() {
            Verdict::NoRegression if newest_is_unread => Verdict::TooNoisy,
            verdict => verdict,
        };
        let view = render::HistoryView {
            history: &history,
            verdict,
            threshold: self.threshold,
            passed_over: &passed_over,
        };
        console::print(view.show(self.format))?;
        if let Some(out) = &self.out {
            super::report::write(out, &view.page())?;
        }
        Ok(super::compare::exit_code(verdict))
    }
}

#[derive(Default)]
struct Found {
    runs: Vec<(Timestamp, Run)>,
    /// Why each folder that could not be used could not.
    passed_over: Vec<String>,
    /// Whether one of those was written after all the others.
    newest_is_unread: bool,
}

impl Found {
    /// One night's damaged folder must not hide the others.
    fn in_folder(folder: &Path) -> Result<Self> {
        let mut found = Self::default();
        let mut latest: Option<SystemTime> = None;
        for path in read::locate(folder)? {
            let runs = dated_runs(&path);
            let written = path.metadata().and_then(|it| it.modified()).ok();
            if written >= latest {
                (latest, found.newest_is_unread) = (written, runs.is_err());
            }
            match runs {
                Ok(runs) => found.runs.extend(runs),
                Err(error) => found.passed_over.push(error.one_line()),
            }
        }
        Ok(found)
    }
}

fn dated_runs(path: &Path) -> Result<Vec<(Timestamp, Run)>> {
    let runs = read::folder(path, Detail::Summary)?;
    let first = runs
        .first()
        .ok_or_else(|| Error::new(format!("{} holds no measurements", path.display())))?;
    let time = first.facts.time.ok_or_else(|| {
        Error::new(format!("{} does not say when it was made", path.display()))
            .hint("its environment.csv needs a time such as 2026-01-31T02:00:00Z")
    })?;
    Ok(runs.into_iter().map(|run| (time, run)).collect())
}
