//! A chart's axis: where a value goes, and what the ticks say.

use crate::model::units;
use crate::model::{Clock, stats};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    /// A time or an instruction count, depending on the clock.
    Cost(Clock),
    /// Threads or regions: ticks at the values measured, 0 included.
    Count,
    Ratio,
    /// From 0 to 1. The units from here on have linear axes, and those above have logarithmic ones.
    Share,
    /// A call's or a round's number.
    Ordinal,
    Elapsed(Clock),
    /// Bytes or regions that are held at one time.
    HeldBytes,
    HeldCount,
    /// Seconds since 1970.
    Date,
}

pub struct Axis {
    unit: Unit,
    /// The two ends of the axis, as [`Unit::scale`] gives them.
    low: f64,
    high: f64,
    pub ticks: Vec<f64>,
    names: Vec<String>,
}

impl Unit {
    fn scale(self, value: f64) -> f64 {
        match self {
            Self::Share
            | Self::Ordinal
            | Self::Elapsed(_)
            | Self::HeldBytes
            | Self::HeldCount
            | Self::Date => value,
            Self::Count => value.max(0.5).ln(),
            _ => value.ln(),
        }
    }

    pub fn label(self, value: f64) -> String {
        let text = match self {
            Self::Date => return date(value),
            Self::Bytes | Self::HeldBytes => units::rough_size(value as u64),
            Self::Cost(clock) | Self::Elapsed(clock) if clock.is_time() => units::duration(value),
            Self::Cost(_) | Self::Elapsed(_) | Self::Count | Self::HeldCount | Self::Ordinal => {
                units::count(value)
            }
            Self::Share => format!("{:.1}%", value * 100.0),
            Self::Ratio => units::three_digits(value),
        };
        let (digits, unit) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        let digits = if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        };
        format!(
            "{digits}{unit}{}",
            if self == Self::Ratio { "×" } else { "" }
        )
    }
}

const DAY: f64 = 86_400.0;

fn date(seconds: f64) -> String {
    let form = if seconds % DAY == 0.0 {
        "%F"
    } else if seconds % 60.0 == 0.0 {
        "%R"
    } else {
        "%T"
    };
    jiff::Timestamp::from_second(seconds as i64)
        .map_or(String::new(), |time| time.strftime(form).to_string())
}

impl Axis {
    /// A horizontal axis. It has fewer ticks than a vertical one, because its labels stand side by side.
    pub fn across(unit: Unit, values: &[f64]) -> Self {
        let most_ticks = match unit {
            Unit::Date => 4,
            Unit::Bytes => 6,
            _ => 7,
        };
        Self::new(unit, values, most_ticks)
    }

    /// Names the values 1, 2 and so on, with as many ticks as there is room for. Without names the axis stays as it is.
    pub fn with_names(self, names: &[String]) -> Self {
        const CHARACTERS_ACROSS: usize = 52;
        let Some(longest) = names.iter().map(|name| name.chars().count().min(20)).max() else {
            return self;
        };
        let step = names.len().div_ceil(CHARACTERS_ACROSS / (longest + 2));
        let margin = (names.len() as f64 * 0.02).max(0.5);
        let places = (step.div_ceil(2)..=names.len()).step_by(step);
        Self {
            low: 1.0 - margin,
            high: names.len() as f64 + margin,
            ticks: places.map(|place| place as f64).collect(),
            names: names.into(),
            ..self
        }
    }

    pub fn up(unit: Unit, values: &[f64]) -> Self {
        Self::new(unit, values, 9)
    }

    fn new(unit: Unit, values: &[f64], most_ticks: usize) -> Self {
        let mut measured = stats::sorted(
            values
                .iter()
                .copied()
                .filter(|&value| unit.scale(value).is_finite()),
        );
        measured.dedup();
        let mut low = measured.first().copied().unwrap_or(1.0);
        let mut high = measured.last().copied().unwrap_or(1.0);
        match unit {
            Unit::Ratio => (low, high) = (low.min(0.9), high.max(1.1)),
            Unit::Share => (low, high) = (0.0, 1.0),
            Unit::Elapsed(_) | Unit::HeldBytes | Unit::HeldCount => {
                (low, high) = (0.0, high.max(1.0))
            }
            // An axis that spans less than a factor of two would make noise look like a trend.
            Unit::Cost(_) | Unit::Bytes if high < 2.0 * low => {
                (low, high) = (low / 1.5, high * 1.5)
            }
            _ => {}
        }
        let mut axis = Self {
            unit,
            low: unit.scale(low),
            high: unit.scale(high),
            ticks: Vec::new(),
            names: Vec::new(),
        };
        let padding = ((axis.high - axis.low) * 0.04).max(0.02);
        (axis.low, axis.high) = (axis.low - padding, axis.high + padding);
        let choices = axis.tick_choices(measured, high);
        axis.ticks = choices
            .into_iter()
            .find(|ticks| ticks.len() <= most_ticks && axis.keeps_apart(ticks, most_ticks))
            .unwrap_or_default();
        axis
    }

