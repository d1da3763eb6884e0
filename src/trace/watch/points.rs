//! Which of the kernel's functions are probed.

use crate::model::{Context, Error, Result};
use crate::sys::{files, host};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};

/// What a program asked the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Reg,
    RegEx,
    RegDmabuf,
    Rereg,
    Dereg,
}

/// A driver's operation. Each has the same arguments in every driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Reg,
    RegDmabuf,
    Rereg,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    Enter(Verb),
    Leave(Verb),
    EnterDriver(Operation),
    LeaveDriver,
    /// irdma has registered one of its queues, which gets no key.
    LeaveWithoutKey,
    /// The last descriptor of an open device is closed.
    Close,
    /// `munmap`, `brk`, `mremap` or a fixed `mmap` removes a range.
    Unmap,
    /// `madvise` discards the pages of a range.
    Discard,
}

pub struct Probe {
    pub function: String,
    /// `None` if the function is built into the kernel.
    pub module: Option<String>,
    pub point: Point,
}

/// The start of each driver's function names, as in Linux 6.1 to 7.3. hfi1 and qib use `rvt`.
const DRIVERS: &str = "bnxt_re c4iw efa erdma hns_roce ionic irdma mana_ib mlx4_ib mlx5_ib mthca \
                       ocrdma pvrdma qedr rvt rxe siw usnic_ib";
const OPERATIONS: [(&str, Operation); 3] = [
    ("reg_user_mr", Operation::Reg),
    ("reg_user_mr_dmabuf", Operation::RegDmabuf),
    ("rereg_user_mr", Operation::Rereg),
];

/// Each handler is probed only if some driver has the operation that it calls.
const HANDLERS: [(&str, Verb, Operation); 5] = [
    ("ib_uverbs_reg_mr", Verb::Reg, Operation::Reg),
    ("ib_dereg_mr_user", Verb::Dereg, Operation::Reg),
    (
        "ib_uverbs_handler_UVERBS_METHOD_REG_MR",
        Verb::RegEx,
        Operation::Reg,
    ),
    (
        "ib_uverbs_handler_UVERBS_METHOD_REG_DMABUF_MR",
        Verb::RegDmabuf,
        Operation::RegDmabuf,
    ),
    ("ib_uverbs_rereg_mr", Verb::Rereg, Operation::Rereg),
];
const REGISTERS_QUEUES: &str = "irdma_reg_user_mr";
const CLOSE: &str = "uverbs_destroy_ufile_hw";
/// The kernel calls these for every process, whether or not it uses userfaultfd. Unlike the
/// functions that do the unmapping, they keep their names and arguments from release to release.
const UNMAPS: [(&str, Point); 2] = [
    ("userfaultfd_unmap_prep", Point::Unmap),
    ("userfaultfd_remove", Point::Discard),
];

const USE_THE_OTHER_RECORDER: &str = "or start the program under the preloaded recorder, which needs no privilege \
                                      and works with any driver: mrbench trace -- PROGRAM";

impl Verb {
    pub fn of_function(name: &str) -> Option<Self> {
        let all = [
            Self::RegEx,
            Self::RegDmabuf,
            Self::Rereg,
            Self::Dereg,
            Self::Reg,
        ];
        all.into_iter().find(|it| name.contains(it.function()))
    }

    /// The libibverbs function that makes this request.
    pub fn function(self) -> &'static str {
        match self {
            Self::Reg => "ibv_reg_mr",
            Self::RegEx => "ibv_reg_mr_ex",
            Self::RegDmabuf => "ibv_reg_dmabuf_mr",
            Self::Rereg => "ibv_rereg_mr",
            Self::Dereg => "ibv_dereg_mr",
        }
    }
}

impl Point {
    pub fn is_return(self) -> bool {
        matches!(
            self,
            Self::Leave(_) | Self::LeaveDriver | Self::LeaveWithoutKey
        )
    }

    pub fn is_unmapping(self) -> bool {
        matches!(self, Self::Unmap | Self::Discard)
    }
}

/// Adds the hint to use the preloaded recorder.
pub fn or_preload(error: Error) -> Error {
    error.hint(USE_THE_OTHER_RECORDER)
}

