//! Who asked for a registration: the place in the program, and the library that made the call.

use crate::trace::{Action, Frame, Trace};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;

/// A library that registers memory for its callers.
pub(super) struct Library {
    pub name: &'static str,
    /// The prefixes of the library's file names and function names.
    files: &'static [&'static str],
    functions: &'static [&'static str],
    /// What to check if it registers the same range again and again.
    cache_advice: &'static str,
}

const REGISTER_ONCE: &str =
    "Register the buffer once, and keep the region for as long as the buffer lives.";

const LIBRARIES: &[Library] = &[
    Library {
        name: "UCX",
        files: &["libucp", "libuct", "libucs", "libucm"],
        functions: &["ucp_", "uct_", "ucs_"],
        cache_advice: "Check that UCX's registration cache is on (UCX_RCACHE_ENABLE, and up to UCX 1.15 \
                       UCX_IB_REG_METHODS), and that UCX_RCACHE_MAX_REGIONS and UCX_RCACHE_MAX_SIZE leave it room.",
    },
    Library {
        name: "libfabric",
        files: &["libfabric"],
        functions: &["fi_", "ofi_"],
        cache_advice: "Check that libfabric's registration cache is on (FI_MR_CACHE_MONITOR), and that \
                       FI_MR_CACHE_MAX_COUNT and FI_MR_CACHE_MAX_SIZE leave it room.",
    },
    Library {
        name: "MPI",
        files: &["libmpi", "libopen-pal", "mca_"],
        functions: &["MPI_", "PMPI_"],
        cache_advice: "Check that your MPI's registration cache is on: mpi_leave_pinned in Open MPI, or \
                       MV2_USE_LAZY_MEM_UNREGISTER in MVAPICH.",
    },
    Library {
        name: "NCCL",
        files: &["libnccl", "librccl"],
        functions: &["nccl", "wrap_ibv_", "wrap_direct_ibv_", "wrap_mlx5dv_"],
        cache_advice: "Register the buffer once with ncclCommRegister, and check NCCL_LOCAL_REGISTER.",
    },
    Library {
        name: "Mooncake",
        files: &["libtransfer_engine", "libmooncake"],
        functions: &["mooncake::", "TransferEnginePy::"],
        cache_advice: REGISTER_ONCE,
    },
    Library {
        name: "NIXL",
        files: &["libnixl"],
        functions: &["nixl"],
        cache_advice: REGISTER_ONCE,
    },
    Library {
        name: "PyTorch",
        files: &["libtorch", "libc10"],
        functions: &[],
        cache_advice: "Keep one pinned tensor and copy into it, in place of pinning again.",
    },
];

/// Libraries that only pass a call on.
const GO_BETWEENS: [&str; 5] = [
    "libibverbs",
    "libmlx5",
    "librdmacm",
    "libcudart",
    "libcuda.",
];

/// Prefixes of files and functions that only connect the user's code to a library, such as Python's ctypes.
pub(super) const GLUE: &[&str] = &[
    "libc.so",
    "libpthread",
    "libstdc++",
    "ld-linux",
    "libffi",
    "_ctypes",
    "_cffi",
    "ffi_",
    "pybind11::",
    "nanobind::",
    "std::",
    "start_thread",
    "clone3",
];
const INTERPRETER: &[&str] = &["python", "libpython", "_PyEval_"];

/// A stack with one of these in a function's lower-case name is a library's start-up.
const START_SIGNS: &[&str] = &[
    "mpi_init",
    "worker_create",
    "ucp_init",
    "comminit",
    "fi_enable",
    "fi_endpoint",
    "md_open",
];
/// A stack with one of these registers the library's own memory. NCCL does that on its proxy thread.
const POOL_SIGNS: &[&str] = &[
    "pool",
    "free_list",
    "mem_alloc",
    "_iface_",
    "_ep_create",
    "wireup",
    "proxyconnect",
    "proxysetup",
    "ncclibconnect",
    "ncclibaccept",
];
/// A stack with one of these registers a buffer of the program's, whatever else the stack has.
const PROGRAM_SIGNS: &[&str] = &["proxyregbuffer", "ncclcommregister", "registerlocalmemory"];
const RECEIVE_SIGNS: &[&str] = &["recv", "receive", "probe"];

fn shows(stack: &[Frame], signs: &[&str]) -> bool {
    let mut names = stack.iter().map(|frame| frame.function.to_lowercase());
    names.any(|name| signs.iter().any(|sign| name.contains(sign)))
}

pub fn initialises(stack: &[Frame]) -> bool {
    shows(stack, START_SIGNS)
}

pub fn receives(stack: &[Frame]) -> bool {
    shows(stack, RECEIVE_SIGNS)
}

impl Frame {
    pub(super) fn is_of(&self, starts: &[&str]) -> bool {
        starts
            .iter()
            .any(|start| self.library.starts_with(start) || self.function.starts_with(start))
    }

    /// Whether this is a function written in Python, and not the interpreter's own code.
    fn is_python(&self) -> bool {
        self.library.ends_with(".py") || self.library.starts_with('<')
    }

    fn has_a_name(&self) -> bool {
        !self.function.contains("+0x")
    }
}

/// Who owns the registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Program,
    /// A library's own buffers.
    Pool,
    /// A library made the call, and the stack has too few names to say why.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Site {
    /// The program's function, and the library's function that it called, as in `main > MPI_Send`.
    pub caller: String,
    /// The library or the program that made the call.
    pub library: String,
    pub owner: Owner,
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &*self.library {
            "" => f.write_str(&self.caller),
            library => write!(f, "{} ({library})", self.caller),
        }
    }
}

