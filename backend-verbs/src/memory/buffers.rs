//! The transport's own buffers.

use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use rma_core::{Error, Result};
use unirma_rdma_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};

use crate::ibv::{Domain, Region};
use crate::limits::MAX_PACKET;

/// Zeroed pages.
pub struct Pages(MmapRaw);

impl Pages {
    pub fn map(len: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(len).map_anon();
        pages
            .map(|pages| Self(pages.into()))
            .map_err(|e| Error::system(&format!("map {len} bytes"), e))
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

/// The start of a registered buffer.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: NonNull<u8>,
    lkey: u32,
}

impl Buffer {
    #[inline(always)]
    pub fn bytes(self, len: usize) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, len)
    }

    #[inline(always)]
    pub fn entry(self, len: usize) -> ibv_sge {
        let addr = self.start.as_ptr().expose_provenance() as u64;
        ibv_sge { addr, length: len as u32, lkey: self.lkey }
    }
}

/// Registered buffers of one size.
pub struct Slab {
    region: Region,
    pages: Pages,
    pub size: usize,
    pub count: u32,
}

impl Slab {
    pub fn new(domain: &Arc<Domain>, count: u32, size: usize) -> Result<Self> {
        let pages = Pages::map(count as usize * size)?;
        let region = domain.register(pages.bytes(), IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { region, pages, size, count })
    }

    #[inline]
    pub fn get(&self, index: u32) -> Buffer {
        assert!(index < self.count);
        // SAFETY: the buffer is within the pages.
        let start = unsafe { self.pages.bytes().cast().add(index as usize * self.size) };
        Buffer { start, lkey: self.region.lkey }
    }
}

/// Buffers of [`MAX_PACKET`] bytes for what cannot go inline. There are more when they run out, so
/// that peers that are stopped cannot hold them all.
pub struct Staging {
    domain: Arc<Domain>,
    slabs: Vec<Slab>,
    free: Vec<Buffer>,
}

impl Staging {
    const STEP: u32 = 32;

    pub fn new(domain: Arc<Domain>) -> Result<Self> {
        let mut staging = Self { domain, slabs: Vec::new(), free: Vec::new() };
        staging.grow().map(|()| staging)
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let slab = Slab::new(&self.domain, Self::STEP, MAX_PACKET)?;
        self.free.extend((0..Self::STEP).map(|index| slab.get(index)));
        self.slabs.push(slab);
        Ok(())
    }

    /// `None` means that all are in use, and no more memory can be registered.
    #[inline]
    pub fn take(&mut self) -> Option<Buffer> {
        if self.free.is_empty() {
            self.grow().ok()?;
        }
        self.free.pop()
    }

    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }
}
