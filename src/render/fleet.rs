//! A fleet's ranking.

use super::document::Document;
use super::table::Table;
use super::{Format, hostlist, pretty};
use crate::analysis::fleet::{Deviation, Fleet, Member};
use crate::analysis::{Difference, Verdict};
use crate::model::units::three_digits;
use crate::model::{Clock, Environment, group_by, provenance};
use crate::store::table::{self, Rounded};
use itertools::Itertools;
use serde::Serialize;

pub fn fleet(
    fleet @ Fleet { members, .. }: &Fleet,
    caveats: &[String],
    unreadable: &[String],
    format: Format,
) -> Vec<u8> {
    match format {
        Format::Json => pretty(
            &serde_json::json!({ "caveats": caveats, "unreadable": unreadable, "groups": groups(fleet), "runs": members }),
        ),
        Format::Csv => table::csv(members.iter().map(CsvLine::of)),
        _ => document(fleet, caveats, unreadable).show(format),
    }
}

fn name(member: &Member) -> String {
    member.rank.as_ref().map_or(member.host.clone(), |rank| {
        format!("{} rank {rank}", member.host)
    })
}

fn differing_keys(member: &Member) -> String {
    member
        .differs
        .iter()
        .map(|deviation| &deviation.key)
        .join(" ")
}

/// The sentences about a fleet that has a faster and a slower group of hosts.
pub fn groups(fleet: &Fleet) -> Vec<String> {
    let Some(differences) = &fleet.groups else {
        return Vec::new();
    };
    let (faster, slower): (Vec<_>, Vec<_>) =
        fleet.members.iter().partition(|member| member.leads());
    let [fast, slow] =
        [&faster, &slower].map(|group| hostlist::prose(group.iter().map(|it| &it.host), 8));
    let lead = faster
        .iter()
        .filter_map(|member| member.ratio)
        .fold(f64::MAX, f64::min);
    let keys = differences.iter().map(|Difference { key, values }| {
        format!(
            "{key} is {} on the faster hosts, and {} on the slower",
            values[0], values[1]
        )
    });
    let none = differences
        .is_empty()
        .then(|| "Nothing that is recorded tells the two groups apart.".into());
    let groups = format!(
        "There {} two groups. Faster: {fast}. Slower: {slow}. Over all calls and sizes, the fleet's median takes {} times as long as the fastest host.",
        if faster.iter().any(|it| it.faster) {
            "are"
        } else {
            "may be"
        },
        three_digits(lead.recip())
    );
    [groups].into_iter().chain(keys).chain(none).collect()
}

fn document(
    fleet @ Fleet { members, .. }: &Fleet,
    caveats: &[String],
    unreadable: &[String],
) -> Document {
    let mut document = Document::default();
    let outliers = members.iter().filter(|member| member.outlier).collect_vec();
    let hosts = members.iter().unique_by(|member| &member.host).count();
    let noisy = members
        .iter()
        .filter(|member| member.too_noisy && !member.outlier)
        .collect_vec();
    let unsettled = match noisy.len() {
        0 => String::new(),
        count => format!("; too noisy to tell: {count}"),
    };
    let lead = match &fleet.groups {
        None => "",
        Some(_) if members.iter().any(|it| it.faster) => "The hosts are in two groups. ",
        Some(_) => "The hosts may be in two groups. ",
    };
    document.heading(format!(
        "{lead}Outliers: {} of {} runs{unsettled}; hosts: {hosts}",
        outliers.len(),
        members.len(),
    ));
    let sources = members
        .iter()
        .map(|member| provenance(&member.device, &member.kernel, member.clock));
    let sides = members
        .iter()
        .any(|member| !member.findings.is_empty())
        .then(|| "Below, BASE is the fleet's median, and NEW is the host.".to_owned());
    let skipped = unreadable.iter().map(|cause| format!("Left out: {cause}"));
    document.list(
        sources
            .unique()
            .chain(caveats.iter().cloned())
            .chain(sides)
            .chain(skipped),
    );
    document.list(groups(fleet));
    if fleet.verdict() == Verdict::TooNoisy {
        document
            .paragraph("To settle this, run the job again with --runs 3, when the hosts are idle.");
    }
    for (reasons, alike) in group_by(outliers.into_iter().chain(noisy), |member| reasons(member)) {
        document.heading(match alike[..] {
            [only] => format!("{} ({})", name(only), only.folder),
            _ if hosts == members.len() => {
                hostlist::prose(alike.iter().map(|it| &it.host), usize::MAX)
            }
            _ => alike.iter().map(|member| &member.folder).join(", "),
        });
        document.list(reasons);
    }
    document.heading("Cost over the fleet's median, slowest first");
    let names = members.iter().map(name).counts();
    let line = |member| ranking_line(member, names[&name(member)] > 1);
    let mut table = Table::new(
        &[
            "host",
            "device",
            "remarks",
            "worst part",
            "worst",
            "overall",
        ],
        4,
        members.iter().map(line),
    );
    if members.iter().map(|member| &member.device).all_equal() {
        table.remove_column(1);
    }
    document.table(table);
    document
}

