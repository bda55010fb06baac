//! A packet ring with one producer and one consumer, in memory that they share.
//!
//! A short packet sits in a slot behind the word that announces it, so up to 56 bytes cross as one
//! cache line. A longer one goes to a bulk area, which stays untouched until then, and its slot
//! holds only the length. The consumer hands space back in batches.
//!
//! Neither end trusts the other's words: a faulty peer can garble packets, but cannot cause an
//! access outside the ring.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The shortest packet.
pub const MIN_LEN: usize = 8;
/// The longest packet that fits in a slot.
pub const MAX_INLINE: usize = SLOT_BYTES - size_of::<u64>();
/// The longest packet.
pub const MAX_LEN: usize = (32 << 10) + 256;
/// The size of a ring's memory.
pub const BYTES: usize = BULK_AT + BULK_BYTES as usize + MAX_LEN;
/// The alignment of a ring's memory.
pub const ALIGN: usize = 256;

/// Two lines, because processors fetch lines in pairs.
const SLOT_BYTES: usize = 128;
const SLOTS: u32 = 256;
/// A packet that starts near the end runs on into [`MAX_LEN`] spare bytes, and never wraps.
const BULK_BYTES: u32 = 256 << 10;
const BULK_ALIGN: usize = 64;
const SLOT_BATCH: u32 = SLOTS / 4;
const BULK_BATCH: u32 = BULK_BYTES / 4;

/// The consumer's position has the first line to itself.
/// How many slots ahead the producer asks for lines, so that its stores do not wait for them.
const AHEAD: u32 = 3;

const SLOTS_AT: usize = ALIGN;
const BULK_AT: usize = SLOTS_AT + SLOTS as usize * SLOT_BYTES;

// A consumer that has taken everything holds back less than a batch and its last packet. That has
// to leave room for any packet, or the producer would wait for ever.
const _: () = assert!(BULK_BATCH as usize + 2 * MAX_LEN <= BULK_BYTES as usize);

#[inline(always)]
fn pack(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
fn unpack(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[inline(always)]
fn bulk_span(len: usize) -> u32 {
    ((len + BULK_ALIGN - 1) & !(BULK_ALIGN - 1)) as u32
}

/// A ring's memory, and how far one end has come. Both counts wrap.
#[derive(Debug)]
struct Cursor {
    memory: NonNull<u8>,
    packets: u32,
    bulk: u32,
}

// SAFETY: the memory is shared by design, and belongs to no thread.
unsafe impl Send for Cursor {}

impl Cursor {
    #[inline(always)]
    fn prefetch_for_writing(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing, and processors that lack this one skip it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) self.slot().as_ptr(), options(readonly, nostack, preserves_flags));
        }
    }

    #[inline(always)]
    fn slot(&self) -> NonNull<u8> {
        // SAFETY: every slot is within the ring.
        unsafe { self.memory.add(SLOTS_AT + (self.packets % SLOTS) as usize * SLOT_BYTES) }
    }

    /// The next slot's word: the count of packets once it is filled, and the packet's length.
    #[inline(always)]
    fn announcement(&self) -> &AtomicU64 {
        // SAFETY: a slot starts with an aligned word that both ends only access atomically.
        unsafe { self.slot().cast().as_ref() }
    }

    /// The packets and bulk bytes that the consumer is done with.
    #[inline(always)]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: so does the ring.
        unsafe { self.memory.cast().as_ref() }
    }

    #[inline(always)]
    fn inline_bytes(&self) -> NonNull<u8> {
        // SAFETY: this is within the slot.
        unsafe { self.slot().add(size_of::<u64>()) }
    }

    /// Steps over `len` bulk bytes, at most [`MAX_LEN`], and returns the first.
    #[inline(always)]
    fn take_bulk(&mut self, len: usize) -> NonNull<u8> {
        let offset = (self.bulk % BULK_BYTES) as usize;
        self.bulk = self.bulk.wrapping_add(bulk_span(len));
        // SAFETY: the offset is within the bulk area.
        unsafe { self.memory.add(BULK_AT + offset) }
    }
}

/// The sending end of a ring.
#[derive(Debug)]
pub struct Producer {
    at: Cursor,
    packet_limit: u32,
    bulk_limit: u32,
}

impl Producer {
    /// Starts to take the next slot's line from the consumer, for a packet that may follow soon.
    #[inline(always)]
    pub fn prepare(&self) {
        self.at.prefetch_for_writing();
    }

