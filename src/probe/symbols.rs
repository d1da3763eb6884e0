//! The names of the running kernel's functions.

use crate::model::{Error, Result};
use crate::sys::files;
use itertools::Itertools;
use std::cmp::Reverse;

/// The kernel's functions, sorted by address.
pub struct Symbols(Vec<(u64, String)>);

impl Symbols {
    pub fn of_this_kernel() -> Result<Self> {
        let text = files::text("/proc/kallsyms").ok_or_else(|| {
            Error::new("this kernel has no /proc/kallsyms to name its functions")
                .hint("use one built with CONFIG_KALLSYMS")
        })?;
        let symbols = Self::parse(&text);
        if symbols.0.is_empty() {
            return Err(
                Error::new("/proc/kallsyms hides the addresses of the kernel's functions").hint(
                    "as root, run: sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1",
                ),
            );
        }
        Ok(symbols)
    }

    fn parse(text: &str) -> Self {
        let mut functions = text
            .lines()
            .filter_map(|line| {
                let (address, kind, name) = line.split_whitespace().next_tuple()?;
                let address = u64::from_str_radix(address, 16).ok()?;
                // On arm64, names such as `$x` only mark where code begins.
                (address > 0 && "tTwW".contains(kind) && !name.starts_with('$'))
                    .then(|| (address, name.to_owned()))
            })
            .collect_vec();
        // Of several names for one address, the best comes last, and so is the one found.
        functions.sort_by_key(|(address, name)| (*address, Reverse((is_bound(name), name.len()))));
        Self(functions)
    }

    pub fn name(&self, address: u64) -> &str {
        let below = &self.0[..self.0.partition_point(|&(start, _)| start <= address)];
        below.last().map_or("[unknown]", |(_, name)| name)
    }
}

/// A section's bound, such as `__sched_text_start`, shares its address with a function.
fn is_bound(name: &str) -> bool {
    name.starts_with("__") && (name.contains("_text_") || name.contains("_thunk_start"))
}

#[test]
fn an_address_gets_the_name_of_the_function_around_it() {
    let symbols =
        Symbols::parse("30 t c\t[module]\n10 T a\n10 T __a\n18 t $x\n20 d data\n0 T hidden\nbad");
    assert_eq!(
        [5, 0x10, 0x2f, 0x30].map(|at| symbols.name(at)),
        ["[unknown]", "a", "a", "c"]
    );
}
