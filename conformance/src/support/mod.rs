//! What cases share.

mod bytes;
mod expect;
mod memory;
mod sizes;

pub use bytes::*;
pub use expect::*;
pub use memory::*;
pub use sizes::*;
