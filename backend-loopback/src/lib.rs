//! The shared-memory transport of unirma, between the threads and processes of one Linux host.
//!
//! Each endpoint has a sparse *control file*, which holds its doorbell, its directory, and a
//! *channel* from each peer. A channel lives with its receiver, so packets outlast their sender.
//! Each process has a *heap* file for the memory that its endpoints hand out. The files are
//! anonymous, so nothing is left behind by a killed process, and peers open them through `/proc`.
//! No lock is shared between processes.
//!
//! It needs Linux 5.3 or later. Peers share a user, a PID namespace and a network namespace, and
//! stay dumpable. An endpoint belongs to the process that opened it: after `fork`, the child opens
//! its own and leaves the parent's endpoints and memory alone.

mod address;
mod channel;
mod control;
mod fence;
mod files;
mod heap;
mod links;
mod remote;
mod shared;
mod sleep;
mod transport;
mod watch;

pub use links::Loopback;
