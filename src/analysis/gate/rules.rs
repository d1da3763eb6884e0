//! Tests of the rules by which ratios are judged, each on the few rows that show it.

use super::pairing::pair_up;
use super::ratios::{Judged, judge};
use super::verdict::{Change, Criteria};
use crate::model::{Cell, Clock, Note, RoundMedian, Row, Run, Stats, stats};
use Change::{Cheaper, Slower, Unsettled, Unsure};

const SAME: Change = Change::None;

/// A row for each cost, at neighbouring sizes of one band. Round `i` is `rounds[i]` times that.
fn run(costs: &[f64], rounds: &[f64]) -> Run {
    let rows = costs.iter().zip(13..).map(|(cost, power)| {
        let medians = rounds.iter().zip(1..).map(|(factor, round)| RoundMedian {
            round,
            ns: 1000.0 * cost * factor,
            pacing_ns: None,
        });
        let round_medians: Vec<_> = medians.collect();
        Row {
            cell: Cell {
                size: 1 << power,
                ..Cell::default()
            },
            clock: Clock::Native,
            stats: Stats {
                median: stats::median(round_medians.iter().map(|it| it.ns)),
                ..Stats::default()
            },
            round_medians,
            ..Row::default()
        }
    });
    Run {
        rows: rows.collect(),
        ..Run::default()
    }
}

/// Factors that lie evenly within `scatter` of 1.
fn even(rounds: u32, scatter: f64) -> Vec<f64> {
    let step = 2.0 * scatter / f64::from(rounds);
    (0..rounds)
        .map(|i| 1.0 - scatter + step * (f64::from(i) + 0.5))
        .collect()
}

/// Gives each round the pacing time of this host speed.
fn paced(mut run: Run, speeds: &[f64]) -> Run {
    for row in &mut run.rows {
        for (median, speed) in row.round_medians.iter_mut().zip(speeds) {
            median.pacing_ns = Some(*speed);
        }
    }
    run.control.insert(Run::PACING_LOOP.into(), speeds.into());
    run
}

fn counted(mut run: Run) -> Run {
    run.rows
        .iter_mut()
        .for_each(|row| row.clock = Clock::Counted);
    run
}

fn criteria() -> Criteria {
    Criteria::new(5.0, None)
}

fn judged(base: &Run, new: &Run) -> Judged {
    judge(base, new, pair_up(base, new, &[]).pairs, &criteria())
}

fn changes(base: &Run, new: &Run) -> Vec<Change> {
    judged(base, new)
        .cells
        .iter()
        .map(|cell| cell.change)
        .collect()
}

fn changes_by(ratios: &[f64], rounds: &[f64]) -> Vec<Change> {
    changes(&run(&vec![1.0; ratios.len()], rounds), &run(ratios, rounds))
}

#[test]
fn a_significant_change_is_past_the_threshold_and_clear_of_the_scatter() {
    assert_eq!(
        changes_by(&[1.1, 1.03, 0.9], &even(10, 0.01)),
        [Slower, SAME, Cheaper]
    );
    assert_ne!(changes_by(&[1.1], &even(10, 0.3)), [Slower]);
}

#[test]
fn no_change_needs_an_interval_that_shows_it() {
    assert_eq!(
        changes_by(&[0.68, 1.0, 1.19], &even(10, 0.6)),
        [Unsettled; 3]
    );
    assert_eq!(changes_by(&[1.0], &[1.0]), [Unsettled]);
}

#[test]
fn drift_raises_the_bar_and_a_faster_host_widens_the_worst_case() {
    let rounds = even(10, 0.01);
    let base = paced(run(&[1.0, 1.0], &rounds), &[1.0; 10]);
    assert_eq!(
        changes(&base, &paced(run(&[1.2, 1.4], &rounds), &[1.2; 10])),
        [Unsure, Slower]
    );
    let faster = judged(&base, &paced(run(&[0.9, 0.9], &rounds), &[0.65; 10]));
    assert!(faster.bands[0].estimate.worst_case() > 1.38);
    assert!(faster.drifted_too_far(&criteria()));
}

