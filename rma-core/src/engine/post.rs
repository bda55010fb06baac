//! Checking an operation, and choosing how it travels.

use super::Engine;
use super::close::Phase;
use super::outgoing::Audience;
use super::peers::block;
use super::shared_copy::PULL_MIN;
use super::wire::{self, Extent, FlagPart, Head, Request, has, kind};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::options::TABLES;
use crate::raw::{Accepted, Blocked, INLINE_MAX, Op, Span, Target, Track, Verb};
use crate::transport::Transport;

#[cold]
fn invalid(cause: String) -> Error {
    Error::new(ErrorKind::Invalid, cause)
}

/// Whether the lengths of an atomic suit it.
#[inline(always)]
pub fn is_well_formed(op: &Op<'_>) -> bool {
    let Some(spec) = op.verb.atomic() else { return true };
    let size = spec.datatype.size();
    spec.op.applies_to(spec.datatype)
        && op.source.len & (size - 1) == 0
        && (!spec.op.takes_operand() || op.source.len == size)
        && (!op.verb.fetches() || op.sink.len == op.source.len)
}

#[cold]
fn malformed(op: &Op<'_>) -> Error {
    invalid(match op.verb.atomic() {
        Some(spec) if !spec.op.applies_to(spec.datatype) => {
            format!("{:?} is not defined for {:?}", spec.op, spec.datatype)
        }
        Some(spec) if spec.op.takes_operand() && op.source.len != spec.datatype.size() => {
            format!("{:?} takes exactly one element", spec.op)
        }
        _ => format!("the source has {} bytes and the sink {}", op.source.len, op.sink.len),
    })
}

impl<T: Transport> Engine<T> {
    /// The two commonest cases are inline, where the caller's constants remove most of their tests.
    #[inline(always)]
    pub(super) fn post_any(&mut self, op: &Op<'_>, track: Track) -> Result<Accepted> {
        if op.on_local.is_none() && op.on_remote.is_none() {
            let done = match op.target {
                Target::Keyed { .. } => self.try_plain_direct(op, track),
                Target::Matched { .. } => track != Track::Remote && self.try_plain_put(op),
            };
            if done {
                return Ok(Accepted::Done);
            }
        }
        self.post_general(op.rebuilt(), track)
    }

    #[inline(always)]
    fn try_plain_put(&mut self, op: &Op<'_>) -> bool {
        let Target::Matched { peer, table, bits, offset } = op.target else { return false };
        let is_plain = matches!(op.verb, Verb::Put)
            && op.flag.is_none()
            && op.source.len <= INLINE_MAX
            && table < TABLES;
        if !is_plain
            || !self.peers.find(peer.0).is_some_and(|state| state.blocks == 0 && state.has_window())
        {
            return false;
        }
        let head = Head {
            kind: kind::PUT,
            table,
            bits,
            offset,
            header: op.header.unwrap_or(0),
            ..Head::default()
        };
        self.try_request(peer.0.slot(), &Request { head, ..Request::default() }, op.source)
    }

    #[inline(never)]
    fn post_general(&mut self, op: Op<'_>, track: Track) -> Result<Accepted> {
        let (peer, is_checked) = self.check_op(&op)?;
        let retry = Accepted::Retry(Blocked::Peer(self.peer_handle(peer)));
        if let Some(queue) = self.reports.reserve_both(&op.on_local, &op.on_remote)? {
            return Ok(Accepted::Retry(Blocked::Queue(queue)));
        }
        let may_go = is_checked && self.peers[peer].blocks & block::DEFERRED == 0;
        let issued = if may_go { self.issue(&op, peer, track) } else { Ok(None) };
        if !matches!(issued, Ok(Some(_))) {
            self.reports.release(&op.on_local);
            self.reports.release(&op.on_remote);
        }
        self.fire_ripe();
        issued.map(|accepted| accepted.unwrap_or(retry)).map_err(|kind| self.peer_error(peer, kind))
    }

