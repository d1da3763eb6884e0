//! Each host of a cluster against its own earlier runs. This module pairs the hosts, and `compare` judges each pair.

use crate::analysis::gate::compare::{Comparison, PartRatio, compare};
use crate::analysis::gate::verdict::{Criteria, Verdict};
use crate::analysis::runs::{Difference, Hosts, PooledRuns, UPDATED_KEYS, caveat};
use crate::model::{Environment, Error, Result, group_by};
use itertools::Itertools;

/// Hosts are read and judged on at most this many threads, because others share a login node.
const MOST_THREADS: usize = 8;

/// From the least to the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outcome {
    /// Only NEW has the host.
    New,
    Passed,
    TooNoisy,
    /// Its runs cannot be read, or cannot be compared.
    NotJudged,
    /// Only BASE has the host.
    Missing,
    Regression,
}

/// What is kept of one host. `T` is what the caller made of its runs.
pub struct Host<T> {
    pub name: String,
    pub outcome: Outcome,
    /// Why it was not judged.
    pub error: Option<Error>,
    pub worst: Option<PartRatio>,
    /// The geometric mean of all its ratios.
    pub overall: Option<f64>,
    pub changes: Vec<Difference>,
    /// The device, kernel and clock in BASE and in NEW.
    pub sources: [Option<String>; 2],
    pub caveat: Option<String>,
    /// Whether NEW's runs must be replaced, because no further run can make them pass.
    pub is_spoilt: bool,
    pub described: T,
    /// NEW's record, if the host was judged.
    environment: Environment,
}

/// Hosts on which a key stayed as it was, while others got a new value.
pub struct MissedUpdate {
    pub key: String,
    pub value: String,
    pub hosts: Vec<String>,
    /// On how many hosts the key changed.
    pub updated: usize,
}

pub struct Cluster<'a, T> {
    pub base: &'a Hosts,
    pub new: &'a Hosts,
    pub criteria: &'a Criteria,
    /// The most urgent outcome first, and of those the highest ratio.
    pub hosts: Vec<Host<T>>,
}

/// One host's runs in BASE and in NEW, and their comparison if it has both.
pub struct Pairing<'a> {
    pub name: &'a str,
    pub sides: [Option<&'a PooledRuns>; 2],
    pub comparison: Option<&'a Comparison<'a>>,
}

