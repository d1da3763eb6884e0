//! A cluster's comparison in words and tables, and as data.

use super::{ComparisonFormat, data, flags, sentences, trust};
use crate::analysis::cluster::{self, MissedUpdate, Outcome, Pairing};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{Criteria, Hosts, Interval, Verdict};
use crate::model::{Cell, Environment, Result, group_by, units};
use crate::render::document::Document;
use crate::render::phrases::{at_most, ratio, span};
use crate::render::table::Table;
use crate::render::{Format, hostlist, pretty};
use crate::store::table::Rounded;
use itertools::Itertools;
use serde_json::{Value, json};

/// A list of findings, and the table on a screen, have at most this many entries.
const MOST_FINDINGS: usize = 5;
const MOST_ROWS: usize = 12;
/// A list of hosts that is not needed in full ends after this many words.
const MOST_WORDS: usize = 3;
/// The table counts the hosts of a longer list.
const MOST_CHARACTERS: usize = 26;

/// What is said of one host.
#[derive(Default)]
pub struct Remarks {
    /// What keeps it from passing.
    findings: Vec<String>,
    advice: Option<&'static str>,
    warnings: Vec<String>,
    csv_lines: Vec<u8>,
}

pub type Host = cluster::Host<Remarks>;

pub struct ClusterView<'a>(pub cluster::Cluster<'a, Remarks>, ComparisonFormat);

