//! Tables, and the search for the entry that a message matches.
//!
//! Messages mostly come in the order of their entries, so a list begins as a queue. Entries that a
//! message passes over move to a hash table. There, those with the same ignore mask, and a source
//! filter or none, form a class; a message looks in one bucket for each class, and the oldest hit
//! wins. So the cost follows the number of distinct masks, and not the number of entries.

use super::chains::{self, Chains};
use super::entry::{Detail, Listing, Stage};
use super::slab::{Generations, Slab, stale};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::options::{EntryOptions, TABLES};
use crate::raw::{Id, Notify, Peer, Table, TableOptions};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    ignore: u64,
    has_source: bool,
}

impl Class {
    #[inline(always)]
    fn of(entry: &Listing) -> Self {
        Self { ignore: entry.ignore, has_source: entry.source.is_some() }
    }

    #[inline(always)]
    fn hash(self, table: u16, overflow: bool, peer: Option<Peer>, bits: u64) -> u32 {
        let source = peer.filter(|_| self.has_source).map_or(0, |peer| peer.0.0.get());
        chains::hash(
            bits & !self.ignore,
            source << 17 | u64::from(overflow) << 16 | u64::from(table),
        )
    }
}

/// The newest entries of a list, oldest first, chained through their listings.
#[derive(Default)]
struct Recent {
    first: Option<u32>,
    last: u32,
}

impl Recent {
    /// Adds an entry whose `next` is `None`.
    #[inline(always)]
    fn push(&mut self, entries: &mut Slab<Listing>, slot: u32) {
        match self.first {
            Some(_) => entries[self.last].next = Some(slot),
            None => self.first = Some(slot),
        }
        self.last = slot;
    }
}

#[derive(Default)]
pub struct List {
    recent: Recent,
    /// Each class of the older ones, and its number of entries.
    classes: Vec<(Class, u32)>,
}

/// A message that looks for an entry.
#[derive(Clone, Copy)]
pub struct Probe {
    pub table: u16,
    pub peer: Peer,
    pub bits: u64,
    pub offset: u64,
    pub len: usize,
}

pub struct TableState {
    id: Id,
    pub is_enabled: bool,
    pub flow_control: Option<Notify>,
    pub max_unexpected: usize,
    pub unexpected: usize,
    /// The priority list and the overflow list.
    pub lists: [List; 2],
}

pub struct Tables {
    tables: Vec<Option<TableState>>,
    generations: Generations,
    pub entries: Slab<Listing>,
    /// By slot, for entries that are not plain.
    details: Vec<Option<Detail>>,
    index: Index,
}

struct Index {
    chains: Chains,
    sequence: u64,
}

impl Index {
    #[inline(always)]
    fn add(&mut self, classes: &mut Vec<(Class, u32)>, slot: u32, entry: &mut Listing) {
        self.sequence += 1;
        (entry.stage, entry.sequence) = (Stage::Indexed, self.sequence);
        let class = Class::of(entry);
        match classes.iter_mut().find(|(other, _)| *other == class) {
            Some((_, members)) => *members += 1,
            None => classes.push((class, 1)),
        }
        self.chains.push(slot, class.hash(entry.table, entry.overflow, entry.source, entry.bits));
    }

    #[inline(always)]
    fn remove(&mut self, classes: &mut Vec<(Class, u32)>, slot: u32, entry: &Listing) {
        let class = Class::of(entry);
        if let Some(index) = classes.iter().position(|(other, _)| *other == class) {
            classes[index].1 -= 1;
            if classes[index].1 == 0 {
                classes.swap_remove(index);
            }
        }
        self.chains.remove(slot);
    }

