//! The memory of requests that were dropped while pending.
//!
//! A request holds its own memory, so that the usual path shares nothing with the endpoint. Only a
//! request that is dropped early comes here, and its endpoint frees it once the fabric is done.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::raw::{Backend, Entry, Peer, Ticket};

/// What a request waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pending {
    Operation(Ticket),
    Entry(Entry),
}

impl Pending {
    /// Collects it if it has ended, and returns its failure. A handle that its own endpoint no
    /// longer has was collected before.
    pub fn collect(self, backend: &mut impl Backend) -> Option<Result<()>> {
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
            Ok(Some((Some(kind), peer))) => Some(Err(Error::from(kind).with_peer(peer))),
            Ok(Some((None, _))) => Some(Ok(())),
        }
    }

    /// As `collect`, but it cancels first if it can.
    pub fn abandon(self, backend: &mut impl Backend) -> Option<Result<()>> {
        match self {
            Self::Entry(entry) if backend.unlink(entry).is_ok() => Some(Ok(())),
            _ => self.collect(backend),
        }
    }
}

pub(super) struct Orphan {
    pub pending: Pending,
    /// Its request alone would have heard of a failure.
    pub is_unheard: bool,
    pub _memory: Box<dyn Send>,
}

/// `None` is an endpoint that closed with transfers pending. One that closed cleanly is absent.
static ENDPOINTS: Mutex<BTreeMap<u64, Option<Vec<Orphan>>>> = Mutex::new(BTreeMap::new());
static DROPS: AtomicU64 = AtomicU64::new(0);

/// Hands the memory of a pending request to its endpoint.
#[cold]
pub(super) fn leave(endpoint: u64, orphan: Orphan) {
    let mut endpoints = ENDPOINTS.lock();
    match endpoints.get_mut(&endpoint) {
        Some(Some(orphans)) => {
            orphans.push(orphan);
            DROPS.fetch_add(1, Ordering::Relaxed);
        }
        Some(None) => std::mem::forget(orphan),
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
    /// The first unheard failure on each peer, and its operation unless others have failed since.
    failures: BTreeMap<Option<Peer>, (Error, Option<Pending>)>,
}

impl Orphans {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let endpoint = NEXT.fetch_add(1, Ordering::Relaxed);
        ENDPOINTS.lock().insert(endpoint, Some(Vec::new()));
        Self {
            endpoint,
            is_clean: false,
            drops_seen: 0,
            adopted: VecDeque::new(),
            failures: BTreeMap::new(),
        }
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
            new.into_iter().flatten().for_each(|orphan| _ = self.review(backend, orphan));
        }
        // Stopping at the first that is pending keeps a round cheap however many there are.
        while self.adopted.pop_front().is_some_and(|orphan| self.review(backend, orphan)) {}
    }

    /// Frees an orphan and returns true if it has ended. Otherwise it goes to the back.
    fn review(&mut self, backend: &mut impl Backend, orphan: Orphan) -> bool {
        let Orphan { pending, is_unheard, .. } = orphan;
        let Some(result) = pending.abandon(backend) else {
            self.adopted.push_back(orphan);
            return false;
        };
        if let Some(error) = result.err().filter(|_| is_unheard) {
            let known = self.failures.entry(error.peer()).and_modify(|(_, only)| *only = None);
            known.or_insert((error, Some(pending)));
        }
        true
    }

    /// After a flush of `peer`, or of all peers, takes a failure that no request was left to hear.
    #[inline(always)]
    pub fn flush(&mut self, backend: &mut impl Backend, peer: Option<Peer>) -> Result<()> {
        if self.adopted.is_empty() && self.failures.is_empty() {
            return Ok(());
        }
        self.flush_any(backend, peer)
    }

    #[cold]
    fn flush_any(&mut self, backend: &mut impl Backend, peer: Option<Peer>) -> Result<()> {
        for orphan in std::mem::take(&mut self.adopted) {
            self.review(backend, orphan);
        }
        let peer = peer.or_else(|| *self.failures.keys().next()?);
        self.failures.remove(&peer).map_or(Ok(()), |(error, _)| Err(error))
    }

    /// Takes the failure of `pending` for its scope, if that was the only one on its peer.
    #[inline(always)]
    pub fn failure_of(&mut self, pending: Pending) -> Result<()> {
        let found = self.failures.iter().find(|(_, (_, only))| *only == Some(pending));
        let failure = found.map(|(&peer, _)| peer).and_then(|peer| self.failures.remove(&peer));
        failure.map_or(Ok(()), |(error, _)| Err(error))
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
