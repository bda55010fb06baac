//! A stand-in for libibverbs, whose devices reach each other within one process.
//!
//! It enforces the limits that real NICs enforce and Soft-RoCE does not, and aborts the process
//! with a message when a caller breaks one. Tests pass [`FUNCTIONS`] to the backend. As a shared
//! library named `libibverbs.so.1` it serves whole programs, with one device of the default [`Spec`].

#[allow(unsafe_op_in_unsafe_fn, reason = "each function is one call of the C interface")]
mod calls;
mod device;
mod fabric;
mod wire;

pub use device::{Counts, Device, Spec, unplug_all};
use unirma_rdma_sys::{Functions, with_function_names};

macro_rules! table {
    ($($name:ident)*) => { Functions { $($name: calls::$name,)* } };
}

/// The stub's entry points.
pub static FUNCTIONS: Functions = with_function_names!(table);
