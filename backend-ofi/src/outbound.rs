//! Sending: a lone packet goes at once, and those that follow it before the next poll share
//! messages.

use rma_core::transport::Link;

use crate::endpoint::{MAX_POSTED, Ofi, Work};
use crate::libfabric::{Posted, Route};
use crate::peers::{Draft, Health};
use crate::pool::{Size, Slot};
use crate::wire::{self, Header};

/// The messages of one peer that the provider may have, and that may wait behind those.
const MESSAGES_PER_PEER: usize = 16;
const DRAFTS_PER_PEER: usize = 4;

impl Ofi {
    #[inline]
    pub(crate) fn send_packet(
        &mut self,
        link: Link,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(peer) = self.peers.of_link(link).ok().filter(|&peer| self.peers[peer].is_live())
        else {
            self.discard(len, fill);
            return true;
        };
        let (size, room) = (wire::record_size(len), self.pool.message_len());
        let fits =
            self.peers[peer].session.drafts.back().is_some_and(|last| last.len + size <= room);
        if !fits && !self.add_draft(peer) {
            self.rest.refused = true;
            return false;
        }
        let session = &mut self.peers[peer].session;
        let Some(draft) = session.drafts.back_mut() else { return false };
        fill(wire::write_record(&mut self.pool.bytes(draft.slot)[draft.len..], len));
        draft.len += size;
        // A draft that was there already has its peer listed.
        if !fits {
            if session.sent_in != self.round {
                self.flush_peer(peer);
            }
            self.list(peer);
        }
        true
    }

    /// Callers may count on `fill` being called for a packet that was accepted.
    #[cold]
    fn discard(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        fill(&mut bytemuck::cast_slice_mut(&mut vec![0u64; len.div_ceil(8)])[..len]);
    }

    /// Sends the drafts that are there, which are full, and starts another if there is room.
    fn add_draft(&mut self, peer: usize) -> bool {
        if !self.peers[peer].session.drafts.is_empty() {
            self.flush_peer(peer);
        }
        if self.peers[peer].session.drafts.len() == DRAFTS_PER_PEER {
            return false;
        }
        let draft = self.draft(peer, Size::Message);
        draft.map(|draft| self.peers[peer].session.drafts.push_back(draft)).is_some()
    }

    fn draft(&mut self, peer: usize, size: Size) -> Option<Draft> {
        // If no more memory can be registered, a slot that comes back will serve.
        let slot = self
            .pool
            .take(size, &mut self.fabric)
            .inspect_err(|_| self.rest.stalled = true)
            .ok()?;
        let mut draft = Draft {
            slot,
            len: wire::HEADER,
            introduces: self.peers[peer].session.ticket.is_none(),
        };
        if draft.introduces {
            let address = self.address.to_bytes();
            let space = &mut self.pool.bytes(slot)[draft.len..];
            wire::write_record(space, address.len()).copy_from_slice(&address);
            draft.len += wire::record_size(address.len());
        }
        Some(draft)
    }

    /// Has a message go to the peer soon, even if there is no packet for it.
    pub(crate) fn send_note(&mut self, peer: usize, flags: u16) {
        *self.peers[peer].session.note.get_or_insert(0) |= flags;
        self.list(peer);
    }

    #[inline]
    fn list(&mut self, peer: usize) {
        let record = &mut self.peers[peer];
        if !record.is_listed && (!record.session.drafts.is_empty() || record.session.note.is_some())
        {
            record.is_listed = true;
            self.outgoing.push(peer);
        }
    }

    /// Posts all that can go now.
    #[inline]
    pub(crate) fn flush(&mut self) {
        for index in (0..self.outgoing.len()).rev() {
            let peer = self.outgoing[index];
            if self.flush_peer(peer) {
                self.peers[peer].is_listed = false;
                self.outgoing.swap_remove(index);
            }
        }
    }

