//! Small keyed puts that only a flush hears of. Each is one native write, with no slot and no job.

use std::ptr::NonNull;

use super::Engine;
use super::wire::{Terms, allows};
use crate::kind::ErrorKind;
use crate::transport::{Link, NativeOp, Transport};

/// Marks the context of a short write, whose other bits are its attachment's slot.
pub const SHORT_WRITE: u64 = 1 << 32;

/// What a short write needs of a lease. The default takes none.
#[derive(Clone, Copy)]
pub struct Shortcut {
    rail: usize,
    link: Link,
    shortest: usize,
    /// How many lengths it takes, from `shortest` up.
    lengths: usize,
}

impl Default for Shortcut {
    fn default() -> Self {
        Self { rail: 0, link: Link(u32::MAX), shortest: 0, lengths: 0 }
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn shortcut(&self, peer: u32, terms: &Terms) -> Shortcut {
        let (rail, link) = (self.peers[peer].rail, self.peers[peer].link);
        match &self.rails[rail].capabilities.native {
            Some(native) if terms.allow(allows::NATIVE) => {
                let shortest = native.min_transfer.max(1);
                let lengths = (native.max_inject + 1).saturating_sub(shortest);
                Shortcut { rail, link, shortest, lengths }
            }
            _ => Shortcut::default(),
        }
    }

    /// Starts a put that has been checked against its terms and the peer's order, or returns false.
    /// It stays out of line, to leave the caller's shared-memory path as it is.
    #[inline(never)]
    pub(super) fn try_short_write(
        &mut self,
        slot: u32,
        offset: u64,
        source: NonNull<[u8]>,
    ) -> bool {
        let key = &mut self.attachments[slot];
        let Shortcut { rail, link, shortest, lengths } = key.shortcut;
        if source.len().wrapping_sub(shortest) >= lengths {
            return false;
        }
        let (write, remote) = (NativeOp::Write(source), key.terms.remote(offset));
        let context = SHORT_WRITE | u64::from(slot);
        // SAFETY: a write this short is done with its source at once, and the peer keeps its
        // registration until our lease is back.
        let started = unsafe { self.rails[rail].transport.start(link, write, remote, context) };
        // The general path meets any error again, and reports it.
        if !matches!(started, Ok(true)) {
            return false;
        }
        key.jobs += 1;
        let peer = key.peer;
        let state = &mut self.peers[peer];
        state.open_operations += 1;
        state.link_users += 1;
        self.unsettle(peer);
        true
    }

    pub(super) fn end_short_write(&mut self, slot: u32, failure: Option<ErrorKind>) {
        let key = &mut self.attachments[slot];
        key.jobs -= 1;
        let peer = key.peer;
        self.peers[peer].open_operations -= 1;
        if let Some(kind) = failure {
            self.record_failure(peer, self.peers[peer].gone.unwrap_or(kind));
        }
        self.release_if_drained(slot);
        self.leave_link(peer);
    }
}
