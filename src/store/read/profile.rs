//! Reading profile.csv.

use super::lines::{Written, each_line};
use crate::model::{Cell, Result, Run, StackCost};
use crate::store::lines::ProfileLine;
use crate::store::{PROFILE, table};
use itertools::Itertools;
use std::collections::HashMap;

pub fn attach(run: &mut Run) -> Result<()> {
    let mut cells: HashMap<Cell, Vec<StackCost>> = HashMap::new();
    each_line(
        &run.path.join(PROFILE),
        Written::Whole,
        &table::columns::<ProfileLine>(),
        &[],
        |columns, line| {
            let [stack, stage] = ["stack", "stage"]
                .map(|name| columns.text(line, name).split_whitespace().join(" "));
            let ns = columns
                .real(line, "ns")?
                .filter(|_| !stack.is_empty() && !stage.is_empty());
            let ns = ns.ok_or_else(|| line.error("a row needs its stack, stage and ns"))?;
            cells
                .entry(columns.cell(line)?)
                .or_default()
                .push(StackCost { stack, stage, ns });
            Ok(())
        },
    )?;
    for row in &mut run.rows {
        row.profile = cells.remove(&row.cell).into_iter().flatten().collect();
    }
    Ok(())
}
