//! The layout of a message: a header, and then records, each a length and that many bytes, padded
//! to 8. A record is a packet, except for a first one that introduces the sender.

use bytemuck::{Pod, Zeroable};

use crate::address;

/// The first record is the sender's address.
pub const INTRODUCES: u16 = 1;
/// The message holds packets, and takes the number `sequence`.
pub const NUMBERED: u16 = 2;
/// The sender wants to hear once every message before `sequence` has arrived.
pub const ASKS: u16 = 4;

/// Numbered messages that a sender may have unconfirmed. It bounds what a receiver holds.
pub const WINDOW: u16 = 128;

pub const HEADER: usize = size_of::<Header>();
const LENGTH: usize = 8;
/// The most that a message needs besides its one packet.
pub const OVERHEAD: usize = HEADER + record_size(address::MAX_BYTES) + LENGTH;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    /// The sender's id, [masked](mask) with the receiver's.
    pub sender: u64,
    /// Counts the times that the two have lost each other. Numbering starts afresh in each.
    pub epoch: u16,
    pub sequence: u16,
    /// The number that the sender expects next from the receiver.
    pub confirms: u16,
    pub flags: u16,
    /// Names the receiver to the sender, in the upper half of a write's remote CQ data.
    pub ticket: u32,
    pub unused: u32,
}

/// Masks or unmasks a sender's id, so that only a holder of the receiver's address can write it.
#[inline]
pub fn mask(sender: u64, receiver: u64) -> u64 {
    sender ^ receiver.rotate_left(29)
}

/// The ticket of a peer's record in an epoch. The record's index is `ticket >> 8`.
#[inline]
pub fn ticket(peer: usize, epoch: u16) -> u32 {
    (peer as u32) << 8 | u32::from(epoch as u8)
}

#[inline]
pub const fn record_size(len: usize) -> usize {
    LENGTH + len.next_multiple_of(8)
}

/// Starts a record of `len` bytes at the start of `space`, and returns the place for them.
#[inline]
pub fn write_record(space: &mut [u8], len: usize) -> &mut [u8] {
    let (length, rest) = space.split_at_mut(LENGTH);
    length.copy_from_slice(&(len as u64).to_ne_bytes());
    &mut rest[..len]
}

/// The first record and what follows it, if there is a whole one.
#[inline]
pub fn read_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first_chunk()?;
    let record = rest.get(..usize::try_from(u64::from_ne_bytes(length)).ok()?)?;
    Some((record, rest.get(record.len().next_multiple_of(8)..)?))
}
