//! The ranking of `startup`'s recipes, as a bar each.

use crate::analysis::PooledRuns;
use crate::analysis::cost::startup::{Ranking, Recipe};
use crate::model::stage;
use crate::render::chart::{Bar, Chart, Part};
use crate::render::sources::sources;
use crate::render::startup::{caption, figure, in_words};

/// None unless the run has recipes.
pub fn chart(side: &PooledRuns) -> Option<Chart> {
    let ranking = Ranking::of(&side.run)?;
    let bar = |recipe: &Recipe| {
        let is_best = ranking
            .best()
            .is_some_and(|best| std::ptr::eq(best, recipe));
        let remarks = [
            (recipe.present, ", now"),
            (is_best, ", best"),
            (recipe.limit.is_some(), ", exceeds a limit"),
            (recipe.pays_later, ", faults come later"),
        ];
        let remarks = remarks.iter().filter(|(applies, _)| *applies);
        let parts = [
            (stage::PAGE_FAULTS, stage::PAGE_FAULTS, recipe.fault_share),
            ("registering", stage::PINNING, recipe.registration_share),
            (
                "the rest",
                stage::OTHER,
                1.0 - recipe.fault_share - recipe.registration_share,
            ),
        ];
        Bar {
            label: in_words(recipe),
            parts: parts
                .map(|(name, like, share)| Part {
                    name: name.into(),
                    colour: stage::place(like),
                    value: recipe.ns * share.max(0.0),
                })
                .into(),
            figure: remarks.fold(
                figure(recipe.ns, recipe, side.clock()),
                |text, (_, remark)| text + remark,
            ),
        }
    };
    Some(Chart {
        title: caption(&ranking).trim_end_matches(':').into(),
        subtitles: sources(&[side], ["", ""], |_| Vec::new()),
        panels: Vec::new(),
        bars: vec![ranking.recipes.iter().map(bar).collect()],
    })
}
