//! Peers: making contact, and what follows when one is gone.

use std::collections::VecDeque;

use super::Engine;
use super::boards::Near;
use super::outbox::{Packet, Stream};
use super::reports::Slot;
use super::shared_copy::Pulls;
use super::signals::Patterns;
use super::wire::Control;
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::kind::ErrorKind;
use crate::raw::{Address, Event, Peer};
use crate::transport::{Link, Transport};

/// The slot of the endpoint itself.
pub const ITSELF: u32 = 0;

/// Why a new operation cannot go straight to a peer.
pub mod block {
    pub const UNLINKED: u8 = 1;
    pub const GONE: u8 = 2;
    pub const FENCED: u8 = 4;
    /// Triggered operations are ahead of it.
    pub const DEFERRED: u8 = 8;
    /// Packets are ahead of it.
    pub const BACKLOG: u8 = 16;
    /// The blocks that also stop an operation which needs no packet.
    pub const ORDER: u8 = GONE | FENCED | DEFERRED;
}

pub struct PeerState {
    pub blocks: u8,
    pub rail: usize,
    pub link: Link,
    /// The cost of all requests that were sent, and of those that the peer has served.
    pub sent: u64,
    pub credited: u64,
    /// `sent` after the last operation that gets no ack, and at the last sync.
    pub silent_end: u64,
    pub synced: u64,
    /// The cost of the peer's requests that were served, and of those that it knows about.
    pub served: u64,
    pub served_reported: u64,
    pub is_unsettled: bool,
    pub has_chores: bool,
    /// Operations that have a slot and have not ended.
    pub open_operations: u32,
    /// The first failure that a flush will report, and how many there were.
    pub failures: Option<(ErrorKind, u64)>,
    pub backlog: VecDeque<Packet>,
    pub streams: VecDeque<Stream>,
    pub deferred: VecDeque<u32>,
    /// Native jobs that wait for room in the transport.
    pub waiting_jobs: VecDeque<u32>,
    /// Requests that wait for room in a queue.
    pub held: VecDeque<Vec<u8>>,
    pub knows_held: bool,
    pub holds_ours: bool,
    /// The layout of the next request, so far.
    pub shape: Vec<u64>,
    pub patterns: Patterns,
    pub near: Option<Near>,
    pub busy_cells: u128,
    pub claims: u64,
    pub pulls: Pulls,
    /// Native jobs and mappings, which keep the link after the peer is gone.
    pub link_users: u32,
    pub gone: Option<ErrorKind>,
    /// It is gone, and all that it sent has been delivered.
    pub is_retired: bool,
    has_joined: bool,
    address: Address,
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub(super) fn peer_handle(&self, peer: u32) -> Peer {
        Peer(self.peers.id(peer))
    }

    #[cold]
    pub(super) fn peer_error(&self, peer: u32, kind: ErrorKind) -> Error {
        Error::from(kind).with_peer(self.peer_handle(peer))
    }

