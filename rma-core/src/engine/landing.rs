//! Moving the data of an admitted request: at once, or as a landing that takes several steps.

use super::Engine;
use super::native::{Job, Owner};
use super::outbox::Flow;
use super::serve::{Arrival, Site, ack};
use super::shared_copy::Split;
use super::wire::{Control, Request, has, kind};
use crate::kind::ErrorKind;
use crate::raw::{AtomicSpec, Span, Verb};
use crate::transport::{RemoteMemory, Transport};

pub struct Landing {
    pub arrival: Arrival,
    pub site: Site,
    pub way: Way,
    pub kind: u8,
    atomic: Option<AtomicSpec>,
    /// The old elements of a fetching atomic.
    old: Vec<u8>,
}

pub enum Way {
    /// `Data` packets have brought this many bytes.
    Receiving(usize),
    Replying,
    Split(Split),
    Native,
}

impl Landing {
    /// The memory that the reply comes from, and its position there.
    pub fn reply(&self) -> (Span<'_>, usize) {
        match self.atomic {
            Some(_) => (Span::reading(&self.old), 0),
            None => (self.site.memory.span(), self.site.position),
        }
    }

    /// Takes bytes of the initiator's source, from `at` of the message.
    fn absorb(&mut self, at: usize, data: &[u8]) {
        let (memory, position) = (self.site.memory.span(), self.site.position + at);
        match &self.atomic {
            None => memory.write(position, data),
            Some(spec) if self.kind == kind::FETCH => {
                self.old.extend_from_slice(data);
                memory.exchange(position, spec, &mut self.old[at..]);
            }
            Some(spec) => memory.apply(position, *spec, Span::reading(data), None),
        }
    }
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub(super) fn move_data(
        &mut self,
        arrival: &Arrival,
        site: Site,
        request: &Request,
        data: &[u8],
    ) {
        let (kind, len) = (request.head.kind, arrival.event.len);
        if len == 0 || kind == kind::SIGNAL {
            return self.end_arrival(arrival, None, false);
        }
        if kind == kind::PUT && !request.has(has::EXTENT) {
            site.memory.span().write(site.position, &data[..len]);
            return self.end_arrival(arrival, None, false);
        }
        if request.has(has::PLACE)
            && request.atomic.is_none()
            && self.pull_whole(arrival, &site, request)
        {
            return self.end_arrival(arrival, None, false);
        }
        self.land(arrival, site, request, data);
    }

    #[inline(never)]
    fn land(&mut self, arrival: &Arrival, site: Site, request: &Request, data: &[u8]) {
        let (kind, len) = (request.head.kind, arrival.event.len);
        let old = if kind == kind::FETCH {
            self.spare_bytes.pop().unwrap_or_default()
        } else {
            Vec::new()
        };
        let landing = Landing {
            arrival: *arrival,
            site,
            way: Way::Replying,
            kind,
            atomic: request.atomic,
            old,
        };
        let slot = self.landings.insert(landing).slot();
        if kind != kind::GET && !request.has(has::EXTENT) {
            self.landings[slot].absorb(0, &data[..len]);
            return self.on_all_received(slot);
        }
        let is_offered = request.atomic.is_none()
            && (request.has(has::PLACE) && self.split_copy(slot, request.extent.address)
                || request.has(has::REGISTRATION) && self.move_natively(slot, request));
        if !is_offered {
            self.move_in_packets(slot);
        }
    }

    fn move_natively(&mut self, slot: u32, request: &Request) -> bool {
        let landing = &mut self.landings[slot];
        let Arrival { peer, event, .. } = landing.arrival;
        let has_native = self.rails[self.peers[peer].rail].capabilities.native.is_some();
        let memory = landing.site.memory.span().contiguous(landing.site.position, event.len);
        let Some(memory) = memory.filter(|_| has_native) else { return false };
        let memory = Span::new(memory.as_ptr().cast(), memory.len());
        let (verb, source, sink) = match landing.kind {
            kind::GET => (Verb::Put, memory, Span::EMPTY),
            _ => (Verb::Get, Span::EMPTY, memory),
        };
        landing.way = Way::Native;
        let remote = RemoteMemory { address: request.extent.address, key: request.extent.key };
        self.run_job(Job::new(peer, Owner::Landing(slot), verb, source, sink, remote));
        true
    }

    pub(super) fn move_in_packets(&mut self, slot: u32) {
        let landing = &mut self.landings[slot];
        let Arrival { peer, cookie, event, .. } = landing.arrival;
        if landing.kind == kind::GET {
            return self.reply(slot);
        }
        landing.way = Way::Receiving(0);
        self.send_control(peer, Control::Send { cookie, landing: slot, len: event.len as u64 });
    }

    pub(super) fn on_data(&mut self, peer: u32, slot: u32, data: &[u8]) {
        let Some(landing) = self.landings.at(slot).filter(|landing| landing.arrival.peer == peer)
        else {
            return;
        };
        let (Way::Receiving(at), len) = (&landing.way, landing.arrival.event.len) else { return };
        let (at, element) = (*at, landing.atomic.map_or(1, |spec| spec.datatype.size()));
        if data.len() > len - at || !data.len().is_multiple_of(element) {
            return;
        }
        landing.absorb(at, data);
        landing.way = Way::Receiving(at + data.len());
        if at + data.len() == len {
            self.on_all_received(slot);
        }
    }

    fn on_all_received(&mut self, slot: u32) {
        if self.landings[slot].kind == kind::FETCH {
            self.reply(slot)
        } else {
            self.end_landing(slot, None)
        }
    }

    /// Sends the data of a get or a fetch: with the ack if it fits, and otherwise as a stream.
    fn reply(&mut self, slot: u32) {
        let landing = &mut self.landings[slot];
        landing.way = Way::Replying;
        let Arrival { peer, cookie, event, .. } = landing.arrival;
        let state = &self.peers[peer];
        if state.gone.is_some() {
            return self.end_landing(slot, None);
        }
        let (rail, ack, (memory, position)) =
            (&mut self.rails[state.rail], ack(cookie, &event), landing.reply());
        let fill = |packet: &mut [u8]| memory.read(position, ack.encode(packet));
        if event.len <= rail.eager_limit
            && state.backlog.is_empty()
            && rail.transport.send(state.link, ack.encoded_len() + event.len, fill)
        {
            self.close_landing(slot, None, true);
        } else {
            self.add_stream(peer, Flow::Reply { landing: slot, cookie }, event.len);
        }
    }

    pub(super) fn end_landing(&mut self, slot: u32, failure: Option<ErrorKind>) {
        self.close_landing(slot, failure, false);
    }

    fn close_landing(&mut self, slot: u32, failure: Option<ErrorKind>, is_acked: bool) {
        let Landing { arrival, old, .. } = self.landings.remove(slot);
        self.recycle(old);
        self.end_arrival(&arrival, failure, is_acked);
    }

    /// Keeps a small buffer for the next use, so that small operations allocate nothing.
    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        if (1..=4096).contains(&bytes.capacity()) {
            bytes.clear();
            self.spare_bytes.push(bytes);
        }
    }

    pub(super) fn fail_landings(&mut self, peer: u32, kind: ErrorKind) {
        let is_ours =
            |landing: &Landing| landing.arrival.peer == peer && !matches!(landing.way, Way::Native);
        for slot in self.landings.select(is_ours) {
            self.end_landing(slot, Some(kind));
        }
    }
}
