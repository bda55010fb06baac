//! The life of an entry: append, messages, unlink.

use super::Engine;
use super::peers::ITSELF;
use super::reports::Slot;
use super::tables::{ANY_SOURCE, EntryState, Stage};
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Append, Entry, Event, Match};
use crate::transport::Transport;

impl<T: Transport> Engine<T> {
    /// The slot of the peer that a pattern accepts.
    #[inline(always)]
    pub(super) fn source_of(&mut self, pattern: &Match) -> Result<u32> {
        pattern.source.map_or(Ok(ANY_SOURCE), |peer| self.peers.get(peer.0).map(|_| peer.0.slot()))
    }

    /// Checks an entry and gives it a slot, but does not link it.
    #[inline(always)]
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
        let source = self.source_of(&pattern)?;
        if source != ANY_SOURCE && self.peers[source].gone.is_none() {
            // Without a link, the peer's end would go unnoticed.
            self.reach(source)?;
        }
        self.tables.get(table)?.entries += 1;
        let is_plain = is_tracked
            && options.access.write
            && options.access.notify.is_none()
            && options.local_offset.is_none()
            && !options.no_truncate
            && memory.layout.is_none();
        Ok(Entry(self.tables.entries.insert_with(
            #[inline(always)]
            || EntryState {
                bits: pattern.bits,
                ignore: pattern.ignore,
                source,
                table: table.index(),
                stage: Stage::Dormant,
                is_plain,
                sequence: 0,
                memory: Held::new(memory),
                is_tracked,
                active: 0,
                unexpected: 0,
                cursor: 0,
                options,
                event: None,
            },
        )))
    }

    /// Lets a dormant entry claim unexpected messages, and links it if they do not spend it.
    #[inline(always)]
    pub(super) fn activate_entry(&mut self, slot: u32) {
        let entry = &self.tables.entries[slot];
        let (table, source, report_link) = (entry.table, entry.source, entry.options.report_link);
        let source_is_gone = source != ANY_SOURCE && self.peers[source].is_retired;
        if self.tables.of(table).unexpected == 0 && !source_is_gone && !report_link {
            self.tables.link(slot);
        } else {
            self.activate_with_care(slot);
        }
    }

    #[inline(never)]
    fn activate_with_care(&mut self, slot: u32) {
        if self.tables.entries[slot].options.overflow || !self.claim_for_entry(slot) {
            self.tables.link(slot);
            let EntryState { source, options, .. } = self.tables.entries[slot];
            if options.report_link {
                let event = self.entry_event(slot, EventKind::Linked, ITSELF);
                self.reports.announce(&options.access.notify, event);
            }
            if let Some(kind) =
                self.peers.at(source).filter(|state| state.is_retired).and_then(|state| state.gone)
            {
                self.abandon_entry(slot, kind);
            }
        }
        self.fire_ripe();
    }

    fn entry_event(&self, slot: u32, kind: EventKind, peer: u32) -> Event {
        let (table, entry) = (self.tables.entries[slot].table, Entry(self.tables.entries.id(slot)));
        Event { table, entry: Some(entry), ..Event::new(kind, self.peer_handle(peer)) }
    }

    /// Reports one of an entry's active messages.
    #[inline(always)]
    pub(super) fn end_message(&mut self, slot: u32, reservation: Slot, mut event: Event) {
        let entry = &mut self.tables.entries[slot];
        entry.active -= 1;
        event.unlinked = entry.stage == Stage::Spent && entry.active == 0;
        self.reports.report(&entry.options.access.notify, reservation, || event);
        if entry.is_tracked {
            (entry.stage, entry.event) = (Stage::Ended, Some(event));
        } else if entry.stage != Stage::Linked {
            self.free_if_unused(slot);
        }
    }

    /// Frees an entry that has left its list, once nothing refers to it.
    pub(super) fn free_if_unused(&mut self, slot: u32) {
        let entry = &self.tables.entries[slot];
        if entry.active != 0
            || entry.unexpected != 0
            || !matches!(entry.stage, Stage::Spent | Stage::Withdrawn)
        {
            return;
        }
        if entry.options.overflow && entry.stage == Stage::Spent {
            let event = self.entry_event(slot, EventKind::Freed, ITSELF);
            self.reports.announce(&entry.options.access.notify, event);
        }
        self.tables.remove(slot);
    }

    pub(super) fn abandon_entries(&mut self, peer: u32, kind: ErrorKind) {
        for slot in
            self.tables.entries.select(|entry| entry.source == peer && entry.stage == Stage::Linked)
        {
            self.abandon_entry(slot, kind);
        }
    }

    fn abandon_entry(&mut self, slot: u32, kind: ErrorKind) {
        self.tables.unlink(slot, Stage::Spent);
        let entry = &mut self.tables.entries[slot];
        entry.active += 1;
        let source = entry.source;
        let event =
            Event { failure: Some(kind), ..self.entry_event(slot, EventKind::Abandoned, source) };
        self.end_message(slot, Slot::Extra, event);
    }

    pub(super) fn unlink_entry(&mut self, handle: Entry) -> Result<()> {
        let entry = self.tables.entries.get(handle.0)?;
        let cause = if entry.unexpected != 0 {
            "the entry holds the data of unexpected messages"
        } else if entry.active != 0 || entry.stage == Stage::Ended {
            "a message has reached the entry"
        } else {
            self.withdraw_entry(handle);
            return Ok(());
        };
        Err(Error::new(ErrorKind::InUse, cause)
            .remedy("claim them or wait for it, and unlink it again"))
    }

    /// Takes an entry off its list now, and frees it when nothing refers to it.
    pub(super) fn withdraw_entry(&mut self, handle: Entry) {
        let slot = handle.0.slot();
        match self.tables.entries.find(handle.0).map(|entry| entry.stage) {
            Some(Stage::Linked) => self.tables.unlink(slot, Stage::Withdrawn),
            Some(Stage::Dormant) => self.tables.entries[slot].stage = Stage::Withdrawn,
            _ => return,
        }
        self.free_if_unused(slot);
    }

    #[inline(always)]
    pub(super) fn collect_event(&mut self, handle: Entry) -> Result<Option<Event>> {
        let event = self.tables.entries.get(handle.0)?.event;
        if event.is_some() {
            self.tables.remove(handle.0.slot());
        }
        Ok(event)
    }
}
