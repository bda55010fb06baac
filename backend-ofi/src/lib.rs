//! The libfabric transport of unirma, on reliable datagram endpoints (`FI_EP_RDM`).
//!
//! Packets travel in *messages*, which name their sender and carry a sequence number, so the
//! provider need not order them or know who sent them. Small packets share a message. Reads, writes
//! and atomics are the provider's own. A [lifeline](rma_lifeline) tells of a peer's death.
//!
//! The library is loaded when the first endpoint opens, so building needs no headers.

mod address;
mod endpoint;
mod health;
mod inbound;
mod libfabric;
mod native;
mod options;
mod outbound;
mod peers;
mod pool;
mod sockets;
mod transport;
mod wire;

pub use endpoint::Ofi;
pub use options::OfiOptions;
