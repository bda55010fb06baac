//! Knowing that operations have completed remotely: flush and fence.
//!
//! A small operation that nobody listens to gets no ack. The peer reports its failure, and its
//! credit then vouches for all the rest.

use std::sync::atomic::{Ordering, fence};

use super::Engine;
use super::outbox::Packet;
use super::peers::block;
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::Peer;
use crate::transport::Transport;

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub(super) fn unsettle(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        if !state.is_unsettled {
            state.is_unsettled = true;
            self.unsettled.push(peer);
        }
    }

    #[cold]
    pub(super) fn record_failure(&mut self, peer: u32, kind: ErrorKind) {
        self.peers[peer].failures.get_or_insert((kind, 0)).1 += 1;
        self.unsettle(peer);
    }

    /// Whether all that was issued to `peer` has completed. If not, it makes sure of hearing when.
    fn is_quiet(&mut self, peer: u32) -> bool {
        let state = &mut self.peers[peer];
        if state.credited >= state.silent_end {
            return state.open_operations == 0;
        }
        if state.synced < state.silent_end {
            state.synced = state.sent;
            self.send_or_queue(peer, Packet::Sync);
        }
        false
    }

    fn is_settled(&mut self, peer: u32) -> bool {
        self.is_quiet(peer) && self.peers[peer].deferred.is_empty()
    }

    /// Returns the number of peers on which operations have yet to complete.
    pub(super) fn settle_all(&mut self) -> usize {
        let (mut open, mut index) = (0, 0);
        while let Some(&peer) = self.unsettled.get(index) {
            let is_settled = self.is_settled(peer);
            open += usize::from(!is_settled);
            let state = &mut self.peers[peer];
            state.is_unsettled = !is_settled || state.failures.is_some();
            if state.is_unsettled {
                index += 1;
            } else {
                self.unsettled.swap_remove(index);
            }
        }
        open
    }

    #[inline]
    pub(super) fn try_flush(&mut self, peer: Option<Peer>) -> Result<bool> {
        // Stores to mapped memory are complete once they are visible.
        fence(Ordering::SeqCst);
        let failed = match peer {
            None if self.unsettled.is_empty() => None,
            None if self.settle_all() != 0 => return Ok(false),
            None => self.unsettled.first().copied(),
            Some(peer) => {
                self.peers.get(peer.0)?;
                if !self.is_settled(peer.0.slot()) {
                    return Ok(false);
                }
                Some(peer.0.slot())
            }
        };
        match failed.and_then(|peer| Some((peer, self.peers[peer].failures.take()?))) {
            None => Ok(true),
            Some((peer, (kind, 1))) => Err(self.peer_error(peer, kind)),
            Some((peer, (kind, count))) => {
                let cause = format!("{kind} (the first of {count} failures)");
                Err(Error::new(kind, cause).with_peer(self.peer_handle(peer)))
            }
        }
    }

    #[inline]
    pub(super) fn raise_fence(&mut self, handle: Peer) -> Result<()> {
        let (state, peer) = (self.peers.get(handle.0)?, handle.0.slot());
        if let Some(&last) = state.deferred.back() {
            self.triggers.fence_after(last);
        } else {
            state.blocks |= block::FENCED;
            self.lower_fence(peer);
        }
        Ok(())
    }

    /// Returns whether no fence stands in the way.
    #[inline]
    pub(super) fn lower_fence(&mut self, peer: u32) -> bool {
        if self.peers[peer].blocks & block::FENCED != 0 {
            if !self.is_quiet(peer) {
                return false;
            }
            fence(Ordering::SeqCst);
            self.peers[peer].blocks &= !block::FENCED;
        }
        true
    }
}