impl<'a> ClusterView<'a> {
    pub fn of(
        [base, new]: [&'a Hosts; 2],
        criteria: &'a Criteria,
        format: ComparisonFormat,
    ) -> Result<Self> {
        let describe = |pairing: Pairing| Remarks {
            csv_lines: match format {
                ComparisonFormat::Csv => data::host_lines(&pairing),
                _ => Vec::new(),
            },
            ..match (pairing.comparison, pairing.sides) {
                (Some(comparison), _) => remarks(comparison),
                (None, [_, new]) => Remarks {
                    warnings: Vec::from_iter(new.and_then(|it| sentences::failures(&it.run))),
                    ..Remarks::default()
                },
            }
        };
        cluster::Cluster::of(base, new, criteria, describe).map(|found| Self(found, format))
    }

    pub fn show(&self) -> Vec<u8> {
        let mut document = Document::default();
        let opening = match self.1 {
            ComparisonFormat::Json => return pretty(&self.json()),
            ComparisonFormat::Csv => {
                let lines = self.0.hosts.iter().map(|host| &host.described.csv_lines);
                return lines.fold(data::csv(&[]), |mut all, lines| {
                    all.extend(lines);
                    all
                });
            }
            ComparisonFormat::Mail => "mrbench",
            _ => "Verdict",
        };
        document.heading(format!("{opening}: {}", self.verdict()));
        document.list(self.findings());
        document.list(self.grounds());
        self.table(&mut document);
        self.commands(&mut document);
        match self.1 {
            ComparisonFormat::Mail => document.mail(),
            ComparisonFormat::Markdown => {
                self.every_host(&mut document);
                document.show(Format::Markdown)
            }
            _ => document.show(Format::Table),
        }
    }

    /// The verdict and its reasons, for stderr when stdout has only data.
    pub fn in_brief(&self) -> Vec<String> {
        [
            vec![format!("verdict: {}", self.verdict())],
            self.findings(),
            self.warnings(),
        ]
        .concat()
    }

    /// As in "regression (threshold 5%); of 6 hosts: 1 regression, 5 no regression".
    pub fn verdict(&self) -> String {
        let cluster = &self.0;
        let outcomes = cluster.hosts.iter().map(|host| host.outcome);
        let counts = outcomes
            .dedup_with_count()
            .map(|(count, it)| format!("{count} {}", name(it)));
        let missed = cluster.missed_updates().into_iter().flat_map(|it| it.hosts);
        let missed = match missed.unique().count() {
            0 => String::new(),
            count => format!("; {count} missed the update"),
        };
        format!(
            "{} (threshold {}%); of {}: {}{missed}",
            cluster.verdict().name(),
            cluster.criteria.threshold,
            units::several(cluster.hosts.len() as u64, "host"),
            counts.format(", ")
        )
    }

    /// Names every host that did not pass or missed the update, and says why of the worst.
    pub fn findings(&self) -> Vec<String> {
        let open = self
            .0
            .hosts
            .iter()
            .filter(|host| host.outcome != Outcome::Passed);
        let by_outcome = group_by(open, |host| host.outcome).into_iter();
        let lines = by_outcome.flat_map(|(outcome, hosts)| {
            let groups = group_by(hosts, |host| reason(host))
                .into_iter()
                .collect_vec();
            let (first, rest) = groups.split_at(groups.len().min(MOST_FINDINGS));
            let first = first
                .iter()
                .map(|(reason, hosts)| (reason.as_str(), hosts.clone()));
            let rest = rest
                .iter()
                .flat_map(|(_, hosts)| hosts.clone())
                .collect_vec();
            let also = format!("also {}", name(outcome));
            let rest = (!rest.is_empty()).then_some((also.as_str(), rest));
            let lines = first
                .chain(rest)
                .map(|(reason, hosts)| format!("{}: {reason}", list(&hosts, usize::MAX)));
            lines.collect_vec()
        });
        let missed = self.0.missed_updates().into_iter().map(|it| {
            format!(
                "{}: missed the update; {} is still {:.60}, and changed on {}",
                hostlist::prose(&it.hosts, usize::MAX),
                it.key,
                Environment::or_unset(&it.value),
                units::several(it.updated as u64, "host")
            )
        });
        lines.chain(missed).collect()
    }

    /// What was compared, and what may make the verdict doubtful.
    pub fn grounds(&self) -> Vec<String> {
        let cluster = &self.0;
        let sides = [("BASE", cluster.base), ("NEW ", cluster.new)]
            .into_iter()
            .enumerate();
        let sides = sides.flat_map(|(at, (role, side))| {
            let read = cluster
                .hosts
                .iter()
                .filter_map(|host| host.sources[at].as_ref());
            group_by(read, |&it| it)
                .into_iter()
                .map(move |(source, hosts)| {
                    let hosts = units::several(hosts.len() as u64, "host");
                    format!("{role} {}: {hosts} with {source}", side.path.display())
                })
        });
        let caveats = cluster.hosts.iter().filter_map(|host| host.caveat.clone());
        sides
            .chain(sentences::selection(cluster.criteria))
            .chain(caveats.unique())
            .chain(self.warnings())
            .collect()
    }

    fn warnings(&self) -> Vec<String> {
        let all = self.0.hosts.iter().flat_map(|host| {
            let Remarks {
                warnings, advice, ..
            } = &host.described;
            let warnings = warnings.iter().map(|it| format!("warning: {it}."));
            warnings
                .chain(advice.map(String::from))
                .map(move |text| (text, host))
        });
        let groups = group_by(all, |(text, _)| text.clone()).into_iter();
        let lines = groups.map(|(text, hosts)| {
            let hosts = hosts.into_iter().map(|(_, host)| host).collect_vec();
            format!("{}: {text}", list(&hosts, MOST_WORDS))
        });
        at_most(lines.collect(), MOST_FINDINGS)
    }

    /// Hosts with the same verdict and changes share a row.
    pub fn table(&self, document: &mut Document) {
        let groups = group_by(&self.0.hosts, |host| (host.outcome, changes(host)));
        document.heading("Each host against itself (NEW / BASE, of the median call)");
        document.table(rows(groups.values().take(MOST_ROWS).map(Vec::as_slice)));
        if let more @ 1.. = groups.len().saturating_sub(MOST_ROWS) {
            document.paragraph(format!(
                "{more} more rows are left out. --format markdown and the report have every host."
            ));
        }
    }

    pub fn every_host(&self, document: &mut Document) {
        let all = self.0.hosts.iter().collect_vec();
        document.fold("Every host".into(), |inner| {
            inner.table(rows(all.chunks(1)))
        });
    }

    /// The commands that measure the hosts in doubt again.
    pub fn commands(&self, document: &mut Document) {
        let cluster::Cluster {
            base,
            new,
            criteria,
            ..
        } = &self.0;
        for (is_spoilt, hosts) in group_by(self.0.in_doubt(), |host| host.is_spoilt) {
            let hosts = hostlist::argument(hosts.iter().map(|host| &host.name));
            let [base, new] = [base, new].map(|side| side.path.to_string_lossy());
            let words = [
                "srun",
                "-w",
                &hosts,
                "mrbench",
                Cell::IMPLIED_WORKLOAD,
                "--baseline",
                &base,
                "-o",
                &new,
            ];
            let flags = flags::of_gate(criteria)
                .into_iter()
                .chain(is_spoilt.then(|| "--force".into()));
            let words = words
                .map(String::from)
                .into_iter()
                .chain(flags)
                .collect_vec();
            document.paragraph(match is_spoilt {
                true => "More runs cannot help these hosts. To measure them afresh:",
                false => "To add runs of the hosts that are still in doubt:",
            });
            let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
            match self.1 {
                ComparisonFormat::Mail => document.command(line),
                _ => document.code(vec![line]),
            }
        }
    }

    fn json(&self) -> Value {
        let cluster = &self.0;
        let hosts = cluster.hosts.iter().map(|host| {
            json!({
                "host": host.name,
                "outcome": name(host.outcome),
                "verdict": cluster.verdict_of(host).map(Verdict::name),
                "base": host.sources[0],
                "new": host.sources[1],
                "caveat": host.caveat,
                "worst_part": host.worst.as_ref().map(|it| &it.part),
                "worst_ratio": Rounded::<4>(host.worst.as_ref().map(|it| it.ratio)),
                "ratio": Rounded::<4>(host.overall),
                "findings": host.described.findings,
                "error": host.error.as_ref().map(|it| it.one_line()),
                "warnings": host.described.warnings,
                "environment_differences": host.changes.iter().map(data::difference).collect::<Value>(),
            })
        });
        let missed = cluster.missed_updates().into_iter().map(
            |MissedUpdate {
                 key, value, hosts, ..
             }| json!({ "key": key, "value": value, "hosts": hosts }),
        );
        json!({
            "verdict": cluster.verdict().name(),
            "threshold_percent": cluster.criteria.threshold,
            "rule_out_percent": cluster.criteria.rule_out,
            "strict": cluster.criteria.strict,
            "headline": self.verdict(),
            "selection": sentences::selection(cluster.criteria),
            "in_doubt": hostlist::argument(cluster.in_doubt().map(|host| &host.name)),
            "missed_update": missed.collect::<Value>(),
            "hosts": hosts.collect::<Value>(),
        })
    }
}

fn remarks(comparison: &Comparison) -> Remarks {
    let findings = match comparison.verdict {
        Verdict::NoRegression => Vec::new(),
        _ => sentences::regressions(comparison),
    };
    let lacks = [
        comparison
            .lost_cells()
            .next()
            .map(|_| "NEW lacks some of BASE's measurements".into()),
        comparison.device_loss.map(|_| {
            format!(
                "NEW was not measured on {}",
                comparison.base.run.real_device()
            )
        }),
    ];
    Remarks {
        findings,
        advice: trust::obstacle(comparison),
        warnings: comparison
            .warnings
            .iter()
            .cloned()
            .chain(lacks.into_iter().flatten())
            .collect(),
        csv_lines: Vec::new(),
    }
}

/// What one rank of a job prints, so that a large job's output can still be read.
pub fn line_of_rank(host: &str, comparison: &Comparison) -> String {
    let Remarks {
        findings, advice, ..
    } = remarks(comparison);
    let first = findings.into_iter().chain(advice.map(String::from)).take(1);
    let parts = [format!("{host}: {}", sentences::verdict(comparison))]
        .into_iter()
        .chain(first);
    format!(
        "{} ({})",
        parts.format("; "),
        comparison.new.run.provenance()
    )
}

pub fn name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::New => "new",
        Outcome::Passed => Verdict::NoRegression.name(),
        Outcome::TooNoisy => Verdict::TooNoisy.name(),
        Outcome::NotJudged => "not judged",
        Outcome::Missing => "missing",
        Outcome::Regression => Verdict::Regression.name(),
    }
}

