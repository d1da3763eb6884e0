//! What registration costs. `fit` is the one model of cost against size, and the rest use it.

pub mod advice;
pub mod fit;
pub mod layers;
pub mod startup;
pub mod summary;
