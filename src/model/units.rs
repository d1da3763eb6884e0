//! Sizes and times as people type and read them.

use super::error::{Error, Result};
use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Half of the x86-64 user address space.
pub const MAX_SIZE: u64 = 64 << 40;
const MAX_SIZES: usize = 1024;
const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// A byte count, possibly zero: `3000`, `0x1000`, `4K`, `4kb`, `1.5GiB`.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let unreadable = || {
        Error::new(format!("'{text}' is not a size"))
            .hint("write bytes, or a number with K, M, G or T (powers of 1024): 3000, 4K, 1.5GiB")
    };
    let too_large = || Error::new(format!("'{text}' is over the limit of {}", size(MAX_SIZE)));
    let bytes = if let Some(hex) = lower.strip_prefix("0x") {
        u128::from_str_radix(hex, 16).map_err(|_| unreadable())?
    } else {
        let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let shift = match &lower[digits.len()..] {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return Err(unreadable()),
        };
        let digits = digits.trim_end();
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let all = format!("{whole}{fraction}");
        if all.is_empty() || fraction.len() > 12 || !all.bytes().all(|b| b.is_ascii_digit()) {
            return Err(unreadable());
        }
        let scaled = u128::from(all.parse::<u64>().map_err(|_| too_large())?) << shift;
        let divisor = 10u128.pow(fraction.len() as u32);
        if scaled % divisor != 0 {
            return Err(
                Error::new(format!("'{text}' is not a whole number of bytes")).hint(format!(
                    "the size just above it is {}",
                    scaled / divisor + 1
                )),
            );
        }
        scaled / divisor
    };
    u64::try_from(bytes)
        .ok()
        .filter(|&bytes| bytes <= MAX_SIZE)
        .ok_or_else(too_large)
}

pub fn parse_size(text: &str) -> Result<u64> {
    match parse_bytes(text)? {
        0 => Err(Error::new("a size must be at least 1 byte")),
        bytes => Ok(bytes),
    }
}

/// Distinct sizes in rising order.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<u64>);

/// `4K..1M`, or one size.
pub fn parse_size_range(text: &str) -> Result<std::ops::RangeInclusive<u64>> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let range = Some(parse_size(low)?..=parse_size(high)?).filter(|it| !it.is_empty());
    range.ok_or_else(|| {
        Error::new(format!("the range '{text}' runs backwards"))
            .hint("put the smaller size first, as in 1..1G")
    })
}

/// A comma-separated list of sizes and doubling ranges: `1..1G`, `4K,3000,1M..4M`.
pub fn parse_sizes(text: &str) -> Result<Sizes> {
    let mut sizes = std::collections::BTreeSet::new();
    for item in text.split(',') {
        let (low, high) = parse_size_range(item)?.into_inner();
        sizes.extend(std::iter::successors(Some(low), |s| Some(s * 2)).take_while(|&s| s <= high));
        if sizes.len() > MAX_SIZES {
            return Err(Error::new(format!("a run takes at most {MAX_SIZES} sizes"))
                .hint("use a doubling range such as 1..1G, or several runs"));
        }
    }
    Ok(Sizes(sizes.into_iter().collect()))
}

/// Seconds, or a number with a unit such as `ms`, `s`, `m` or `h`.
pub fn parse_seconds(text: &str) -> Result<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = Some(&text[number.len()..])
        .filter(|unit| !unit.is_empty())
        .unwrap_or("s");
    let unit = format!("1{unit}").parse::<jiff::SignedDuration>().ok();
    let seconds = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(unit)
        .map(|(number, unit)| number * unit.as_secs_f64());
    match seconds {
        Some(seconds @ 0.001..=8.64e6) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(
            Error::new(format!("'{text}' is not a time from 1 ms to 100 days"))
                .hint("write 30, 500ms, 5m or 2h"),
        ),
    }
}

/// An exact size, so that two sizes never share a name: `4 KiB`, `1.5 GiB`, `3000 B`.
pub fn size(bytes: u64) -> String {
    let fits =
        |&power: &usize| bytes >> (10 * power) > 0 && bytes.is_multiple_of(1 << (10 * power - 2));
    let power = (1..UNITS.len()).rev().find(fits).unwrap_or(0);
    match power {
        0 => format!("{bytes} B"),
        _ => format!(
            "{} {}",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            UNITS[power]
        ),
    }
}

