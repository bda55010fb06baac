//! Handles that are indexed by rank.

use std::ops::Deref;
use std::sync::Arc;

use rma_core::{Driver, Peer, Pod, Port, Remote, Result};

/// Every rank of a job, as the peers of one endpoint. It is a slice, indexed by rank.
#[derive(Clone, Debug)]
pub struct Peers {
    by_rank: Arc<[Peer]>,
    by_peer: Arc<[(Peer, usize)]>,
}

impl Peers {
    pub(super) fn new(by_rank: Vec<Peer>) -> Self {
        let mut by_peer: Vec<_> = by_rank.iter().copied().zip(0..).collect();
        by_peer.sort_unstable();
        Self { by_rank: by_rank.into(), by_peer: by_peer.into() }
    }

    /// The rank of `peer`, if it is one of these.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        let index = self.by_peer.binary_search_by_key(&peer, |&(peer, _)| peer).ok()?;
        Some(self.by_peer[index].1)
    }
}

impl Deref for Peers {
    type Target = [Peer];

    #[inline]
    fn deref(&self) -> &[Peer] {
        &self.by_rank
    }
}

/// The start of one region on each rank; see [`Job::share`](crate::Job::share). It is a slice,
/// indexed by rank.
#[derive(Clone, Debug)]
pub struct Remotes<T>(pub(super) Vec<Remote<T>>);

impl<T: Pod> Remotes<T> {
    /// The region of `rank`. For a rank that the job does not have, it is a position at which
    /// every operation is [`OutOfBounds`](crate::ErrorKind::OutOfBounds).
    #[inline]
    pub fn rank(&self, rank: usize) -> Remote<T> {
        self.0.get(rank).copied().unwrap_or_else(|| self.0[0].at(usize::MAX))
    }

    /// Gives up every key. Operations that were posted with them still complete.
    pub fn detach<D: Driver>(self, endpoint: &mut Port<D>) -> Result<()> {
        let detached: Vec<_> = self.0.into_iter().map(|remote| endpoint.detach(remote)).collect();
        detached.into_iter().collect()
    }
}

impl<T> Deref for Remotes<T> {
    type Target = [Remote<T>];

    #[inline]
    fn deref(&self) -> &[Remote<T>] {
        &self.0
    }
}
