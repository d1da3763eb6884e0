//! Cost as a fixed part plus a part per byte.
//!
//! Sizes span nine orders of magnitude, so what is minimised is the relative error. Plain least
//! squares would fit the largest size and ignore the rest.

use crate::model::Row;
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Below a page, cost does not depend on size.
pub const SMALLEST: u64 = 4096;
/// A line whose relative error is at most this is not split in two.
const GOOD_ENOUGH: f64 = 0.05;

/// Sizes, rising, each with its cost.
pub type Points = [(u64, f64)];

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Segment {
    pub from_bytes: u64,
    pub fixed_ns: f64,
    pub per_byte_ns: f64,
}

#[derive(Debug, Serialize)]
pub struct Fit {
    pub segments: Vec<Segment>,
    /// The largest relative error among the sizes fitted.
    pub max_error: f64,
    /// The largest relative error at every second size, after fitting only the sizes in between.
    pub holdout_error: Option<f64>,
    pub largest_bytes: u64,
    pub smallest_bytes: u64,
    /// Whether the sizes are enough to show how well a line fits: three, which span a factor of four.
    #[serde(skip)]
    pub is_tested: bool,
    #[serde(skip)]
    measured: BTreeMap<u64, f64>,
}

/// One cost for each size. Of several offsets, the smallest is used.
pub fn by_size<'a>(rows: impl Iterator<Item = &'a Row>) -> BTreeMap<u64, f64> {
    let rows = rows.sorted_by_key(|row| Reverse(row.cell.offset));
    rows.filter_map(|row| Some((row.cell.size, row.typical()?)))
        .collect()
}

fn predict(segments: &[Segment], size: u64) -> f64 {
    let segment = segments
        .iter()
        .rfind(|segment| segment.from_bytes <= size)
        .unwrap_or(&segments[0]);
    segment.fixed_ns + segment.per_byte_ns * size as f64
}

fn errors<'a>(segments: &'a [Segment], points: &'a Points) -> impl Iterator<Item = f64> {
    points
        .iter()
        .map(|&(size, ns)| (predict(segments, size) / ns - 1.0).abs())
}

fn max_error(segments: &[Segment], points: &Points) -> f64 {
    errors(segments, points).fold(0.0, f64::max)
}

/// The choice with the least squared error. `choices` is not empty.
fn best(choices: impl Iterator<Item = Vec<Segment>>, points: &Points) -> Vec<Segment> {
    let scored = choices.map(|segments| {
        (
            errors(&segments, points)
                .map(|error| error * error)
                .sum::<f64>(),
            segments,
        )
    });
    scored
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, segments)| segments)
        .unwrap_or_default()
}

/// The best line with neither part negative.
fn line(points: &Points) -> Segment {
    // Dividing each equation by its cost makes the error relative: fixed * u + slope * v = 1.
    let (mut uu, mut uv, mut vv, mut u, mut v) = (0.0, 0.0, 0.0, 0.0, 0.0);
    for &(size, ns) in points {
        let (this_u, this_v) = (1.0 / ns, size as f64 / ns);
        uu += this_u * this_u;
        uv += this_u * this_v;
        vv += this_v * this_v;
        u += this_u;
        v += this_v;
    }
    let determinant = uu * vv - uv * uv;
    let free = (
        (u * vv - v * uv) / determinant,
        (v * uu - u * uv) / determinant,
    );
    let choices = [free, (u / uu, 0.0), (0.0, v / vv)]
        .into_iter()
        .filter(|&(fixed, slope)| fixed >= 0.0 && slope >= 0.0);
    let choices = choices.map(|(fixed_ns, per_byte_ns)| {
        vec![Segment {
            from_bytes: 0,
            fixed_ns,
            per_byte_ns,
        }]
    });
    best(choices, points).pop().unwrap_or(Segment {
        from_bytes: 0,
        fixed_ns: 0.0,
        per_byte_ns: 0.0,
    })
}

fn segments(points: &Points, may_split: bool) -> Vec<Segment> {
    let one = vec![line(points)];
    if !may_split || points.len() < 6 || max_error(&one, points) <= GOOD_ENOUGH {
        return one;
    }
    let two = best((3..=points.len() - 3).map(|at| split(points, at)), points);
    if max_error(&two, points) < 0.75 * max_error(&one, points) {
        two
    } else {
        one
    }
}

