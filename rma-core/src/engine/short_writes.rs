//! Small keyed puts that only a flush hears of. Each is one native write, with no slot and no job.

use super::attachments::AttachmentState;
use super::wire::{Terms, allows};
use super::{Engine, Rail};
use crate::kind::ErrorKind;
use crate::raw::Span;
use crate::transport::{Link, Transport};

/// Marks the context of a short write, whose other bits are its attachment's slot.
pub const SHORT_WRITE: u64 = 1 << 30;

/// What a short write needs of a lease. The default takes none.
#[derive(Clone, Copy)]
pub struct Shortcut {
    rail: usize,
    link: Link,
    shortest: usize,
    /// How many lengths it takes, from `shortest` up. None is longer than the region.
    lengths: usize,
}

impl Default for Shortcut {
    fn default() -> Self {
        Self { rail: 0, link: Link(u32::MAX), shortest: 0, lengths: 0 }
    }
}

impl AttachmentState {
    /// Starts a put that nothing at the peer has to precede, or returns false.
    /// `note_short_write` follows, so that no bookkeeping delays the write.
    #[inline(always)]
    pub(super) fn try_short_write<T: Transport>(
        &self,
        rails: &mut [Rail<T>],
        slot: u32,
        offset: u64,
        source: Span<'_>,
    ) -> bool {
        let Shortcut { rail, link, shortest, lengths } = self.shortcut;
        let Some(source) = source.contiguous(0, source.len) else { return false };
        if source.len().wrapping_sub(shortest) >= lengths
            || offset > self.terms.len - source.len() as u64
        {
            return false;
        }
        let (remote, context) = (self.terms.remote(offset), SHORT_WRITE | u64::from(slot));
        // SAFETY: a write this short is done with its source at once, and the peer keeps its
        // registration until our lease is back.
        unsafe { rails[rail].transport.start_short_write(link, source, remote, context) }
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn shortcut(&self, peer: u32, terms: &Terms) -> Shortcut {
        let (rail, link) = (self.peers[peer].rail, self.peers[peer].link);
        match &self.rails[rail].capabilities.native {
            Some(native) if terms.allow(allows::NATIVE | allows::WRITE) => {
                let shortest = native.min_transfer.max(1);
                let longest = terms.len.min(native.max_inject as u64) as usize;
                let lengths = (longest + 1).saturating_sub(shortest);
                Shortcut { rail, link, shortest, lengths }
            }
            _ => Shortcut::default(),
        }
    }

    /// Keeps the lease, the link and any flush waiting until `end_short_write`.
    #[inline(never)]
    pub(super) fn note_short_write(&mut self, slot: u32) {
        let key = &mut self.attachments[slot];
        key.jobs += 1;
        let peer = key.peer;
        let state = &mut self.peers[peer];
        state.open_operations += 1;
        state.link_users += 1;
        self.unsettle(peer);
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