    /// Returns whether everything went.
    fn flush_peer(&mut self, peer: usize) -> bool {
        loop {
            let session = &self.peers[peer].session;
            let Some(&draft) = session.drafts.front() else { break };
            let in_window = session.next.wrapping_sub(session.confirmed) < wire::WINDOW;
            if !in_window || !self.post_message(peer, draft, wire::NUMBERED) {
                break;
            }
            let session = &mut self.peers[peer].session;
            session.drafts.pop_front();
            (session.next, session.sent_in) = (session.next.wrapping_add(1), self.round);
            session.note.take_if(|flags| *flags == 0);
        }
        // A note needs no room in the window, or two full windows would wait for each other.
        if let Some(flags) = self.peers[peer].session.note
            && let Some(draft) = self.draft(peer, Size::Small)
        {
            match self.post_message(peer, draft, flags) {
                true => self.peers[peer].session.note = None,
                false => self.pool.give_back(draft.slot),
            }
        }
        let session = &self.peers[peer].session;
        session.drafts.is_empty() && session.note.is_none()
    }

    fn post_message(&mut self, peer: usize, draft: Draft, flags: u16) -> bool {
        if self.peers[peer].session.messages == MESSAGES_PER_PEER {
            return false;
        }
        let Some(route) = self.route(peer) else { return false };
        let record = &self.peers[peer];
        let header = Header {
            sender: wire::mask(self.address.id, record.address.id),
            epoch: record.epoch,
            sequence: record.session.next,
            ticket: wire::ticket(peer, record.epoch),
            unused: 0,
            confirms: record.session.expected,
            flags: flags | if draft.introduces { wire::INTRODUCES } else { 0 },
        };
        self.pool.bytes(draft.slot)[..wire::HEADER].copy_from_slice(bytemuck::bytes_of(&header));
        let (bytes, context) =
            (self.pool.local(draft.slot, draft.len), self.pool.context(draft.slot));
        // SAFETY: the slot is left alone until its completion.
        let posted = unsafe { self.fabric.send(route, bytes, context) };
        if !self.note_outcome(peer, posted) {
            return false;
        }
        *self.pool.work(draft.slot) = Some(Work::Message { peer });
        let session = &mut self.peers[peer].session;
        (session.messages, session.told) = (session.messages + 1, header.confirms);
        true
    }

    /// The way to a peer, if an operation can be posted to it now.
    #[inline]
    pub(crate) fn route(&mut self, peer: usize) -> Option<Route> {
        let record = &mut self.peers[peer];
        if record.health != Health::Well || self.posted == MAX_POSTED {
            return None;
        }
        if record.route.is_none() {
            record.route = self.fabric.add_route(&record.address.name);
            if record.route.is_none() {
                self.suspect(peer);
            }
        }
        self.peers[peer].route
    }

    /// Returns whether the provider took an operation.
    #[inline]
    pub(crate) fn note_outcome(&mut self, peer: usize, posted: Posted) -> bool {
        match posted {
            Posted::Yes => {
                if !std::mem::replace(&mut self.peers[peer].session.has_posted, true) {
                    self.widen_sockets(&self.peers[peer].address.name);
                }
                self.posted += 1;
                self.rest.made_room();
            }
            Posted::Later => self.rest.stalled = true,
            Posted::Failed => self.suspect(peer),
        }
        posted == Posted::Yes
    }

    #[inline]
    pub(crate) fn on_sent(&mut self, slot: Slot, peer: usize, succeeded: bool) {
        self.pool.give_back(slot);
        self.posted -= 1;
        self.peers[peer].session.messages -= 1;
        if !succeeded {
            self.suspect(peer);
        }
    }

    /// Asks a peer, once, to answer when it has all our messages.
    pub(crate) fn ask(&mut self, peer: usize) {
        let session = &mut self.peers[peer].session;
        if session.asked.replace(session.next) != Some(session.next) {
            self.send_note(peer, wire::ASKS);
        }
    }

    /// Whether live peers have confirmed every message. It asks those that have not.
    ///
    /// A completion would not do: closing a TCP connection can destroy what the peer has not read.
    pub(crate) fn confirm_all(&mut self) -> bool {
        self.flush();
        let waiting = self.peers.iter().filter(|(_, record)| {
            let session = &record.session;
            record.is_live() && (session.confirmed != session.next || !session.drafts.is_empty())
        });
        let waiting: Vec<usize> = waiting.map(|(peer, _)| peer).collect();
        waiting.iter().for_each(|&peer| self.ask(peer));
        self.flush();
        self.rest.refused |= !waiting.is_empty();
        waiting.is_empty()
    }
}
