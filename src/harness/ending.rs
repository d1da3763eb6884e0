//! The screen on which `cargo bench` ends: the table, and where to find the rest.

use crate::analysis::PooledRuns;
use crate::model::{Clock, Result, Run};
use crate::render::{self, report};
use crate::run;
use crate::store::CHART;
use crate::sys::{console, files};
use std::path::Path;

/// `log` is the file with criterion's lines, and `pages` is the index of its HTML report.
pub fn show(run: &Run, log: Option<&Path>, pages: Option<&Path>) -> Result<()> {
    let mut document = render::run_in_brief(run);
    let place = log.map_or("above".into(), |path| format!("in {}", path.display()));
    document.paragraph(format!(
        "These are medians. Criterion's times {place} are means, which slow calls pull up. \
         summary.csv has both, for every size."
    ));
    console::print(document.text())?;
    run::announce(run);
    // A run without figures has no chart, and its table has said why.
    let sides = PooledRuns::split(&run.path, vec![run.clone()]);
    if let Ok(svg) = report::svg(&sides, None)
        && run.is_stored()
    {
        let path = run.path.join(CHART);
        files::replace(&path, svg)?;
        console::say(format!("its chart is {}", path.display()));
    }
    if let Some(pages) = pages {
        console::say(format!("criterion's report is {}", pages.display()));
    }
    let kernel = if run.clock() == Clock::Native {
        ""
    } else {
        " --kernel 6.18"
    };
    console::say(format!(
        "next: cargo install --locked --path .   then, to see where the time goes:\n      mrbench explain{kernel}"
    ));
    Ok(())
}
