//! Tables, and the search for the entry that a message matches.
//!
//! Entries with the same ignore mask, and a source filter or none, form a class. A message looks in
//! one hash bucket for each class of a list, and the oldest hit wins. So the cost follows the
//! number of distinct masks, and not the number of entries.

use super::chains::{self, Chains};
use super::slab::{Generations, Slab, stale};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::options::{EntryOptions, TABLES};
use crate::raw::{Event, Id, Notify, Table, TableOptions};

/// In place of a peer's slot: no source filter.
pub const ANY_SOURCE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Not on a list yet.
    Dormant,
    Linked,
    /// It has unlinked itself, and waits for its transfers and unexpected messages.
    Spent,
    /// As `Spent`, but it was unlinked, so it reports nothing of its own.
    Withdrawn,
    /// It is tracked, and has its event.
    Ended,
}

#[repr(C)]
pub struct EntryState {
    pub bits: u64,
    pub ignore: u64,
    pub source: u32,
    pub table: u16,
    pub stage: Stage,
    /// It is tracked, contiguous and writable, takes any offset and length, and reports nowhere.
    pub is_plain: bool,
    pub sequence: u64,
    pub memory: Held,
    pub is_tracked: bool,
    /// Messages that have matched it and have not been reported.
    pub active: u32,
    /// Unexpected messages whose data it holds.
    pub unexpected: u32,
    pub cursor: usize,
    pub options: EntryOptions,
    pub event: Option<Event>,
}

impl EntryState {
    #[inline(always)]
    pub fn accepts(&self, peer: u32, bits: u64) -> bool {
        (self.bits ^ bits) & !self.ignore == 0 && (self.source == ANY_SOURCE || self.source == peer)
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

    #[inline(always)]
    fn class(&self) -> Class {
        Class { ignore: self.ignore, has_source: self.source != ANY_SOURCE }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    ignore: u64,
    has_source: bool,
}

impl Class {
    #[inline(always)]
    fn hash(self, table: u16, overflow: bool, peer: u32, bits: u64) -> u32 {
        let source = if self.has_source { u64::from(peer) + 1 } else { 0 };
        chains::hash(
            bits & !self.ignore,
            source << 17 | u64::from(overflow) << 16 | u64::from(table),
        )
    }
}

pub struct TableState {
    id: Id,
    pub is_enabled: bool,
    pub flow_control: Option<Notify>,
    pub max_unexpected: usize,
    pub unexpected: usize,
    /// All its entries, linked or not.
    pub entries: usize,
    /// For the priority and the overflow list, each class and its number of entries.
    classes: [Vec<(Class, u32)>; 2],
}

pub struct Tables {
    tables: Vec<Option<TableState>>,
    generations: Generations,
    pub entries: Slab<EntryState>,
    chains: Chains,
    sequence: u64,
}

impl Tables {
    pub fn new() -> Self {
        let (entries, chains) = (Slab::new("entry"), Chains::new(1024));
        Self { tables: Vec::new(), generations: Generations::new(), entries, chains, sequence: 0 }
    }

    pub fn open(&mut self, options: &TableOptions) -> Result<Table> {
        let index = match options.index {
            Some(index) if index >= TABLES => {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!("table indices end at {}", TABLES - 1),
                ));
            }
            Some(index) if self.at(index).is_some() => {
                return Err(Error::new(ErrorKind::InUse, format!("table {index} is open already"))
                    .remedy("choose another index, or use `Table::any()`"));
            }
            Some(index) => index,
            None => (0..TABLES).rev().find(|&index| self.at(index).is_none()).ok_or_else(|| {
                Error::new(ErrorKind::Limit, format!("all {TABLES} tables are open"))
                    .remedy("close one")
            })?,
        };
        let id = self.generations.next(index.into());
        self.tables.resize_with(self.tables.len().max(usize::from(index) + 1), || None);
        self.tables[usize::from(index)] = Some(TableState {
            id,
            is_enabled: true,
            flow_control: options.flow_control,
            max_unexpected: options.max_unexpected,
            unexpected: 0,
            entries: 0,
            classes: Default::default(),
        });
        Ok(Table(id))
    }