    pub(super) fn add_peer(&mut self, address: &Address) -> Result<u32> {
        if let Some(&peer) = self.peers_by_id.get(&address.id()) {
            if self.peers[peer].address != *address {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    "the address differs from that endpoint's known one",
                )
                .remedy("pass it on unchanged"));
            }
            return Ok(peer);
        }
        let rail = (0..self.rails.len()).find(|&rail| self.part_for(rail, address).is_some());
        let rail = rail.ok_or_else(|| {
            let ours: Vec<_> =
                self.rails.iter().map(|rail| rail.capabilities.name.as_str()).collect();
            Error::new(
                ErrorKind::PeerUnreachable,
                format!("{address:?} is out of reach of {}", ours.join(", ")),
            )
            .remedy("use the same backend on both sides, and a network backend between hosts")
        })?;
        self.peers.check_room()?;
        let peer = self.peers.insert(PeerState::new(address.clone(), rail)).slot();
        self.peers_by_id.insert(address.id(), peer);
        Ok(peer)
    }

    fn part_for<'a>(&self, rail: usize, address: &'a Address) -> Option<&'a [u8]> {
        let rail = &self.rails[rail];
        let mut parts = address.parts();
        parts
            .find(|&(name, part)| name == rail.capabilities.name && rail.transport.reaches(part))
            .map(|(_, part)| part)
    }

    /// Makes contact if that has not happened, and fails if the peer is gone.
    #[inline(always)]
    pub(super) fn reach(&mut self, peer: u32) -> Result<()> {
        if self.peers[peer].blocks & (block::UNLINKED | block::GONE) == 0 {
            Ok(())
        } else {
            self.link(peer)
        }
    }

    #[cold]
    fn link(&mut self, peer: u32) -> Result<()> {
        let PeerState { gone, rail, ref address, .. } = self.peers[peer];
        if let Some(kind) = gone {
            return Err(self.peer_error(peer, kind));
        }
        let part = self.part_for(rail, address).unwrap_or_default();
        let link = self.rails[rail].transport.connect(part);
        let link = link.map_err(|error| error.with_peer(self.peer_handle(peer)))?;
        // The end of either of two peers on one link would unmap what the other still uses.
        if let Some(&Some(other)) = self.rails[rail].peers.get(link.0 as usize) {
            let cause = format!("the address leads to {}", self.peer_handle(other));
            let error = Error::new(ErrorKind::Invalid, cause).with_peer(self.peer_handle(peer));
            return Err(error.remedy("pass it on unchanged, or release that peer if it is gone"));
        }
        self.adopt_link(peer, rail, link);
        Ok(())
    }

    fn adopt_link(&mut self, peer: u32, rail: usize, link: Link) {
        let peers = &mut self.rails[rail].peers;
        peers.resize(peers.len().max(link.0 as usize + 1), None);
        peers[link.0 as usize] = Some(peer);
        let state = &mut self.peers[peer];
        if state.blocks & block::UNLINKED == 0 {
            return;
        }
        (state.rail, state.link) = (rail, link);
        state.blocks &= !block::UNLINKED;
        let shared = self.rails[rail].transport.shared_memory();
        state.near = shared.and_then(|shared| shared.neighbour(link)).map(Near::new);
        let hello = Control::Hello { secret: state.address.secret() };
        let mut packet = vec![0; hello.encoded_len() + self.address.as_bytes().len()];
        hello.encode(&mut packet).copy_from_slice(self.address.as_bytes());
        self.send_or_queue(peer, Packet::Bytes(packet));
    }

    /// A link's first packet has to show our secret; otherwise it changes nothing.
    #[cold]
    pub(super) fn on_stranger(&mut self, rail: usize, link: Link, packet: &[u8]) {
        if let Some((Control::Hello { secret }, address)) = Control::decode(packet)
            && self.is_our_secret(secret)
            && let Ok(peer) =
                Address::from_bytes(address).and_then(|address| self.add_peer(&address))
            && self.peers[peer].gone.is_none()
        {
            self.adopt_link(peer, rail, link);
            self.on_hello(peer);
        } else {
            self.rails[rail].transport.disconnect(link);
        }
    }

    fn is_our_secret(&self, secret: [u8; 16]) -> bool {
        // One wide comparison takes the same time wherever the bytes differ.
        u128::from_ne_bytes(secret) ^ u128::from_ne_bytes(self.address.secret()) == 0
    }

    pub(super) fn on_hello(&mut self, peer: u32) {
        if !std::mem::replace(&mut self.peers[peer].has_joined, true) && peer != ITSELF {
            self.report_peer(peer, EventKind::Joined);
        }
    }

    fn report_peer(&mut self, peer: u32, kind: EventKind) {
        let event = Event::new(kind, self.peer_handle(peer));
        self.reports.report(&self.peer_events, Slot::Extra, || event);
    }

    /// Fails all that is pending on a peer that is gone or unreachable.
    #[cold]
    pub(super) fn on_down(&mut self, peer: u32, kind: ErrorKind) {
        let state = &mut self.peers[peer];
        if state.gone.is_some() {
            return;
        }
        state.gone = Some(kind);
        state.blocks = block::GONE;
        (state.backlog, state.streams, state.holds_ours) =
            (VecDeque::new(), VecDeque::new(), false);
        if std::mem::replace(&mut state.credited, state.sent) < state.silent_end {
            self.record_failure(peer, kind);
        }
        // Held until the end, so that no step below disconnects the link under another.
        self.peers[peer].link_users += 1;
        self.fail_attachments(peer, kind);
        self.fail_jobs(peer, kind);
        self.fail_operations(peer, kind);
        self.fail_landings(peer, kind);
        self.post_deferred(peer);
        // An unreachable peer may still use its leases, so their memory stays quarantined.
        if kind == ErrorKind::PeerGone {
            self.regions.forget_holder(peer);
        }
        self.leave_link(peer);
        self.retire_if_delivered(peer);
    }

    /// Ends one of `link_users`. The last to leave a peer that is gone frees its link.
    pub(super) fn leave_link(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        state.link_users -= 1;
        if state.link_users != 0 || state.gone.is_none() {
            return;
        }
        state.near = None;
        for rail in &mut self.rails {
            for (link, owner) in (0..).zip(&mut rail.peers) {
                if owner.take_if(|owner| *owner == peer).is_some() {
                    rail.transport.disconnect(Link(link));
                }
            }
        }
    }

    pub(super) fn retire_if_delivered(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        if let Some(kind) = state.gone
            && state.held.is_empty()
            && !std::mem::replace(&mut state.is_retired, true)
        {
            (state.held, state.shape) = (VecDeque::new(), Vec::new());
            self.abandon_entries(peer, kind);
            self.report_peer(peer, EventKind::Left);
        }
    }

    /// Fails once a peer is retired, and makes sure that its end will be noticed.
    #[inline(always)]
    pub(super) fn watch_peer(&mut self, peer: Peer) -> Result<()> {
        let state = self.peers.get(peer.0)?;
        if state.blocks & block::UNLINKED != 0 || state.is_retired {
            self.link(peer.0.slot())
        } else {
            Ok(())
        }
    }

    pub(super) fn remove_peer(&mut self, handle: Peer) -> Result<()> {
        let peer = handle.0.slot();
        let state = self.peers.get(handle.0)?;
        let reason = if peer == ITSELF {
            "the peer is this endpoint"
        } else if !state.is_retired {
            "the peer is not gone, or its messages have yet to be delivered"
        } else if state.link_users != 0 || self.attachments.values().any(|key| key.peer == peer) {
            "keys of the peer are attached"
        } else if self.unexpected.has_any_from(handle) || self.tables.has_filter_on(handle) {
            "an unexpected message or an entry refers to the peer"
        } else if self.triggers.has_any_for(peer) || self.regions.is_held_by(peer) {
            "a trigger or a lease refers to the peer"
        } else {
            self.chores.retain(|&other| other != peer);
            self.unsettled.retain(|&other| other != peer);
            self.peers_by_id.remove(&self.peers.remove(peer).address.id());
            return Ok(());
        };
        Err(Error::new(ErrorKind::InUse, reason).with_peer(handle))
    }
}

