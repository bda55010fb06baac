//! Registered memory.

mod buffers;
mod pool;
mod registry;

pub use buffers::{Buffer, Slab, Staging};
pub use registry::Registry;
