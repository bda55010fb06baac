//! The chunks from which an endpoint hands out memory.
//!
//! A chunk is mapped for as long as its endpoint has it registered or any of its blocks lives. So a
//! block may outlive the endpoint, and no registration outlives its pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use rma_core::transport::Block;
use rma_core::{Error, ErrorKind, Result};

use super::buffers::Pages;

const SMALLEST_CHUNK: usize = 512 << 10;

/// The chunk of each live block, by the block's address.
static BLOCKS: Mutex<BTreeMap<usize, Arc<Chunk>>> = Mutex::new(BTreeMap::new());

pub struct Chunk {
    pub pages: Pages,
    space: Mutex<Space>,
}

struct Space {
    free: RangeAllocator<usize>,
    /// No block has reached beyond this, so what follows is still zero.
    used: usize,
}

fn span(len: usize) -> Option<usize> {
    len.max(1).checked_next_multiple_of(Block::ALIGN)
}

impl Chunk {
    /// A chunk with room for `len` bytes.
    pub fn new(len: usize) -> Result<Arc<Self>> {
        let too_large = || Error::new(ErrorKind::Limit, format!("cannot allocate {len} bytes"));
        let size = span(len).ok_or_else(too_large)?.max(SMALLEST_CHUNK);
        let pages = Pages::map(size).map_err(|_| too_large())?;
        let space = Mutex::new(Space { free: RangeAllocator::new(0..size), used: 0 });
        Ok(Arc::new(Self { pages, space }))
    }

    pub fn is_unused(&self) -> bool {
        self.space.lock().free.is_empty()
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Option<Block> {
        let span = span(len).filter(|&span| span <= self.pages.bytes().len())?;
        let mut space = self.space.lock();
        let Range { start: offset, end } = space.free.allocate_range(span).ok()?;
        let dirty = space.used.min(end).saturating_sub(offset);
        space.used = space.used.max(end);
        drop(space);
        // SAFETY: the range is within the pages, aligned, and ours alone until `free`.
        unsafe {
            let start = self.pages.bytes().cast::<u8>().add(offset);
            start.write_bytes(0, dirty);
            BLOCKS.lock().insert(start.addr().get(), self.clone());
            Some(Block::from_raw(start, len, free))
        }
    }
}

fn free(start: NonNull<u8>, len: usize) {
    let chunk = BLOCKS.lock().remove(&start.addr().get());
    if let Some((chunk, span)) = chunk.zip(span(len)) {
        let offset = start.addr().get() - chunk.pages.bytes().addr().get();
        chunk.space.lock().free.free_range(offset..offset + span);
    }
}
