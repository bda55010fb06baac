//! The process's memory that peers can map: one sparse file, in segments that double in size.
//!
//! A segment of 2^k bytes starts at offset 2^k, so a place is an offset and names its segment.
//! Segments are mapped whole and never unmapped. Free memory is always zero.

mod extents;

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use parking_lot::Mutex;
use rma_core::transport::{Block, Place};
use rma_core::{Error, ErrorKind, Result};
use rustix::fs::{FallocateFlags, fallocate, ftruncate};
use rustix::io;
use rustix::process::{Pid, getpid};

use self::extents::Extents;
use crate::control::bits;
use crate::files::{self, FileId, Mapping};

/// Marks a place as a virtual address, outside the heap.
const PRIVATE: Place = 1 << 63;
const SMALLEST_SEGMENT: u32 = 26;
pub const SEGMENTS: usize = 22;
/// Freed blocks of this size go back to the system.
const PUNCH_FROM: u64 = 256 << 10;
/// A signal can undo a whole `fallocate`, so each one has to be short.
const RESERVE_STEP: u64 = 2 << 20;

static CURRENT: Mutex<Option<&'static Heap>> = Mutex::new(None);

/// The virtual address that a place outside the heap stands for.
#[inline(always)]
pub fn private_address(place: Place) -> Option<usize> {
    (place & PRIVATE != 0).then_some((place & !PRIVATE) as usize)
}

/// The size of a segment, which is also its offset.
#[inline(always)]
pub fn segment_size(segment: usize) -> u64 {
    1 << (segment as u32 + SMALLEST_SEGMENT)
}

/// The segment that holds all `len` bytes at `place`, and their offset in it.
#[inline(always)]
pub fn segment_of(place: Place, len: usize) -> Option<(usize, usize)> {
    let segment = place.checked_ilog2()?.wrapping_sub(SMALLEST_SEGMENT) as usize;
    let size = (segment < SEGMENTS).then(|| segment_size(segment))?;
    (len as u64 <= 2 * size - place).then_some((segment, (place - size) as usize))
}

pub fn map_segment(file: &OwnedFd, segment: usize) -> io::Result<Mapping> {
    let size = segment_size(segment);
    Mapping::new(file, size, size.try_into().map_err(|_| io::Errno::NOMEM)?)
}

fn span(len: usize) -> u64 {
    (len.max(1) as u64).next_multiple_of(Block::ALIGN as u64)
}

pub struct Heap {
    owner: Pid,
    file: OwnedFd,
    pub id: FileId,
    /// A bit for each segment that has a base.
    mapped: AtomicU64,
    bases: [AtomicPtr<u8>; SEGMENTS],
    free: Mutex<Extents>,
}

impl Heap {
    /// This process's heap. One that came through `fork` is still the parent's.
    fn existing(current: Option<&'static Self>) -> Option<&'static Self> {
        current.filter(|heap| heap.owner == getpid())
    }

    pub fn get() -> Result<&'static Self> {
        let mut current = CURRENT.lock();
        if let Some(heap) = Self::existing(*current) {
            return Ok(heap);
        }
        let file = files::create("unirma-heap", 0)?;
        let id =
            FileId::of(&file).map_err(|errno| Error::system("inspect shared memory", errno))?;
        let (mapped, bases, free) = Default::default();
        let heap = Self { owner: getpid(), file, id, mapped, bases, free };
        Ok(current.insert(Box::leak(Box::new(heap))))
    }

    pub fn alloc(&self, len: usize) -> Result<Block> {
        let info = rustix::system::sysinfo();
        let total = (info.totalram as u64 + info.totalswap as u64) * u64::from(info.mem_unit);
        if len as u64 > total {
            let cause = format!("cannot allocate {len} bytes on a host that has {total}");
            return Err(Error::new(ErrorKind::Limit, cause));
        }
        let failed =
            |errno| Error::system(&format!("allocate {len} bytes of shared memory"), errno);
        let place = self.take(span(len)).map_err(failed)?;
        // Reserving the pages now makes a shortage an error here, and not a `SIGBUS` later.
        let end = place + span(len);
        let reserved = (place..end).step_by(RESERVE_STEP as usize).try_for_each(|at| {
            let step = RESERVE_STEP.min(end - at);
            io::retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), at, step))
        });
        match reserved.and_then(|()| self.pointer(place, len).ok_or(io::Errno::FAULT)) {
            // SAFETY: the range is aligned, zero, and ours until `free` gives it back.
            Ok(start) => Ok(unsafe { Block::from_raw(start, len, free) }),
            Err(errno) => {
                let _ = files::punch(&self.file, place, span(len));
                self.free.lock().give(place, span(len));
                Err(failed(errno))
            }
        }
    }

    fn take(&self, len: u64) -> io::Result<Place> {
        let page = rustix::param::page_size() as u64;
        let align = if len >= page { page } else { Block::ALIGN as u64 };
        let mut free = self.free.lock();
        loop {
            if let Some(place) = free.take(len, align) {
                return Ok(place);
            }
            let mapped = self.mapped.load(Relaxed);
            let segment = (0..SEGMENTS)
                .find(|&segment| mapped & 1 << segment == 0 && segment_size(segment) >= len)
                .ok_or(io::Errno::NOMEM)?;
            let size = segment_size(segment);
            if self.file_len()? < 2 * size {
                ftruncate(&self.file, 2 * size)?;
            }
            let mapping = std::mem::ManuallyDrop::new(map_segment(&self.file, segment)?);
            self.bases[segment].store(mapping.start().as_ptr(), Release);
            self.mapped.store(mapped | 1 << segment, Release);
            free.give(size, size);
        }
    }

    fn file_len(&self) -> io::Result<u64> {
        Ok(rustix::fs::fstat(&self.file)?.st_size as u64)
    }

    /// The place of local memory, and whether it is all in the heap.
    #[inline]
    pub fn locate(&self, memory: NonNull<[u8]>) -> (Place, bool) {
        let address = memory.as_ptr().cast::<u8>().expose_provenance();
        for segment in bits(self.mapped.load(Acquire)) {
            let size = segment_size(segment);
            let offset = address.wrapping_sub(self.bases[segment].load(Relaxed).addr()) as u64;
            if offset < size && memory.len() as u64 <= size - offset {
                return (size + offset, true);
            }
        }
        (address as u64 | PRIVATE, false)
    }

    /// The local memory at a place that [`Heap::locate`] gave.
    #[inline]
    pub fn pointer(&self, place: Place, len: usize) -> Option<NonNull<u8>> {
        if let Some(address) = private_address(place) {
            return NonNull::new(std::ptr::with_exposed_provenance_mut(address));
        }
        let (segment, offset) = segment_of(place, len)?;
        let base = NonNull::new(self.bases[segment].load(Acquire))?;
        // SAFETY: the offset is within the segment.
        Some(unsafe { base.add(offset) })
    }
}

/// # Safety
/// These are the bounds of a block from [`Heap::alloc`], which nothing uses any more.
unsafe fn free(start: NonNull<u8>, len: usize) {
    let Some(heap) = Heap::existing(*CURRENT.lock()) else { return };
    let (place, true) = heap.locate(NonNull::slice_from_raw_parts(start, len)) else { return };
    let span = span(len);
    if span < PUNCH_FROM || files::punch(&heap.file, place, span).is_err() {
        // SAFETY: the block owned its whole span.
        unsafe { start.write_bytes(0, span as usize) };
    }
    heap.free.lock().give(place, span);
}