    pub fn close(&mut self, table: Table) -> Result<()> {
        match self.get(table)?.entries {
            0 => self.tables[usize::from(table.index())] = None,
            entries => {
                return Err(Error::new(
                    ErrorKind::InUse,
                    format!("the table has {entries} entries"),
                )
                .remedy("unlink them, and claim its unexpected messages"));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn at(&mut self, index: u16) -> Option<&mut TableState> {
        self.tables.get_mut(usize::from(index))?.as_mut()
    }

    /// The table of an entry, which cannot close while it has one.
    #[inline(always)]
    pub fn of(&mut self, index: u16) -> &mut TableState {
        self.at(index).expect("a table outlives its entries")
    }

    #[inline(always)]
    pub fn get(&mut self, table: Table) -> Result<&mut TableState> {
        self.at(table.index()).filter(|state| state.id == table.0).ok_or_else(|| stale("table"))
    }

    #[inline(always)]
    fn list(&mut self, slot: u32) -> (&mut EntryState, &mut Vec<(Class, u32)>) {
        let entry = &mut self.entries[slot];
        let table =
            self.tables[usize::from(entry.table)].as_mut().expect("a table outlives its entries");
        let classes = &mut table.classes[usize::from(entry.options.overflow)];
        (entry, classes)
    }

    #[inline(always)]
    pub fn link(&mut self, slot: u32) {
        self.sequence += 1;
        let sequence = self.sequence;
        let (entry, classes) = self.list(slot);
        (entry.stage, entry.sequence) = (Stage::Linked, sequence);
        let class = entry.class();
        match classes.iter_mut().find(|(other, _)| *other == class) {
            Some((_, members)) => *members += 1,
            None => classes.push((class, 1)),
        }
        let hash = class.hash(entry.table, entry.options.overflow, entry.source, entry.bits);
        self.chains.push(slot, hash);
    }

    /// Takes a linked entry off its list.
    #[inline(always)]
    pub fn unlink(&mut self, slot: u32, stage: Stage) {
        let (entry, classes) = self.list(slot);
        entry.stage = stage;
        let class = entry.class();
        if let Some(index) = classes.iter().position(|(other, _)| *other == class) {
            classes[index].1 -= 1;
            if classes[index].1 == 0 {
                classes.swap_remove(index);
            }
        }
        self.chains.remove(slot);
    }

    /// Frees an entry that is on no list.
    #[inline(always)]
    pub fn remove(&mut self, slot: u32) {
        let table = self.entries[slot].table;
        self.entries.discard(slot);
        self.of(table).entries -= 1;
    }

    /// The oldest entry of one list of an enabled table that matches and that `fits`.
    #[inline(always)]
    pub fn find(
        &self,
        index: u16,
        overflow: bool,
        peer: u32,
        bits: u64,
        fits: impl Fn(&EntryState) -> bool,
    ) -> Option<u32> {
        let table =
            self.tables.get(usize::from(index))?.as_ref().filter(|table| table.is_enabled)?;
        let (mut oldest, mut sequence) = (None, u64::MAX);
        for (class, _) in &table.classes[usize::from(overflow)] {
            let mut next = self.chains.first(class.hash(index, overflow, peer, bits));
            while let Some(slot) = next {
                let entry = &self.entries[slot];
                if entry.accepts(peer, bits)
                    && entry.table == index
                    && entry.options.overflow == overflow
                    && fits(entry)
                {
                    if entry.sequence < sequence {
                        (oldest, sequence) = (Some(slot), entry.sequence);
                    }
                    break;
                }
                next = self.chains.next(slot);
            }
        }
        oldest
    }

    pub fn has_filter_on(&self, peer: u32) -> bool {
        self.entries.values().any(|entry| entry.source == peer && entry.stage == Stage::Dormant)
    }

    pub fn leak_active(&self) {
        self.entries
            .values()
            .filter(|entry| entry.active != 0)
            .for_each(|entry| entry.memory.leak());
    }
}
