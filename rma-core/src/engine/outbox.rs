//! Sending: the window on requests, packets that have to wait, and long data in pieces.

use super::Engine;
use super::peers::{PeerState, block};
use super::wire::{self, Control, Request, kind};
use crate::raw::{Layout, Span};
use crate::transport::Transport;

/// The cost of the requests that a peer may have yet to serve. It bounds what that peer holds.
pub const WINDOW: u64 = 8192;
/// Pieces of streams that one round sends to one peer.
const PIECES_PER_ROUND: usize = 16;

/// A packet that the engine has promised to send.
pub enum Packet {
    Control(Control),
    /// A request with no data.
    Request(Request),
    Sync,
    Bytes(Vec<u8>),
}

impl Packet {
    #[inline(always)]
    fn len(&self) -> usize {
        match self {
            Self::Control(control) => control.encoded_len(),
            Self::Request(request) => request.encoded_len(),
            Self::Sync => 8,
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    #[inline(always)]
    fn encode(&self, packet: &mut [u8]) {
        match self {
            Self::Control(control) => _ = control.encode(packet),
            Self::Request(request) => _ = request.encode(packet),
            Self::Sync => packet.fill(kind::SYNC),
            Self::Bytes(bytes) => packet.copy_from_slice(bytes),
        }
    }
}

/// Long data that goes in packets.
#[derive(Clone, Copy)]
pub struct Stream {
    pub flow: Flow,
    pub position: usize,
    pub len: usize,
}

#[derive(Clone, Copy)]
pub enum Flow {
    /// From our operation's source to the peer's landing.
    Source { operation: u32, landing: u32 },
    /// From our landing to the sink of the peer's operation.
    Reply { landing: u32, cookie: u32 },
}

impl PeerState {
    #[inline(always)]
    pub fn has_window(&self) -> bool {
        self.sent - self.credited < WINDOW
    }

    /// Counts a request, which is `silent` if it gets no ack when it succeeds.
    #[inline(always)]
    pub fn charge(&mut self, packet_len: usize, silent: bool) {
        self.sent += wire::cost(packet_len);
        if silent {
            self.silent_end = self.sent;
        }
    }
}

impl<T: Transport> Engine<T> {
    /// Sends a packet if it can go now, behind all that were promised.
    #[inline(always)]
    pub(super) fn try_send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let state = &self.peers[peer];
        state.blocks & (block::UNLINKED | block::GONE | block::BACKLOG) == 0
            && self.rails[state.rail].transport.send(state.link, len, fill)
    }

    pub(super) fn send_or_queue(&mut self, peer: u32, packet: Packet) {
        if !self.try_send(
            peer,
            packet.len(),
            #[inline(always)]
            |bytes| packet.encode(bytes),
        ) {
            self.queue(peer, packet);
        }
    }

    #[cold]
    fn queue(&mut self, peer: u32, packet: Packet) {
        let state = &mut self.peers[peer];
        if state.gone.is_none() {
            state.backlog.push_back(packet);
            state.blocks |= block::BACKLOG;
            self.add_chore(peer);
        }
    }

    #[inline(always)]
    pub(super) fn send_control(&mut self, peer: u32, control: Control) {
        if !self.try_send(
            peer,
            control.encoded_len(),
            #[inline(always)]
            move |packet| _ = control.encode(packet),
        ) {
            self.queue(peer, Packet::Control(control));
        }
    }

    pub(super) fn send_credit(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        (state.served_reported, state.knows_held) = (state.served, false);
        let served = state.served;
        self.send_control(peer, Control::Credit { served });
    }

    /// Sends a request with its data, or returns false.
    #[inline(always)]
    pub(super) fn try_request(&mut self, peer: u32, request: &Request, data: Span<'_>) -> bool {
        // A closure that owns its inputs lets them stay in registers.
        let (request, len) = (*request, request.encoded_len() + data.len);
        let sent = self.try_send(
            peer,
            len,
            #[inline(always)]
            move |packet| data.read(0, request.encode(packet)),
        );
        if sent {
            self.charge(peer, len, request.head.cookie == 0);
        }
        sent
    }

    #[inline(always)]
    fn charge(&mut self, peer: u32, len: usize, silent: bool) {
        self.peers[peer].charge(len, silent);
        self.unsettle(peer);
    }

    /// Sends a request with no data, now or later.
    pub(super) fn promise_request(&mut self, peer: u32, request: &Request) {
        self.charge(peer, request.encoded_len(), request.head.cookie == 0);
        self.send_or_queue(peer, Packet::Request(*request));
    }

    /// Sends a layout, and then the request that uses it, now or later.
    pub(super) fn promise_shaped(
        &mut self,
        peer: u32,
        layout: &Layout,
        request: &Request,
        data: Span<'_>,
    ) {
        let words = self.rails[self.peers[peer].rail].eager_limit / 8;
        for words in layout.encode().chunks(words) {
            let packet = [&[kind::SHAPE; 8], bytemuck::cast_slice(words)].concat();
            self.charge(peer, packet.len(), false);
            self.send_or_queue(peer, Packet::Bytes(packet));
        }
        if !self.try_request(peer, request, data) {
            let mut packet = vec![0; request.encoded_len() + data.len];
            data.read(0, request.encode(&mut packet));
            self.charge(peer, packet.len(), request.head.cookie == 0);
            self.queue(peer, Packet::Bytes(packet));
        }
    }

    pub(super) fn add_stream(&mut self, peer: u32, flow: Flow, len: usize) {
        self.peers[peer].streams.push_back(Stream { flow, position: 0, len });
        self.add_chore(peer);
    }

    /// Sends what was promised, and returns whether any of it went.
    pub(super) fn send_backlog(&mut self, peer: u32) -> bool {
        let state = &mut self.peers[peer];
        let (transport, before) = (&mut self.rails[state.rail].transport, state.backlog.len());
        while let Some(packet) = state.backlog.front()
            && transport.send(state.link, packet.len(), |bytes| packet.encode(bytes))
        {
            state.backlog.pop_front();
        }
        if state.backlog.is_empty() {
            state.blocks &= !block::BACKLOG;
        }
        state.backlog.len() != before
    }

    /// Sends some pieces of streams, and returns whether any went.
    pub(super) fn send_streams(&mut self, peer: u32) -> bool {
        for sent in 0..PIECES_PER_ROUND {
            if !self.send_piece(peer) {
                return sent != 0;
            }
        }
        true
    }

    fn send_piece(&mut self, peer: u32) -> bool {
        let state = &mut self.peers[peer];
        let Some(stream) = state.streams.front_mut().filter(|_| state.backlog.is_empty()) else {
            return false;
        };
        let Stream { flow, position, len } = *stream;
        let (control, (memory, start)) = match flow {
            Flow::Source { operation, landing } => {
                (Control::Data { landing }, (self.operations[operation].source.span(), 0))
            }
            Flow::Reply { landing, cookie } => (
                Control::Reply { cookie, position: position as u64 },
                self.landings[landing].reply(),
            ),
        };
        let rail = &mut self.rails[state.rail];
        let piece = rail.eager_limit.min(len - position);
        let fill = |packet: &mut [u8]| memory.read(start + position, control.encode(packet));
        if !rail.transport.send(state.link, control.encoded_len() + piece, fill) {
            return false;
        }
        stream.position += piece;
        if stream.position == len {
            state.streams.pop_front();
            match flow {
                Flow::Source { operation, .. } => self.on_source_sent(operation),
                Flow::Reply { landing, .. } => self.end_landing(landing, None),
            }
        }
        true
    }
}
