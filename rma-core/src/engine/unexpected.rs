//! Messages that hit the overflow list, and how entries and searches claim them.

use super::Engine;
use super::chains::{self, Chains};
use super::entry::{Listing, Stage};
use super::reports::Slot;
use super::slab::Slab;
use crate::error::Result;
use crate::event::EventKind;
use crate::options::TABLES;
use crate::raw::{Entry, Event, Match, Peer, Table};
use crate::transport::Transport;

struct Message {
    /// As the overflow entry reports it.
    event: Event,
    /// The overflow entry.
    holder: u32,
    has_landed: bool,
    /// The entry that took it before it had landed.
    claim: Option<Claim>,
}

#[derive(Clone, Copy)]
struct Claim {
    entry: u32,
    /// The offset and length of the copy in that entry, if it wants one.
    copy: Option<(usize, usize)>,
}

pub struct Unexpected {
    messages: Slab<Message>,
    by_table: Chains,
    by_bits: Chains,
    /// By bits and sender, so that one peer's messages do not lengthen the search for another's.
    by_source: Chains,
}

#[inline]
fn hash(table: u16, bits: u64, source: Option<Peer>) -> u32 {
    chains::hash(bits, source.map_or(0, |peer| peer.0.0.get()) << 16 | u64::from(table))
}

/// A walk over the messages that a pattern may match, oldest first.
struct Walk {
    table: u16,
    bits: u64,
    ignore: u64,
    source: Option<Peer>,
    next: Option<u32>,
}

impl Unexpected {
    pub fn new() -> Self {
        let (by_table, by_bits) = (Chains::new(TABLES.into()), Chains::new(64));
        Self {
            messages: Slab::new("unexpected message"),
            by_table,
            by_bits,
            by_source: Chains::new(64),
        }
    }

    #[inline]
    fn insert(&mut self, holder: u32, event: Event) -> u32 {
        let Event { table, bits, peer, .. } = event;
        let slot =
            self.messages.insert(Message { event, holder, has_landed: false, claim: None }).slot();
        self.by_table.push(slot, table.into());
        self.by_bits.push(slot, hash(table, bits, None));
        self.by_source.push(slot, hash(table, bits, Some(peer)));
        slot
    }

    fn chains(&self, ignore: u64, source: Option<Peer>) -> &Chains {
        match (ignore, source) {
            (0, Some(_)) => &self.by_source,
            (0, None) => &self.by_bits,
            _ => &self.by_table,
        }
    }

    pub fn has_room(&self) -> bool {
        self.messages.check_room().is_ok()
    }

    pub fn has_any_from(&self, peer: Peer) -> bool {
        self.messages.values().any(|message| message.event.peer == peer)
    }

    fn walk(&self, table: u16, bits: u64, ignore: u64, source: Option<Peer>) -> Walk {
        let hash = if ignore == 0 { hash(table, bits, source) } else { table.into() };
        Walk { table, bits, ignore, source, next: self.chains(ignore, source).first(hash) }
    }

