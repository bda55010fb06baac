//! Receiving: completions, and the packets of each message in the order in which they were sent.

use std::ptr::NonNull;

use rma_core::transport::{ErrorKind, Notice};

use crate::address::Address;
use crate::endpoint::{Current, Ofi, Work};
use crate::libfabric::{Completion, Posted};
use crate::peers::{Early, Health};
use crate::pool::Slot;
use crate::wire::{self, Header};

/// Whether `a` comes after `b`, among numbers that wrap.
#[inline]
fn is_after(a: u16, b: u16) -> bool {
    (a.wrapping_sub(b) as i16) > 0
}

impl Ofi {
    #[inline]
    pub(crate) fn next_notice(&mut self) -> Option<Notice> {
        loop {
            if let Some(notice) = self.notices.pop_front().or_else(|| self.next_packet()) {
                return Some(notice);
            }
            if let Some(completion) = self.fabric.take_completion() {
                self.on_completion(completion);
                continue;
            }
            self.flush();
            self.check_health();
            for _ in 0..self.unposted.len() {
                let slot = self.unposted.swap_remove(0);
                self.post_receive(slot);
            }
            self.round += 1;
            if !self.fabric.progress() {
                return self.notices.pop_front();
            }
        }
    }

    #[inline]
    fn next_packet(&mut self) -> Option<Notice> {
        loop {
            let current = self.current.as_mut()?;
            // SAFETY: the records lie in a slot that is not posted, or in `late`.
            match wire::read_record(unsafe { current.records.as_ref() }) {
                Some((packet, rest)) => {
                    current.records = rest.into();
                    let link = self.peers.link(current.peer);
                    return Some(Notice::Packet { link, bytes: packet.into() });
                }
                None => self.end_message(),
            }
        }
    }

    fn end_message(&mut self) {
        let Some(Current { peer, slot, .. }) = self.current.take() else { return };
        if let Some(slot) = slot {
            self.post_receive(slot);
        }
        let session = &mut self.peers[peer].session;
        if let Some(index) =
            session.early.iter().position(|early| early.sequence == session.expected)
        {
            self.late = session.early.swap_remove(index).records;
            let records = NonNull::from(bytemuck::cast_slice(&self.late));
            self.begin_message(Current { peer, records, slot: None });
        }
    }

    fn begin_message(&mut self, message: Current) {
        let session = &mut self.peers[message.peer].session;
        session.expected = session.expected.wrapping_add(1);
        self.confirm_if_due(message.peer);
        self.current = Some(message);
    }

    fn confirm_if_due(&mut self, peer: usize) {
        let session = &mut self.peers[peer].session;
        let was_asked = session.tell_at.take_if(|at| !is_after(*at, session.expected)).is_some();
        if was_asked || session.expected.wrapping_sub(session.told) >= wire::WINDOW / 2 {
            self.send_note(peer, 0);
        }
    }

    pub(crate) fn post_receive(&mut self, slot: Slot) {
        let (buffer, context) = (self.pool.local(slot, usize::MAX), self.pool.context(slot));
        // SAFETY: the slot is left alone until its completion.
        match unsafe { self.fabric.receive(buffer, context) } {
            Posted::Yes => *self.pool.work(slot) = Some(Work::Receive),
            Posted::Later | Posted::Failed => self.unposted.push(slot),
        }
    }

    fn on_completion(&mut self, Completion { context, len, signal }: Completion) {
        if let Some(signal) = signal {
            self.on_signal((signal >> 32) as u32, signal as u32);
        }
        // Most signals have no context, and nor has a provider's own trouble.
        let Some(context) = NonNull::new(context) else { return };
        // SAFETY: every operation is posted with the context of a slot.
        let slot = unsafe { self.pool.slot_of(context) };
        self.rest.made_room();
        match self.pool.work(slot).take() {
            Some(Work::Receive) => {
                let kept = len.and_then(|len| self.on_message(slot, len));
                if kept.is_none() {
                    self.post_receive(slot);
                }
            }
            Some(Work::Message { peer }) => self.on_sent(slot, peer, len.is_some()),
            Some(Work::Native(work)) => self.on_native_end(slot, work, len.is_some()),
            Some(Work::Abandoned) => self.pool.give_back(slot),
            None => {}
        }
    }

