//! The safe API, written once above the five traits.

mod close;
mod completion;
mod layer;
mod matching;
mod memory;
mod operation;
mod orphans;
mod patience;
mod peers;
mod port;
mod post;
mod regions;
mod request;
mod scope;
mod shared;
mod trigger;
mod wait;

pub use layer::Hook;
pub use memory::{
    Buf, Iovec, Lent, LentSlice, Memory, Owned, Pinned, Reference, Shape, Shaped, Sink, Source,
    Value,
};
pub use operation::{
    Atomic, Destination, Fetch, Get, Keyed, Matched, Operation, Put, Remote, ShapedRemote, verb,
};
pub use port::{Driver, Endpoint, Exclusive, Layer, Port, Watch};
pub use post::{Post, Posting};
pub use regions::Mapping;
pub use request::{Hit, Receipt, Receive, Request};
pub use scope::Scope;
pub use shared::{Locked, ProgressThread, Shared};
pub use trigger::{Append, Trigger, Unlink};
pub use wait::{FromPeer, Readable, Threshold, Until, Wait};
