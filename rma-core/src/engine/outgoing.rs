//! Operations that have been posted and have not ended, and the reports of their end.

use super::Engine;
use super::outbox::Flow;
use super::reports::Slot;
use super::wire::Request;
use crate::error::Result;
use crate::event::EventKind;
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Accepted, Event, Notify, Op, Outcome, Ticket, Track};
use crate::transport::Transport;

/// Who hears of an operation's end.
#[derive(Clone, Copy)]
pub struct Audience {
    pub peer: u32,
    pub fetches: bool,
    pub requested: usize,
    pub on_local: Notify,
    pub on_remote: Notify,
    pub track: Track,
}

impl Audience {
    #[inline(always)]
    pub fn of(op: &Op<'_>, peer: u32, track: Track) -> Self {
        let Op { on_local, on_remote, .. } = *op;
        Self { peer, fetches: op.verb.fetches(), requested: op.size(), on_local, on_remote, track }
    }

    /// Whether a success needs an ack.
    #[inline(always)]
    pub fn wants_ack(&self) -> bool {
        self.fetches || self.track == Track::Remote || !self.on_remote.is_none()
    }

    /// Whether anything but a flush hears of a failure.
    fn hears_failure(&self) -> bool {
        let hears_locally = self.track == Track::Local || !self.on_local.is_none();
        self.track == Track::Remote || !self.on_remote.is_none() || (self.fetches && hears_locally)
    }
}

pub struct Outgoing {
    pub audience: Audience,
    pub source: Held,
    pub sink: Held,
    /// A registration that lets the target move the data.
    pub registration: Option<u64>,
    /// The signal that follows a native write.
    pub signal: Option<Box<Request>>,
    /// A native job will end it.
    pub has_job: bool,
    is_streaming: bool,
    is_locally_complete: bool,
    has_ended: bool,
    /// What the ticket gives, once that is known.
    outcome: Option<Outcome>,
}

impl<T: Transport> Engine<T> {
    /// Gives an operation a slot. It holds no memory yet.
    #[inline(always)]
    pub(super) fn open_operation(&mut self, audience: Audience) -> u32 {
        self.peers[audience.peer].open_operations += 1;
        self.unsettle(audience.peer);
        let operation = || Outgoing {
            audience,
            source: Held::default(),
            sink: Held::default(),
            registration: None,
            signal: None,
            has_job: false,
            is_streaming: false,
            is_locally_complete: false,
            has_ended: false,
            outcome: None,
        };
        self.operations.insert_with(operation).slot()
    }

    /// Undoes `open_operation` for one that could not be sent.
    pub(super) fn withdraw_operation(&mut self, slot: u32) {
        self.release_memory(slot);
        self.peers[self.operations.remove(slot).audience.peer].open_operations -= 1;
    }

    /// The answer to the post of an operation that has a slot.
    #[inline(always)]
    pub(super) fn accept(&mut self, slot: u32) -> Accepted {
        let ticket = Ticket(self.operations.id(slot));
        let operation = &mut self.operations[slot];
        match operation.audience.track {
            Track::Local | Track::Nothing
                if operation.is_locally_complete && !operation.has_ended =>
            {
                operation.audience.track = Track::Nothing;
                Accepted::Done
            }
            Track::Nothing => Accepted::Posted(None),
            Track::Local | Track::Remote => Accepted::Posted(Some(ticket)),
        }
    }

    #[inline(always)]
    fn outcome(
        &self,
        audience: &Audience,
        failure: Option<ErrorKind>,
        len: usize,
        offset: usize,
    ) -> Outcome {
        Outcome { peer: self.peer_handle(audience.peer), failure, len, offset, overflowed: false }
    }

    #[inline(always)]
    fn report(&mut self, notify: &Notify, kind: EventKind, requested: usize, outcome: Outcome) {
        let Outcome { peer, failure, len, offset, overflowed } = outcome;
        let event =
            || Event { failure, len, requested, offset, overflowed, ..Event::new(kind, peer) };
        self.reports.report(notify, Slot::Reserved, event);
    }

    /// Reports that a source is free, for an operation that does not fetch.
    #[inline(always)]
    pub(super) fn report_sent(&mut self, audience: &Audience) -> Outcome {
        let outcome = self.outcome(audience, None, audience.requested, 0);
        self.report(&audience.on_local, EventKind::Local, audience.requested, outcome);
        outcome
    }

    /// Reports an operation's end, after `report_sent` unless it fetches.
    #[inline(always)]
    fn report_end(&mut self, audience: &Audience, outcome: Outcome) {
        if audience.fetches {
            self.report(&audience.on_local, EventKind::Local, audience.requested, outcome);
        }
        self.report(&audience.on_remote, EventKind::Remote, audience.requested, outcome);
        if let Some(kind) = outcome.failure
            && !audience.hears_failure()
        {
            self.record_failure(audience.peer, kind);
        }
    }