    /// Checks all that the initiator can. Returns the peer, and false if a key's owner has yet to
    /// answer.
    #[inline(always)]
    pub(super) fn check_op(&mut self, op: &Op<'_>) -> Result<(u32, bool)> {
        if self.phase >= Phase::Revoking {
            return Err(Error::new(ErrorKind::Invalid, "the endpoint is closing"));
        }
        if !is_well_formed(op) {
            return Err(malformed(op));
        }
        self.operations.check_room()?;
        match op.target {
            Target::Matched { peer, table, .. } => {
                self.peers.get(peer.0)?;
                if table >= TABLES || op.flag.is_some() {
                    return Err(invalid(format!(
                        "table indices end at {}, and take no flag",
                        TABLES - 1
                    )));
                }
                self.reach(peer.0.slot())?;
                Ok((peer.0.slot(), true))
            }
            Target::Keyed { .. } => self.check_keyed(op),
        }
    }

    fn check_keyed(&mut self, op: &Op<'_>) -> Result<(u32, bool)> {
        let Target::Keyed { attachment, offset, layout } = op.target else { unreachable!() };
        if !matches!(op.verb, Verb::Put) && (op.header.is_some() || op.flag.is_some()) {
            return Err(invalid("only a put can signal".into()));
        }
        if let Some(size) = layout.map(|layout| layout.size()).filter(|&size| size != op.size()) {
            return Err(invalid(format!(
                "the remote shape has {size} bytes and the local memory {}",
                op.size()
            )));
        }
        let (peer, terms) = self.terms(attachment)?;
        let flag_terms = match op.flag.map(|flag| self.terms(flag.attachment)).transpose()? {
            Some((owner, _)) if owner != peer => {
                return Err(invalid("the flag is on another peer".into()));
            }
            Some((_, None)) => return Ok((peer, false)),
            flag => flag.and_then(|(_, terms)| terms),
        };
        let Some(terms) = terms else { return Ok((peer, false)) };
        let needs =
            wire::needs(op.verb.fetches(), !matches!(op.verb, Verb::Get), op.header.is_some());
        let extent = layout.map_or(op.size(), |layout| layout.extent()) as u64;
        let atomic = op.verb.atomic();
        let splits_elements = atomic
            .zip(layout)
            .is_some_and(|(spec, layout)| !layout.is_aligned_to(spec.datatype.size()));
        let checked = terms.check(needs, atomic, offset, extent);
        checked.and(if splits_elements { Err(ErrorKind::Misaligned) } else { Ok(()) }).map_err(
            |kind| {
                let cause = match kind {
                    ErrorKind::OutOfBounds => {
                        format!(
                            "{extent} bytes at offset {offset} lie outside a region of {}",
                            terms.len
                        )
                    }
                    ErrorKind::Denied
                        if terms.allow(needs & !wire::allows::SIGNAL) && op.header.is_some() =>
                    {
                        "the region was exposed with nowhere to report immediate data".into()
                    }
                    _ => kind.to_string(),
                };
                Error::new(kind, cause).with_peer(self.peer_handle(peer))
            },
        )?;
        if let Some((flag, terms)) = op.flag.zip(flag_terms) {
            terms.check_flag(flag.offset).map_err(|kind| {
                Error::new(kind, format!("for the flag, {kind}")).with_peer(self.peer_handle(peer))
            })?;
        }
        Ok((peer, true))
    }

    /// Starts a checked operation whose slots are reserved, or returns `None` if it has to wait.
    #[inline(always)]
    pub(super) fn issue(
        &mut self,
        op: &Op<'_>,
        peer: u32,
        track: Track,
    ) -> Result<Option<Accepted>, ErrorKind> {
        if !self.lower_fence(peer) {
            return Ok(None);
        }
        let audience = Audience::of(op, peer, track);
        let mut request = Request::of(&op.verb);
        request.head.header = op.header.unwrap_or(0);
        match op.target {
            Target::Matched { table, bits, offset, .. } => {
                request.head = Head { table, bits, offset, ..request.head };
                Ok(self.issue_packets(op, audience, &mut request))
            }
            Target::Keyed { .. } => self.issue_keyed(op, audience, &mut request),
        }
    }

