//! Leaving in good order, and leaking what peers might still touch if that fails.

use super::Engine;
use super::peers::{ITSELF, block};
use super::wire::Control;
use crate::raw::Remaining;
use crate::transport::Transport;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Open,
    /// Our operations are completing, and peers are served as before.
    Flushing,
    /// Leases are coming back, and nothing new starts.
    Revoking,
    /// Peers have been told, and their packets are ignored.
    Left,
}

impl<T: Transport> Engine<T> {
    pub(super) fn close_further(&mut self) -> Remaining {
        if self.phase == Phase::Open {
            self.phase = Phase::Flushing;
            // Nobody is left to drain a queue.
            self.reports.overcommit = true;
            self.cancel_all_triggers();
        }
        let unflushed_peers = self.settle_all();
        if self.phase == Phase::Flushing && unflushed_peers == 0 {
            self.phase = Phase::Revoking;
            self.unmap_all();
        }
        if self.phase == Phase::Revoking {
            self.revoke_all();
        }
        let (transfers, regions) = (self.landings.len(), self.regions.len());
        let mut remaining = Remaining { unflushed_peers, transfers, regions, unsent: false };
        if !remaining.is_empty() {
            return remaining;
        }
        if std::mem::replace(&mut self.phase, Phase::Left) != Phase::Left {
            self.say_goodbye();
        }
        remaining.unsent = self.peers.values().any(|state| !state.backlog.is_empty())
            || !self.rails.iter_mut().all(|rail| rail.transport.is_drained());
        remaining
    }

    fn say_goodbye(&mut self) {
        self.tables.disable_all();
        for peer in self.peers.select(|state| state.blocks & (block::UNLINKED | block::GONE) == 0) {
            if peer != ITSELF {
                self.send_control(peer, Control::Bye { served: self.peers[peer].served });
            }
        }
    }
}

impl<T: Transport> Drop for Engine<T> {
    fn drop(&mut self) {
        self.regions.leak();
        self.tables.leak_active();
        for operation in self.operations.values() {
            operation.source.leak();
            operation.sink.leak();
        }
    }
}
