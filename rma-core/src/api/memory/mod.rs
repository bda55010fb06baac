//! Owned, lent and borrowed memory, and the traits by which operations take any of them.

mod buf;
mod kinds;
mod lent;
mod shape;

pub use buf::Buf;
pub use kinds::{Memory, Owned, Pinned, Reference, Sink, Source, Value};
pub(crate) use lent::Exposure;
pub use lent::{Lent, LentSlice};
pub use shape::{Iovec, Shape, Shaped};
