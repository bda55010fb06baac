//! One direction between two endpoints: the sender's board, two flags and a ring.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rma_core::ring::{self, Consumer, Producer};
use rma_core::transport::BOARD_BYTES;
use rustix::io;

use crate::control::Padded;
use crate::fence;
use crate::files::{MAP_ALIGN, Mapping};

pub const BYTES: usize = (RING_AT + ring::BYTES).next_multiple_of(MAP_ALIGN);

const FLAGS_AT: usize = BOARD_BYTES.next_multiple_of(align_of::<Flags>());
const RING_AT: usize = (FLAGS_AT + size_of::<Flags>()).next_multiple_of(ring::ALIGN);

/// Each is set by one end, followed by a heavy fence, and cleared by the other as it obliges.
#[repr(C)]
struct Flags {
    /// The receiver has stopped polling the ring, so a packet has to ring the doorbell.
    parked: Padded<AtomicU32>,
    /// The sender sleeps until the ring has room.
    wants_room: Padded<AtomicU32>,
}

/// What both ends of a channel have.
struct End {
    /// [`BYTES`] long.
    mapping: Mapping,
    both_registered: bool,
}

impl End {
    #[inline(always)]
    fn flags(&self) -> &Flags {
        // SAFETY: the flags are within the mapping, aligned, and all atomics.
        unsafe { self.mapping.start().add(FLAGS_AT).cast().as_ref() }
    }

    /// Loads a flag that the other end sets before it looks at what we have just stored.
    #[inline(always)]
    fn is_set(&self, flag: &Padded<AtomicU32>) -> bool {
        fence::light(self.both_registered);
        flag.0.load(Relaxed) != 0
    }
}

/// The sender's end.
pub struct Outbound {
    pub ring: Producer,
    end: End,
    pub slot: usize,
}

impl Outbound {
    /// # Safety
    /// `mapping` is a zeroed channel of [`BYTES`], with no other sender.
    pub unsafe fn new(mapping: Mapping, slot: usize, both_registered: bool) -> Self {
        // SAFETY: the caller's promise, and the mapping stays with the ring.
        let ring = unsafe { Producer::new(mapping.at(RING_AT)) };
        Self { ring, end: End { mapping, both_registered }, slot }
    }

    pub fn board(&self) -> NonNull<u8> {
        self.end.mapping.start()
    }

    /// Whether the packet just sent needs the doorbell.
    #[inline(always)]
    pub fn is_parked(&self) -> bool {
        self.end.is_set(&self.end.flags().parked)
    }

    /// Comes before ringing the doorbell, so that later packets need not.
    pub fn unpark(&self) {
        self.end.flags().parked.0.store(0, SeqCst);
    }

    pub fn ask_for_room(&self) {
        self.end.flags().wants_room.0.store(1, SeqCst);
    }
}

/// The receiver's end.
pub struct Inbound {
    ring: Consumer,
    end: End,
    pub slot: usize,
}

impl Inbound {
    /// # Safety
    /// `mapping` is a channel of [`BYTES`] that no receiver has used.
    pub unsafe fn new(mapping: Mapping, slot: usize, both_registered: bool) -> Self {
        // SAFETY: the caller's promise, and the mapping stays with the ring.
        let ring = unsafe { Consumer::new(mapping.at(RING_AT)) };
        Self { ring, end: End { mapping, both_registered }, slot }
    }

    /// Moves on to the sender's next channel, keeping the board's address. Returns the old slot.
    ///
    /// # Safety
    /// As for [`Inbound::new`].
    pub unsafe fn switch_to(&mut self, mapping: Mapping, slot: usize) -> io::Result<usize> {
        mapping.replace(&mut self.end.mapping)?;
        // SAFETY: the caller's promise.
        self.ring = unsafe { Consumer::new(self.end.mapping.at(RING_AT)) };
        Ok(std::mem::replace(&mut self.slot, slot))
    }

    pub fn board(&self) -> NonNull<u8> {
        self.end.mapping.start()
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// The next packet. It calls `wake` if the sender was waiting for the room that this made.
    #[inline(always)]
    pub fn poll(&mut self, wake: impl FnOnce()) -> Option<NonNull<[u8]>> {
        self.ring.poll(|| {
            let wants_room = &self.end.flags().wants_room;
            if self.end.is_set(wants_room) {
                wants_room.0.store(0, SeqCst);
                wake();
            }
        })
    }

    pub fn set_parked(&self, parked: bool) {
        self.end.flags().parked.0.store(parked.into(), SeqCst);
    }
}
