//! Ratios in words.

use crate::analysis::Interval;
use crate::model::Clock;
use crate::model::units::three_digits;
use itertools::Itertools;

pub const REP_CAVEAT: &str = "QEMU counts a rep instruction once for each byte or word that it handles, \
    so clearing and copying take far less time than their count suggests.";

/// "A to B", or just "A" if the two read the same.
pub fn span(Interval { low, high }: Interval, show: impl Fn(f64) -> String) -> String {
    [low, high].into_iter().map(show).dedup().join(" to ")
}

/// The first items, and then one that counts the rest.
pub fn at_most(mut items: Vec<String>, most: usize) -> Vec<String> {
    if items.len() > most {
        let more = format!("and {} more", items.len() - most);
        items.splice(most.., [more]);
    }
    items
}

/// A share as a number of percent, with a decimal where that is small.
pub fn percent(share: f64) -> String {
    let text = format!("{:.*}", usize::from(share < 0.0495), share * 100.0);
    text.trim_end_matches(".0").into()
}

/// A factor as in "16%". It is rounded up, so that a claim about what is caught stays true.
pub fn percent_at_least(factor: f64) -> String {
    let step = if factor < 1.0495 { 1000.0 } else { 100.0 };
    percent(((factor - 1.0) * step - 1e-6).ceil() / step + 0.0) + "%"
}

/// A change with its sign, as in `+2.00 ms`.
pub fn signed(change: f64, show: impl Fn(f64) -> String) -> String {
    let sign = if change < 0.0 { '-' } else { '+' };
    format!("{sign}{}", show(change.abs()))
}

/// As in "+3%".
pub fn signed_percent(ratio: f64) -> String {
    let whole = ((ratio - 1.0) * 100.0).round() + 0.0;
    format!("{whole:+.0}%")
}

/// As in "+30.6%".
pub fn exact_percent(before: f64, after: f64) -> String {
    match before {
        0.0 if after > 0.0 => "new".into(),
        0.0 => "-".into(),
        _ if after >= 11.0 * before => format!("{}×", three_digits(after / before)),
        _ => format!(
            "{:+.1}%",
            ((after / before - 1.0) * 1000.0).round() / 10.0 + 0.0
        ),
    }
}

/// As in "24 to 32% slower", for ratios that lie on one side of 1.
pub fn change_in_words(ratios: Interval, clock: Clock) -> String {
    let [more, times_more, less] = if clock.is_time() {
        ["slower", "slower", "faster"]
    } else {
        [
            "more instructions",
            "as many instructions",
            "fewer instructions",
        ]
    };
    let inverse = Interval {
        low: 1.0 / ratios.high,
        high: 1.0 / ratios.low,
    };
    if ratios.high >= 2.0 {
        format!("{} times {times_more}", span(ratios, three_digits))
    } else if ratios.high > 1.0 {
        format!("{}% {more}", span(ratios, |ratio| percent(ratio - 1.0)))
    } else if ratios.low > 0.5 || !clock.is_time() {
        format!(
            "{}% {less}",
            span(inverse, |factor| percent(1.0 - 1.0 / factor))
        )
    } else {
        format!("{} times {less}", span(inverse, three_digits))
    }
}

/// Fine enough to show a change of 1%.
pub fn ratio(value: f64) -> String {
    if (0.1..10.0).contains(&value) {
        format!("{value:.3}")
    } else {
        three_digits(value)
    }
}
