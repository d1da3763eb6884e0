//! Where a run's processes and pages really were, whatever was asked for.

use crate::model::{Cell, Environment, Measurement};
use crate::store::Placement;
use crate::sys::nodes;
use crate::sys::ranges::{self, Set};
use std::collections::HashMap;

#[derive(Default)]
pub struct Placements {
    node_of_cpu: HashMap<usize, Option<usize>>,
    cpu_nodes: Set,
    page_nodes: Set,
}

impl Placements {
    /// Records where a case ran. Returns a cell of the case and the line for placement.csv, or `None` if the case made no call.
    pub fn add<'a>(
        &mut self,
        round: u64,
        measurement: &'a Measurement,
    ) -> Option<(&'a Cell, Placement)> {
        let Measurement {
            series,
            cpus,
            page_nodes,
            ..
        } = measurement;
        let measured = series.iter().find(|series| series.repeated.len() > 0)?;
        let cpu_nodes: Set = cpus
            .iter()
            .filter_map(|&cpu| {
                *self
                    .node_of_cpu
                    .entry(cpu)
                    .or_insert_with(|| nodes::of_cpu(cpu))
            })
            .collect();
        self.cpu_nodes.extend(&cpu_nodes);
        self.page_nodes.extend(page_nodes);
        let placement = Placement {
            round,
            cpus: ranges::show(cpus),
            cpu_nodes: ranges::show(&cpu_nodes),
            page_nodes: ranges::show(page_nodes),
        };
        Some((&measured.cell, placement))
    }

    pub fn record(&self, environment: &mut Environment) {
        environment.set("cpu_nodes_used", ranges::show(&self.cpu_nodes));
        environment.set("page_nodes_used", ranges::show(&self.page_nodes));
    }
}
