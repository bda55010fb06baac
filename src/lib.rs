//! One safe API for remote memory access, with the same semantics on every fabric.
//!
//! Each rank of this program puts a greeting into the next one's memory. It runs alone, under
//! `unirma run -n 4 --`, or under an MPI launcher.
//!
//! ```
//! # #[cfg(feature = "loopback")] {
//! use std::time::Duration;
//! use unirma::{Access, Put};
//!
//! let (mut job, mut ep) = unirma::init()?;
//! let (events, limit) = (ep.queue(64)?, Duration::from_secs(10));
//!
//! let inbox = ep.alloc::<u8>(5)?;
//! let inbox = ep.expose(inbox, Access::WRITE.notify(events))?;
//! let inboxes = job.share(&mut ep, &inbox)?;
//!
//! let next = inboxes.rank((job.rank() + 1) % job.size());
//! ep.post(Put::new(b"hello", next).imm(7))?;
//! assert_eq!(ep.wait(events, limit)?.header, 7);
//!
//! let inbox = ep.reclaim(inbox, limit)?;
//! assert_eq!(&inbox[..], b"hello");
//! job.finish(ep)?;
//! # }
//! # Ok::<(), unirma::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | find the other ranks, and meet them | [`Job`], [`init`] |
//! | post, wait, expose and match | [`Port`], which has the calls of [`Endpoint`] and [`Shared`] |
//! | describe an operation | [`Put`], [`Get`], [`Atomic`], [`Fetch`] |
//! | give memory to the fabric | [`Buf`], [`Lent`], [`Scope`], and the rules in [`borrowing`] |
//! | choose a fabric | [`Selector`], [`open_endpoint`] |
//! | start ranks on this host | [`launch`] |
//! | add a fabric | [`transport`], [`raw`] |
//!
//! Each backend but `sim` is a feature of the same name, and features add up. `loopback` is on by
//! default.

#[macro_use]
mod bridge;

mod backend;
pub mod borrowing;
mod choice;
mod job;
pub mod launch;
mod pmi;
mod selector;

pub use backend::{AnyBackend, AnyTransport, open, open_backend, open_endpoint};
pub use job::{JOB_TABLE, Job, Peers, Remotes};
#[cfg(feature = "ofi")]
pub use rma_backend_ofi::OfiOptions;
/// The forms of [`Endpoint`], [`Shared`] and [`Scope`] that take any [`Backend`].
pub use rma_core as core;
pub use rma_core::*;
pub use selector::{BACKEND_VARIABLE, Selector};

/// An endpoint that one thread uses at a time. [`Port`] has its calls.
pub type Endpoint = rma_core::Endpoint<AnyBackend>;

/// A handle to an endpoint that many threads use. [`Port`] has its calls.
pub type Shared = rma_core::Shared<AnyBackend>;

/// Lets operations and entries borrow memory; see [`Port::scope`].
pub type Scope<'scope, 'env, D = Exclusive<AnyBackend>> = rma_core::Scope<'scope, 'env, D>;

/// Joins the launcher's job, or makes one of a single rank, and opens an endpoint that is connected
/// to every rank. It is [`Job::from_env`] and then [`Job::endpoint`].
pub fn init() -> Result<(Job, Endpoint)> {
    let mut job = Job::from_env()?;
    let endpoint = job.endpoint()?;
    Ok((job, endpoint))
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
