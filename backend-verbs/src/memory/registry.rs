//! The registrations of an endpoint, and finding one that covers some local memory.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use rma_core::transport::{Block, Registration, RemoteMemory};
use rma_core::{ErrorKind, Result};
use rustc_hash::FxHashMap;
use unirma_rdma_sys::*;

use super::pool::Chunk;
use crate::ibv::{Domain, Region};

/// How many exposed regions that start before an address are tried. They may overlap, so there is
/// no telling how far back one covers it, and a miss costs only a copy or a registration.
const SEARCH: usize = 8;

struct Pooled {
    region: Arc<Region>,
    chunk: Arc<Chunk>,
}

pub struct Registry {
    domain: Arc<Domain>,
    /// What a peer may do to writable memory.
    write_access: i32,
    /// By address. These allow only local access.
    pooled: BTreeMap<usize, Pooled>,
    /// By address and id.
    exposed: BTreeMap<(usize, u64), Arc<Region>>,
    addresses: FxHashMap<u64, usize>,
    last_id: u64,
}

impl Registry {
    pub fn new(domain: Arc<Domain>, atomics: bool) -> Self {
        let atomic_access = if atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let write_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | atomic_access;
        let (pooled, exposed, addresses) = Default::default();
        Self { domain, write_access, pooled, exposed, addresses, last_id: 0 }
    }

    /// Everything that a peer may do to some memory.
    pub fn remote_access(&self) -> i32 {
        IBV_ACCESS_REMOTE_READ | self.write_access & !IBV_ACCESS_LOCAL_WRITE
    }

    pub fn alloc(&mut self, len: usize) -> Result<Block> {
        if let Some(block) = self.pooled.values().find_map(|pooled| pooled.chunk.take(len)) {
            return Ok(block);
        }
        self.trim();
        let chunk = Chunk::new(len)?;
        let region = Arc::new(self.register(chunk.pages.bytes(), IBV_ACCESS_LOCAL_WRITE)?);
        let block = chunk.take(len).ok_or(ErrorKind::Limit)?;
        self.pooled.insert(region.start, Pooled { region, chunk });
        Ok(block)
    }

    /// Unpins the chunks that hold no block.
    pub fn trim(&mut self) {
        self.pooled.retain(|_, pooled| !pooled.chunk.is_unused());
    }

    fn register(&mut self, memory: NonNull<[u8]>, access: i32) -> Result<Region> {
        self.domain.register(memory, access).or_else(|_| {
            self.trim();
            self.domain.register(memory, access)
        })
    }

    pub fn expose(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        let access = IBV_ACCESS_REMOTE_READ | if writable { self.write_access } else { 0 };
        let region = self.register(memory, access)?;
        let remote = RemoteMemory { address: region.start as u64, key: region.rkey.into() };
        self.last_id += 1;
        self.addresses.insert(self.last_id, region.start);
        self.exposed.insert((region.start, self.last_id), Arc::new(region));
        Ok(Registration { id: self.last_id, remote })
    }

    /// An operation of ours that found its local key here holds the registration until it ends.
    pub fn conceal(&mut self, id: u64) {
        if let Some(start) = self.addresses.remove(&id) {
            self.exposed.remove(&(start, id));
        }
    }

    pub fn covering(&self, memory: NonNull<[u8]>, for_writing: bool) -> Option<Arc<Region>> {
        let start = memory.addr().get();
        let pooled = self.pooled.range(..=start).next_back().map(|(_, pooled)| &pooled.region);
        let exposed = std::iter::once(()).flat_map(|()| {
            self.exposed.range(..=(start, u64::MAX)).rev().take(SEARCH).map(|(_, region)| region)
        });
        pooled.into_iter().chain(exposed).find(|region| region.covers(memory, for_writing)).cloned()
    }

    /// A registration for one operation. It is never cached: the memory may be unmapped afterwards.
    pub fn pin(&mut self, memory: NonNull<[u8]>, for_writing: bool) -> Result<Arc<Region>> {
        self.register(memory, if for_writing { IBV_ACCESS_LOCAL_WRITE } else { 0 }).map(Arc::new)
    }
}