fn reason(host: &Host) -> String {
    match (host.outcome, &host.error, &host.described.findings[..]) {
        (Outcome::New, ..) => "new, so not judged".into(),
        (Outcome::Missing, ..) => "missing from NEW, which is a regression".into(),
        (_, Some(error), _) => format!("not judged: {}", error.one_line()),
        (Outcome::Regression, _, [first, _, ..]) => format!("{first}; and more"),
        (Outcome::Regression, _, [only]) => only.clone(),
        (outcome, ..) => name(outcome).into(),
    }
}

fn list(hosts: &[&Host], most: usize) -> String {
    hostlist::prose(hosts.iter().map(|host| &host.name), most)
}

fn changes(host: &Host) -> String {
    host.changes.iter().map(sentences::change_of_key).join("; ")
}

/// A row for each group of hosts. The first host of a group has the highest ratio.
fn rows<'a>(groups: impl Iterator<Item = &'a [&'a Host]>) -> Table {
    let lines = groups.map(|hosts| {
        let worst = hosts.iter().filter_map(|host| host.worst.as_ref());
        let names = Some(list(hosts, usize::MAX));
        let names = names.filter(|it| hosts.len() == 1 || it.len() <= MOST_CHARACTERS);
        vec![
            names.unwrap_or(format!("{} hosts", hosts.len())),
            name(hosts[0].outcome).into(),
            changes(hosts[0]),
            worst
                .clone()
                .next()
                .map_or(String::new(), |it| it.part.clone()),
            Interval::around(worst.map(|it| it.ratio)).map_or("-".into(), |it| span(it, ratio)),
        ]
    });
    Table::new(
        &["hosts", "verdict", "what changed", "worst range", "ratio"],
        4,
        lines,
    )
}
