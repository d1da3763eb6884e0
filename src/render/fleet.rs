//! A fleet's ranking.

use super::{Document, Format, Table, pretty};
use crate::analysis::fleet::{FEWEST, Member};
use crate::results::distinct;
use crate::results::summary::{self, Field};
use crate::units::three_digits;

pub fn fleet(
    members: &[Member],
    caveats: &[String],
    unreadable: &[String],
    format: Format,
) -> Vec<u8> {
    match format {
        Format::Json => pretty(
            &serde_json::json!({ "caveats": caveats, "unreadable": unreadable, "runs": members }),
        ),
        Format::Csv => csv(members),
        _ => document(members, caveats, unreadable).show(format),
    }
}

fn name(member: &Member) -> String {
    member.rank.as_ref().map_or(member.host.clone(), |rank| {
        format!("{} rank {rank}", member.host)
    })
}

fn keys(member: &Member) -> String {
    member
        .differs
        .iter()
        .map(|deviation| deviation.key.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

fn document(members: &[Member], caveats: &[String], unreadable: &[String]) -> Document {
    let mut document = Document::default();
    let outliers: Vec<_> = members.iter().filter(|member| member.outlier).collect();
    let hosts = distinct(members.iter().map(|member| &member.host)).len();
    document.heading(format!(
        "Outliers: {} of {} runs; hosts: {hosts}",
        outliers.len(),
        members.len()
    ));
    let sources = distinct(members.iter().map(|member| {
        format!(
            "{}, kernel {}, {} clock",
            member.device, member.kernel, member.clock
        )
    }));
    let few =
        (members.len() < FEWEST).then(|| format!("It takes {FEWEST} runs to tell an outlier."));
    let skipped = unreadable.iter().map(|cause| format!("Left out: {cause}"));
    document.list(
        sources
            .into_iter()
            .chain(caveats.iter().cloned())
            .chain(few)
            .chain(skipped),
    );
    for member in outliers {
        document.heading(format!("{} ({})", name(member), member.folder));
        let shown = |value: &str| {
            if value.is_empty() {
                "unset".to_owned()
            } else {
                value.to_owned()
            }
        };
        let slow = member
            .worst
            .iter()
            .filter(|(_, ratio)| member.missing_cells == 0 || *ratio > 1.1)
            .map(|(part, ratio)| {
                format!("{part}: {} times the fleet's median", three_digits(*ratio))
            });
        let missing = (member.missing_cells > 0).then(|| {
            format!(
                "cells that failed or are unsupported here alone: {}",
                member.missing_cells
            )
        });
        let differs = member.differs.iter().map(|it| {
            format!(
                "{} is {}; on most it is {}",
                it.key,
                shown(&it.value),
                shown(&it.majority)
            )
        });
        let alike = member
            .differs
            .is_empty()
            .then(|| "its recorded environment is the majority's".into());
        document.list(missing.into_iter().chain(slow).chain(differs).chain(alike));
    }
    let row = |member: &Member| {
        let (part, worst) = member.worst.clone().unzip();
        let flags = [
            (member.outlier, "outlier"),
            (member.incomplete, "incomplete"),
        ];
        let flags: Vec<_> = flags
            .iter()
            .filter(|(set, _)| *set)
            .map(|&(_, flag)| flag)
            .collect();
        let ratios = [worst, member.ratio].map(|ratio| ratio.map_or("-".into(), three_digits));
        [
            name(member),
            member.device.clone(),
            flags.join(", "),
            keys(member),
            part.unwrap_or_default(),
        ]
        .into_iter()
        .chain(ratios)
        .collect()
    };
    document.heading("Cost over the fleet's median, slowest first");
    let header = [
        "host",
        "device",
        "flags",
        "differs in",
        "worst part",
        "worst",
        "overall",
    ];
    document.table(Table {
        rows: members.iter().map(row).collect(),
        ..Table::new(&header, 5)
    });
    document
}

fn csv(members: &[Member]) -> Vec<u8> {
    let columns = [
        "host",
        "rank",
        "folder",
        "device",
        "kernel",
        "clock",
        "outlier",
        "worst_part",
        "differs_in",
        "ratio",
        "worst_ratio",
        "missing_cells",
    ];
    let record = |member: &Member| {
        let (part, worst) = member.worst.clone().unzip();
        let (outlier, part, keys) = (
            member.outlier.to_string(),
            part.unwrap_or_default(),
            keys(member),
        );
        let rank = member.rank.as_deref().unwrap_or_default();
        let words = [
            member.host.as_str(),
            rank,
            &member.folder,
            &member.device,
            &member.kernel,
            member.clock,
            &outlier,
            &part,
            &keys,
        ];
        let figures = [
            Field::real(member.ratio, 4),
            Field::real(worst, 4),
            Field::Integer(member.missing_cells as u64),
        ];
        summary::csv([words.map(Field::Text).into_iter().chain(figures)])
    };
    summary::header(columns)
        .into_iter()
        .chain(members.iter().flat_map(record))
        .collect()
}
