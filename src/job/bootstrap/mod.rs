//! The ways in which ranks meet before they have a fabric.

mod caller;
mod environment;
mod pmi;
mod pmix;
mod threads;

use std::time::Duration;

use rma_core::{Error, ErrorKind, Result};

pub use self::caller::Caller;
pub use self::environment::{from_env, is_launched};
pub use self::threads::Thread;

/// The most bytes that a rank gives to one exchange.
pub const MAX_EXCHANGE: usize = 1 << 20;

/// A rank's place in its job.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub rank: usize,
    pub size: usize,
}

impl Seat {
    pub fn new(rank: usize, size: usize) -> Result<Self> {
        if rank >= size {
            let cause = format!("a job of {size} ranks has no rank {rank}");
            return Err(Error::new(ErrorKind::Invalid, cause).remedy("count ranks from 0"));
        }
        Ok(Self { rank, size })
    }
}

/// A slow, blocking channel between all ranks.
pub trait Bootstrap: Send {
    fn seat(&self) -> Seat;

    /// Every rank's bytes, in the order of the ranks.
    fn all_gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this rank has ended in order.
    fn leave(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks the launcher to end every rank.
    fn abort(&mut self, _code: u8) {}
}

fn has_left(rank: usize) -> Error {
    Error::new(ErrorKind::PeerGone, format!("rank {rank} has left the job"))
        .remedy("see that rank's output, and have every rank make the same job calls")
}

fn timed_out(limit: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format!("not every rank came within {limit:?}"))
}