    fn keeps_apart(&self, ticks: &[f64], most_ticks: usize) -> bool {
        let mut gaps = ticks
            .windows(2)
            .map(|pair| self.place(pair[1]) - self.place(pair[0]));
        gaps.all(|gap| gap > 0.6 / most_ticks as f64)
    }

    /// From the finest set of ticks to the coarsest.
    fn tick_choices(&self, measured: Vec<f64>, high: f64) -> Vec<Vec<f64>> {
        match self.unit {
            Unit::Bytes => {
                let powers = [1, 2, 4, 5, 10]
                    .map(|step| self.visible((0..64).step_by(step).map(|power| 2f64.powi(power))));
                (measured.len() == 1)
                    .then_some(measured)
                    .into_iter()
                    .chain(powers)
                    .collect()
            }
            Unit::Date => {
                let seconds = [
                    1.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0, 21_600.0,
                ];
                let days = [
                    0.5, 1.0, 2.0, 4.0, 7.0, 14.0, 28.0, 56.0, 91.0, 182.0, 365.0, 730.0, 3650.0,
                ];
                let steps = seconds.into_iter().chain(days.map(|days| days * DAY));
                let multiples = |step: f64| {
                    (0..10).map(move |n| ((self.low / step).ceil() + f64::from(n)) * step)
                };
                steps.map(|step| self.visible(multiples(step))).collect()
            }
            Unit::Count => vec![measured, self.in_each_decade(&[1.0])],
            Unit::Share => vec![vec![0.0, 0.25, 0.5, 0.75, 1.0]],
            Unit::Ordinal if high <= 7.0 => vec![self.visible((1..=7).map(f64::from))],
            Unit::HeldCount if high <= 7.0 => vec![self.visible((0..=7).map(f64::from))],
            Unit::HeldBytes => {
                let steps =
                    [0.25, 0.5, 1.0].map(|step| (step * high.log2().floor().exp2()).max(1.0));
                steps
                    .map(|step| self.visible((0..10).map(|index| f64::from(index) * step)))
                    .into()
            }
            Unit::Elapsed(_) | Unit::HeldCount | Unit::Ordinal => {
                let steps =
                    [0.1, 0.2, 0.5, 1.0, 2.0].map(|step| step * 10f64.powf(high.log10().floor()));
                steps
                    .map(|step| self.visible((0..100).map(|index| f64::from(index) * step)))
                    .into()
            }
            Unit::Cost(_) | Unit::Ratio => {
                let fine = [
                    1.0, 1.1, 1.2, 1.3, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0,
                ];
                let sets = [
                    &fine[..],
                    &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
                    &[1.0, 2.0, 5.0],
                    &[1.0],
                ];
                let sparse = [2, 4].map(|step| {
                    self.in_each_decade(&[1.0])
                        .into_iter()
                        .step_by(step)
                        .collect()
                });
                sets.map(|steps| self.in_each_decade(steps))
                    .into_iter()
                    .chain(sparse)
                    .collect()
            }
        }
    }

    fn in_each_decade(&self, steps: &[f64]) -> Vec<f64> {
        self.visible(
            (-12..20).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power))),
        )
    }

    fn visible(&self, ticks: impl Iterator<Item = f64>) -> Vec<f64> {
        ticks
            .filter(|&tick| (0.0..=1.0).contains(&self.place(tick)))
            .collect()
    }

    /// From 0 at the low end to 1 at the high end.
    pub fn place(&self, value: f64) -> f64 {
        (self.unit.scale(value) - self.low) / (self.high - self.low)
    }

    pub fn label(&self, value: f64) -> String {
        let name = self.names.get((value as usize).wrapping_sub(1));
        name.cloned().unwrap_or_else(|| self.unit.label(value))
    }
}

#[test]
fn ticks_are_round_and_in_their_unit() {
    let labels = |unit, values: &[f64]| {
        let axis = Axis::across(unit, values);
        axis.ticks
            .iter()
            .map(|&tick| axis.label(tick))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        labels(Unit::Bytes, &[1.0, 2f64.powi(30)]),
        "1 B, 1 KiB, 1 MiB, 1 GiB"
    );
    assert_eq!(
        labels(Unit::Cost(Clock::Native), &[900.0, 2e6]),
        "1 µs, 10 µs, 100 µs, 1 ms"
    );
    assert_eq!(
        labels(Unit::Cost(Clock::Counted), &[900.0, 2e6]),
        "1k, 10k, 100k, 1M"
    );
    assert_eq!(labels(Unit::Count, &[0.0, 10.0, 1000.0]), "0, 10, 1k");
    assert_eq!(
        labels(Unit::HeldBytes, &[5e6, 7e6]),
        "0 B, 1 MiB, 2 MiB, 3 MiB, 4 MiB, 5 MiB, 6 MiB"
    );
    assert_eq!(
        labels(Unit::HeldCount, &[90.0, 100.0]),
        "0, 20, 40, 60, 80, 100"
    );
}