fn driver_functions() -> impl Iterator<Item = (String, Operation)> {
    let all = DRIVERS.split(' ').cartesian_product(OPERATIONS);
    all.map(|(driver, (name, operation))| match (driver, operation) {
        ("efa" | "usnic_ib", Operation::Reg) => (format!("{driver}_reg_mr"), operation),
        _ => (format!("{driver}_{name}"), operation),
    })
}

pub fn of_this_kernel() -> Result<Vec<Probe>> {
    let wanted: HashSet<String> = (HANDLERS.iter().map(|it| it.0))
        .chain(UNMAPS.map(|it| it.0))
        .chain([CLOSE])
        .map(String::from)
        .chain(driver_functions().map(|it| it.0))
        .collect();
    let list = std::fs::File::open("/proc/kallsyms").tried("read /proc/kallsyms");
    let lines = BufReader::new(list.map_err(or_preload)?).lines();
    let present = lines.map_while(Result::ok).filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        let function = wanted.get(words.nth(2)?)?.as_str();
        Some((
            function,
            words
                .next()
                .map(|module| module.trim_matches(['[', ']']).into()),
        ))
    });
    choose(&present.collect()).map_err(or_preload)
}

/// `present` has each function's module.
fn choose(present: &HashMap<&str, Option<String>>) -> Result<Vec<Probe>> {
    let needed = [HANDLERS[0].0, HANDLERS[1].0, CLOSE];
    let missing = needed
        .iter()
        .filter(|it| !present.contains_key(*it))
        .join(" or ");
    if !missing.is_empty() {
        return Err(Error::new(format!(
            "Linux {} has no function {missing} to probe",
            host::kernel()
        ))
        .hint("load the module ib_uverbs, if it is not loaded"));
    }
    let drivers = driver_functions()
        .filter(|(name, _)| present.contains_key(&**name))
        .collect_vec();
    let has = |operation| drivers.iter().any(|&(_, own)| own == operation);
    if !has(Operation::Reg) {
        let devices = files::entries("/sys/class/infiniband");
        let what = match devices.iter().map(|path| files::name(path)).join(", ") {
            none if none.is_empty() => "this host has no RDMA device".into(),
            names => {
                format!("mrbench does not know the reg_user_mr function of the driver of {names}")
            }
        };
        return Err(Error::new(what).hint(format!(
            "load one of these drivers: {}",
            DRIVERS.replace(' ', ", ")
        )));
    }
    let handlers = HANDLERS.iter().filter(|it| has(it.2));
    let of_handlers = handlers
        .flat_map(|&(name, verb, _)| [(name, Point::Enter(verb)), (name, Point::Leave(verb))]);
    let of_drivers = drivers.iter().flat_map(|(name, operation)| {
        [Point::EnterDriver(*operation), Point::LeaveDriver].map(|point| (&**name, point))
    });
    let all = of_handlers
        .chain(of_drivers)
        .chain([
            (REGISTERS_QUEUES, Point::LeaveWithoutKey),
            (CLOSE, Point::Close),
        ])
        .chain(UNMAPS);
    let probes = all.filter_map(|(name, point)| {
        Some(Probe {
            function: name.into(),
            module: present.get(name)?.clone(),
            point,
        })
    });
    Ok(probes.collect())
}

#[test]
fn what_a_kernel_lacks_is_named() {
    let of = |names: &str| {
        choose(&names.split(' ').map(|it| (it, None)).collect())
            .map(|it| it.len())
            .map_err(|it| it.to_string())
    };
    let core = "ib_uverbs_reg_mr ib_dereg_mr_user uverbs_destroy_ufile_hw ib_uverbs_rereg_mr";
    assert!(
        of("ib_uverbs_reg_mr")
            .unwrap_err()
            .contains("no function ib_dereg_mr_user or uverbs_destroy")
    );
    assert!(
        of(&format!("{core} new_reg_user_mr"))
            .unwrap_err()
            .contains("mlx5_ib, mthca")
    );
    assert_eq!(of(&format!("{core} efa_reg_mr")), Ok(7));
    assert_eq!(of(&format!("{core} irdma_reg_user_mr")), Ok(8));
    assert_eq!(
        of(&format!("{core} mlx5_ib_reg_user_mr mlx5_ib_rereg_user_mr")),
        Ok(11)
    );
}
