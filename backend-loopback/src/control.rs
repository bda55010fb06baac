//! An endpoint's control file: a header, the directory, and the slots for peers' channels.

use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use rma_core::transport::DIRECTORY_BYTES;
use rustix::io;

use crate::address::Address;
use crate::channel;
use crate::files::{FileId, MAP_ALIGN, Mapping};

/// The most peers that can have a channel to one endpoint at a time.
pub const SLOTS: usize = 64 * 64;
pub const FILE_BYTES: u64 = slot_offset(SLOTS);

const DIRECTORY_AT: usize = size_of::<Header>().next_multiple_of(MAP_ALIGN);
const SLOTS_AT: usize = (DIRECTORY_AT + DIRECTORY_BYTES).next_multiple_of(MAP_ALIGN);

pub const fn slot_offset(slot: usize) -> u64 {
    SLOTS_AT as u64 + slot as u64 * channel::BYTES as u64
}

// The states of a slot, in order. The sender takes every step but the one back to `FREE`.
const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const OPEN: u8 = 2;
const LEFT: u8 = 3;

/// Plain data that one process writes before others read it.
#[repr(transparent)]
struct Published<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Published<WORDS> {
    fn set<T: Pod>(&self, value: T) {
        let words: [u64; WORDS] = bytemuck::cast(value);
        self.0.iter().zip(words).for_each(|(shared, word)| shared.store(word, Relaxed));
    }

    fn get<T: Pod>(&self) -> T {
        bytemuck::cast(self.0.each_ref().map(|word| word.load(Relaxed)))
    }
}

/// What a peer needs to know of an endpoint, beyond its address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Profile {
    pub nonce: u64,
    /// Where the owner has this profile mapped: a known word to try a copy on.
    pub mapped_at: u64,
    /// Non-zero if [`crate::fence::register`] succeeded.
    pub registered: u64,
    pub pipe: FileId,
    pub heap: FileId,
}

/// Who has a slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Claim {
    /// Orders the channels of a sender that connects more than once.
    pub ticket: u64,
    pub sender: Address,
}

/// Keeps a value apart from its neighbours' cache lines.
#[repr(C, align(256))]
pub struct Padded<T>(pub T);

/// Any bytes are a valid header, and zero is a new one.
#[repr(C)]
pub struct Header {
    profile: Published<{ size_of::<Profile>() / 8 }>,
    closed: AtomicU32,
    /// The number of the owner's sleep, or zero.
    pub sleeping: Padded<AtomicU32>,
    /// The same, if a write to memory has to end that sleep.
    pub watching: Padded<AtomicU32>,
    /// A bit for each word of the doorbell that may have a bit set.
    summary: Padded<AtomicU64>,
    /// Non-zero if a peer has closed since the owner last looked.
    departures: AtomicU32,
    tickets: AtomicU64,
    /// A bit for each slot that needs the owner's attention.
    doorbell: [AtomicU64; SLOTS / 64],
    states: [AtomicU8; SLOTS],
    claims: [Published<{ size_of::<Claim>() / 8 }>; SLOTS],
}

/// The positions of the bits that are set.
pub fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

impl Header {
    pub fn profile(&self) -> Profile {
        self.profile.get()
    }

    pub fn publish(&self, profile: Profile) {
        self.profile.set(Profile { mapped_at: (&raw const self.profile).addr() as u64, ..profile });
    }

    pub fn close(&self) {
        self.closed.store(1, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst) != 0
    }

    pub fn ring(&self, slot: usize) {
        self.doorbell[slot / 64].fetch_or(1 << (slot % 64), SeqCst);
        self.summary.0.fetch_or(1 << (slot / 64), SeqCst);
    }

    pub fn announce_departure(&self) {
        self.departures.store(1, SeqCst);
        self.summary.0.fetch_or(1, SeqCst);
    }

    pub fn take_departures(&self) -> bool {
        self.departures.load(SeqCst) != 0 && self.departures.swap(0, SeqCst) != 0
    }

    /// A hint, unless a fence comes first.
    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.summary.0.load(Relaxed) != 0
    }

    /// Clears the doorbell, and returns the slots that had rung.
    pub fn answer(&self) -> impl Iterator<Item = usize> + use<> {
        let summary = self.summary.0.swap(0, SeqCst);
        let mut rung = [0; SLOTS / 64];
        bits(summary).for_each(|word| rung[word] = self.doorbell[word].swap(0, SeqCst));
        bits(summary).flat_map(move |word| bits(rung[word]).map(move |bit| word * 64 + bit))
    }

    /// Reserves a free slot, which [`Header::open`] or [`Header::free`] follows.
    pub fn reserve(&self) -> Option<usize> {
        self.states.iter().position(|state| {
            state.load(Relaxed) == FREE
                && state.compare_exchange(FREE, CLAIMED, SeqCst, Relaxed).is_ok()
        })
    }

    pub fn open(&self, slot: usize, sender: Address) {
        self.claims[slot].set(Claim { ticket: self.tickets.fetch_add(1, Relaxed), sender });
        self.states[slot].store(OPEN, SeqCst);
    }

    /// Says that the sender will not touch the slot again.
    pub fn leave(&self, slot: usize) {
        self.states[slot].store(LEFT, SeqCst);
    }

    pub fn is_left(&self, slot: usize) -> bool {
        self.states[slot].load(SeqCst) == LEFT
    }

    /// The slot's channel has to be all zeros.
    pub fn free(&self, slot: usize) {
        self.states[slot].store(FREE, SeqCst);
    }

    /// Who opened the slot, if anyone has.
    pub fn claim(&self, slot: usize) -> Option<Claim> {
        (self.states[slot].load(SeqCst) >= OPEN).then(|| self.claims[slot].get())
    }
}

/// The header and directory of a control file, ours or a peer's.
pub struct Control(Mapping);

impl Control {
    pub fn map(file: impl AsFd) -> io::Result<Self> {
        Mapping::new(file, 0, SLOTS_AT).map(Self)
    }

    pub fn directory(&self) -> NonNull<u8> {
        self.0.at(DIRECTORY_AT)
    }
}

impl std::ops::Deref for Control {
    type Target = Header;

    #[inline(always)]
    fn deref(&self) -> &Header {
        // SAFETY: the mapping starts with a header, which is all atomics.
        unsafe { self.0.start().cast().as_ref() }
    }
}