#[test]
fn a_band_is_judged_on_the_rounds_that_met_the_same_host() {
    let mostly_fast = [[1.0; 8].as_slice(), &[1.4; 6]].concat();
    let base = paced(run(&[1.0, 1.0], &mostly_fast), &mostly_fast);
    let band = |cost| {
        let new = paced(run(&[cost, cost], &[1.4; 14]), &[1.4; 14]);
        judged(&base, &new).bands[0].change
    };
    assert_eq!([band(1.0), band(1.1)], [SAME, Slower]);
}

#[test]
fn a_wide_interval_is_a_blind_spot() {
    let blind = |scatter| {
        let run = run(&[1.0], &even(10, scatter));
        judged(&run, &run).blind_spots(&criteria()).len()
    };
    assert_eq!([blind(0.1), blind(0.4)], [0, 1]);
}

#[test]
fn a_few_cells_with_six_rounds_can_still_be_called() {
    let sweep = |largest| {
        let mut sweep = run(&[1.0; 45], &even(10, 0.01));
        let mut row = run(&[largest], &even(6, 0.01)).rows.remove(0);
        row.cell.size = 1 << 60;
        sweep.rows.push(row);
        sweep
    };
    assert_eq!(changes(&sweep(1.0), &sweep(1.1))[45], Slower);
}

#[test]
fn a_gross_change_needs_a_neighbour_or_to_be_threefold() {
    assert_eq!(changes_by(&[2.1, 2.1], &[1.0]), [Slower; 2]);
    assert_eq!(changes_by(&[2.1], &[1.0]), [Slower]);
    assert_eq!(changes_by(&[2.1, 1.0], &[1.0])[0], Unsure);
    assert_eq!(changes_by(&[3.1, 1.0], &[1.0])[0], Slower);
    let coarse = Run {
        resolution_ns: 1000.0,
        ..run(&[2.1], &[1.0])
    };
    assert_eq!(changes(&run(&[1.0], &[1.0]), &coarse), [Unsure]);
}

#[test]
fn rounds_in_turns_are_judged_pair_by_pair() {
    let rounds = even(12, 0.3);
    let [mut base, mut new] = [run(&[1.0], &rounds), run(&[1.07], &rounds)];
    assert_eq!(changes(&base, &new), [Unsettled]);
    for run in [&mut base, &mut new] {
        run.facts.pairing = Some("p1".into());
    }
    assert_eq!(changes(&base, &new), [Slower]);
}

#[test]
fn one_boots_count_needs_a_neighbour() {
    let boot = |costs: &[f64]| counted(run(costs, &[1.0]));
    assert_eq!(
        changes(
            &boot(&[1.0; 7]),
            &boot(&[1.06, 1.06, 1.04, 1.45, 1.0, 0.9, 1.0])
        ),
        [Slower, Slower, SAME, Unsure, SAME, Unsettled, SAME]
    );
}

#[test]
fn two_boots_must_agree_and_of_three_one_is_outvoted() {
    let change = |boots: &[f64]| {
        changes(
            &counted(run(&[1.0], &[1.0; 2])),
            &counted(run(&[1.0], boots)),
        )[0]
    };
    assert_eq!(change(&[1.45, 1.44]), Slower);
    assert_eq!(change(&[1.45, 1.0]), Unsure);
    assert_eq!(change(&[1.45, 1.0, 1.0]), SAME);
}

#[test]
fn counts_of_different_kernel_states_settle_nothing() {
    let usual = counted(run(&[1.0], &[1.0; 2]));
    let mut odd = usual.clone();
    odd.rows[0].notes.push(Note::State("odd".into()));
    assert_eq!(
        [
            changes(&usual, &odd),
            changes(&odd, &usual),
            changes(&odd, &odd)
        ],
        [[Unsure], [Unsure], [SAME]]
    );
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_slow_down_of_twice_the_limit_never_goes_unremarked(seed: u64, scatter in 0.0..0.3, rounds in 6..20usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || (0..rounds).map(|_| 1.0 + scatter * (random.f64() - 0.5)).collect::<Vec<_>>();
        let judged = judged(&run(&[1.0], &noise()), &run(&[1.3], &noise()));
        assert!(judged.bands[0].change >= Unsure || !judged.blind_spots(&criteria()).is_empty());
    }
}
