//! Who asked for a registration: the place in the program, and the library that made the call.

use crate::trace::{Frame, Trace};
use serde::Serialize;

/// A library that registers memory for its callers.
struct Library {
    name: &'static str,
    /// How the names of its files and of its functions begin.
    files: &'static [&'static str],
    functions: &'static [&'static str],
    /// What to check if it registers the same range again and again.
    cache_advice: &'static str,
}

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
        functions: &["nccl"],
        cache_advice: "Register the buffer once with ncclCommRegister, and check NCCL_LOCAL_REGISTER.",
    },
    Library {
        name: "PyTorch",
        files: &["libtorch", "libc10"],
        functions: &[],
        cache_advice: "Keep one pinned tensor and copy into it, in place of pinning again.",
    },
];

/// Files that only hand a call on.
const GO_BETWEENS: [&str; 5] = [
    "libibverbs",
    "libmlx5",
    "librdmacm",
    "libcudart",
    "libcuda.",
];

/// Parts of the names of functions under which a library registers memory of its own.
const POOL_SIGNS: [&str; 13] = [
    "pool",
    "free_list",
    "mem_alloc",
    "mpi_init",
    "_iface_",
    "worker_create",
    "ucp_init",
    "comminit",
    "_ep_create",
    "fi_enable",
    "fi_endpoint",
    "md_open",
    "wireup",
];

/// Whose memory it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Program,
    /// A library's own buffers.
    Pool,
    /// A library made the call, and the stack has too few names to say why.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Site {
    /// The program's function, and the library's function that it called, as in `main > MPI_Send`.
    pub caller: String,
    /// The library or the program that made the call.
    pub library: String,
    pub owner: Owner,
}

impl Library {
    fn of(frame: &Frame) -> Option<&'static Self> {
        let starts =
            |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        LIBRARIES.iter().find(|library| {
            starts(&frame.library, library.files) || starts(&frame.function, library.functions)
        })
    }
}

impl Site {
    /// One for each of the trace's origins.
    pub fn of_origins(trace: &Trace) -> Vec<Self> {
        let of_stacks: Vec<_> = trace.stacks.iter().map(|stack| Self::of(stack)).collect();
        trace
            .origins
            .iter()
            .map(|origin| of_stacks[origin.stack].clone())
            .collect()
    }

    fn of(stack: &[Frame]) -> Self {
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
            return Self {
                caller: "unknown".into(),
                library: String::new(),
                owner: Owner::Unknown,
            };
        };
        let Some(library) = Library::of(innermost) else {
            return Self {
                caller: innermost.function.clone(),
                library: innermost.library.clone(),
                owner: Owner::Program,
            };
        };
        let entry = stack
            .iter()
            .position(|frame| Library::of(frame).is_some())
            .unwrap_or(0);
        let shows_a_pool = |frame: &Frame| {
            POOL_SIGNS
                .iter()
                .any(|sign| frame.function.to_lowercase().contains(sign))
        };
        let inside = &stack[entry..];
        let named = inside
            .iter()
            .filter(|frame| !frame.function.contains("+0x"))
            .count();
        Self {
            caller: match entry.checked_sub(1) {
                Some(caller) => format!("{} > {}", stack[caller].function, stack[entry].function),
                None => stack[entry].function.clone(),
            },
            library: library.name.into(),
            owner: match inside.iter().any(shows_a_pool) {
                true => Owner::Pool,
                false if entry > 0 && 2 * named > inside.len() => Owner::Program,
                false => Owner::Unknown,
            },
        }
    }

    pub fn cache_advice(&self) -> &'static str {
        let library = LIBRARIES
            .iter()
            .find(|library| library.name == self.library);
        library.map_or(
            "Register the buffer once, and keep the region for as long as the buffer lives.",
            |library| library.cache_advice,
        )
    }
}
