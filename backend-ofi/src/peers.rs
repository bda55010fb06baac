//! What an endpoint knows about each peer, and the links that name peers to the engine.
//!
//! A peer's record outlives its link, so that numbering carries on if the two speak again. It goes
//! only when the peer does.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use rma_core::transport::{ErrorKind, Link};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::address::Address;
use crate::libfabric::Route;
use crate::pool::Slot;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// Its lifeline has yet to answer. Nothing is posted, since some providers block on a peer
    /// that does not.
    Awaited,
    Well,
    /// The provider has failed an operation, and the lifeline has a moment to say why.
    Suspect {
        since: Instant,
    },
    /// It has ended, and what it sent is still coming out of the provider. `quiet_since` is the
    /// time and the round of its last message.
    Ending {
        cause: ErrorKind,
        quiet_since: (Instant, u64),
    },
    /// It could not be reached, and is not watched until one side tries again.
    Lost,
}

/// A message that is being filled, or waits its turn.
#[derive(Clone, Copy)]
pub struct Draft {
    pub slot: Slot,
    pub len: usize,
    pub introduces: bool,
}

/// The records of a message that overtook another.
pub struct Early {
    pub sequence: u16,
    pub records: Vec<u64>,
}

/// The state of one epoch.
#[derive(Default)]
pub struct Session {
    /// What the peer calls us. Having one shows that it has our address.
    pub ticket: Option<u32>,
    pub drafts: VecDeque<Draft>,
    /// The number of our next message, and of the first that the peer has not confirmed.
    pub next: u16,
    pub confirmed: u16,
    /// `next` when we last asked for confirmation, while that is unanswered.
    pub asked: Option<u16>,
    /// The provider has taken an operation, and so has a connection.
    pub has_posted: bool,
    /// The round in which a message last went.
    pub sent_in: u64,
    /// Operations that the provider has.
    pub messages: usize,
    pub natives: usize,
    /// The number of the peer's next message, and what we last told it that is.
    pub expected: u16,
    pub told: u16,
    /// The peer wants to hear when `expected` reaches this.
    pub tell_at: Option<u16>,
    pub early: Vec<Early>,
    /// The flags of a message with no packets that has to go.
    pub note: Option<u16>,
    /// The contexts of native operations that failed for a reason not yet known.
    pub failed: Vec<u64>,
}

pub struct Peer {
    pub address: Address,
    pub route: Option<Route>,
    /// The provider may never return some operations on the route, so it has to stay.
    pub keeps_route: bool,
    pub link: Option<Link>,
    pub health: Health,
    pub epoch: u16,
    pub session: Session,
    /// It is in the list of peers that have something to send.
    pub is_listed: bool,
}

impl Peer {
    /// Whether what is sent may still arrive.
    #[inline]
    pub fn is_live(&self) -> bool {
        matches!(self.health, Health::Well | Health::Awaited)
    }
}

#[derive(Default)]
pub struct Peers {
    records: Slab<Peer>,
    by_id: FxHashMap<u64, usize>,
    /// A link's peer, or why it is down.
    links: Slab<Result<usize, ErrorKind>>,
}

impl Peers {
    pub fn add(&mut self, address: Address) -> usize {
        let id = address.id;
        let peer = self.records.insert(Peer {
            address,
            route: None,
            keeps_route: false,
            link: None,
            health: Health::Lost,
            epoch: 0,
            session: Session::default(),
            is_listed: false,
        });
        self.by_id.insert(id, peer);
        peer
    }

    pub fn remove(&mut self, peer: usize) -> Peer {
        let record = self.records.remove(peer);
        self.by_id.remove(&record.address.id);
        record
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn get(&self, peer: usize) -> Option<&Peer> {
        self.records.get(peer)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Peer)> {
        self.records.iter()
    }

    #[inline]
    pub fn of_link(&self, link: Link) -> Result<usize, ErrorKind> {
        self.links.get(link.0 as usize).copied().unwrap_or(Err(ErrorKind::Stale))
    }

    /// The peer's link, which is new if it had none.
    #[inline]
    pub fn link(&mut self, peer: usize) -> Link {
        *self.records[peer].link.get_or_insert_with(|| Link(self.links.insert(Ok(peer)) as u32))
    }

    /// Parts a peer from its link, whose number stays taken until it is freed.
    pub fn take_down(&mut self, peer: usize, cause: ErrorKind) -> Option<Link> {
        let link = self.records[peer].link.take()?;
        self.links[link.0 as usize] = Err(cause);
        Some(link)
    }

    pub fn free_link(&mut self, link: Link) {
        if let Some(Ok(peer)) = self.links.try_remove(link.0 as usize) {
            self.records[peer].link = None;
        }
    }
}

impl Index<usize> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, peer: usize) -> &Peer {
        &self.records[peer]
    }
}

impl IndexMut<usize> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: usize) -> &mut Peer {
        &mut self.records[peer]
    }
}