    /// Reports both completions of an operation that never had a slot.
    #[inline(always)]
    pub(super) fn report_whole(
        &mut self,
        audience: &Audience,
        failure: Option<ErrorKind>,
        offset: u64,
    ) {
        if !audience.fetches {
            self.report_sent(audience);
        }
        let len = if failure.is_some() { 0 } else { audience.requested };
        self.report_end(audience, self.outcome(audience, failure, len, offset as usize));
    }

    /// The operation is done with its source.
    #[inline]
    pub(super) fn on_source_sent(&mut self, slot: u32) {
        let operation = &mut self.operations[slot];
        (operation.source, operation.is_streaming) = (Held::default(), false);
        let audience = operation.audience;
        if audience.fetches || std::mem::replace(&mut operation.is_locally_complete, true) {
            return;
        }
        let outcome = self.report_sent(&audience);
        if audience.track == Track::Local {
            self.operations[slot].outcome = Some(outcome);
        }
    }

    #[inline(always)]
    fn release_memory(&mut self, slot: u32) {
        let operation = &mut self.operations[slot];
        if let Some(id) = operation.registration.take() {
            self.rails[self.peers[operation.audience.peer].rail].transport.deregister(id);
        }
        operation.sink = Held::default();
    }

    #[inline]
    pub(super) fn end_operation(&mut self, slot: u32, outcome: Outcome) {
        self.release_memory(slot);
        self.on_source_sent(slot);
        let operation = &mut self.operations[slot];
        let audience = operation.audience;
        if audience.track == Track::Nothing {
            self.operations.discard(slot);
        } else {
            operation.has_ended = true;
            operation.outcome.get_or_insert(outcome);
        }
        self.peers[audience.peer].open_operations -= 1;
        self.report_end(&audience, outcome);
    }

    /// Ends an operation that delivered everything at `offset`, or failed.
    pub(super) fn end_whole(&mut self, slot: u32, failure: Option<ErrorKind>, offset: u64) {
        let audience = &self.operations[slot].audience;
        let len = if failure.is_some() { 0 } else { audience.requested };
        self.end_operation(slot, self.outcome(audience, failure, len, offset as usize));
    }

    pub(super) fn fail_operations(&mut self, peer: u32, kind: ErrorKind) {
        for slot in
            self.operations.select(|op| op.audience.peer == peer && !op.has_ended && !op.has_job)
        {
            self.end_whole(slot, Some(kind), 0);
        }
    }

    #[inline]
    pub(super) fn collect_operation(&mut self, ticket: Ticket) -> Result<Option<Outcome>> {
        let operation = self.operations.get(ticket.0)?;
        let Some(outcome) = operation.outcome.take() else { return Ok(None) };
        if operation.has_ended {
            self.operations.discard(ticket.0.slot());
        } else {
            operation.audience.track = Track::Nothing;
            self.operations.disown(ticket.0.slot());
        }
        Ok(Some(outcome))
    }

    /// The operation that a peer's cookie names, if the peer may act on it now.
    #[inline(always)]
    pub(super) fn awaiting(&mut self, peer: u32, cookie: u32) -> Option<&mut Outgoing> {
        let operation = self.operations.at(cookie.checked_sub(1)?)?;
        let is_busy = operation.has_ended || operation.has_job || operation.is_streaming;
        (operation.audience.peer == peer && !is_busy).then_some(operation)
    }

    #[inline]
    pub(super) fn on_ack(
        &mut self,
        peer: u32,
        cookie: u32,
        (failure, overflowed): (Option<ErrorKind>, bool),
        (len, offset): (u64, u64),
        data: &[u8],
    ) {
        if let (0, Some(kind)) = (cookie, failure) {
            return self.record_failure(peer, kind);
        }
        if !data.is_empty() {
            self.on_reply(peer, cookie, 0, data);
        }
        let Some(operation) = self.awaiting(peer, cookie) else { return };
        let (len, offset) = (operation.audience.requested.min(len as usize), offset as usize);
        self.end_operation(
            cookie - 1,
            Outcome { peer: self.peer_handle(peer), failure, len, offset, overflowed },
        );
    }

    pub(super) fn on_reply(&mut self, peer: u32, cookie: u32, position: u64, data: &[u8]) {
        if let Some(operation) = self.awaiting(peer, cookie)
            && (position as usize)
                .checked_add(data.len())
                .is_some_and(|end| end <= operation.sink.len)
        {
            operation.sink.span().write(position as usize, data);
        }
    }

    pub(super) fn on_send(&mut self, peer: u32, cookie: u32, landing: u32, len: u64) {
        if let Some(operation) = self.awaiting(peer, cookie)
            && len <= operation.source.len as u64
        {
            operation.is_streaming = true;
            // The target will not use the registration, and it must not outlive the source.
            if let Some(id) = operation.registration.take() {
                self.rails[self.peers[peer].rail].transport.deregister(id);
            }
            self.add_stream(peer, Flow::Source { operation: cookie - 1, landing }, len as usize);
        }
    }
}
