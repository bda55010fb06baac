//! The core of unirma.

#[macro_use]
mod signatures;

mod address;
mod atomic;
mod error;
mod event;
mod handle;
mod kind;
mod memory;
pub mod raw;
pub mod ring;
pub mod sim;
pub mod transport;

pub use address::{Address, Key, PROTOCOL_VERSION};
pub use atomic::{AtomicOp, Datatype, Element};
pub use error::{Error, Refused, Result};
pub use event::{Count, Event, EventKind, Notify};
pub use handle::{Counter, Entry, Peer, Queue, Table};
pub use kind::ErrorKind;
