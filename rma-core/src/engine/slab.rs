//! Objects that are found by handle from outside, and by slot from inside.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result};
use crate::handle::Id;
use crate::kind::ErrorKind;

/// The most objects that a slab holds.
pub const MAX_OBJECTS: usize = 1 << Id::SLOT_BITS;

/// A sequence of generations that starts far from every other of the process.
pub struct Generations(u64);

impl Generations {
    pub fn new() -> Self {
        static SEQUENCES: AtomicU64 = AtomicU64::new(0);
        // Steps of the golden ratio keep any number of starts evenly apart.
        let start = SEQUENCES.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed);
        Self(start >> 1 >> Id::SLOT_BITS << Id::SLOT_BITS)
    }

    #[inline(always)]
    pub fn next(&mut self, slot: u32) -> Id {
        const NON_ZERO: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
        self.0 = self.0.wrapping_add(1 << Id::SLOT_BITS);
        Id(NON_ZERO | self.0 | u64::from(slot))
    }
}

#[cold]
pub fn stale(what: &str) -> Error {
    Error::new(ErrorKind::Stale, format!("the {what} was freed or belongs to another endpoint"))
}

pub struct Slab<T> {
    slots: Vec<Option<(Id, T)>>,
    free: Vec<u32>,
    generations: Generations,
    what: &'static str,
}

impl<T> Slab<T> {
    /// `what` names an object in errors.
    pub fn new(what: &'static str) -> Self {
        Self { slots: Vec::new(), free: Vec::new(), generations: Generations::new(), what }
    }

    /// Fails unless `insert` has room.
    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        if self.free.is_empty() && self.slots.len() == MAX_OBJECTS {
            Err(self.full())
        } else {
            Ok(())
        }
    }

    #[cold]
    fn full(&self) -> Error {
        let cause = format!("an endpoint has at most {MAX_OBJECTS} of a kind, here {}", self.what);
        Error::new(ErrorKind::Limit, cause)
    }

    /// Adds an object. The caller has checked for room, or a window bounds the number.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id {
        self.insert_with(
            #[inline(always)]
            || value,
        )
    }

    /// Adds an object if a slot is free, which is how a hot path leaves growth to a cold one.
    #[inline(always)]
    pub fn reuse(&mut self, value: T) -> Option<Id>
    where
        T: Copy,
    {
        let slot = self.free.pop()?;
        let id = self.generations.next(slot);
        self.slots[slot as usize] = Some((id, value));
        Some(id)
    }

    /// As `insert`, but the object is built in its slot.
    #[inline(always)]
    pub fn insert_with(&mut self, build: impl FnOnce() -> T) -> Id {
        let slot = match self.free.pop() {
            Some(slot) => slot,
            None => self.grow(),
        };
        let (id, place) = (self.generations.next(slot), &mut self.slots[slot as usize]);
        // The slot is empty, and forgetting says so to the compiler.
        std::mem::forget(place.replace((id, build())));
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        assert!(self.slots.len() < MAX_OBJECTS, "too many of: {}", self.what);
        self.slots.push(None);
        self.slots.len() as u32 - 1
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> T {
        self.free.push(slot);
        self.slots[slot as usize].take().expect("the slot is in use").1
    }

    /// As `remove`, but the object is dropped in its slot.
    #[inline(always)]
    pub fn discard(&mut self, slot: u32) {
        self.slots[slot as usize] = None;
        self.free.push(slot);
    }

    #[inline(always)]
    pub fn find(&mut self, id: Id) -> Option<&mut T> {
        match self.slots.get_mut(id.slot() as usize) {
            Some(Some((current, value))) if *current == id => Some(value),
            _ => None,
        }
    }

    /// The object that a caller's handle names.
    #[inline(always)]
    pub fn get(&mut self, id: Id) -> Result<&mut T> {
        let what = self.what;
        self.find(id).ok_or_else(|| stale(what))
    }

    /// The object in a slot that a peer named, which may be empty.
    #[inline(always)]
    pub fn at(&mut self, slot: u32) -> Option<&mut T> {
        self.slots.get_mut(slot as usize)?.as_mut().map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn id(&self, slot: u32) -> Id {
        self.slots[slot as usize].as_ref().expect("the slot is in use").0
    }

    /// Makes the object's handle stale while the object lives on.
    pub fn disown(&mut self, slot: u32) {
        if let Some((id, _)) = &mut self.slots[slot as usize] {
            *id = self.generations.next(slot);
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten().map(|(_, value)| value)
    }

    /// The slots of the objects that pass `test`.
    pub fn select(&self, test: impl Fn(&T) -> bool) -> Vec<u32> {
        self.slots
            .iter()
            .flatten()
            .filter(|(_, value)| test(value))
            .map(|(id, _)| id.slot())
            .collect()
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: u32) -> &T {
        &self.slots[slot as usize].as_ref().expect("the slot is in use").1
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        &mut self.slots[slot as usize].as_mut().expect("the slot is in use").1
    }
}
