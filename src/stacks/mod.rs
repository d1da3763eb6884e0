//! What another process's threads are doing: their stacks, with names, and the calls that they are in.

mod code;
mod long_calls;
mod symbols;
mod syscall;
mod threads;

pub use code::{Code, Mapping, Unwinding};
pub use long_calls::{Follower, LONG, LongCall, LongCalls};
pub use symbols::Symbols;
pub use syscall::{Syscall, USER_REGISTERS, mask, take, take_registers};
pub use threads::{Activity, Observer, Sighting, place_of_sleeper};

/// Prefixes of the functions that register or deregister memory. A static program has them in its own file.
const CALLS: [&str; 11] = [
    "ibv_reg_",
    "ibv_rereg_",
    "ibv_dereg_",
    "ibv_cmd_reg_",
    "mlx5dv_reg_",
    "mlx5dv_devx_umem_",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemHostAlloc",
    "cuMemAllocHost",
    "cuMemFreeHost",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function's name. Without a symbol, it is the library and an offset, as in `libc.so.6+0x2724a`.
    pub function: String,
    /// The file's name, without its folder.
    pub library: String,
}

impl Frame {
    fn is_a_call(&self) -> bool {
        let name = self.function.trim_start_matches('_');
        CALLS.iter().any(|start| name.starts_with(start))
    }
}

/// Leaves out libibverbs and all that it calls, as the preloaded recorder does. The outermost frame is first.
pub fn up_to_the_library(frames: &[Frame]) -> &[Frame] {
    let is_its = |it: &Frame| it.library.starts_with("libibverbs") || it.is_a_call();
    &frames[..frames.iter().position(is_its).unwrap_or(frames.len())]
}
