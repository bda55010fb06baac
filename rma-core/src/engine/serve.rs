//! The target's decision on a request: where it lands, or why it waits or is refused.

use std::sync::Arc;

use super::Engine;
use super::close::Phase;
use super::direct::raise_flag;
use super::entry::Stage;
use super::reports::Slot;
use super::tables::Probe;
use super::wire::{self, Control, FlagPart, Head, Request, has, kind};
use crate::event::EventKind;
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Entry, Event, Layout, MAX_SEGMENTS, Span};
use crate::transport::Transport;

/// A request that has been admitted, until it is reported.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub peer: u32,
    pub cookie: u32,
    pub event: Event,
    host: Host,
}

/// What an arrival keeps active.
#[derive(Clone, Copy)]
enum Host {
    Entry { slot: u32, unexpected: Option<u32> },
    Region { slot: u32, signals: bool, flag: Option<FlagPart> },
}

/// Where an arrival's data lies. Its host keeps the memory alive.
pub struct Site {
    pub memory: Held,
    pub position: usize,
}

enum Denial {
    /// It waits for room in a queue.
    Wait,
    Refuse(ErrorKind),
}

impl From<ErrorKind> for Denial {
    fn from(kind: ErrorKind) -> Self {
        Self::Refuse(kind)
    }
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    fn event_for(&self, peer: u32, head: &Head, requested: usize) -> Event {
        let kind = match head.kind {
            kind::GET => EventKind::Get,
            kind::ATOMIC => EventKind::Atomic,
            kind::FETCH => EventKind::Fetch,
            _ => EventKind::Put,
        };
        let Head { table, bits, header, offset, .. } = *head;
        let requested_offset = offset as usize;
        Event {
            table,
            bits,
            header,
            requested,
            requested_offset,
            ..Event::new(kind, self.peer_handle(peer))
        }
    }

    /// Serves any request but a sync, or returns false if it has to wait.
    #[inline(never)]
    pub(super) fn serve_request(&mut self, peer: u32, packet: &[u8]) -> bool {
        self.serve_plain_put(peer, packet).is_some() || self.serve_any(peer, packet)
    }

    #[inline(never)]
    fn serve_any(&mut self, peer: u32, packet: &[u8]) -> bool {
        if packet[0] == kind::SHAPE {
            let shape = &mut self.peers[peer].shape;
            let words = packet.as_chunks().0.iter().skip(1).map(|&word| u64::from_ne_bytes(word));
            shape.extend(words.take((2 * MAX_SEGMENTS).saturating_sub(shape.len())));
            return true;
        }
        let decoded =
            Request::decode(packet).filter(|(request, _)| request.head.kind <= kind::SIGNAL);
        let Some((request, data)) = &decoded else { return true };
        let needs_peer = request.has(has::EXTENT) && request.head.kind != kind::SIGNAL;
        let admitted = match self.peers[peer].gone {
            Some(kind) if needs_peer => Err(kind.into()),
            _ if self.phase == Phase::Left => Err(ErrorKind::PeerGone.into()),
            _ if request.has(has::REGION) => self.admit_keyed(peer, request),
            _ => self.admit_matched(peer, request),
        };
        match admitted {
            Ok((arrival, site)) => self.move_data(&arrival, site, request, data),
            Err(Denial::Wait) => return false,
            Err(Denial::Refuse(kind)) => {
                let (status, cookie) = (kind as u8, request.head.cookie);
                self.send_control(
                    peer,
                    Control::Ack { status, overflowed: 0, cookie, len: 0, offset: 0 },
                );
            }
        }
        if request.has(has::SHAPE) {
            self.peers[peer].shape.clear();
        }
        true
    }

    fn admit_keyed(&mut self, peer: u32, request: &Request) -> Result<(Arrival, Site), Denial> {
        let (head, len) = (&request.head, request.extent.len as usize);
        let layout = match request.has(has::SHAPE).then(|| Layout::decode(&self.peers[peer].shape))
        {
            Some(Ok(layout)) if layout.size() == len => Some(Arc::new(layout)),
            Some(_) => return Err(ErrorKind::Invalid.into()),
            None => None,
        };
        let flag = request.has(has::FLAG).then_some(request.flag);
        if let Some(flag) = flag {
            self.regions
                .named(flag.region.into(), flag.generation)?
                .terms
                .check_flag(flag.offset)?;
        }
        let (signals, offset) = (request.has(has::IMMEDIATE), head.offset as usize);
        let event = Event {
            kind: EventKind::Signal,
            bits: 0,
            len,
            offset,
            ..self.event_for(peer, head, len)
        };
        let region = self.regions.named(request.region, head.bits)?;
        // A signal's data is in place already, in a shape that it does not carry.
        let moved = if head.kind == kind::SIGNAL { 0 } else { len };
        let extent = layout.as_ref().map_or(moved, |layout| layout.extent());
        let needs = wire::needs(request.reads(), request.writes(), signals);
        region.terms.check(needs, request.atomic.as_ref(), head.offset, extent as u64)?;
        let memory = Span {
            layout: layout.as_ref(),
            ..Span::new(region.memory.span().start.wrapping_add(offset), moved)
        };
        check_elements(request, memory, 0, moved)?;
        if signals && !self.reports.reserve(&region.notify) {
            return Err(Denial::Wait);
        }
        region.active += 1;
        if let Some(flag) = flag {
            self.regions.slab[flag.region].active += 1;
        }
        let host = Host::Region { slot: request.region as u32, signals, flag };
        Ok((
            Arrival { peer, cookie: head.cookie, event, host },
            Site { memory: Held::new(memory), position: 0 },
        ))
    }

