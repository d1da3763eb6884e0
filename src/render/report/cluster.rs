//! The page for a cluster before and after a change.

use super::{Group, Palette, verdict_class};
use crate::analysis::cluster::Outcome;
use crate::model::{Result, group_by};
use crate::render::chart::{Chart, GREY, Line, Panel, Point, Quantity, Style, Unit};
use crate::render::comparison::cluster::{ClusterView, Host, name};
use crate::render::document::Document;
use crate::render::hostlist;
use crate::sys::files;
use itertools::Itertools;

/// This many hosts have their curves drawn.
const WORST_HOSTS: usize = 3;

pub fn html(view: &ClusterView) -> Result<String> {
    let cluster = &view.0;
    let mut document = Document::default();
    document.section(verdict_class(cluster.verdict()), |inner| {
        inner.heading(format!("Verdict: {}", view.verdict()));
        inner.list(view.findings());
    });
    document.section("main", |main| main.chart(chart(view)));
    view.table(&mut document);
    view.commands(&mut document);
    for host in cluster.judged().take(WORST_HOSTS) {
        let sides = [(cluster.base, "BASE"), (cluster.new, "NEW")].into_iter();
        let sides = sides.filter_map(|(side, role)| Some((side.read(&host.name)?, role)));
        let sides = sides.map(|(side, role)| {
            side.map(|mut side| {
                side.name = role.into();
                side
            })
        });
        let (sides, criteria): (Vec<_>, _) = (sides.try_collect()?, Some(cluster.criteria));
        document.heading(format!("{}: {}", host.name, name(host.outcome)));
        for group in Group::all(&sides, criteria) {
            let main = group.charts(&Palette::new(&sides)).into_iter().take(1);
            document.section("curves", |inner| main.for_each(|chart| inner.chart(chart)));
        }
    }
    view.every_host(&mut document);
    let [base, new] = [cluster.base, cluster.new].map(|side| files::name(&side.path));
    Ok(document.page(&format!("mrbench: {new} against {base}, host by host")))
}

/// Every host's ratio, in the order of their names, so that a rack or a switch shows as a stretch.
pub fn chart(view: &ClusterView) -> Chart {
    let judged = view
        .0
        .hosts
        .iter()
        .filter(|host| host.outcome != Outcome::New);
    let hosts = judged
        .sorted_by_key(|host| hostlist::parts(&host.name))
        .collect_vec();
    let names = hosts.iter().map(|host| host.name.clone()).collect_vec();
    // The more urgent markers are drawn on top.
    let by_outcome = hosts
        .into_iter()
        .zip(1..)
        .sorted_by_key(|(host, _)| host.outcome);
    let groups = group_by(by_outcome, |(host, _)| host.outcome);
    let panel = |title: &str, ratio: fn(&Host) -> Option<f64>| {
        let lines = groups.iter().map(|(&outcome, hosts)| {
            let points = hosts.iter().map(|&(host, place)| Point {
                x: f64::from(place),
                y: ratio(host),
                band: None,
            });
            let names = hostlist::prose(hosts.iter().map(|(host, _)| &host.name), 1);
            Line {
                name: match outcome {
                    Outcome::Passed => name(outcome).into(),
                    _ => format!("{}: {names}", name(outcome)),
                },
                colour: colour(outcome),
                dash: 0,
                style: Style::Markers,
                points: points.collect(),
            }
        });
        Panel {
            title: title.into(),
            x: Quantity::named("host", names.clone()),
            y: Quantity::new("NEW / BASE (higher is worse)", Unit::Ratio),
            lines: lines.collect(),
        }
    };
    let lacks_a_ratio = groups.values().flatten().any(|(it, _)| it.worst.is_none());
    let crosses = lacks_a_ratio
        .then(|| "A cross is a host without a ratio. Its height means nothing.".into());
    Chart {
        title: "each host against itself".into(),
        subtitles: view.grounds().into_iter().chain(crosses).collect(),
        panels: vec![
            panel("its worst range of sizes", |host| {
                Some(host.worst.as_ref()?.ratio)
            }),
            panel("all its calls and sizes (geometric mean)", |host| {
                host.overall
            }),
        ],
        bars: Vec::new(),
    }
}

fn colour(outcome: Outcome) -> usize {
    match outcome {
        Outcome::Passed => 0,
        Outcome::Regression => 1,
        Outcome::TooNoisy => 3,
        Outcome::Missing => 6,
        Outcome::New | Outcome::NotJudged => GREY,
    }
}
