//! What an endpoint keeps for one peer.

use std::sync::Arc;
use std::time::Instant;

use rma_core::ErrorKind;
use rma_core::transport::Link;

use crate::address::Address;
use crate::ibv::{QueuePair, Route};
use crate::sends::Sends;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Requests wait until the peer can receive.
    Greeting,
    Open,
    /// The queue pair is in error. Until the given time, completions that were on their way can
    /// arrive, and the lifeline can show that the peer is gone.
    Failing(ErrorKind, Instant),
    /// The queue pair is destroyed, and the notice is queued.
    Failed(ErrorKind),
    /// The notice has been taken.
    Down(ErrorKind),
    /// The link is free for another peer.
    Vacant,
}

pub struct Connection {
    /// It comes before `sends`, so that it is destroyed before the memory that it uses.
    pub pair: Option<QueuePair>,
    pub sends: Sends,
    pub state: State,
    /// The engine knows this link. A connection outlasts `disconnect`, since the peer may go on.
    pub is_linked: bool,
    pub peer: Address,
    pub session: u64,
    /// The peer's session that our queue pair is connected to, or zero.
    pub peer_session: u64,
    pub route: Option<Arc<Route>>,
    pub owes_greeting: bool,
    /// The peer or its NIC has shown life since the last review.
    pub was_heard: bool,
    /// It has a lifeline, because it has not shown life lately.
    pub is_in_doubt: bool,
}

impl Connection {
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Greeting | State::Open)
    }
}

/// Connections by link.
#[derive(Default)]
pub struct Connections {
    slots: Vec<Connection>,
    free: Vec<Link>,
}

impl Connections {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Every link that is in use, and some that are not.
    pub fn links(&self) -> impl Iterator<Item = Link> + use<> {
        (0..self.slots.len() as u32).map(Link)
    }

    #[inline(always)]
    pub fn get(&mut self, link: Link) -> Option<&mut Connection> {
        self.slot(link).filter(|connection| connection.state != State::Vacant)
    }

    /// As [`Connections::get`], but it may be vacant.
    #[inline(always)]
    pub fn slot(&mut self, link: Link) -> Option<&mut Connection> {
        self.slots.get_mut(link.0 as usize)
    }

    pub fn insert(&mut self, connection: Connection) -> Link {
        let Some(link) = self.free.pop() else {
            self.slots.push(connection);
            return Link(self.slots.len() as u32 - 1);
        };
        self.slots[link.0 as usize] = connection;
        link
    }

    /// Frees a link that is down.
    pub fn remove(&mut self, link: Link) {
        if let Some(connection) = self.get(link) {
            (connection.state, connection.route) = (State::Vacant, None);
            self.free.push(link);
        }
    }
}
