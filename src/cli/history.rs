use super::compare::Gate;
use crate::analysis::history::History;
use crate::analysis::{Verdict, nights};
use crate::model::{Error, Result, Run};
use crate::render::{self, Prose};
use crate::store::read::{self, Detail};
use crate::sys::{console, files, host};
use itertools::Itertools;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A clock that is set to local time is at most this far ahead.
const HOURS_AHEAD: SignedDuration = SignedDuration::from_hours(14);
/// When a night's run can start in any time zone, from midnight UTC of the night's date.
const AROUND_A_DATE: Range<SignedDuration> =
    SignedDuration::from_hours(-14)..SignedDuration::from_hours(48);
/// The start of 2020. A clock that has lost its battery starts in 1970, 2000 or the year of its firmware.
const EARLIEST: Timestamp = Timestamp::constant(1_577_836_800, 0);

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no regression; 1 the newest run shows a regression; 2 bad request; \
                  3 the newest run cannot be read, is missing for a host, or is too noisy to tell."
)]
pub struct Args {
    /// A folder of runs, such as one from each night; or of CSV files with dates in their names
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    gate: Gate,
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
                Error::new(format!("unsupported file extension in {}", out.display()))
                    .hint("end --out in .html"),
            );
        }
        let Found {
            runs,
            passed_over,
            latest_unread,
        } = Found::in_folder(&self.folder, self.since)?;
        let newest_is_unread = runs.iter().all(|run| run.facts.time <= latest_unread);
        let dated = nights(runs)
            .into_iter()
            .filter_map(|it| Some((it.run.facts.time?, it)));
        let mut runs: Vec<_> = dated.collect();
        runs.retain(|(time, _)| self.since <= Some(day(*time)));
        if runs.len() < 2 {
            let error = Error::new(format!(
                "history needs at least 2 runs, but found {}",
                runs.len()
            ));
            let error = passed_over.into_iter().take(5).fold(error, Error::hint);
            return Err(error.hint("name the folder that holds the run folders, and check --since"));
        }
        let history = History::of(runs, self.gate.criteria());
        let Some(verdict) = history.verdict() else {
            return Err(Error::new(
                "history needs at least 2 nights of one host, but these hosts have one each",
            )
            .hint("mrbench fleet ranks the hosts of one job"));
        };
        let verdict = match verdict {
            _ if newest_is_unread && history.criteria.strict => Verdict::Regression,
            Verdict::NoRegression if newest_is_unread => Verdict::TooNoisy,
            verdict => verdict,
        };
        let view = render::HistoryView {
            history: &history,
            verdict,

            passed_over: &passed_over,
        };
        console::print(view.show(self.format))?;
        if let Some(out) = &self.out {
            super::report::write(out, view.page())?;
        }
        Ok(super::compare::exit_code(verdict))
    }
}

#[derive(Default)]
struct Found {
    runs: Vec<Run>,
    /// The error of each folder that could not be read.
    passed_over: Vec<String>,
    /// When the newest of those folders was made, or the end of time if that is not known.
    latest_unread: Option<Timestamp>,
}

impl Found {
    /// Reads every run that it can. One night's damaged folder must not hide the others.
    fn in_folder(folder: &Path, since: Option<Date>) -> Result<Self> {
        let mut found = Self::default();
        let paths = read::locate(folder)?;
        // All files are dated in one way, by name or by time of writing, because old files may have been copied today.
        let by_name = paths.iter().all(|path| date_in_name(path).is_some());
        if !by_name && paths[0].is_file() {
            console::warn(
                "these files are ordered by when they were last written; put a date such as 2026-01-31 in each name",
            );
        }
        for path in paths {
            match dated_runs(&path, if by_name { date_in_name } else { written }) {
                Ok(runs) => found.runs.extend(runs),
                Err(error) => {
                    let time = read::facts_of(&path)
                        .time
                        .or_else(|| date_in_name(&path))
                        .or_else(|| written(&path));
                    found.latest_unread = found.latest_unread.max(time);
                    found.passed_over.push(error.one_line());
                }
            }
        }
        found.leave_out_wrong_times(folder, since);
        Ok(found)
    }

    /// Leaves out the runs whose clock was wrong. Any of them may really be the newest.
    fn leave_out_wrong_times(&mut self, folder: &Path, since: Option<Date>) {
        let named_date = |run: &Run| {
            let inner = run.path.strip_prefix(folder).ok()?;
            inner.ancestors().find_map(date_in_name)
        };
        // A date in a name can also be that of a kernel's build, so it matters only if it gives another order.
        let by_time = self.runs.iter().sorted_by_key(|run| run.facts.time);
        let orders_agree = by_time.filter_map(named_date).is_sorted();
        let now = host::now();
        self.runs.retain(|run| {
            let (Some(time), named) = (run.facts.time, named_date(run)) else {
                return true;
            };
            let fault = match named {
                _ if time.duration_since(now) > HOURS_AHEAD => "is in the future".into(),
                _ if time < EARLIEST && run.environment.has("time") => {
                    "is from a clock that was not set".into()
                }
                Some(date)
                    if !orders_agree && !AROUND_A_DATE.contains(&time.duration_since(date)) =>
                {
                    format!(
                        "disagrees with the date in its name, {}",
                        date.strftime("%F")
                    )
                }
                _ => return true,
            };
            if named.is_none_or(|date| since <= Some(day(date))) {
                self.latest_unread = Some(Timestamp::MAX);
                let error = Error::new(format!(
                    "the time of {}, {time}, {fault}",
                    run.path.display()
                ));
                self.passed_over.push(
                    error
                        .hint("correct the time in its environment.csv, or move the run away")
                        .one_line(),
                );
            }
            false
        });
    }
}

fn day(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

fn written(path: &Path) -> Option<Timestamp> {
    path.metadata().ok()?.modified().ok()?.try_into().ok()
}

/// The first date in the file's name, as in `nightly-2026-01-31.csv`, at midnight.
fn date_in_name(path: &Path) -> Option<Timestamp> {
    let name = files::name(path);
    let date = (0..name.len()).find_map(|at| name.get(at..at + 10)?.parse::<Date>().ok())?;
    Some(date.to_zoned(TimeZone::UTC).ok()?.timestamp())
}

/// A file without an environment.csv gets its date from `date_of_file`.
fn dated_runs(path: &Path, date_of_file: fn(&Path) -> Option<Timestamp>) -> Result<Vec<Run>> {
    let mut runs = read::all(path, &[path.into()], Detail::Rounds)?;
    for run in runs.iter_mut().filter(|_| path.is_file()) {
        run.facts.time = run.facts.time.or_else(|| date_of_file(path));
    }
    runs[0].facts.time.ok_or_else(|| {
        Error::new(format!("{} does not say when it was made", path.display()))
            .hint("its environment.csv needs a time such as 2026-01-31T02:00:00Z")
    })?;
    Ok(runs)
}
