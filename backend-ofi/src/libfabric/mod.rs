//! Every call into libfabric.

mod choice;
mod fabric;
mod library;
mod offer;
mod region;
pub mod shm;
mod transfers;

pub use choice::choose;
pub use fabric::{Completion, Fabric};
pub use library::keeping_signals;
pub use offer::{Terms, socket_address};
pub use region::{Descriptor, Region, Use, random};
pub use transfers::{Local, Posted, Route, Transfer};
