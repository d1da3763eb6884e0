//! One file or folder for each backend, and the table that lists them.

mod cuda;
pub(super) mod layer;
mod libfabric;
mod ucx;
mod uring;
pub mod verbs;

use super::backend::Backend;
use layer::Layer;

/// In order of preference: the default device is the first that one of these offers.
pub const ALL: &[&dyn Backend] = &[
    &verbs::Verbs,
    &uring::Uring,
    &cuda::Cuda,
    &Layer::<ucx::Ucx>::BACKEND,
    &Layer::<libfabric::Libfabric>::BACKEND,
];
