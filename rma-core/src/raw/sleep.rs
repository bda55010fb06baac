//! What a thread sleeps on when its endpoint has nothing to do.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use smallvec::SmallVec;

/// A descriptor for each transport and one of the caller's fit without an allocation.
type Few<T> = SmallVec<[T; 8]>;

/// Collects the descriptors and the time limit of one sleep.
#[derive(Debug)]
pub struct Sleep {
    watches_memory: bool,
    descriptors: Few<RawFd>,
    limit: Duration,
}

impl Sleep {
    /// A sleep of at most `limit`, on nothing yet.
    pub fn new(limit: Duration, watches_memory: bool) -> Self {
        Self { watches_memory, descriptors: Few::new(), limit }
    }

    /// Whether a peer's write to exposed memory has to end the sleep too. A transport that cannot
    /// see such writes calls [`Sleep::at_most`].
    pub fn watches_memory(&self) -> bool {
        self.watches_memory
    }

    /// Ends the sleep when `descriptor` is readable. It has to stay open until the sleep is over.
    pub fn on(&mut self, descriptor: BorrowedFd<'_>) {
        self.on_raw(descriptor.as_raw_fd());
    }

    pub(crate) fn on_raw(&mut self, descriptor: RawFd) {
        self.descriptors.push(descriptor);
    }

    /// Ends the sleep after `limit`, which is how a transport says that it must be polled.
    pub fn at_most(&mut self, limit: Duration) {
        self.limit = self.limit.min(limit);
    }

    pub(crate) fn limit(&self) -> Duration {
        self.limit
    }

    pub(crate) fn watches_more_than_the_backend(&self) -> bool {
        self.watches_memory || !self.descriptors.is_empty()
    }

    /// Sleeps. It may end early, as when a signal arrives.
    pub fn run(&self) {
        let descriptors = self.descriptors.iter().map(|&raw| {
            // SAFETY: `on` has the descriptor stay open, and `poll` only reports one that did not.
            PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(raw) }, PollFlags::IN)
        });
        let limit = Timespec::try_from(self.limit).ok();
        // Every caller looks again after a sleep, so a failure is only an early end.
        let _ = rustix::event::poll(&mut descriptors.collect::<Few<_>>(), limit.as_ref());
    }
}
