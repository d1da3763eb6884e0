//! A bar on a terminal, a line per round elsewhere, and each failure as it happens.
//! Nothing here runs on a timer, so drawing never overlaps a timed call.

use crate::model::{Error, ErrorKind};
use crate::sys::console;
use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    quiet: bool,
    /// The fixes that have been printed already, so that none is printed twice.
    explained: Vec<String>,
}

impl Progress {
    pub fn new(steps: u64, quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
        let bar = if quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(steps)
        };
        Self {
            bar: bar.with_style(style.expect("the template is valid")),
            quiet,
            explained: Vec::new(),
        }
    }

    pub fn stage(&self, text: String) {
        if self.bar.is_hidden() && !self.quiet {
            console::say(&text);
        }
        self.bar.set_message(text);
    }

    /// Announces one of many short steps. Without a terminal, only about every tenth is printed.
    pub fn counted_step(&self, text: &str) {
        let (done, all) = (self.bar.position(), self.bar.length().unwrap_or(1));
        if !self.bar.is_hidden() {
            self.stage(text.into());
        } else if done.is_multiple_of(all.div_ceil(10)) {
            self.stage(format!("{:3}% done; now {text}", 100 * done / all));
        }
        self.step();
    }

    pub fn step(&self) {
        self.bar.inc(1);
    }

    /// Shows a failure, without repeating a fix that has been given.
    pub fn failure(&mut self, error: &Error) {
        let ([what, ..], Some(fix), ErrorKind::Failed) =
            (&error.lines[..], error.lines.last(), error.kind)
        else {
            return;
        };
        if self.explained.contains(fix) {
            self.bar.suspend(|| console::say(what));
        } else {
            self.bar.suspend(|| console::say(error));
            self.explained.push(fix.clone());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
