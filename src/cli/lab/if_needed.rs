//! `lab --if-needed`: running a command on the best device that this host can give it. `scripts/bench` makes this cargo's runner.

use super::Args;
use crate::model::{Error, Result};
use crate::sys::{console, signals};
use crate::{device, lab};
use itertools::Itertools;
use std::os::unix::process::CommandExt;
use std::process::Command;

const DEVICE_VARIABLE: &str = "MRBENCH_DEVICE";

/// The choices that did not work, each with the reason.
#[derive(Default)]
struct Failures(Vec<(&'static str, Error)>);

impl Failures {
    fn check<T>(&mut self, choice: &'static str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push((choice, error))).ok()
    }

    fn announce(&self, chosen: &str) {
        let reasons = self
            .0
            .iter()
            .map(|(choice, error)| format!(" Not {choice}: {}.", error.lines[0]));
        console::say(format!("Measuring on {chosen}.{}", reasons.format("")));
    }
}

pub fn run(args: &Args) -> Result<u8> {
    let appended = args.guest.append.iter().at_most_one();
    let appended = appended
        .map_err(|_| Error::new("--if-needed runs the command once, so it takes one --append"))?;
    let mut on_host = Command::new(&args.command[0]);
    on_host.args(&args.command[1..]);
    let become_it = |command: &mut Command| {
        Err(Error::os(
            format_args!("run {}", args.command[0].display()),
            &command.exec(),
        ))
    };
    if std::env::var_os(DEVICE_VARIABLE).is_some_and(|name| !name.is_empty()) {
        return become_it(&mut on_host);
    }

    let mut failures = Failures::default();
    if let Some(name) = failures.check("a verbs device", device::working_default(false)) {
        failures.announce(&format!("the verbs device {name}"));
        return become_it(&mut on_host);
    }

    if let Some((machine, job)) = failures.check("the lab", args.prepare()) {
        for (source, kernel) in args.guest.finder().defaults() {
            let Some(kernel) = failures.check(source, kernel) else {
                continue;
            };
            failures.announce(&format!(
                "Soft-RoCE in the lab, with {source}, {}",
                kernel.release
            ));
            match failures.check(
                source,
                machine.run(&kernel, appended.map_or("", |it| it), &job),
            ) {
                Some(boot) if boot.has_started => return Ok(boot.code),
                Some(_) => failures
                    .0
                    .push((source, Error::new("the guest did not come up"))),
                None => {}
            }
        }
    }
    signals::checkpoint()?;

    if let Some(name) = failures.check("this host without verbs", device::working_default(true)) {
        failures.announce(&format!("{name}, which is not a NIC"));
        // A verbs device that cannot be opened would still be the default.
        if device::default_device().is_some_and(|default| default.name != name) {
            on_host.env(DEVICE_VARIABLE, name);
        }
        return become_it(&mut on_host);
    }
    let causes = failures
        .0
        .iter()
        .map(|(choice, error)| format!("not {choice}: {}", error.one_line()));
    Err(lab::without_the_lab(causes.fold(
        Error::new("there is nothing to measure on"),
        Error::hint,
    )))
}
