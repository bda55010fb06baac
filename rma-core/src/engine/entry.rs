//! What the engine keeps for a match entry.
//!
//! Most entries are *plain*: they receive one put for a request. Those need only a small
//! [`Listing`], and get a [`Detail`] only if an unusual message reaches them.

use crate::memory::span::{Flat, Held};
use crate::options::EntryOptions;
use crate::raw::{Event, Peer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Not on a list yet.
    Dormant,
    /// On a list, among the entries that no message has passed over.
    Recent,
    /// On a list, and in the hash table.
    Indexed,
    /// It has unlinked itself, and waits for its transfers and unexpected messages.
    Spent,
    /// As `Spent`, but it was unlinked, so it reports nothing of its own.
    Withdrawn,
    /// It is tracked, and its message can be collected.
    Ended,
}

/// What matching looks at. When a plain entry has ended, the fields describe its message.
#[derive(Clone, Copy)]
pub struct Listing {
    pub bits: u64,
    pub ignore: u64,
    pub source: Option<Peer>,
    /// The order of appending, among indexed entries.
    pub sequence: u64,
    /// The next of the recent entries.
    pub next: Option<u32>,
    /// The memory of a plain entry.
    pub memory: Flat,
    pub header: u64,
    pub requested: usize,
    pub table: u16,
    pub overflow: bool,
    pub stage: Stage,
    pub is_plain: bool,
}

impl Listing {
    #[inline(always)]
    pub fn accepts(&self, peer: Peer, bits: u64) -> bool {
        (self.bits ^ bits) & !self.ignore == 0 && self.source.is_none_or(|source| source == peer)
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.stage, Stage::Recent | Stage::Indexed)
    }
}

pub struct Detail {
    pub memory: Held,
    pub options: EntryOptions,
    pub is_tracked: bool,
    /// Messages that have matched it and have not been reported.
    pub active: u32,
    /// Unexpected messages whose data it holds.
    pub unexpected: u32,
    cursor: usize,
    pub event: Option<Event>,
}

impl Detail {
    #[inline(always)]
    pub fn new(memory: Held, options: EntryOptions, is_tracked: bool) -> Self {
        Self { memory, options, is_tracked, active: 0, unexpected: 0, cursor: 0, event: None }
    }

    /// Where a message would begin, and the room from there.
    #[inline(always)]
    pub fn room(&self, requested_offset: u64) -> (usize, usize) {
        let offset = if self.options.local_offset.is_some() {
            self.cursor
        } else {
            requested_offset as usize
        };
        (offset, self.memory.len.saturating_sub(offset))
    }

    /// Whether truncation does not rule the message out.
    #[inline(always)]
    pub fn fits(&self, requested_offset: u64, len: usize) -> bool {
        !self.options.no_truncate || len <= self.room(requested_offset).1
    }

    /// Takes `len` bytes for a message, and returns whether that spends the entry.
    #[inline(always)]
    pub fn consume(&mut self, len: usize) -> bool {
        self.active += 1;
        let Some(min_free) = self.options.local_offset else { return self.options.once };
        self.cursor += len;
        self.options.once || self.memory.len - self.cursor < min_free
    }
}
