//! What criterion has been asked to do. It parses the command line itself, and keeps the result private.

use crate::model::{Context, Error, Result};
use itertools::Itertools;
use std::collections::HashSet;
use std::path::Path;
use std::process::{Command, Stdio};

pub struct Arguments(Vec<String>);

impl Arguments {
    pub fn of_this_process() -> Self {
        let words = std::env::args_os().skip(1);
        let words = words.map(|word| word.to_string_lossy().into_owned());
        Self(words.flat_map(|word| separated(&word)).collect())
    }

    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|word| word == flag)
    }

    /// The value of whichever of these flags was given.
    pub fn value(&self, flags: &[&str]) -> Option<&str> {
        let mut pairs = self.0.iter().tuple_windows();
        let (_, value) = pairs.find(|(flag, _)| flags.contains(&flag.as_str()))?;
        Some(value)
    }

    /// False if criterion only lists, tests or profiles the benchmarks.
    pub fn wants_results(&self) -> bool {
        let others = ["--list", "--test", "--profile-time"];
        self.has("--bench") && !others.iter().any(|flag| self.has(flag))
    }

    pub fn is_for_a_program(&self) -> bool {
        self.value(&["--output-format"]) == Some("bencher")
    }

    /// The ids that criterion's filter lets through, which this program prints when given `--list`.
    pub fn chosen_ids(&self, home: &Path) -> Result<HashSet<String>> {
        let mut words = self.0.clone();
        words.retain(|word| word != "--test");
        for flag in ["--profile-time", "--plotting-backend"] {
            if let Some(at) = words.iter().position(|word| word == flag) {
                words.drain(at..at + 2);
            }
        }
        // With these variables, criterion starts neither cargo nor gnuplot, and calls no cargo-criterion.
        let listed = Command::new("/proc/self/exe")
            .arg("--list")
            .args(words)
            .envs([("CRITERION_HOME", home), ("PATH", Path::new(""))])
            .env_remove("CARGO_CRITERION_PORT")
            .stdin(Stdio::null())
            .output()
            .tried("list the benchmarks")?;
        if !listed.status.success() {
            return Err(Error::new("cannot list the benchmarks")
                .hint(String::from_utf8_lossy(&listed.stderr)));
        }
        let lines = String::from_utf8_lossy(&listed.stdout);
        let ids = lines
            .lines()
            .filter_map(|it| it.strip_suffix(": benchmark"));
        Ok(ids.map(String::from).collect())
    }
}

/// Splits a word such as `--flag=value` or `-fvalue` into the flag and its value.
fn separated(word: &str) -> Vec<String> {
    if let Some((flag, value)) = word.split_once('=').filter(|_| word.starts_with("--")) {
        return vec![flag.into(), value.into()];
    }
    let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.starts_with('-')) else {
        return vec![word.into()];
    };
    // Of criterion's short flags, these take a value.
    let end = letters
        .find(['b', 'c', 's'])
        .map_or(letters.len(), |at| at + 1);
    let (flags, value) = letters.split_at(end);
    let value = (!value.is_empty()).then(|| value.strip_prefix('=').unwrap_or(value).into());
    let flags = flags.chars().map(|letter| format!("-{letter}"));
    flags.chain(value).collect()
}

#[test]
fn a_value_is_found_however_it_is_written() {
    for line in [
        "--baseline a=b",
        "--baseline=a=b",
        "-b a=b",
        "-ba=b",
        "-b=a=b",
        "-nvb a=b",
    ] {
        let arguments = Arguments(line.split(' ').flat_map(separated).collect());
        assert_eq!(
            arguments.value(&["-b", "--baseline"]),
            Some("a=b"),
            "{line}"
        );
    }
}