/// A line for the points before `at`, and one for the rest.
fn split(points: &Points, at: usize) -> Vec<Segment> {
    let (lower, upper) = (line(&points[..at]), line(&points[at..]));
    let [below, above] = [points[at - 1], points[at]].map(|(size, _)| size as f64);
    // The segments change where their lines cross, if that lies between the two sizes.
    let crossing = (upper.fixed_ns - lower.fixed_ns) / (lower.per_byte_ns - upper.per_byte_ns);
    let from = if below + 1.0 < crossing && crossing < above {
        crossing
    } else {
        (below * above).sqrt().ceil()
    };
    vec![
        lower,
        Segment {
            from_bytes: from as u64,
            ..upper
        },
    ]
}

impl Fit {
    /// Only small sizes show the fixed cost. If only large sizes were fitted, the intercept is just the fit's error.
    pub fn knows_the_fixed_cost(&self) -> bool {
        self.reaches_down_to(16 << 10)
    }

    /// Whether the fit can be used at `size`. It cannot below its own sizes, except within one page, where all sizes cost
    /// the same.
    pub fn reaches_down_to(&self, size: u64) -> bool {
        self.smallest_bytes <= size.max(4096)
    }

    /// None if no row has a figure.
    pub fn of_rows<'a>(rows: impl Iterator<Item = &'a Row>, may_split: bool) -> Option<Self> {
        Self::of(&by_size(rows).into_iter().collect_vec(), may_split)
    }

    /// One size gives a cost in proportion to the size or, within a page, a fixed cost.
    fn of(points: &Points, may_split: bool) -> Option<Self> {
        let &(largest_bytes, largest_ns) = points.last()?;
        let measured = points.iter().copied().collect();
        let points =
            &points[points.partition_point(|&(size, _)| size < SMALLEST.min(largest_bytes))..];
        let alternate = |skip| {
            points
                .iter()
                .copied()
                .skip(skip)
                .step_by(2)
                .collect::<Vec<_>>()
        };
        let holdout_error = (points.len() >= 5)
            .then(|| max_error(&segments(&alternate(0), may_split), &alternate(1)));
        let only = |fixed_ns, per_byte_ns| {
            vec![Segment {
                from_bytes: 0,
                fixed_ns,
                per_byte_ns,
            }]
        };
        let segments = match points {
            [_] if largest_bytes <= SMALLEST => only(largest_ns, 0.0),
            [_] => only(0.0, largest_ns / largest_bytes as f64),
            _ => segments(points, may_split),
        };
        Some(Self {
            smallest_bytes: points[0].0,
            is_tested: points.len() >= 3 && largest_bytes / 4 >= points[0].0,
            max_error: max_error(&segments, points),
            segments,
            holdout_error,
            largest_bytes,
            measured,
        })
    }

    /// The measured cost of this size, or else the fitted one.
    pub fn predict(&self, size: u64) -> f64 {
        let measured = self.measured.get(&size).copied();
        measured.unwrap_or_else(|| predict(&self.segments, size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn sweep(cost: impl Fn(f64) -> f64) -> Vec<(u64, f64)> {
        (0..=30)
            .map(|power| (1 << power, cost(2f64.powi(power))))
            .collect()
    }

    #[test]
    fn a_change_of_slope_gives_two_segments() {
        let fit = Fit::of(
            &sweep(|size| 2000.0 + size * if size > 5e6 { 0.3 } else { 0.1 }),
            true,
        )
        .unwrap();
        assert!(fit.segments.len() == 2 && fit.max_error < 1e-6);
        assert!((4 << 20..8 << 20).contains(&fit.segments[1].from_bytes));
        assert!(
            !Fit::of(&[(1, 5.0), (4096, 5.0), (8192, 6.0)], true)
                .unwrap()
                .is_tested
        );
        assert_eq!(Fit::of(&[(8192, 6.0)], true).unwrap().predict(16_384), 12.0);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_noisy_line_is_recovered(fixed in 500.0..1e5f64, slope in 0.001..1.0f64, seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut points = sweep(|size| fixed + slope * size);
            points.iter_mut().for_each(|(_, ns)| *ns *= 0.99 + 0.02 * random.f64());
            let fit = Fit::of(&points, true).unwrap();
            prop_assert!(fit.segments.len() == 1 && fit.holdout_error.unwrap() < 0.03);
            prop_assert!((fit.segments[0].per_byte_ns / slope - 1.0).abs() < 0.03);
        }
    }
}