    /// A signal is queued before its write is delivery-complete, and so ahead of later packets.
    fn on_signal(&mut self, ticket: u32, data: u32) {
        let peer = (ticket >> 8) as usize;
        let record =
            self.peers.get(peer).filter(|record| wire::ticket(peer, record.epoch) == ticket);
        if let Some(link) = record.and_then(|record| record.link) {
            self.notices.push_back(Notice::Signal { link, data });
        }
    }

    /// Returns `Some` if the message has become the current one, and so keeps its slot.
    fn on_message(&mut self, slot: Slot, len: usize) -> Option<()> {
        // SAFETY: the provider has returned the slot.
        let message = unsafe { self.pool.local(slot, len).bytes.as_ref() };
        let (header, mut records) = message.split_at_checked(wire::HEADER)?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let sender = wire::mask(header.sender, self.address.id);
        let mut introduction = &[][..];
        if header.flags & wire::INTRODUCES != 0 {
            (introduction, records) = wire::read_record(records)?;
        }
        let peer = self.peers.find(sender).or_else(|| self.admit(sender, introduction))?;
        let record = &self.peers[peer];
        if header.epoch != record.epoch || record.health != Health::Well {
            self.review(peer, header.epoch)?;
        }
        let session = &mut self.peers[peer].session;
        session.ticket = Some(header.ticket);
        if is_after(header.confirms, session.confirmed) && !is_after(header.confirms, session.next)
        {
            (session.confirmed, session.asked) = (header.confirms, None);
        }
        if header.flags & wire::ASKS != 0
            && session.tell_at.is_none_or(|at| is_after(header.sequence, at))
        {
            session.tell_at = Some(header.sequence);
        }
        if header.flags & wire::NUMBERED == 0 {
            self.confirm_if_due(peer);
            return None;
        }
        match header.sequence.wrapping_sub(session.expected) {
            0 => {
                self.begin_message(Current { peer, records: records.into(), slot: Some(slot) });
                return Some(());
            }
            1..wire::WINDOW if session.early.len() < wire::WINDOW.into() => {
                let records = bytemuck::pod_collect_to_vec(records);
                session.early.push(Early { sequence: header.sequence, records });
            }
            _ => {}
        }
        None
    }

    /// Makes a record of a sender that introduces itself, if it has shown that it holds our address.
    #[cold]
    fn admit(&mut self, sender: u64, introduction: &[u8]) -> Option<usize> {
        let address = Address::from_bytes(introduction).filter(|address| address.id == sender)?;
        Some(self.peers.add(address))
    }

    /// Looks at a message from a peer that is not well, or not in our epoch. Returns `Some` if the
    /// message counts.
    #[cold]
    fn review(&mut self, peer: usize, epoch: u16) -> Option<()> {
        let record = &mut self.peers[peer];
        if let Health::Ending { quiet_since, .. } = &mut record.health {
            *quiet_since = (std::time::Instant::now(), self.round);
            return (epoch == record.epoch).then_some(());
        }
        if is_after(epoch, record.epoch) {
            // The peer has given up on us, and forgotten what we sent.
            self.end_session(peer, ErrorKind::PeerUnreachable, false);
            self.peers[peer].epoch = epoch;
        }
        // A local limit only delays the watch, which goes on trying.
        let _ = self.watch(peer);
        if epoch != self.peers[peer].epoch {
            // It does not know that we gave up on it. Any message will tell it.
            self.send_note(peer, 0);
            return None;
        }
        Some(())
    }
}
