//! The five traits.

pub(crate) mod sleep;
