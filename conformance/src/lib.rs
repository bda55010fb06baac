//! The conformance suite of unirma: cases that check the rules of `docs/semantics.md`, and the
//! harness that runs each of them in processes of its own.
//!
//! The cases are generic over the five traits. To run them on a backend of your own, make this
//! the `main` of a test that has `harness = false`:
//!
//! ```no_run
//! use rma_conformance::{Suite, Target};
//! use unirma::core::{Endpoint, Engine};
//! # use unirma::sim::Sim as MyTransport;
//!
//! fn main() -> std::process::ExitCode {
//!     let suite = Suite::new(|_| {
//!         let transport = MyTransport::open(Default::default())?;
//!         Ok(Endpoint::new(Engine::new(vec![transport])?))
//!     });
//!     suite.test(&[Target::processes("mine")])
//! }
//! ```

#[macro_use]
mod case;

mod builtin;
mod cases;
mod failure;
mod mailbox;
mod outlined;
mod rank;
mod run;
mod suite;
mod support;
mod time;
mod wire;
mod worker;

pub use builtin::builtin;
pub use case::{Body, Case, Spec};
pub use outlined::Outlined;
pub use rank::{Open, Site};
pub use run::{Runner, Target};
pub use suite::Suite;
pub use time::TimeScale;

/// What a file of cases imports.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use unirma::core::*;

    pub use crate::failure::{Failure, Outcome};
    pub use crate::mailbox::{Idle, Waiter, context};
    pub use crate::rank::Rank;
    pub use crate::support::*;
    pub use crate::time::{limit, moment, scaled};
}
