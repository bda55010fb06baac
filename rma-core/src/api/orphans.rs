//! The memory of requests that were dropped while pending.
//!
//! A request holds its own memory, so that the usual path shares nothing with the endpoint. Only a
//! request that is dropped early comes here, and its endpoint frees it once the fabric is done.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::raw::{Backend, Entry, Ticket};

/// What a request waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pending {
    Operation(Ticket),
    Entry(Entry),
}

impl Pending {
    /// Collects it if it has ended, and returns its failure. A handle that its own endpoint no
    /// longer has was collected before.
    pub fn collect(self, backend: &mut impl Backend) -> Option<crate::Result<()>> {
        let ended = match self {
            Self::Operation(ticket) if !backend.has_ticket(ticket) => return Some(Ok(())),
            Self::Entry(entry) if !backend.has_entry(entry) => return Some(Ok(())),
            Self::Operation(ticket) => {
                backend.collect(ticket).map(|end| end.map(|end| (end.failure, end.peer)))
            }
            Self::Entry(entry) => {
                backend.collect_entry(entry).map(|end| end.map(|end| (end.failure, end.peer)))
            }
        };
        match ended {
            Ok(None) | Err(_) => None,
            Ok(Some((Some(kind), peer))) => Some(Err(crate::Error::from(kind).with_peer(peer))),
            Ok(Some((None, _))) => Some(Ok(())),
        }
    }

    /// Cancels it if it can, and returns whether the fabric is done with its memory.
    pub fn abandon(self, backend: &mut impl Backend) -> bool {
        matches!(self, Self::Entry(entry) if backend.unlink(entry).is_ok())
            || self.collect(backend).is_some()
    }
}

type Orphan = (Pending, Box<dyn Send>);

/// `None` is an endpoint that closed with transfers pending. One that closed cleanly is absent.
static ENDPOINTS: Mutex<BTreeMap<u64, Option<Vec<Orphan>>>> = Mutex::new(BTreeMap::new());
static DROPS: AtomicU64 = AtomicU64::new(0);

/// Hands the memory of a pending request to its endpoint.
#[cold]
pub(super) fn leave(endpoint: u64, pending: Pending, memory: Box<dyn Send>) {
    let mut endpoints = ENDPOINTS.lock();
    match endpoints.get_mut(&endpoint) {
        Some(Some(orphans)) => {
            orphans.push((pending, memory));
            DROPS.fetch_add(1, Ordering::Relaxed);
        }
        Some(None) => std::mem::forget(memory),
        None => drop(endpoints),
    }
}

/// Whether the endpoint has closed, and no peer can touch its memory.
pub(super) fn has_closed_cleanly(endpoint: u64) -> bool {
    !ENDPOINTS.lock().contains_key(&endpoint)
}

/// One endpoint's orphans.
pub(super) struct Orphans {
    /// Tells this endpoint from every other of the process.
    pub endpoint: u64,
    /// Whether the fabric is done with all memory.
    pub is_clean: bool,
    drops_seen: u64,
    adopted: VecDeque<Orphan>,
}

impl Orphans {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let endpoint = NEXT.fetch_add(1, Ordering::Relaxed);
        ENDPOINTS.lock().insert(endpoint, Some(Vec::new()));
        Self { endpoint, is_clean: false, drops_seen: 0, adopted: VecDeque::new() }
    }

    #[inline(always)]
    pub fn tend(&mut self, backend: &mut impl Backend) {
        let drops = DROPS.load(Ordering::Relaxed);
        if drops != self.drops_seen || !self.adopted.is_empty() {
            self.reap(backend, drops);
        }
    }

    #[cold]
    fn reap(&mut self, backend: &mut impl Backend, drops: u64) {
        if std::mem::replace(&mut self.drops_seen, drops) != drops {
            let new = ENDPOINTS
                .lock()
                .get_mut(&self.endpoint)
                .and_then(Option::as_mut)
                .map(std::mem::take);
            let new = new.into_iter().flatten();
            self.adopted.extend(new.filter(|(pending, _)| !pending.abandon(backend)));
        }
        // Stopping at the first that is pending keeps a round cheap however many there are.
        while let Some(orphan) = self.adopted.pop_front() {
            if !orphan.0.abandon(backend) {
                return self.adopted.push_back(orphan);
            }
        }
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        let mut endpoints = ENDPOINTS.lock();
        let left = endpoints.remove(&self.endpoint);
        if !self.is_clean {
            endpoints.insert(self.endpoint, None);
            std::mem::forget((left, std::mem::take(&mut self.adopted)));
        }
    }
}
