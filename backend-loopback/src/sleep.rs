//! Doing less when idle: parking quiet channels, and preparing to sleep.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rma_core::transport::Sleep;

use crate::fence;
use crate::links::{Loopback, Peer};

/// How soon to try again what failed for want of a descriptor, a mapping or a slot.
const RETRY: Duration = Duration::from_millis(10);

impl Loopback {
    /// Asks the senders of the chosen active channels to ring. Returns whether there were any, in
    /// which case a heavy fence and [`Loopback::finish_parking`] follow.
    pub(crate) fn begin_parking(&mut self, mut choose: impl FnMut(&mut Peer) -> bool) -> bool {
        let mut any = false;
        for link in &self.active {
            let peer = &mut self.peers[link.0 as usize];
            if choose(peer)
                && let Some(inbound) = &peer.inbound
            {
                inbound.set_parked(true);
                (peer.active, any) = (false, true);
            }
        }
        any
    }

    /// Stops polling those channels, except where a packet came before its sender saw the flag.
    pub(crate) fn finish_parking(&mut self) {
        self.active.retain(|link| {
            let peer = &mut self.peers[link.0 as usize];
            if let Some(inbound) = peer.inbound.as_ref().filter(|i| !peer.active && !i.is_empty()) {
                inbound.set_parked(false);
                peer.active = true;
            }
            peer.active
        });
    }

    /// Whether a refused packet would be taken now. Each refusal counts once.
    fn unblock(&mut self) -> bool {
        let blocked = self.blocked.len();
        self.blocked.retain(|link| {
            let peer = &mut self.peers[link.0 as usize];
            let outbound = &mut peer.outbound;
            let fits = |len: &mut usize| outbound.as_mut().is_some_and(|o| o.ring.has_room(*len));
            if peer.gone || peer.refused.as_mut().is_some_and(fits) {
                peer.refused = None;
            }
            peer.refused.is_some()
        });
        self.blocked.len() < blocked
    }

    fn has_work(&mut self) -> bool {
        let has_packet = |peer: &Peer| peer.inbound.as_ref().is_some_and(|i| !i.is_empty());
        self.control.is_rung()
            || self.active.iter().any(|link| has_packet(&self.peers[link.0 as usize]))
            || self.ending.iter().any(|&link| self.is_spent(link))
            || self.unblock()
    }

    /// Returns whether it is safe to sleep.
    pub(crate) fn begin_sleep(&mut self, sleep: &mut Sleep) -> bool {
        self.sleepers += 1;
        // What is in the pipe may be meant for another thread that is still asleep.
        if self.check_deaths() && self.sleepers == 1 {
            self.watch.drain();
        }
        self.accept_arrivals(true);
        if self.has_work() {
            self.countdown = 0;
            return false;
        }
        self.last_sleep = self.last_sleep.checked_add(1).unwrap_or(1);
        self.control.sleeping.0.store(self.last_sleep, SeqCst);
        if sleep.watches_memory() {
            self.control.watching.0.store(self.last_sleep, SeqCst);
        }
        let parking = self.begin_parking(|_| true);
        for link in &self.blocked {
            match &self.peers[link.0 as usize].outbound {
                Some(outbound) => outbound.ask_for_room(),
                None => sleep.at_most(RETRY),
            }
        }
        if !self.arrivals.is_empty() {
            sleep.at_most(RETRY);
        }
        // Ringing the doorbell is a full fence in itself, so it needs no barrier from here.
        let peers_fence_lightly = parking || sleep.watches_memory() || !self.blocked.is_empty();
        fence::heavy(self.registered && peers_fence_lightly);
        self.finish_parking();
        sleep.on(self.watch.epoll.as_fd());
        !self.has_work()
    }

    pub(crate) fn end_sleep(&mut self) {
        self.sleepers = self.sleepers.saturating_sub(1);
        if self.sleepers == 0 {
            self.control.sleeping.0.store(0, SeqCst);
            // Writers keep this word's line cached, so it is left alone where it can be.
            if self.control.watching.0.load(SeqCst) != 0 {
                self.control.watching.0.store(0, SeqCst);
            }
        }
    }

    /// Ends another thread's sleep on this endpoint, after a change that it did not arm for.
    pub(crate) fn alert_sleeper(&self) {
        if self.sleepers > 0 {
            self.watch.wake();
        }
    }
}