    fn issue_keyed(
        &mut self,
        op: &Op<'_>,
        audience: Audience,
        request: &mut Request,
    ) -> Result<Option<Accepted>, ErrorKind> {
        let Target::Keyed { attachment, offset, .. } = op.target else { unreachable!() };
        let key = &self.attachments[attachment.0.slot()];
        let parts = has::REGION | if op.header.is_some() { has::IMMEDIATE } else { 0 };
        request.head = Head { parts, bits: key.generation, offset, ..request.head };
        request.region = key.region.into();
        if let Some(flag) = op.flag {
            let key = &self.attachments[flag.attachment.0.slot()];
            let (region, generation) = (key.region, key.generation);
            request.head.parts |= has::FLAG;
            request.flag = FlagPart {
                region,
                generation,
                add: flag.add.into(),
                offset: flag.offset,
                value: flag.value,
            };
        }
        // A signal cannot be refused once its data has gone, so its room is checked first.
        if request.has(has::IMMEDIATE | has::FLAG) && !self.peers[audience.peer].has_window() {
            return Ok(None);
        }
        if let Some(accepted) = self.issue_direct(op, &audience, request)? {
            Ok(Some(accepted))
        } else if self.suits_native(op, audience.peer) {
            Ok(self.issue_native(op, audience, request))
        } else {
            Ok(self.issue_packets(op, audience, request))
        }
    }

    #[inline(always)]
    fn issue_packets(
        &mut self,
        op: &Op<'_>,
        audience: Audience,
        request: &mut Request,
    ) -> Option<Accepted> {
        let peer = audience.peer;
        let state = &self.peers[peer];
        if state.blocks & block::BACKLOG != 0 || !state.has_window() {
            return None;
        }
        let registration = self.offer_memory(op, peer, request);
        let is_eager = !request.has(has::EXTENT);
        let slot = (!is_eager || audience.wants_ack()).then(|| self.open_operation(audience));
        request.head.cookie = slot.map_or(0, |slot| slot + 1);
        let data = if is_eager { op.source } else { Span::EMPTY };
        let sent = match op.target {
            Target::Keyed { layout: Some(layout), .. } => {
                request.head.parts |= has::SHAPE;
                self.promise_shaped(peer, layout, request, data);
                true
            }
            _ => self.try_request(peer, request, data),
        };
        let Some(slot) = slot else {
            return sent.then(|| {
                self.report_sent(&audience);
                Accepted::Done
            });
        };
        let operation = &mut self.operations[slot];
        operation.registration = registration;
        if !sent {
            self.withdraw_operation(slot);
            return None;
        }
        if audience.fetches {
            operation.sink = Held::new(op.sink);
        }
        if is_eager {
            self.on_source_sent(slot);
        } else {
            operation.source = Held::new(op.source);
        }
        Some(self.accept(slot))
    }

    /// Decides whether the data goes in the request. If not, the request says how long it is and,
    /// where that helps, how the target can reach it. Returns the registration that it made.
    #[inline(always)]
    fn offer_memory(&mut self, op: &Op<'_>, peer: u32, request: &mut Request) -> Option<u64> {
        let (state, len) = (&self.peers[peer], op.size());
        let rail = &mut self.rails[state.rail];
        let is_long = len > rail.eager_limit;
        if is_long || matches!(op.verb, Verb::Get) {
            request.head.parts |= has::EXTENT;
        }
        request.extent.len = len as u64;
        let memory = if matches!(op.verb, Verb::Get) { op.sink } else { op.source };
        let memory = memory
            .contiguous(0, len)
            .filter(|_| request.atomic.is_none() && (is_long || len >= PULL_MIN))?;
        if let Some(near) = state.near {
            let (place, is_mappable) = rail.transport.shared_memory()?.locate(memory);
            if is_long || is_mappable || near.same_process {
                request.head.parts |= has::EXTENT | has::PLACE;
                request.extent.address = place;
            }
            return None;
        }
        rail.capabilities.native.as_ref().filter(|_| is_long)?;
        // SAFETY: the operation deregisters the memory before it reports local completion. If
        // registering fails, packets do the work.
        let registration =
            unsafe { rail.transport.register(memory, matches!(op.verb, Verb::Get)) }.ok()?;
        request.head.parts |= has::REGISTRATION;
        request.extent = Extent {
            len: len as u64,
            address: registration.remote.address,
            key: registration.remote.key,
        };
        Some(registration.id)
    }
}

impl Request {
    /// The signal of this keyed put of `len` bytes, if it has one, for sending after its data.
    pub fn into_signal(mut self, len: usize) -> Option<Self> {
        self.head.kind = kind::SIGNAL;
        self.head.parts |= has::EXTENT;
        self.extent.len = len as u64;
        self.has(has::IMMEDIATE | has::FLAG).then_some(self)
    }
}
