//! The searches for the largest region and the largest total. The caller supplies the registrations.

use crate::model::Error;

/// Why a registration did not happen.
#[derive(Debug)]
pub enum Stop {
    /// A limit was reached. `error` is shown if nothing at all could be registered.
    Limit {
        name: String,
        error: Error,
    },
    Fault(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

#[derive(Debug, Default)]
pub struct Reached {
    pub bytes: u64,
    pub regions: u64,
    /// The time to register all of it.
    pub ns: u64,
    /// None if the search got as far as it was allowed.
    pub stop: Option<Stop>,
}

/// Doubles until something stops it, then bisects to the page. `register` tries one size.
pub fn largest_region(
    most: u64,
    page: u64,
    mut register: impl FnMut(u64) -> Result<u64, Stop>,
) -> Reached {
    let mut best = Reached::default();
    let mut refused = None;
    loop {
        let size = match refused {
            None => (2 * best.bytes).max(page).min(most),
            Some(refused) => best.bytes.midpoint(refused) / page * page,
        };
        if size <= best.bytes {
            return best;
        }
        match register(size) {
            Ok(ns) => (best.bytes, best.regions, best.ns) = (size, 1, ns),
            Err(fault @ Stop::Fault(_)) => {
                return Reached {
                    stop: Some(fault),
                    ..best
                };
            }
            Err(limit) => (best.stop, refused) = (Some(limit), Some(size)),
        }
    }
}

/// Adds regions until something stops it, then fills what is left with ever smaller ones.
/// `add` registers one more of the given size, and keeps it.
pub fn largest_total(
    most: u64,
    mut chunk: u64,
    page: u64,
    mut add: impl FnMut(&Reached, u64) -> Result<u64, Stop>,
) -> Reached {
    let mut total = Reached::default();
    while total.bytes < most && total.stop.is_none() {
        let size = chunk.min(most - total.bytes);
        match add(&total, size) {
            Ok(ns) => {
                total.bytes += size;
                total.regions += 1;
                total.ns += ns;
            }
            Err(Stop::Limit { .. }) if size > page => chunk = (size / 2).next_multiple_of(page),
            Err(stop) => total.stop = Some(stop),
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn within(bytes: u64, limit: u64) -> Result<u64, Stop> {
        if bytes <= limit {
            Ok(1)
        } else {
            Err(Stop::Limit {
                name: "limit".into(),
                error: Error::new("refused"),
            })
        }
    }

    #[test]
    fn a_fault_ends_a_search_at_once() {
        let fault = |size| within(size, 2 * PAGE).map_err(|_| Stop::Fault(Error::new("fault")));
        let single = largest_region(1 << 30, PAGE, fault);
        assert!(matches!(
            single,
            Reached {
                bytes: 8192,
                stop: Some(Stop::Fault(_)),
                ..
            }
        ));
        let total = largest_total(1 << 30, 4 * PAGE, PAGE, |_, size| fault(size));
        assert!(matches!(
            total,
            Reached {
                bytes: 0,
                stop: Some(Stop::Fault(_)),
                ..
            }
        ));
    }

    #[test]
    fn a_limit_on_the_number_of_regions_is_found() {
        let total = largest_total(1 << 30, 8 * PAGE, PAGE, |so_far, _| {
            within(so_far.regions + 1, 5)
        });
        assert_eq!((total.regions, total.bytes, total.ns), (5, 40 * PAGE, 5));
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_find_a_limit_to_the_page(limit in 0..1u64 << 24, pages in 1..5000u64, chunk in 1..300u64) {
            let most = pages * PAGE;
            let single = largest_region(most, PAGE, |size| within(size, limit));
            let total = largest_total(most, chunk * PAGE, PAGE, |so_far, size| within(so_far.bytes + size, limit));
            for reached in [single, total] {
                assert_eq!(reached.bytes, most.min(limit / PAGE * PAGE));
                assert_eq!(reached.stop.is_some(), limit < most);
            }
        }
    }
}