/// What makes it an outlier, and what may explain that.
fn reasons(member: &Member) -> Vec<String> {
    let mut lines = Vec::from_iter(member.lost_device.as_ref().map(|device| {
        format!(
            "it measured {}, and other hosts have {device}; run mrbench doctor there",
            member.device
        )
    }));
    lines.extend(
        member
            .incomplete
            .then(|| "its run is incomplete".to_owned()),
    );
    lines.extend(member.findings.iter().cloned());
    if member.missing_cells > 0 {
        lines.push(format!(
            "measurements that failed or are unsupported: {}",
            member.missing_cells
        ));
    }
    if let Some(worst) = member
        .worst
        .as_ref()
        .filter(|worst| lines.is_empty() || worst.ratio > 1.1)
    {
        lines.push(format!(
            "{}: {} times the fleet's median",
            worst.part,
            three_digits(worst.ratio)
        ));
    }
    for Deviation {
        key,
        value,
        majority,
    } in &member.differs
    {
        let [value, majority] = [value, majority].map(|value| Environment::or_unset(value));
        lines.push(format!("{key} is {value}; on most it is {majority}"));
    }
    if member.differs.is_empty() {
        lines.push("its recorded environment is the majority's".into());
    }
    lines
}

fn ranking_line(member: &Member, shares_its_name: bool) -> Vec<String> {
    let differences = format!("differs in {}", differing_keys(member));
    let absent = format!("lacks {} measurements", member.absent_cells);
    let flags = [
        member.outlier.then_some("outlier"),
        (member.too_noisy && !member.outlier).then_some("too noisy to tell"),
        member.faster.then_some("faster"),
        member.may_be_faster.then_some("may be faster"),
        (member.absent_cells > 0).then_some(absent.as_str()),
        member.incomplete.then_some("incomplete"),
        (!member.differs.is_empty()).then_some(differences.as_str()),
    ];
    let worst = member.worst.as_ref();
    vec![
        if shares_its_name {
            format!("{} ({})", name(member), member.folder)
        } else {
            name(member)
        },
        member.device.clone(),
        flags.into_iter().flatten().join("; "),
        worst.map_or(String::new(), |worst| worst.part.clone()),
        worst.map_or("-".into(), |worst| three_digits(worst.ratio)),
        member.ratio.map_or("-".into(), three_digits),
    ]
}

#[derive(Default, Serialize)]
struct CsvLine<'a> {
    host: &'a str,
    rank: Option<&'a str>,
    folder: &'a str,
    device: &'a str,
    kernel: &'a str,
    clock: Clock,
    outlier: bool,
    worst_part: Option<&'a str>,
    differs_in: String,
    ratio: Rounded<4>,
    worst_ratio: Rounded<4>,
    missing_cells: usize,
    faster: bool,
}

impl<'a> CsvLine<'a> {
    fn of(member: &'a Member) -> Self {
        Self {
            host: &member.host,
            rank: member.rank.as_deref(),
            folder: &member.folder,
            device: &member.device,
            kernel: &member.kernel,
            clock: member.clock,
            outlier: member.outlier,
            worst_part: member.worst.as_ref().map(|worst| worst.part.as_str()),
            differs_in: differing_keys(member),
            ratio: Rounded(member.ratio),
            worst_ratio: Rounded(member.worst.as_ref().map(|worst| worst.ratio)),
            missing_cells: member.missing_cells,
            faster: member.faster,
        }
    }
}
