//! The libibverbs transport of unirma, for InfiniBand and RoCE.
//!
//! Each pair of endpoints shares one reliable queue pair, set up through datagrams when either
//! first connects. All of an endpoint's queue pairs share one receive queue and one completion
//! queue. The library is loaded when a transport opens, so building needs no headers.
//! `docs/verbs.md` describes the settings, the limits and how failures are found.

mod address;
mod connection;
mod datagrams;
mod device;
mod endpoint;
mod failure;
mod handshake;
mod ibv;
mod limits;
mod memory;
mod options;
mod progress;
mod receives;
mod requests;
mod sends;
mod transport;

pub use endpoint::Verbs;
pub use options::VerbsOptions;
