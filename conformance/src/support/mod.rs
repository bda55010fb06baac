//! What cases share.

mod bytes;
mod expect;
mod memory;
pub(crate) mod model;
mod ring;
mod sizes;
mod trial;
mod watcher;

pub use bytes::*;
pub use expect::*;
pub use memory::*;
pub use ring::*;
pub use sizes::*;
pub use trial::*;
pub use watcher::*;
