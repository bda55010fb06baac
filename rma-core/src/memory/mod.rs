//! Memory below the safe API: allocations, layouts, and accesses that may race.

pub(crate) mod block;
pub(crate) mod cpu_atomic;
pub(crate) mod layout;
pub(crate) mod racy;
pub(crate) mod span;