impl<'a, T: Send> Cluster<'a, T> {
    /// `describe` sees each host's runs, which are not kept.
    pub fn of(
        base: &'a Hosts,
        new: &'a Hosts,
        criteria: &'a Criteria,
        describe: impl Fn(Pairing) -> T + Sync,
    ) -> Result<Self> {
        let names = base.names().chain(new.names());
        if names.clone().all_unique() {
            let [in_base, in_new] = [base, new].map(|side| {
                let names = side.names().map(|name| Environment::or_unset(name));
                names.take(3).join(", ")
            });
            return Err(Error::new(
                "no host has the same name in BASE and NEW, so none can be compared with itself",
            )
            .hint(format!("BASE's first hosts are {in_base}; NEW's are {in_new}"))
            .hint("mrbench fleet BASE NEW ranks all the hosts together; or name one host's folder on each side"));
        }
        let names = names.unique().collect_vec();
        let judge = |name: &&String| {
            Host::of(
                name,
                &[base, new].map(|side| side.read(name)),
                criteria,
                &describe,
            )
        };
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS);
        let mut hosts = std::thread::scope(|scope| {
            let shares = names.chunks(names.len().div_ceil(threads));
            let workers = shares
                .map(|share| scope.spawn(|| share.iter().map(judge).collect_vec()))
                .collect_vec();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("judging does not panic"))
                .collect_vec()
        });
        let ratio = |host: &Host<T>| host.worst.as_ref().map_or(0.0, |it| it.ratio);
        hosts.sort_by(|a, b| {
            b.outcome
                .cmp(&a.outcome)
                .then(ratio(b).total_cmp(&ratio(a)))
        });
        let cluster = Self {
            base,
            new,
            criteria,
            hosts,
        };
        let mut errors = cluster.hosts.iter().filter_map(|host| host.error.clone());
        match errors.next().filter(|_| cluster.judged().next().is_none()) {
            Some(error) => Err(error),
            None => Ok(cluster),
        }
    }

    pub fn judged(&self) -> impl Iterator<Item = &Host<T>> + Clone {
        let judged = [Outcome::Passed, Outcome::TooNoisy, Outcome::Regression];
        let all = self.hosts.iter();
        all.filter(move |host| judged.contains(&host.outcome))
    }

    /// `None` for a new host.
    pub fn verdict_of(&self, host: &Host<T>) -> Option<Verdict> {
        match host.outcome {
            Outcome::New => None,
            Outcome::Passed => Some(Verdict::NoRegression),
            Outcome::NotJudged if self.criteria.strict => Some(Verdict::Regression),
            Outcome::TooNoisy | Outcome::NotJudged => Some(Verdict::TooNoisy),
            Outcome::Missing | Outcome::Regression => Some(Verdict::Regression),
        }
    }

    pub fn verdict(&self) -> Verdict {
        let all = self.hosts.iter().filter_map(|host| self.verdict_of(host));
        all.fold(Verdict::NoRegression, Verdict::max)
    }

    /// The hosts that should be measured again.
    pub fn in_doubt(&self) -> impl Iterator<Item = &Host<T>> {
        let all = self.hosts.iter();
        all.filter(|host| [Outcome::TooNoisy, Outcome::NotJudged].contains(&host.outcome))
    }

    /// The update is any change of the kernel, driver, firmware or library, and any other change that most hosts have.
    pub fn missed_updates(&self) -> Vec<MissedUpdate> {
        let count = self.judged().count();
        let changes = self.judged().flat_map(|host| &host.changes);
        let updates = group_by(changes, |it| &it.key)
            .into_iter()
            .filter(|(key, changes)| {
                UPDATED_KEYS.contains(&key.as_str()) || 2 * changes.len() > count
            });
        let missed = updates.flat_map(|(key, changes)| {
            let values = changes.iter().map(|it| &*it.values[1]).counts();
            let value = |host: &Host<T>| host.environment.get(key).unwrap_or_default().to_owned();
            let left = self
                .judged()
                .filter(|host| !values.contains_key(&*value(host)));
            let left = group_by(left, |host| value(host)).into_iter();
            left.map(move |(value, hosts)| MissedUpdate {
                key: key.clone(),
                value,
                hosts: hosts.iter().map(|host| host.name.clone()).collect(),
                updated: changes.len(),
            })
        });
        // A new kernel changes several keys at once.
        missed.unique_by(|it| it.hosts.clone()).collect()
    }
}

impl<T> Host<T> {
    fn of(
        name: &str,
        read: &[Option<Result<PooledRuns>>; 2],
        criteria: &Criteria,
        describe: impl Fn(Pairing) -> T,
    ) -> Self {
        let sides = read.each_ref().map(|side| side.as_ref()?.as_ref().ok());
        let compared = sides[0]
            .zip(sides[1])
            .map(|(base, new)| compare(base, new, criteria));
        let unread = read.iter().flatten().find_map(|side| side.as_ref().err());
        let error = unread.or(compared.as_ref().and_then(|it| it.as_ref().err()));
        let found = compared.as_ref().and_then(|it| it.as_ref().ok());
        Self {
            name: name.into(),
            outcome: match (read, found.map(|it| it.verdict)) {
                ([None, _], _) => Outcome::New,
                ([_, None], _) => Outcome::Missing,
                (_, None) => Outcome::NotJudged,
                (_, Some(Verdict::NoRegression)) => Outcome::Passed,
                (_, Some(Verdict::TooNoisy)) => Outcome::TooNoisy,
                (_, Some(Verdict::Regression)) => Outcome::Regression,
            },
            error: error.cloned(),
            worst: found.and_then(Comparison::worst_part),
            overall: found.and_then(Comparison::overall),
            changes: found
                .and_then(|it| it.differences.clone())
                .unwrap_or_default(),
            sources: sides.map(|side| Some(side?.run.provenance())),
            caveat: sides.iter().flatten().find_map(|side| caveat(&side.run)),
            is_spoilt: found.is_none_or(|it| it.may_be_cut_short() || it.is_unlike),
            environment: found
                .map(|it| it.new.run.environment.clone())
                .unwrap_or_default(),
            described: describe(Pairing {
                name,
                sides,
                comparison: found,
            }),
        }
    }
}
