//! What a case knows of its job.

use std::sync::Arc;

use rustix::process::{Signal, getpid, kill_process};
use unirma::core::{Address, Backend, Driver, Endpoint, Key, Lent, Peer, Pod, Port, Remote};

use crate::failure::Outcome;
use crate::mailbox::{Idle, Mailbox, Waiter};
use crate::time::limit;
use crate::wire::{Assignment, News};

/// Opens an endpoint for a rank.
pub type Open<B> = fn(&Site<'_>) -> unirma::Result<Endpoint<B>>;

/// Where a rank's endpoint is to be opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Site<'a> {
    /// The [`Target`](crate::Target)'s selector.
    pub selector: &'a str,
    /// The rank that opens it.
    pub rank: usize,
    /// Whether other ranks may be on other hosts.
    pub spans_hosts: bool,
}

/// One rank of a case. Its barriers and messages do not use the backend.
///
/// Calls that wait take a [`Waiter`]: an endpoint, which keeps moving, or [`Idle`]. Collective
/// calls leave dead ranks out.
pub struct Rank<B: Backend> {
    mailbox: Arc<Mailbox>,
    assignment: Assignment,
    open: Open<B>,
    peers: Vec<(Peer, Address)>,
}

impl<B: Backend> Rank<B> {
    pub(crate) fn new(mailbox: Arc<Mailbox>, assignment: Assignment, open: Open<B>) -> Self {
        Self { mailbox, assignment, open, peers: Vec::new() }
    }

    /// Opens the rank's endpoint, runs `body`, serves the other ranks until they are done, and closes.
    pub(crate) fn run(mut self, body: impl Fn(&Self, &mut Endpoint<B>) -> Outcome) -> ! {
        let mailbox = self.mailbox.clone();
        let mut ep = self.open().unwrap_or_else(|failure| mailbox.fail(failure.message()));
        let ran = self.introduce(&mut ep).and_then(|peers| {
            self.peers = peers;
            body(&self, &mut ep)?;
            mailbox.gather(&mut ep, &[], true)
        });
        if let Err(failure) = ran {
            mailbox.fail(failure);
        }
        match ep.close(limit()) {
            Ok(()) => mailbox.stop_with(News::Passed),
            Err(error) => mailbox.fail(format_args!("after the case had returned, {error}")),
        }
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.mailbox.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.assignment.size
    }

    /// The next rank round the ring.
    pub fn next(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    /// The previous rank round the ring.
    pub fn previous(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    /// Every rank but this one.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<B> {
        let this = self.rank();
        (0..self.size()).filter(move |&rank| rank != this)
    }

    /// A rank, as a peer of the endpoint that the case was given.
    pub fn peer(&self, rank: usize) -> Peer {
        self.peers[rank].0
    }

    /// The address of the endpoint that a rank was given.
    pub fn address(&self, rank: usize) -> &Address {
        &self.peers[rank].1
    }

    /// Waits for every rank.
    #[track_caller]
    pub fn barrier(&self, via: &mut impl Waiter) -> Outcome {
        self.mailbox.gather(via, &[], false).map(drop)
    }

    /// Every rank's `items`, by rank. A dead rank has none.
    #[track_caller]
    pub fn gather<T: Pod>(&self, via: &mut impl Waiter, items: &[T]) -> Outcome<Vec<Vec<T>>> {
        let parts = self.mailbox.gather(via, bytemuck::cast_slice(items), false)?;
        Ok(parts.iter().map(|part| bytemuck::pod_collect_to_vec(part)).collect())
    }

    /// Every rank's `value`, by rank. A dead rank's is zero.
    #[track_caller]
    pub fn exchange<T: Pod>(&self, via: &mut impl Waiter, value: T) -> Outcome<Vec<T>> {
        let parts = self.gather(via, &[value])?;
        Ok(parts.iter().map(|part| part.first().copied().unwrap_or(T::zeroed())).collect())
    }

    /// Sends `value` to a rank, without waiting for it.
    pub fn tell<T: Pod>(&self, to: usize, value: T) -> Outcome {
        assert!(to < self.size(), "there is no rank {to}");
        Ok(self.mailbox.send(News::Tell { to, bytes: bytemuck::bytes_of(&value).to_vec() })?)
    }

    /// The next value that a rank has told this one.
    #[track_caller]
    pub fn hear<T: Pod>(&self, via: &mut impl Waiter, from: usize) -> Outcome<T> {
        Ok(bytemuck::pod_read_unaligned(&self.mailbox.hear(via, from)?))
    }

    /// Whether [`hear`](Self::hear) would return at once.
    pub fn heard(&self, from: usize) -> bool {
        self.mailbox.has_word_from(from)
    }

    /// Attaches every rank's region. It is collective, and ends with a barrier.
    #[track_caller]
    pub fn share<T: Pod, M: 'static, D: Driver>(
        &self,
        ep: &mut Port<D>,
        region: &Lent<T, M>,
    ) -> Outcome<Vec<Remote<T>>> {
        let keys: Vec<Key> = self.exchange(ep, region.key()?)?;
        let remotes = keys.into_iter().map(|key| ep.attach(key, limit()));
        let remotes = remotes.collect::<unirma::Result<_>>()?;
        self.barrier(ep)?;
        Ok(remotes)
    }

    /// One more endpoint, which knows no peer.
    pub fn open(&self) -> Outcome<Endpoint<B>> {
        let Assignment { ref selector, spans_hosts, .. } = self.assignment;
        Ok((self.open)(&Site { selector, rank: self.rank(), spans_hosts })?)
    }

    /// Connects `ep` to the endpoint that each rank passes, and gives them by rank.
    #[track_caller]
    pub fn connect_all<D: Driver>(&self, ep: &mut Port<D>) -> Outcome<Vec<Peer>> {
        Ok(self.introduce(ep)?.into_iter().map(|(peer, _)| peer).collect())
    }

    #[track_caller]
    fn introduce<D: Driver>(&self, ep: &mut Port<D>) -> Outcome<Vec<(Peer, Address)>> {
        let mut peers = Vec::new();
        for bytes in self.mailbox.gather(&mut Idle, ep.address().as_bytes(), false)? {
            let address = Address::from_bytes(&bytes)?;
            let peer = ep.connect(&address)?;
            ep.name_peer(peer, format!("rank {}", peers.len()));
            peers.push((peer, address));
        }
        Ok(peers)
    }

    /// Takes the case's endpoint by value, and leaves a new one in its place.
    pub fn take(&self, ep: &mut Endpoint<B>) -> Outcome<Endpoint<B>> {
        Ok(std::mem::replace(ep, self.open()?))
    }

    /// Ends this rank as a crash would: by SIGKILL, or by abandoning `ep` if it is a thread. It
    /// returns only if it cannot.
    pub fn die(&self, ep: &mut Endpoint<B>) -> Outcome {
        if self.assignment.are_threads {
            self.take(ep)?.abandon();
            self.mailbox.stop_with(News::Dying);
        }
        self.mailbox.send(News::Dying)?;
        kill_process(getpid(), Signal::KILL)?;
        unreachable!("the process outlived SIGKILL")
    }
}
