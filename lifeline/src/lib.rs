//! Learns from the kernel that a peer has died or cannot be reached, for network transports whose
//! fabric does not say.
//!
//! Each endpoint listens on a TCP port, and keeps an idle connection to the port of each peer. The
//! peer's kernel completes the connection, answers its keep-alive probes and closes it when the
//! process ends. So a peer that is stopped or computing stays alive, however long it is silent.

mod beacon;
mod line;
mod listener;
mod socket;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rma_core::transport::{Error, Result, Sleep};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{Timespec, epoll};

pub use beacon::{Beacon, network_address};
use line::Line;
pub use line::Verdict;
use listener::Listener;

/// One endpoint's listener, and its connections to the peers that it watches.
///
/// Dropping it tells every watcher that the endpoint is gone, so close the fabric first.
pub struct Lifelines {
    epoll: OwnedFd,
    listener: Listener,
    lines: FxHashMap<u32, Line>,
    /// Lines that have no socket, and wait to dial again.
    resting: FxHashSet<u32>,
    unreachable_after: Duration,
}

impl Lifelines {
    /// Listens on `address`, where port 0 means any. A peer whose kernel does not answer for
    /// `unreachable_after` is unreachable.
    pub fn open(address: SocketAddr, unreachable_after: Duration) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|error| Error::system("create an epoll descriptor", error))?;
        let listener = Listener::open(address, unreachable_after, &epoll)?;
        let (lines, resting) = Default::default();
        Ok(Self { epoll, listener, lines, resting, unreachable_after })
    }

    /// What peers need in order to watch this endpoint.
    pub fn beacon(&self) -> Beacon {
        self.listener.beacon
    }

    /// Watches a peer, and names it `key` in verdicts. If a local limit prevents that for now, it
    /// says so and goes on trying.
    pub fn watch(&mut self, key: u32, peer: Beacon) -> Result<()> {
        let mut line = Line::new(key, peer, self.unreachable_after);
        let dialled = line.dial(&self.epoll);
        self.forget(key);
        self.keep(key, line);
        dialled.map_err(|error| Error::system("open a socket to watch the peer", error))
    }

    /// Stops watching a peer. A final verdict does the same.
    pub fn forget(&mut self, key: u32) {
        self.resting.remove(&key);
        if let Some(mut line) = self.lines.remove(&key) {
            line.hang_up(&self.epoll);
        }
    }

    /// Returns what the kernel has learnt since the last call. It takes one system call when
    /// nothing has happened, and never blocks.
    pub fn check(&mut self) -> Vec<(u32, Verdict)> {
        let mut due: Vec<u32> = self.resting.drain().collect();
        let mut events = [MaybeUninit::uninit(); 256];
        if let Ok((ready, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            for token in ready.iter().map(|event| event.data.u64()) {
                match u32::try_from(token) {
                    Ok(key) => due.push(key),
                    Err(_) => self.listener.serve(token, &self.epoll),
                }
            }
        }
        due.into_iter().filter_map(|key| Some((key, self.advance(key)?))).collect()
    }

    /// Has `sleep` end when [`Lifelines::check`] has something to do.
    pub fn arm(&self, sleep: &mut Sleep) {
        sleep.on(self.epoll.as_fd());
        if let Some(first) = self.resting.iter().filter_map(|key| self.lines[key].redial_at()).min()
        {
            sleep.at_most(first.saturating_duration_since(Instant::now()));
        }
    }

    fn advance(&mut self, key: u32) -> Option<Verdict> {
        let mut line = self.lines.remove(&key)?;
        let verdict = line.advance(&self.epoll);
        match verdict {
            Some(Verdict::Gone | Verdict::Unreachable) => line.hang_up(&self.epoll),
            Some(Verdict::Answered) | None => self.keep(key, line),
        }
        verdict
    }

    fn keep(&mut self, key: u32, line: Line) {
        if line.redial_at().is_some() {
            self.resting.insert(key);
        }
        self.lines.insert(key, line);
    }
}
