//! Finding out that a peer is gone or unreachable, and taking its link down.
//!
//! A link that is quiet gets a probe, which the peer's NIC answers. But a NIC is as silent about a
//! queue pair that is gone, or that a stopped process has yet to make, as it is behind a cut cable.
//! So a link whose probe or handshake goes unanswered gets a [lifeline](rma_lifeline), on which the
//! peer's kernel tells these apart.

use std::time::{Duration, Instant};

use rma_core::ErrorKind;
use rma_core::transport::{Link, Notice};
use rma_lifeline::Verdict;
use unirma_rdma_sys::*;

use crate::connection::State;
use crate::datagrams::says;
use crate::endpoint::Verbs;

/// How often links are reviewed. Finding a death takes at most five reviews.
const REVIEW: Duration = Duration::from_millis(200);
/// How often failing links are looked at, and how long completions get to leave the NIC.
const SETTLE: Duration = Duration::from_millis(4);
/// A dying process loses its registrations before its sockets, so errors can precede a refusal.
const INQUEST: Duration = Duration::from_millis(300);
/// How long closing waits for its farewells to leave. Probes make up for any that do not.
const FAREWELL: Duration = Duration::from_millis(200);

/// Times on the coarse clock, which is cheap enough to read at every poll.
pub struct Schedule {
    reviewed: Duration,
    due: Duration,
}

#[inline(always)]
fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `time`. It is libc's, because rustix's crashes under valgrind.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Schedule {
    pub fn new() -> Self {
        Self { reviewed: now(), due: now() + REVIEW }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        now() >= self.due
    }

    pub fn time_left(&self) -> Duration {
        self.due.saturating_sub(now())
    }
}

impl Verbs {
    #[cold]
    pub(crate) fn attend(&mut self) {
        let now = now();
        if now >= self.schedule.reviewed + REVIEW {
            self.schedule.reviewed = now;
            self.registry.trim();
            self.connections.links().for_each(|link| self.review(link));
        }
        for (key, verdict) in self.lifelines.check() {
            self.on_verdict(Link(key), verdict);
        }
        for link in std::mem::take(&mut self.failing) {
            match self.connections.get(link).map(|connection| connection.state) {
                Some(State::Failing(_, until)) if Instant::now() < until => self.failing.push(link),
                _ => self.bury(link),
            }
        }
        self.schedule.due =
            if self.failing.is_empty() { self.schedule.reviewed + REVIEW } else { now + SETTLE };
    }

    fn review(&mut self, link: Link) {
        let Some(connection) = self.connections.get(link).filter(|c| c.is_live()) else { return };
        if std::mem::take(&mut connection.was_heard) {
            self.trust(link);
        } else if connection.state == State::Greeting {
            self.doubt(link);
            self.greet(link);
        } else if connection.sends.expects_completion() {
            self.doubt(link);
        } else {
            self.probe(link);
        }
    }

    fn doubt(&mut self, link: Link) {
        if let Some(connection) = self.connections.get(link)
            && let Some(beacon) = connection.peer.beacon()
            && !std::mem::replace(&mut connection.is_in_doubt, true)
        {
            // If it fails for want of a socket, it goes on trying.
            let _ = self.lifelines.watch(link.0, beacon);
        }
    }

    /// Ends any doubt about a link.
    pub(crate) fn trust(&mut self, link: Link) {
        if self.connections.get(link).is_some_and(|c| std::mem::take(&mut c.is_in_doubt)) {
            self.lifelines.forget(link.0);
        }
    }

    fn on_verdict(&mut self, link: Link, verdict: Verdict) {
        let is_greeting = self.connections.get(link).is_some_and(|c| c.state == State::Greeting);
        match verdict {
            Verdict::Gone => self.fail(link, ErrorKind::PeerGone),
            Verdict::Unreachable if is_greeting => self.fail(link, ErrorKind::PeerUnreachable),
            // The NIC keeps the time limit of an open link, whatever becomes of TCP.
            Verdict::Unreachable => self.trust(link),
            Verdict::Answered => {}
        }
    }

    /// Makes sure that an open link will have a completion.
    pub(crate) fn probe(&mut self, link: Link) {
        if let Some(connection) = self.connections.get(link).filter(|c| c.state == State::Open)
            && let Some(pair) = &connection.pair
            && !connection.sends.probe(pair)
        {
            self.fail(link, ErrorKind::Fabric);
        }
    }

    /// Begins to take a link down. Only news of the peer's death changes the first reason.
    #[cold]
    pub(crate) fn fail(&mut self, link: Link, kind: ErrorKind) {
        let Some(connection) = self.connections.get(link) else { return };
        let is_gone = kind == ErrorKind::PeerGone;
        match (connection.state, &connection.pair) {
            (State::Greeting | State::Open, Some(pair)) => {
                // Destroying it stops a queue pair that refuses this.
                let _ = pair.enter(IBV_QPS_ERR, ibv_qp_attr::default(), 0);
                self.failing.push(link);
            }
            (State::Failing(first, _), _) if is_gone && first != kind => {}
            _ => return,
        }
        connection.sends.halt();
        let patience = if is_gone { SETTLE } else { INQUEST };
        connection.state = State::Failing(kind, Instant::now() + patience);
        self.schedule.due = self.schedule.due.min(now() + SETTLE);
        if !is_gone {
            self.doubt(link);
        }
    }

    fn bury(&mut self, link: Link) {
        // Destroying a queue pair may discard its completions, and with them packets and buffers.
        while self.reap() {}
        let Some(connection) = self.connections.get(link) else { return };
        let State::Failing(kind, _) = connection.state else { return };
        if let Some(pair) = connection.pair.take() {
            self.by_queue_pair.remove(&pair.number());
        }
        connection.state = State::Failed(kind);
        self.credit += connection.sends.abandon();
        self.trust(link);
        self.release(link, Some(kind));
        let gone = kind == ErrorKind::PeerGone;
        if !gone {
            self.tell(link, says::RESET);
        }
        self.notices.push_back((Notice::Down { link, gone }, None));
    }

    /// Takes a link's last notice, and returns whether the engine is to hear it.
    #[cold]
    pub(crate) fn take_down(&mut self, link: Link) -> bool {
        let Some(connection) = self.connections.get(link) else { return false };
        if let State::Failed(kind) = connection.state {
            connection.state = State::Down(kind);
        }
        self.by_address.remove(&connection.peer);
        let is_linked = connection.is_linked;
        if !is_linked {
            self.connections.remove(link);
        }
        is_linked
    }

    /// Waits for the device, and discards everything but the ends of our datagrams.
    fn await_datagrams(&mut self, deadline: Instant, done: fn(&Self) -> bool) {
        while !done(self) && Instant::now() < deadline {
            if !self.reap_datagrams() {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // Before anyone can learn that this transport is gone, it has stopped touching their memory.
        for link in self.connections.links() {
            self.connections.get(link).and_then(|connection| connection.pair.take());
        }
        let deadline = Instant::now() + FAREWELL;
        for link in self.connections.links() {
            self.await_datagrams(deadline, |verbs| verbs.datagrams.has_room());
            self.tell(link, says::GOODBYE);
        }
        self.await_datagrams(deadline, |verbs| verbs.datagrams.is_idle());
    }
}
