//! Criterion's baselines. Beside each one, mrbench keeps the run that it needs for a verdict.

use super::arguments::Arguments;
use crate::analysis::gate::compare::compare;
use crate::analysis::{Criteria, PooledRuns};
use crate::model::{Context, Error, Result, Run};
use crate::render;
use crate::store::{ENVIRONMENT, SUMMARY};
use crate::sys::{console, files};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Baseline<'a> {
    /// Criterion's folder.
    home: &'a Path,
    pub name: &'a str,
    /// False for the baseline that criterion uses when it is given none.
    is_named: bool,
    /// Whether this run replaces it.
    pub is_saved: bool,
}

impl<'a> Baseline<'a> {
    pub fn of(arguments: &'a Arguments, home: &'a Path) -> Self {
        let kept = arguments.value(&["-b", "--baseline", "--baseline-lenient"]);
        let named = kept.or(arguments.value(&["-s", "--save-baseline"]));
        Self {
            home,
            name: named.unwrap_or("base"),
            is_named: named.is_some(),
            is_saved: kept.is_none() && !arguments.has("--discard-baseline"),
        }
    }

    /// The ids that the baseline of this name also has. It is an error if it has none of them.
    pub fn ids_in(&self, name: &str, ids: &HashSet<String>) -> Result<HashSet<String>> {
        let mut ids = ids.clone();
        ids.retain(|id| self.home.join(id).join(name).is_dir());
        if ids.is_empty() {
            let home = self.home.display();
            return Err(Error::new(format!(
                "{home} has no baseline '{name}' of these benchmarks"
            ))
            .hint("make one with: cargo bench -- --save-baseline NAME"));
        }
        Ok(ids)
    }

    /// Whether the user asked for a verdict against it, with `--baseline`.
    pub fn is_a_gate(&self) -> bool {
        self.is_named && !self.is_saved
    }

    pub fn folder_of(&self, name: &str) -> PathBuf {
        self.home.join("mrbench").join(name)
    }

    /// Stores `run` as this baseline. Returns the folder to which the baseline's earlier run has
    /// moved, so that a command on the screen still compares with that run.
    pub fn replace(&self, run: &Run) -> Result<PathBuf> {
        let (folder, aside) = (
            self.folder_of(self.name),
            self.home.join("mrbench-replaced").join(self.name),
        );
        if folder.exists() {
            copy_run(&folder, &aside)?;
        } else {
            let _ = fs::remove_file(aside.join(SUMMARY));
        }
        copy_run(&run.path, &folder).map(|()| aside)
    }

    /// Prints the verdict on the run in the folder `new`, or why there is none.
    pub fn judge(&self, base: &Path, new: &Path) {
        let name = self.name;
        if base.join(SUMMARY).exists() {
            if let Err(error) = self.print_verdict(base, new) {
                console::say(format!("no verdict against the baseline '{name}': {error}"));
            }
        } else if self.is_a_gate() {
            console::say(format!(
                "no verdict: mrbench has no run of the baseline '{name}'; save it again"
            ));
        }
    }

    fn print_verdict(&self, base: &Path, new: &Path) -> Result<()> {
        let sides = [PooledRuns::load(base)?, PooledRuns::load(new)?];
        let comparison = compare(&sides[0], &sides[1], &criteria())?;
        let paths = [base, new].map(Path::to_string_lossy);
        let words = ["mrbench", "compare", &paths[0], &paths[1]];
        let mut screen = render::Document::default();
        screen.heading(format!("Against the baseline '{}'", self.name));
        screen.paragraph(
            "Act on this verdict, and not on criterion's \"change\" lines, which mistake the host's \
             noise for a change. For an exit code to gate on:",
        );
        screen.command(shlex::try_join(words).unwrap_or_default());
        console::print(format!("\n{}\n", screen.text()))?;
        console::print(render::comparison_screen(&comparison).text())
    }
}

pub fn criteria() -> Criteria {
    Criteria::new(Criteria::DEFAULT_THRESHOLD, None)
}

/// Copies the two files that a verdict needs.
fn copy_run(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).tried_on("create", to)?;
    [SUMMARY, ENVIRONMENT].into_iter().try_for_each(|name| {
        let source = from.join(name);
        files::replace(&to.join(name), fs::read(&source).tried_on("read", &source)?)
    })
}