/// An exact size as one word, as it would be typed: `4KiB`.
pub fn compact_size(bytes: u64) -> String {
    size(bytes).replace(' ', "")
}

pub fn size_range(low: u64, high: u64) -> String {
    if low == high {
        size(low)
    } else {
        format!("{} to {}", size(low), size(high))
    }
}

/// A size with three significant digits, for amounts that the user did not type.
pub fn rough_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let unit = 1u64 << (10 * power);
    if bytes.is_multiple_of(unit) {
        format!("{} {}", bytes / unit, UNITS[power])
    } else {
        format!(
            "{} {}",
            three_digits(bytes as f64 / unit as f64),
            UNITS[power]
        )
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        small => (2.0 - (small / 0.9995).log10().floor()).min(12.0) as usize,
    };
    format!("{value:.decimals$}")
}

/// Divides by 1,000 until the value fits one of `units`.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut step = 0;
    while value.abs() >= 999.5 && step + 1 < units.len() {
        value /= 1000.0;
        step += 1;
    }
    format!("{}{}", three_digits(value), units[step])
}

pub fn duration(ns: f64) -> String {
    scaled(ns, [" ns", " µs", " ms", " s"])
}

/// Every digit, as in `1,206,122`.
pub fn whole(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    let sign = if value <= -0.5 { "-" } else { "" };
    format!("{sign}{}", groups.collect::<Vec<_>>().join(","))
}

pub fn count(value: f64) -> String {
    scaled(value, ["", "k", "M", "G"])
}

/// As in "1 call" and "1,200 calls".
pub fn several(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        whole(count as f64),
        if count == 1 { "" } else { "s" }
    )
}

/// As in ` of 4 KiB`. It is empty for 0, which can mean that the size is not known.
pub fn of_size(bytes: u64) -> String {
    match bytes {
        0 => String::new(),
        bytes => format!(" of {}", rough_size(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spellings() {
        for text in [
            "4K", "4k", "4KB", "4kib", " 4 KiB ", "4096", "4096B", "0x1000", "4.0K",
        ] {
            assert_eq!(parse_size(text), Ok(4096), "{text}");
        }
        assert_eq!(parse_sizes("1..1G").unwrap().0.len(), 31);
        assert_eq!(
            parse_sizes("4K,3000,1.5GiB,4096").unwrap().0,
            [3000, 4096, 3 << 29]
        );
    }

    #[test]
    fn nonsense_names_its_cause() {
        let many = (1..=1_000_000)
            .map(|n| n.to_string())
            .collect::<Vec<_>>()
            .join(",");
        for (text, cause) in [
            ("0", "at least 1"),
            ("1G..1", "backwards"),
            ("99999999T", "64 TiB"),
            ("1.5", "whole number"),
            ("-1", "not a size"),
            ("4K,", "not a size"),
            (&many, "1024 sizes"),
        ] {
            assert!(
                parse_sizes(text).unwrap_err().to_string().contains(cause),
                "{cause}"
            );
        }
    }

    #[test]
    fn times() {
        for text in ["30", "30s", "30 s", ".5m", "3e4ms"] {
            assert_eq!(parse_seconds(text), Ok(Duration::from_secs(30)), "{text}");
        }
        for text in ["", "0", "-1s", "nan", "5 fortnights", "1e9h"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(duration(999.6), "1.00 µs");
        assert_eq!(duration(13_040_000.0), "13.0 ms");
        assert_eq!(duration(0.0123), "0.0123 ns");
        assert_eq!(three_digits(0.099_99), "0.100");
        assert_eq!(count(15_219.0), "15.2k");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_printed_size_reads_back(factor in 1..5000u64, shift in 0..33u32) {
            prop_assert_eq!(parse_size(&size(factor << shift)), Ok(factor << shift));
        }

        #[test]
        fn any_text_gives_valid_sizes_or_an_error(text in "[0-9kKgGtibxµ., -]{0,24}") {
            if let Ok(Sizes(sizes)) = parse_sizes(&text) {
                prop_assert!(sizes.is_sorted() && sizes.iter().all(|s| (1..=MAX_SIZE).contains(s)));
            }
        }
    }
}