    /// The oldest indexed entry that `wins`.
    #[inline(always)]
    fn find(
        &self,
        classes: &[(Class, u32)],
        entries: &Slab<Listing>,
        (probe, overflow): (Probe, bool),
        wins: impl Fn(u32, &Listing) -> bool,
    ) -> Option<u32> {
        let (mut oldest, mut sequence) = (None, u64::MAX);
        for (class, _) in classes {
            let mut next =
                self.chains.first(class.hash(probe.table, overflow, Some(probe.peer), probe.bits));
            while let Some(slot) = next {
                let entry = &entries[slot];
                if wins(slot, entry) && entry.table == probe.table && entry.overflow == overflow {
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
}

impl Tables {
    pub fn new() -> Self {
        Self {
            tables: Vec::new(),
            generations: Generations::new(),
            entries: Slab::new("entry"),
            details: Vec::new(),
            index: Index { chains: Chains::new(64), sequence: 0 },
        }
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
            lists: Default::default(),
        });
        Ok(Table(id))
    }

    pub fn close(&mut self, table: Table) -> Result<()> {
        self.get(table)?;
        match self.entries.values().filter(|entry| entry.table == table.index()).count() {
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

    /// Adds an entry at the end of its table's priority list, if it has no unexpected messages.
    #[inline(always)]
    pub fn append_plain(&mut self, table: Table, entry: Listing) -> Option<Id> {
        let state = self.tables.get_mut(usize::from(table.index()))?.as_mut()?;
        if state.id != table.0 || state.unexpected != 0 {
            return None;
        }
        let id = self.entries.reuse(Listing { stage: Stage::Recent, ..entry })?;
        state.lists[0].recent.push(&mut self.entries, id.slot());
        Some(id)
    }

    pub fn set_detail(&mut self, slot: u32, detail: Detail) {
        if self.details.len() <= slot as usize {
            self.details.resize_with(slot as usize + 1, || None);
        }
        self.details[slot as usize] = Some(detail);
        self.entries[slot].is_plain = false;
    }

    /// An entry's detail. A plain entry, which has not ended, gets one now.
    #[inline(always)]
    pub fn detail(&mut self, slot: u32) -> &mut Detail {
        let Listing { is_plain, memory, .. } = self.entries[slot];
        if is_plain {
            self.set_detail(
                slot,
                Detail::new(Held::new(memory.span()), EntryOptions::RECEIVING, true),
            );
        }
        self.details[slot as usize].as_mut().expect("an entry is plain or has a detail")
    }

    pub fn link(&mut self, slot: u32) {
        let entry = &mut self.entries[slot];
        entry.stage = Stage::Recent;
        let table = self.tables[usize::from(entry.table)].as_mut();
        let list =
            &mut table.expect("a table outlives its entries").lists[usize::from(entry.overflow)];
        list.recent.push(&mut self.entries, slot);
    }

    /// Takes a linked entry off its list.
    pub fn unlink(&mut self, slot: u32, stage: Stage) {
        let entry = &mut self.entries[slot];
        let table = self.tables[usize::from(entry.table)].as_mut();
        let list =
            &mut table.expect("a table outlives its entries").lists[usize::from(entry.overflow)];
        if std::mem::replace(&mut entry.stage, stage) == Stage::Indexed {
            return self.index.remove(&mut list.classes, slot, entry);
        }
        while let Some(oldest) = list.recent.first {
            let entry = &mut self.entries[oldest];
            list.recent.first = entry.next;
            if oldest == slot {
                break;
            }
            self.index.add(&mut list.classes, oldest, entry);
        }
    }

    /// Frees an entry that is on no list.
    #[inline(always)]
    pub fn remove(&mut self, slot: u32) {
        self.details.get_mut(slot as usize).map(Option::take);
        self.entries.discard(slot);
    }

    /// The oldest entry of one list of an enabled table that takes the message.
    #[inline(never)]
    pub fn find(&mut self, probe: Probe, overflow: bool) -> Option<u32> {
        let table = self
            .tables
            .get_mut(usize::from(probe.table))?
            .as_mut()
            .filter(|table| table.is_enabled)?;
        let (list, details) = (&mut table.lists[usize::from(overflow)], &self.details);
        let wins = |slot: u32, entry: &Listing| {
            entry.accepts(probe.peer, probe.bits)
                && (entry.is_plain
                    || details[slot as usize]
                        .as_ref()
                        .is_some_and(|detail| detail.fits(probe.offset, probe.len)))
        };
        if let Some(slot) = self.index.find(&list.classes, &self.entries, (probe, overflow), wins) {
            return Some(slot);
        }
        loop {
            let slot = list.recent.first?;
            let entry = &mut self.entries[slot];
            if wins(slot, entry) {
                return Some(slot);
            }
            list.recent.first = entry.next;
            self.index.add(&mut list.classes, slot, entry);
        }
    }

    /// The priority list of an enabled table, for a run of puts.
    #[inline(always)]
    pub fn priority_list(&mut self, table: u16) -> Option<PriorityList<'_>> {
        let state =
            self.tables.get_mut(usize::from(table))?.as_mut().filter(|table| table.is_enabled)?;
        Some(PriorityList {
            table,
            list: &mut state.lists[0],
            entries: &mut self.entries,
            index: &mut self.index,
        })
    }

    pub fn disable_all(&mut self) {
        self.tables.iter_mut().flatten().for_each(|table| table.is_enabled = false);
    }

    pub fn has_filter_on(&self, peer: Peer) -> bool {
        self.entries
            .values()
            .any(|entry| entry.source == Some(peer) && entry.stage == Stage::Dormant)
    }

    pub fn leak_active(&self) {
        let active = self.details.iter().flatten().filter(|detail| detail.active != 0);
        active.for_each(|detail| detail.memory.leak());
    }
}

pub struct PriorityList<'a> {
    table: u16,
    list: &'a mut List,
    entries: &'a mut Slab<Listing>,
    index: &'a mut Index,
}

impl PriorityList<'_> {
    /// Unlinks the entry that takes a message, if that is plain and quickly found.
    #[inline(always)]
    pub fn take_plain(&mut self, peer: Peer, bits: u64) -> Option<&mut Listing> {
        if !self.list.classes.is_empty() {
            return self.take_indexed(peer, bits);
        }
        let entry = self.entries.at(self.list.recent.first?)?;
        if !entry.is_plain || !entry.accepts(peer, bits) {
            return None;
        }
        self.list.recent.first = entry.next;
        Some(entry)
    }

    /// Handles a list of one class, where the first match in the bucket is the oldest.
    #[inline(always)]
    fn take_indexed(&mut self, peer: Peer, bits: u64) -> Option<&mut Listing> {
        let [(class, members)] = &mut self.list.classes[..] else { return None };
        let mut slot = self.index.chains.first(class.hash(self.table, false, Some(peer), bits))?;
        let is_ours = |entry: &Listing| {
            entry.accepts(peer, bits) && entry.table == self.table && !entry.overflow
        };
        while !is_ours(&self.entries[slot]) {
            slot = self.index.chains.next(slot)?;
        }
        let entry = self.entries.at(slot).filter(|entry| entry.is_plain)?;
        self.index.chains.remove(slot);
        *members -= 1;
        if *members == 0 {
            self.list.classes.clear();
        }
        Some(entry)
    }
}