    /// The next match. It may be removed before the walk goes on.
    fn step(&self, walk: &mut Walk) -> Option<u32> {
        loop {
            let slot = walk.next?;
            walk.next = self.chains(walk.ignore, walk.source).next(slot);
            let event = &self.messages[slot].event;
            let is_from_source = walk.source.is_none_or(|source| source == event.peer);
            if event.table == walk.table
                && (event.bits ^ walk.bits) & !walk.ignore == 0
                && is_from_source
            {
                return Some(slot);
            }
        }
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn remember_unexpected(&mut self, holder: u32, event: Event) -> u32 {
        self.tables.detail(holder).unexpected += 1;
        self.tables.of(event.table).unexpected += 1;
        self.unexpected.insert(holder, event)
    }

    /// The message's data is in its overflow entry, or has failed to arrive.
    pub(super) fn on_unexpected_landed(&mut self, slot: u32, event: Event) {
        let message = &mut self.unexpected.messages[slot];
        (message.event, message.has_landed) = (event, true);
        if let Some(claim) = message.claim {
            self.deliver_claim(slot, claim);
        }
    }

    fn hide_unexpected(&mut self, slot: u32) {
        self.unexpected.by_table.remove(slot);
        self.unexpected.by_bits.remove(slot);
        self.unexpected.by_source.remove(slot);
        self.tables.of(self.unexpected.messages[slot].event.table).unexpected -= 1;
    }

    fn forget_unexpected(&mut self, slot: u32) {
        let holder = self.unexpected.messages.remove(slot).holder;
        self.tables.detail(holder).unexpected -= 1;
        self.free_if_unused(holder);
    }

    /// Gives a dormant entry the messages that it matches, and returns whether they spend it.
    pub(super) fn claim_for_entry(&mut self, slot: u32) -> bool {
        let Listing { table, bits, ignore, source, .. } = self.tables.entries[slot];
        let mut walk = self.unexpected.walk(table, bits, ignore, source);
        while let Some(found) = self.unexpected.step(&mut walk) {
            let (entry, message) = (self.tables.detail(slot), &mut self.unexpected.messages[found]);
            let Event { kind, len, requested, requested_offset, .. } = message.event;
            let copies = entry.options.copy_unexpected
                && entry.options.access.write
                && kind == EventKind::Put;
            if copies && !entry.fits(requested_offset as u64, requested) {
                continue;
            }
            let (offset, room) = entry.room(requested_offset as u64);
            let claim = Claim { entry: slot, copy: copies.then_some((offset, len.min(room))) };
            let is_spent = entry.consume(claim.copy.map_or(0, |(_, len)| len));
            if is_spent {
                self.tables.entries[slot].stage = Stage::Spent;
            }
            message.claim = Some(claim);
            let has_landed = message.has_landed;
            self.hide_unexpected(found);
            if has_landed {
                self.deliver_claim(found, claim);
            }
            if is_spent {
                return true;
            }
        }
        false
    }

    fn deliver_claim(&mut self, slot: u32, claim: Claim) {
        let Message { mut event, holder, .. } = self.unexpected.messages[slot];
        if let Some((offset, len)) = claim.copy {
            let (len, from) = (len.min(event.len), self.tables.detail(holder).memory.unkept());
            if len != 0 {
                self.tables.detail(claim.entry).memory.span().copy_from(
                    offset,
                    from.span(),
                    event.offset,
                    len,
                );
            }
            event = Event {
                offset,
                len,
                entry: Some(Entry(self.tables.entries.id(claim.entry))),
                ..event
            };
        }
        self.end_message(claim.entry, Slot::Extra, event);
        self.forget_unexpected(slot);
    }

    pub(super) fn search_unexpected(
        &mut self,
        table: Table,
        pattern: &Match,
        take: bool,
        visit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<bool> {
        self.tables.get(table)?;
        pattern.source.map(|source| self.peers.get(source.0)).transpose()?;
        let mut walk =
            self.unexpected.walk(table.index(), pattern.bits, pattern.ignore, pattern.source);
        while let Some(slot) = self.unexpected.step(&mut walk) {
            let Message { event, has_landed, .. } = self.unexpected.messages[slot];
            if take && !has_landed {
                return Ok(false);
            }
            if take {
                self.hide_unexpected(slot);
                self.forget_unexpected(slot);
            }
            if !visit(event) {
                break;
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::Id;

    #[test]
    fn a_walk_from_one_peer_starts_past_the_messages_of_others() {
        let [noisy, quiet] = [1u64, 2].map(|id| Peer(Id(id.try_into().unwrap())));
        let mut unexpected = Unexpected::new();
        (0..1000).for_each(|_| _ = unexpected.insert(0, Event::new(EventKind::Put, noisy)));
        let slot = unexpected.insert(0, Event::new(EventKind::Put, quiet));
        assert_eq!(unexpected.walk(0, 0, 0, Some(quiet)).next, Some(slot));
        assert_eq!(unexpected.walk(0, 0, 0, None).next, Some(0));
    }
}