    /// The producer of a new ring.
    ///
    /// # Safety
    /// `memory` is [`BYTES`] long, aligned to [`ALIGN`], zero at first, and outlives this. Only one
    /// producer and one [`Consumer`] use it.
    pub unsafe fn new(memory: NonNull<u8>) -> Self {
        Self {
            at: Cursor { memory, packets: 0, bulk: 0 },
            packet_limit: SLOTS,
            bulk_limit: BULK_BYTES,
        }
    }

    /// Whether a packet is known to fit, without a look at the consumer's position.
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        self.at.packets != self.packet_limit
            && (len <= MAX_INLINE || bulk_span(len) <= self.bulk_limit.wrapping_sub(self.at.bulk))
    }

    /// Whether a packet fits now.
    #[inline(always)]
    pub fn has_room(&mut self, len: usize) -> bool {
        if !self.fits(len) {
            std::hint::cold_path();
            let (packets, bulk) = unpack(self.at.released().load(Acquire));
            self.packet_limit = packets.wrapping_add(SLOTS);
            self.bulk_limit = bulk.wrapping_add(BULK_BYTES);
            return self.fits(len);
        }
        true
    }

    /// Counts every packet so far as taken, for when the consumer is gone.
    pub fn discard_backlog(&mut self) {
        self.packet_limit = self.at.packets.wrapping_add(SLOTS);
        self.bulk_limit = self.at.bulk.wrapping_add(BULK_BYTES);
    }

    /// Sends `len` bytes, which `fill` writes into a buffer aligned to 8. Returns false, without
    /// calling `fill`, if there is no room.
    ///
    /// # Panics
    /// If `len` is less than [`MIN_LEN`] or more than [`MAX_LEN`].
    #[inline(always)]
    pub fn send(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!((MIN_LEN..=MAX_LEN).contains(&len), "the packet's length is out of range");
        if !self.has_room(len) {
            return false;
        }
        // Working on a copy leaves the ring as it was if `fill` panics.
        let mut at = Cursor { ..self.at };
        let bytes = if len <= MAX_INLINE { at.inline_bytes() } else { at.take_bulk(len) };
        // SAFETY: the bytes are within the ring, and the consumer has released them.
        fill(unsafe { NonNull::slice_from_raw_parts(bytes, len).as_mut() });
        let packets = at.packets.wrapping_add(1);
        at.announcement().store(pack(packets, len as u32), Release);
        self.at.packets = packets;
        Cursor { packets: packets.wrapping_add(AHEAD), ..at }.prefetch_for_writing();
        if len > MAX_INLINE {
            self.at.bulk = at.bulk;
        }
        true
    }
}

/// The receiving end of a ring.
#[derive(Debug)]
pub struct Consumer {
    at: Cursor,
    released_bulk: u32,
}

impl Consumer {
    /// The consumer of a ring, from its first packet.
    ///
    /// # Safety
    /// As for [`Producer::new`], though the producer may have begun.
    pub unsafe fn new(memory: NonNull<u8>) -> Self {
        Self { at: Cursor { memory, packets: 0, bulk: 0 }, released_bulk: 0 }
    }

    /// The length that the producer gives for the next packet, if it has come.
    #[inline(always)]
    fn announced(&self) -> Option<usize> {
        let (packets, len) = unpack(self.at.announcement().load(Acquire));
        (packets == self.at.packets.wrapping_add(1)).then_some(len as usize)
    }

    /// Whether [`Consumer::poll`] would find nothing.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.announced().is_none()
    }

    /// The next packet, aligned to 8 and unchanged until the next call. If this call hands space
    /// back to the producer, it then calls `made_room`.
    #[inline(always)]
    pub fn poll(&mut self, made_room: impl FnOnce()) -> Option<NonNull<[u8]>> {
        let mut len = self.announced()?;
        let Cursor { packets, bulk, .. } = self.at;
        let mut release = packets.is_multiple_of(SLOT_BATCH);
        let mut bytes = self.at.inline_bytes();
        if !(MIN_LEN..=MAX_INLINE).contains(&len) {
            len = len.clamp(MIN_LEN, MAX_LEN);
            bytes = self.at.take_bulk(len);
            release |= bulk.wrapping_sub(self.released_bulk) >= BULK_BATCH;
        }
        self.at.packets = packets.wrapping_add(1);
        if release {
            std::hint::cold_path();
            self.released_bulk = bulk;
            self.at.released().store(pack(packets, bulk), Release);
            made_room();
        }
        Some(NonNull::slice_from_raw_parts(bytes, len))
    }
}

#[cfg(test)]
mod tests;
