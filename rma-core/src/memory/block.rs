//! Memory that an endpoint hands out.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::error::{Error, Result};
use crate::kind::ErrorKind;

/// An allocation that frees itself, from any thread, even after its endpoint has closed.
#[derive(Debug)]
pub struct Block {
    start: NonNull<u8>,
    len: usize,
    free: unsafe fn(NonNull<u8>, usize),
}

// SAFETY: a block owns its bytes like a `Box`, and `from_raw` requires a thread-safe `free`.
unsafe impl Send for Block {}
// SAFETY: a shared block gives out only its address and length.
unsafe impl Sync for Block {}

impl Block {
    /// The alignment of every block: the longest cache line of any supported machine.
    pub const ALIGN: usize = 256;

    /// Wraps an allocation.
    ///
    /// # Safety
    /// `start` is aligned to [`Block::ALIGN`] and points to `len` zeroed bytes that nothing else
    /// uses until `free(start, len)` is called, which may happen on any thread.
    pub unsafe fn from_raw(
        start: NonNull<u8>,
        len: usize,
        free: unsafe fn(NonNull<u8>, usize),
    ) -> Self {
        Self { start, len, free }
    }

    /// Zeroed memory from the program's allocator.
    pub fn on_heap(len: usize) -> Result<Self> {
        fn layout(len: usize) -> Option<Layout> {
            Layout::from_size_align(len.max(1), Block::ALIGN).ok()
        }
        unsafe fn free(start: NonNull<u8>, len: usize) {
            if let Some(layout) = layout(len) {
                // SAFETY: `on_heap` allocated `start` with this layout.
                unsafe { alloc::dealloc(start.as_ptr(), layout) }
            }
        }
        // SAFETY: the layout is not empty.
        let start =
            layout(len).and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        let start = start
            .ok_or_else(|| Error::new(ErrorKind::Limit, format!("cannot allocate {len} bytes")))?;
        Ok(Self { start, len, free })
    }

    /// The first byte.
    #[inline(always)]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this is the one call that `from_raw` provides for.
        unsafe { (self.free)(self.start, self.len) }
    }
}
