//! Slots: a provider's context for one operation, and a buffer. They never move.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use rma_core::transport::Result;
use unirma_libfabric_sys::fi_context2;

use crate::libfabric::{Descriptor, Fabric, Local, Region, Use};

/// The size of a small slot's buffer.
pub const SMALL: usize = 512;
const SLOTS_PER_CHUNK: usize = 16;

#[repr(C)]
struct Head {
    context: fi_context2,
    slot: Slot,
    _padding: [u64; 7],
}

#[derive(Clone, Copy)]
pub struct Slot(usize);

#[derive(Clone, Copy)]
pub enum Size {
    Small,
    Message,
}

struct Entry<T> {
    head: NonNull<Head>,
    size: Size,
    descriptor: Descriptor,
    work: Option<T>,
}

/// Slots, each of which can note the `T` that it was posted for. It grows, and never shrinks.
pub struct Pool<T> {
    entries: Vec<Entry<T>>,
    free: [Vec<Slot>; 2],
    lens: [usize; 2],
    regions: Vec<Region>,
    chunks: Vec<NonNull<[u64]>>,
}

impl<T> Pool<T> {
    /// `message` is a multiple of 8.
    pub fn new(message: usize) -> Self {
        let (entries, free, regions, chunks) = Default::default();
        Self { entries, free, lens: [SMALL, message], regions, chunks }
    }

    #[inline]
    pub fn message_len(&self) -> usize {
        self.lens[Size::Message as usize]
    }

    #[inline]
    pub fn take(&mut self, size: Size, fabric: &mut Fabric) -> Result<Slot> {
        loop {
            match self.free[size as usize].pop() {
                Some(slot) => return Ok(slot),
                None => self.grow(size, fabric)?,
            }
        }
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.free[self.entries[slot.0].size as usize].push(slot);
    }

    #[cold]
    fn grow(&mut self, size: Size, fabric: &mut Fabric) -> Result<()> {
        let stride = size_of::<Head>() + self.lens[size as usize];
        let mut chunk = vec![0u64; stride / 8 * SLOTS_PER_CHUNK].into_boxed_slice();
        let mut descriptor = ptr::null_mut();
        if fabric.terms.registers_local {
            let bytes = NonNull::from(bytemuck::cast_slice_mut::<u64, u8>(&mut chunk));
            // SAFETY: chunks are freed only after their regions.
            let region = unsafe { fabric.register(bytes, Use::Buffers) }?;
            descriptor = region.descriptor;
            self.regions.push(region);
        }
        let chunk = NonNull::from(Box::leak(chunk));
        self.chunks.push(chunk);
        for index in 0..SLOTS_PER_CHUNK {
            let slot = Slot(self.entries.len());
            // SAFETY: the head lies within the chunk, at a multiple of 8.
            let head = unsafe {
                let head = chunk.cast::<Head>().byte_add(index * stride);
                (*head.as_ptr()).slot = slot;
                head
            };
            self.entries.push(Entry { head, size, descriptor, work: None });
            self.give_back(slot);
        }
        Ok(())
    }

    #[inline]
    pub fn context(&self, slot: Slot) -> *mut c_void {
        self.entries[slot.0].head.as_ptr().cast()
    }

    /// # Safety
    /// `context` came from [`Pool::context`].
    #[inline]
    pub unsafe fn slot_of(&self, context: NonNull<c_void>) -> Slot {
        // SAFETY: it points to a head, and the provider writes only the part before this field.
        unsafe { (*context.cast::<Head>().as_ptr()).slot }
    }

    /// Up to `len` bytes of a slot's buffer, which is aligned to 8.
    #[inline]
    pub fn local(&self, slot: Slot, len: usize) -> Local {
        let Entry { head, size, descriptor, .. } = self.entries[slot.0];
        // SAFETY: the buffer follows the head, within the chunk.
        let start = unsafe { head.add(1) }.cast();
        let bytes = NonNull::slice_from_raw_parts(start, len.min(self.lens[size as usize]));
        Local { bytes, descriptor }
    }

    /// The buffer of a slot that is not posted.
    #[inline]
    pub fn bytes(&mut self, slot: Slot) -> &mut [u8] {
        assert!(self.entries[slot.0].work.is_none(), "the provider has this buffer");
        // SAFETY: the buffer is initialised, and the provider does not have it.
        unsafe { self.local(slot, usize::MAX).bytes.as_mut() }
    }

    /// What a slot is posted for.
    #[inline]
    pub fn work(&mut self, slot: Slot) -> &mut Option<T> {
        &mut self.entries[slot.0].work
    }

    pub fn all_work(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(|entry| entry.work.as_mut())
    }

    /// Ends the registration of the buffers.
    pub fn deregister(&mut self) {
        self.regions.clear();
    }
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        self.deregister();
        for chunk in self.chunks.drain(..) {
            // SAFETY: it came from a box, and the pool's owner has closed the endpoint.
            drop(unsafe { Box::from_raw(chunk.as_ptr()) });
        }
    }
}
