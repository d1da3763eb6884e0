//! Where the cost of one call goes, stack by stack.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// How a profile was taken.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profiler {
    /// Every instruction, by the lab's plugin.
    Counted,
    Sampled,
}

impl Profiler {
    /// The prefix of the note that marks a profiled row.
    pub const MARK: &str = "profiled";

    pub fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Sampled => "sampled",
        }
    }

    pub fn flag(self) -> String {
        format!("{} ({})", Self::MARK, self.name())
    }

    pub fn of_flag(flag: &str) -> Option<Self> {
        [Self::Counted, Self::Sampled]
            .into_iter()
            .find(|profiler| profiler.flag() == flag)
    }
}

/// The names of the stages. A file may hold others.
pub mod stage {
    pub const USER_SPACE: &str = "user space";
    pub const MADVISE: &str = "madvise";
    /// This stage includes the uverbs layer.
    pub const SYSTEM_CALL: &str = "system call";
    pub const PAGE_FAULTS: &str = "page faults";
    pub const PINNING: &str = "pinning";
    pub const ON_DEMAND: &str = "ODP";
    pub const SCATTER_LIST: &str = "scatter list";
    pub const DMA_MAPPING: &str = "DMA mapping";
    pub const DRIVER: &str = "driver";
    pub const UNPINNING: &str = "unpinning";
    pub const OTHER: &str = "other";
    pub const INTERRUPTS: &str = "interrupts";
    pub const OTHER_TASKS: &str = "other tasks";
    pub const OFF_CPU: &str = "off the CPU";

    /// In the order in which a registration passes through them. The stages that are not the call's own work come last.
    pub const ALL: [&str; 14] = [
        USER_SPACE,
        MADVISE,
        SYSTEM_CALL,
        PAGE_FAULTS,
        PINNING,
        ON_DEMAND,
        SCATTER_LIST,
        DMA_MAPPING,
        DRIVER,
        UNPINNING,
        OTHER,
        INTERRUPTS,
        OTHER_TASKS,
        OFF_CPU,
    ];

    /// The stage's index in [`ALL`]. Unknown stages come last.
    pub fn place(name: &str) -> usize {
        ALL.iter()
            .position(|&known| known == name)
            .unwrap_or(ALL.len())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackCost {
    /// Function names, outermost first, joined by `;`.
    pub stack: String,
    pub stage: String,
    /// The innermost function's own share of one call.
    pub ns: f64,
}

impl StackCost {
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.stack.split(';')
    }

    pub fn function(&self) -> &str {
        self.frames().next_back().unwrap_or_default()
    }

    pub fn is_off_cpu(&self) -> bool {
        self.stage == stage::OFF_CPU
    }
}

/// The costs of one call by stack. Each stack appears once, and those off the CPU come last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile(Vec<StackCost>);

impl Profile {
    pub fn stacks(&self) -> &[StackCost] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn on_cpu(&self) -> &[StackCost] {
        &self.0[..self.0.partition_point(|it| !it.is_off_cpu())]
    }

    pub fn off_cpu(&self) -> &[StackCost] {
        &self.0[self.on_cpu().len()..]
    }

    /// The mean of the profiles that are not empty.
    pub fn mean<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> Self {
        let profiles: Vec<_> = profiles.into_iter().filter(|it| !it.is_empty()).collect();
        let costs = profiles.iter().flat_map(|profile| &profile.0);
        costs
            .map(|cost| StackCost {
                ns: cost.ns / profiles.len() as f64,
                ..cost.clone()
            })
            .collect()
    }
}

/// Adds up the costs of equal stacks.
impl FromIterator<StackCost> for Profile {
    fn from_iter<T: IntoIterator<Item = StackCost>>(costs: T) -> Self {
        let mut sums = IndexMap::<_, f64>::new();
        for StackCost { stack, stage, ns } in costs {
            *sums.entry((stack, stage)).or_default() += ns;
        }
        let sums = sums.into_iter();
        let mut costs: Vec<_> = sums
            .map(|((stack, stage), ns)| StackCost { stack, stage, ns })
            .collect();
        costs.sort_by_key(StackCost::is_off_cpu);
        Self(costs)
    }
}
