//! The screen on which `cargo bench` ends: the table, the chart, and what to try next.

use super::log::Log;
use crate::analysis::PooledRuns;
use crate::model::{Clock, Result, Run};
use crate::render::{self, report};
use crate::run;
use crate::store::CHART;
use crate::sys::{console, files};

pub fn show(run: &Run, log: &Log) -> Result<()> {
    let mut document = render::run_in_brief(run);
    let place = log
        .path()
        .map_or("above".into(), |path| format!("in {}", path.display()));
    document.paragraph(format!(
        "These are medians. Criterion's figures {place} are means of the same calls, which slow \
         ones pull up. summary.csv has both, for every size."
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
