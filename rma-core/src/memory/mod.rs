//! Memory below the safe API: allocations, layouts, and accesses that may race.

pub(crate) mod block;
