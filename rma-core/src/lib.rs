//! The core of unirma: one safe API for remote memory access, the five traits beneath it, and the
//! software engine that implements them over any [`transport::Transport`].
//!
//! Programs depend on the `unirma` crate, which adds backends and job start-up. [`Port`] has the
//! calls of an endpoint.

#[macro_use]
mod signatures;

mod address;
mod api;
mod atomic;
mod engine;
mod error;
mod event;
mod handle;
mod kind;
mod memory;
mod options;
pub mod raw;
pub mod ring;
mod settings;
pub mod sim;
pub mod transport;

pub use address::{Address, Key, PROTOCOL_VERSION};
pub use api::*;
pub use atomic::{AtomicOp, Datatype, Element};
pub use bytemuck::{Pod, Zeroable};
pub use engine::Engine;
pub use error::{Error, Refused, Result};
pub use event::{Count, Event, EventKind, Notify};
pub use handle::{Counter, Entry, Peer, Queue, Table};
pub use kind::ErrorKind;
pub use num_complex::{Complex32, Complex64};
pub use options::{Access, EntryOptions, Match, TABLES, TableOptions};
pub use raw::{Agent, Backend, CounterUpdate, INLINE_MAX, Info};