impl Library {
    pub fn of(frame: &Frame) -> Option<&'static Self> {
        let starts =
            |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        LIBRARIES.iter().find(|library| {
            starts(&frame.library, library.files) || starts(&frame.function, library.functions)
        })
    }
}

impl Site {
    /// The caller's name if the interpreter did not name its functions.
    pub const PYTHON: &str = "Python";

    /// Returns the site of each origin of each trace. If registrations reach one function of the program by several ways, the
    /// innermost function in which those differ is put before it.
    pub fn of_origins(traces: &[Trace]) -> Vec<Vec<Self>> {
        let of_stacks = traces.iter().map(|it| {
            it.stacks
                .iter()
                .map(|stack| Self::with_callers(stack))
                .collect_vec()
        });
        let of_stacks = of_stacks.collect_vec();
        let origins = traces.iter().zip(&of_stacks).map(|(trace, all)| {
            trace
                .origins
                .iter()
                .map(|it| (&all[it.stack], it.action != Action::Dereg))
        });
        let ways = origins
            .clone()
            .flatten()
            .filter(|&((site, _), registers)| registers && site.owner != Owner::Pool);
        let ways = ways
            .map(|((site, callers), _)| (site, callers))
            .into_group_map();
        let depths: HashMap<_, _> = ways
            .into_iter()
            .filter_map(|(site, ways)| {
                let longest = ways.iter().map(|it| it.len()).max()?;
                Some((
                    site,
                    (0..longest)
                        .find(|&at| !ways.iter().filter_map(|it| it.get(at)).all_equal())?,
                ))
            })
            .collect();
        let named = |((site, callers), _): (&(Self, Vec<&str>), bool)| match depths
            .get(site)
            .and_then(|&depth| callers.get(depth))
        {
            Some(caller) => Self {
                caller: format!("{caller} > {}", site.caller),
                ..site.clone()
            },
            None => site.clone(),
        };
        origins.map(|all| all.map(named).collect()).collect()
    }

    pub fn of(stack: &[Frame]) -> Self {
        Self::with_callers(stack).0
    }

    /// Also returns the program's functions above the site's own, from the innermost.
    fn with_callers(stack: &[Frame]) -> (Self, Vec<&str>) {
        let hands_on = |frame: &Frame| {
            GO_BETWEENS
                .iter()
                .any(|name| frame.library.starts_with(name))
        };
        let stack = &stack[..stack
            .iter()
            .rposition(|frame| !hands_on(frame))
            .map_or(stack.len(), |at| at + 1)];
        let Some(innermost) = stack.last() else {
            let caller = "unknown".into();
            return (
                Self {
                    caller,
                    ..Self::default()
                },
                Vec::new(),
            );
        };
        // In a Python stack, all native code counts as a library. In other stacks, only the known libraries do.
        let library = Library::of(innermost);
        let under_python = stack
            .iter()
            .rposition(|frame| frame.is_python() || frame.is_of(INTERPRETER));
        // A library's other functions may have no names, but are in the same shared file.
        let is_known = |frame: &Frame| {
            Library::of(frame).is_some()
                || (frame.library == innermost.library && frame.library.contains(".so"))
        };
        let first_known = || {
            stack
                .iter()
                .position(is_known)
                .filter(|_| library.is_some())
        };
        let (outside, inside) = stack.split_at(
            under_python
                .map(|at| at + 1)
                .or_else(first_known)
                .unwrap_or(stack.len()),
        );
        let mut users = outside.iter().rev().filter(|frame| match under_python {
            Some(_) => frame.is_python(),
            None => !frame.is_of(GLUE),
        });
        let user = users.next();
        let callers = users.filter(|it| it.has_a_name() && it.function != "_start");
        let native = || inside.iter().filter(|frame| !frame.is_of(GLUE));
        let entry = native().find(|frame| frame.has_a_name());
        let user_name = user
            .map(|frame| &*frame.function)
            .or(under_python.map(|_| Self::PYTHON));
        let names = user_name
            .into_iter()
            .chain(entry.map(|frame| &*frame.function));
        let is_clear = user_name.is_some()
            && 2 * inside.iter().filter(|frame| frame.has_a_name()).count() > inside.len();
        let site = Self {
            caller: Some(names.format(" > ").to_string())
                .filter(|names| !names.is_empty())
                .unwrap_or(innermost.function.clone()),
            library: match library {
                Some(library) => library.name.into(),
                None => native()
                    .next_back()
                    .or(user)
                    .unwrap_or(innermost)
                    .library
                    .clone(),
            },
            owner: if library.is_none() || shows(inside, PROGRAM_SIGNS) {
                Owner::Program
            } else if shows(inside, POOL_SIGNS) || initialises(inside) {
                Owner::Pool
            } else if is_clear {
                Owner::Program
            } else {
                Owner::Unknown
            },
        };
        (site, callers.map(|it| &*it.function).dedup().collect())
    }

    /// Whether its library keeps regions after their memory is freed, and ends them later.
    pub fn has_a_cache(&self) -> bool {
        ["UCX", "libfabric", "MPI"].contains(&&*self.library)
    }

    pub fn cache_advice(&self) -> &'static str {
        let library = LIBRARIES
            .iter()
            .find(|library| library.name == self.library);
        library.map_or(REGISTER_ONCE, |library| library.cache_advice)
    }
}
