//! Takes the place of the published `ibverbs-sys`, which builds a whole rdma-core (that fails beside
//! Cython 3.2) and links libibverbs (without which the program would then not start).
//!
//! This only declares. mrbench's `loader.c` defines the functions.
#![allow(nonstandard_style, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/verbs.rs"));

/// The published crate hides these fields behind methods. mrbench builds with either.
impl ibv_wc {
    pub fn wr_id(&self) -> u64 {
        self.wr_id
    }

    pub fn len(&self) -> usize {
        self.byte_len as usize
    }

    pub fn error(&self) -> Option<(ibv_wc_status::Type, u32)> {
        (self.status != ibv_wc_status::IBV_WC_SUCCESS).then_some((self.status, self.vendor_err))
    }
}
