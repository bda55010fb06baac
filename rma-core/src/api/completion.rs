//! Queues, counters, flush and fence.

use std::time::Duration;

use super::port::{Driver, Endpoint, Port, Watch};
use crate::error::Result;
use crate::raw::{
    Backend, Completion as _, Count, Counter, CounterUpdate, Endpoint as _, Event, Peer, Queue,
};

impl Counter {
    /// Adds successes, when it is posted or triggered.
    #[expect(clippy::should_implement_trait, reason = "it builds an operation, not a sum")]
    pub fn add(self, successes: u64) -> CounterUpdate {
        CounterUpdate {
            counter: self,
            count: Count { success: successes, failure: 0 },
            replace: false,
        }
    }

    /// Adds failures, when it is posted or triggered.
    pub fn add_failures(self, failures: u64) -> CounterUpdate {
        CounterUpdate { count: Count { success: 0, failure: failures }, ..self.add(0) }
    }

    /// Replaces both fields, when it is posted or triggered.
    pub fn set(self, success: u64, failure: u64) -> CounterUpdate {
        CounterUpdate { counter: self, count: Count { success, failure }, replace: true }
    }
}

impl<B: Backend> Endpoint<B> {
    /// One look of a flush.
    #[inline(always)]
    pub(super) fn try_flush(&mut self, peer: Option<Peer>) -> Result<Option<()>> {
        let driver = &mut self.driver;
        driver
            .backend
            .flush(peer)?
            .then(|| driver.orphans.flush(&mut driver.backend, peer))
            .transpose()
    }
}

impl<D: Driver> Port<D> {
    /// A queue for `capacity` events. It never drops one: when it is full, posts that would report
    /// to it say retry, and messages that would report to it wait.
    pub fn queue(&mut self, capacity: usize) -> Result<Queue> {
        self.call("open queue", |backend| backend.open_queue(capacity))
    }

    /// Frees a queue. Its events, present and to come, are discarded.
    pub fn close_queue(&mut self, queue: Queue) -> Result<()> {
        self.call("close queue", |backend| backend.close_queue(queue))
    }

    /// Takes the oldest event, whether it reports success or failure, without making progress.
    #[inline]
    pub fn next_event(&mut self, queue: Queue) -> Result<Option<Event>> {
        self.call("next event", |backend| backend.next_event(queue))
    }

    /// The number of events that are waiting.
    pub fn queued(&mut self, queue: Queue) -> Result<usize> {
        self.call("count events", |backend| backend.queued(queue))
    }

    /// A counter at zero.
    pub fn counter(&mut self) -> Result<Counter> {
        self.call("open counter", |backend| backend.open_counter())
    }

    /// Frees a counter, and cancels the triggers that wait on it.
    pub fn close_counter(&mut self, counter: Counter) -> Result<()> {
        self.call("close counter", |backend| backend.close_counter(counter))
    }

    /// A counter's value, without making progress.
    #[inline]
    pub fn count(&mut self, counter: Counter) -> Result<Count> {
        self.call("read counter", |backend| backend.read_counter(counter))
    }

    /// Waits until every posted operation has completed remotely. Then it fails, for one peer at a
    /// time, if operations failed that had nowhere else to report it.
    #[inline]
    pub fn flush(&mut self, limit: Duration) -> Result<()> {
        self.flush_some(None, limit)
    }

    /// As [`flush`](Self::flush), for the operations on one peer.
    #[inline]
    pub fn flush_peer(&mut self, peer: Peer, limit: Duration) -> Result<()> {
        self.flush_some(Some(peer), limit)
    }

    #[inline]
    fn flush_some(&mut self, peer: Option<Peer>, limit: Duration) -> Result<()> {
        // A loop of direct puts and flushes has to serve peers, and notice their end.
        self.progress();
        self.drive("flush", limit, Watch::default(), |endpoint| endpoint.try_flush(peer))
    }

    /// Makes later operations on `peer` take effect after earlier ones. It does not wait; the next
    /// post does.
    #[inline]
    pub fn fence(&mut self, peer: Peer) -> Result<()> {
        self.call("fence", |backend| backend.fence(peer))
    }
}