impl PeerState {
    fn new(address: Address, rail: usize) -> Self {
        Self {
            blocks: block::UNLINKED,
            rail,
            link: Link(u32::MAX),
            sent: 0,
            credited: 0,
            silent_end: 0,
            synced: 0,
            served: 0,
            served_reported: 0,
            is_unsettled: false,
            has_chores: false,
            open_operations: 0,
            failures: None,
            backlog: VecDeque::new(),
            streams: VecDeque::new(),
            deferred: VecDeque::new(),
            waiting_jobs: VecDeque::new(),
            held: VecDeque::new(),
            knows_held: false,
            holds_ours: false,
            shape: Vec::new(),
            patterns: Patterns::default(),
            near: None,
            busy_cells: 0,
            claims: 0,
            pulls: Pulls::default(),
            link_users: 0,
            gone: None,
            is_retired: false,
            has_joined: false,
            address,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::Endpoint as _;
    use crate::sim::{Sim, SimOptions};

    #[test]
    fn an_endpoint_stays_its_own_peer_when_that_link_is_down() {
        let mut engine = Engine::new(vec![Sim::open(SimOptions::default()).unwrap()]).unwrap();
        let itself = engine.itself();
        engine.reach(ITSELF).unwrap();
        engine.on_down(ITSELF, ErrorKind::PeerUnreachable);
        assert_eq!(engine.release_peer(itself).unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!(engine.itself(), itself);
    }
}
