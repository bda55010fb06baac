//! The life of an entry: append, messages, unlink.

use super::Engine;
use super::entry::{Detail, Listing, Stage};
use super::peers::block;
use super::reports::Slot;
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::kind::ErrorKind;
use crate::memory::span::{Flat, Held};
use crate::raw::{Append, Endpoint as _, Entry, Event, Peer};
use crate::transport::Transport;

#[inline(always)]
fn listing(append: &Append<'_>, is_tracked: bool) -> Listing {
    let Append { table, pattern, memory, options } = *append;
    Listing {
        bits: pattern.bits,
        ignore: pattern.ignore,
        source: pattern.source,
        sequence: 0,
        next: None,
        memory: Flat { start: memory.start, len: memory.len },
        header: 0,
        requested: 0,
        table: table.index(),
        overflow: options.overflow,
        stage: Stage::Dormant,
        is_plain: is_tracked && options.is_receiving() && memory.layout.is_none(),
    }
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub(super) fn append_entry(&mut self, append: &Append<'_>, is_tracked: bool) -> Result<Entry> {
        let entry = listing(append, is_tracked);
        let is_watched = match entry.source {
            Some(peer) => self
                .peers
                .find(peer.0)
                .is_some_and(|state| state.blocks & (block::UNLINKED | block::GONE) == 0),
            None => true,
        };
        if entry.is_plain
            && is_watched
            && let Some(id) = self.tables.append_plain(append.table, entry)
        {
            return Ok(Entry(id));
        }
        let Append { table, pattern, memory, options } = *append;
        self.append_any(Append { table, pattern, memory, options }, is_tracked)
    }

    #[inline(never)]
    fn append_any(&mut self, append: Append<'_>, is_tracked: bool) -> Result<Entry> {
        self.create_entry(&append, is_tracked).inspect(|entry| self.activate_entry(entry.0.slot()))
    }

    /// Checks an entry and gives it a slot, but does not link it.
    pub(super) fn create_entry(&mut self, append: &Append<'_>, is_tracked: bool) -> Result<Entry> {
        let Append { table, pattern, memory, options } = *append;
        if is_tracked && (options.overflow || !options.once) {
            return Err(Error::new(
                ErrorKind::Invalid,
                "an entry with a request cannot be on the overflow list",
            ));
        }
        self.reports.check(&options.access.notify)?;
        self.tables.entries.check_room()?;
        self.tables.get(table)?;
        if let Some(source) = pattern.source
            && self.peers.get(source.0)?.gone.is_none()
        {
            // Without a link, the peer's end would go unnoticed.
            self.reach(source.0.slot())?;
        }
        let entry = listing(append, is_tracked);
        let id = self.tables.entries.insert(entry);
        if !entry.is_plain {
            self.tables.set_detail(id.slot(), Detail::new(Held::new(memory), options, is_tracked));
        }
        Ok(Entry(id))
    }

    /// Lets a dormant entry claim unexpected messages, and links it if they do not spend it.
    pub(super) fn activate_entry(&mut self, slot: u32) {
        let Listing { table, overflow, source, is_plain, .. } = self.tables.entries[slot];
        if overflow || self.tables.of(table).unexpected == 0 || !self.claim_for_entry(slot) {
            self.tables.link(slot);
            if !is_plain && self.tables.detail(slot).options.report_link {
                self.announce(slot, EventKind::Linked);
            }
            let state = source.and_then(|source| self.peers.find(source.0));
            if let Some((peer, kind)) =
                source.zip(state.filter(|state| state.is_retired).and_then(|state| state.gone))
            {
                self.abandon_entry(slot, peer, kind);
            }
        }
        self.fire_ripe();
    }

    fn entry_event(&self, slot: u32, kind: EventKind, peer: Peer) -> Event {
        let (table, entry) = (self.tables.entries[slot].table, Entry(self.tables.entries.id(slot)));
        Event { table, entry: Some(entry), ..Event::new(kind, peer) }
    }

    fn announce(&mut self, slot: u32, kind: EventKind) {
        let event = self.entry_event(slot, kind, self.itself());
        self.reports.announce(&self.tables.detail(slot).options.access.notify, event);
    }

    /// Reports one of an entry's active messages.
    #[inline(always)]
    pub(super) fn end_message(&mut self, slot: u32, reservation: Slot, mut event: Event) {
        let Listing { stage, .. } = self.tables.entries[slot];
        let detail = self.tables.detail(slot);
        detail.active -= 1;
        event.unlinked = stage == Stage::Spent && detail.active == 0;
        self.reports.report(&detail.options.access.notify, reservation, || event);
        if detail.is_tracked {
            detail.event = Some(event);
            self.tables.entries[slot].stage = Stage::Ended;
        } else {
            self.free_if_unused(slot);
        }
    }

    /// Frees an entry that has left its list, once nothing refers to it.
    #[inline]
    pub(super) fn free_if_unused(&mut self, slot: u32) {
        let Listing { stage: stage @ (Stage::Spent | Stage::Withdrawn), overflow, .. } =
            self.tables.entries[slot]
        else {
            return;
        };
        if let Detail { active: 0, unexpected: 0, .. } = self.tables.detail(slot) {
            if overflow && stage == Stage::Spent {
                self.announce(slot, EventKind::Freed);
            }
            self.tables.remove(slot);
        }
    }

    /// Whether the only peer that a linked entry accepts has its messages held.
    pub(super) fn is_held_back(&mut self, handle: Entry) -> bool {
        let entry = self.tables.entries.find(handle.0).filter(|entry| entry.is_linked());
        let source = entry.and_then(|entry| self.peers.find(entry.source?.0));
        source.is_some_and(|state| !state.held.is_empty())
    }

    pub(super) fn abandon_entries(&mut self, peer: u32, kind: ErrorKind) {
        let peer = self.peer_handle(peer);
        for slot in
            self.tables.entries.select(|entry| entry.source == Some(peer) && entry.is_linked())
        {
            self.abandon_entry(slot, peer, kind);
        }
    }

    fn abandon_entry(&mut self, slot: u32, peer: Peer, kind: ErrorKind) {
        self.tables.unlink(slot, Stage::Spent);
        self.tables.detail(slot).active += 1;
        let event =
            Event { failure: Some(kind), ..self.entry_event(slot, EventKind::Abandoned, peer) };
        self.end_message(slot, Slot::Extra, event);
    }

    pub(super) fn unlink_entry(&mut self, handle: Entry) -> Result<()> {
        let has_ended = self.tables.entries.get(handle.0)?.stage == Stage::Ended;
        let (cause, remedy) = match (!has_ended).then(|| self.tables.detail(handle.0.slot())) {
            Some(Detail { active: 0, unexpected: 0, .. }) => {
                self.withdraw_entry(handle);
                return Ok(());
            }
            Some(Detail { active: 0, .. }) => {
                ("the entry holds the data of unexpected messages", "claim them first")
            }
            _ => ("a message has reached the entry", "wait for that message"),
        };
        Err(Error::new(ErrorKind::InUse, cause).remedy(remedy))
    }

    /// Takes an entry off its list now, and frees it when nothing refers to it.
    pub(super) fn withdraw_entry(&mut self, handle: Entry) {
        let slot = handle.0.slot();
        match self.tables.entries.find(handle.0) {
            Some(entry) if entry.is_linked() => self.tables.unlink(slot, Stage::Withdrawn),
            Some(entry) if entry.stage == Stage::Dormant => entry.stage = Stage::Withdrawn,
            _ => return,
        }
        self.free_if_unused(slot);
    }

    #[inline(always)]
    pub(super) fn collect_event(&mut self, handle: Entry) -> Result<Option<Event>> {
        let entry = *self.tables.entries.get(handle.0)?;
        let Listing { stage: Stage::Ended, source, table, bits, header, requested, .. } = entry
        else {
            return Ok(None);
        };
        if let Some(peer) = source.filter(|_| entry.is_plain) {
            self.tables.entries.discard(handle.0.slot());
            let (len, entry) = (entry.memory.len, Some(handle));
            return Ok(Some(Event {
                table,
                bits,
                header,
                len,
                requested,
                entry,
                unlinked: true,
                ..Event::new(EventKind::Put, peer)
            }));
        }
        let event = self.tables.detail(handle.0.slot()).event;
        self.tables.remove(handle.0.slot());
        Ok(event)
    }
}
