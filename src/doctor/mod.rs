//! What can be measured on this host, what is in the way, and the fix.

mod checkup;
mod text;

pub use checkup::Checkup;
pub use text::document;