    #[inline(always)]
    fn admit_matched(&mut self, peer: u32, request: &Request) -> Result<(Arrival, Site), Denial> {
        let (head, requested) = (&request.head, request.extent.len as usize);
        if head.kind == kind::SIGNAL || self.phase == Phase::Revoking && request.has(has::EXTENT) {
            return Err(if head.kind == kind::SIGNAL {
                ErrorKind::Invalid
            } else {
                ErrorKind::PeerGone
            }
            .into());
        }
        let Head { table, bits, offset, .. } = *head;
        let probe = Probe { table, peer: self.peer_handle(peer), bits, offset, len: requested };
        let Some(slot) = self.tables.find(probe, false).or_else(|| self.tables.find(probe, true))
        else {
            return Err(self.trip(peer, head, ErrorKind::NoMatch.into()));
        };
        let entry = self.tables.detail(slot);
        let options = &entry.options;
        if request.reads() && !options.access.read || request.writes() && !options.access.write {
            return Err(ErrorKind::Denied.into());
        }
        let (offset, room) = entry.room(head.offset);
        let element = request.atomic.map_or(1, |spec| spec.datatype.size());
        let (len, position) = (requested.min(room) & !(element - 1), offset.min(entry.memory.len));
        let memory = Span { keep: None, ..entry.memory.span() };
        check_elements(request, memory, position, len)?;
        let (overflowed, notify) = (options.overflow, options.access.notify);
        let (remembers, memory) = (overflowed && !options.forget_unexpected, Held::new(memory));
        let table = self.tables.of(head.table);
        if remembers && (table.unexpected >= table.max_unexpected || !self.unexpected.has_room()) {
            return Err(self.trip(peer, head, ErrorKind::NoSpace.into()));
        }
        if !self.reports.reserve(&notify) {
            return Err(self.trip(peer, head, Denial::Wait));
        }
        if self.tables.detail(slot).consume(len) {
            self.tables.unlink(slot, Stage::Spent);
        }
        let event = Event {
            len,
            offset,
            overflowed,
            entry: Some(Entry(self.tables.entries.id(slot))),
            atomic: request.atomic.map(|spec| (spec.op, spec.datatype)),
            ..self.event_for(peer, head, requested)
        };
        let host = Host::Entry {
            slot,
            unexpected: remembers.then(|| self.remember_unexpected(slot, event)),
        };
        Ok((Arrival { peer, cookie: head.cookie, event, host }, Site { memory, position }))
    }

    /// What becomes of a message that a table cannot take, given its flow control.
    #[cold]
    fn trip(&mut self, peer: u32, head: &Head, denial: Denial) -> Denial {
        let event =
            Event { table: head.table, ..Event::new(EventKind::Disabled, self.peer_handle(peer)) };
        let Some(table) = self.tables.at(head.table) else { return denial };
        if let Some(notify) = table.flow_control.filter(|_| table.is_enabled) {
            table.is_enabled = false;
            self.reports.report(&notify, Slot::Extra, || event);
        }
        if table.is_enabled { denial } else { ErrorKind::Disabled.into() }
    }

    /// Reports an arrival whose data has moved or failed to, and acks it unless it `is_acked`.
    #[inline(always)]
    pub(super) fn end_arrival(
        &mut self,
        arrival: &Arrival,
        failure: Option<ErrorKind>,
        is_acked: bool,
    ) {
        let event = Event {
            failure,
            len: if failure.is_some() { 0 } else { arrival.event.len },
            ..arrival.event
        };
        self.raise(arrival, failure);
        if !is_acked && (arrival.cookie != 0 || failure.is_some()) {
            self.send_control(arrival.peer, ack(arrival.cookie, &event));
        }
        match arrival.host {
            Host::Entry { slot, unexpected } => {
                self.end_message(slot, Slot::Reserved, event);
                if let Some(unexpected) = unexpected {
                    self.on_unexpected_landed(unexpected, event);
                }
            }
            Host::Region { slot, signals, .. } => {
                let region = &mut self.regions.slab[slot];
                region.active -= 1;
                if signals {
                    self.reports.report(&region.notify, Slot::Reserved, || event);
                }
            }
        }
    }

    #[inline(always)]
    fn raise(&mut self, arrival: &Arrival, failure: Option<ErrorKind>) {
        let Host::Region { flag: Some(flag), .. } = arrival.host else { return };
        let region = &mut self.regions.slab[flag.region];
        region.active -= 1;
        if failure.is_none() {
            let word = Span::new(region.memory.span().start.wrapping_add(flag.offset as usize), 8);
            raise_flag(word, flag.value, flag.add != 0);
        }
    }
}

#[inline(always)]
pub fn ack(cookie: u32, event: &Event) -> Control {
    let (status, overflowed) = (wire::status(event.failure), event.overflowed.into());
    Control::Ack { status, overflowed, cookie, len: event.len as u64, offset: event.offset as u64 }
}

/// Checks that an atomic has whole, aligned elements.
#[inline(always)]
fn check_elements(
    request: &Request,
    memory: Span<'_>,
    position: usize,
    len: usize,
) -> Result<(), ErrorKind> {
    match request.atomic.map(|spec| spec.datatype.size()) {
        Some(size)
            if len != 0 && (len & (size - 1) != 0 || !memory.is_aligned_to(position, size)) =>
        {
            Err(ErrorKind::Misaligned)
        }
        _ => Ok(()),
    }
}
