//! Triggers: kept while they wait for a counter, and carried out when it releases them.

use std::sync::Arc;

use super::Engine;
use super::entry::Stage;
use super::outgoing::Audience;
use super::peers::block;
use super::slab::Slab;
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{
    Action, Armed, Blocked, Counter, CounterUpdate, Entry, Flag, Layout, Notify, Op, Span, Target,
    Track, Verb,
};
use crate::transport::Transport;

/// An operation that holds all that it refers to.
struct Deferred {
    peer: u32,
    verb: Verb,
    source: Held,
    /// The bytes of a source that was not lent.
    value: Option<Vec<u8>>,
    sink: Held,
    target: Target<'static>,
    layout: Option<Arc<Layout>>,
    header: Option<u64>,
    flag: Option<Flag>,
    on_local: Notify,
    on_remote: Notify,
    /// A fence was raised while it was the last to have fired.
    is_before_fence: bool,
}

impl Deferred {
    fn op(&self) -> Op<'_> {
        let Self { verb, header, flag, on_local, on_remote, .. } = *self;
        let source = self.value.as_deref().map_or(self.source.span(), Span::reading);
        let target = match self.target {
            Target::Keyed { attachment, offset, .. } => {
                Target::Keyed { attachment, offset, layout: self.layout.as_ref() }
            }
            matched => matched,
        };
        Op { verb, source, sink: self.sink.span(), target, header, flag, on_local, on_remote }
    }
}

#[expect(clippy::large_enum_variant, reason = "a box would allocate for each trigger")]
enum Trigger {
    Post(Deferred),
    Update(CounterUpdate),
    Append(Entry),
    Unlink(Entry),
}

pub struct Triggers {
    slab: Slab<Trigger>,
    is_firing: bool,
}

impl Triggers {
    pub fn new() -> Self {
        Self { slab: Slab::new("trigger"), is_firing: false }
    }

    pub fn has_any_for(&self, peer: u32) -> bool {
        self.slab
            .values()
            .any(|trigger| matches!(trigger, Trigger::Post(deferred) if deferred.peer == peer))
    }

    pub fn fence_after(&mut self, slot: u32) {
        if let Trigger::Post(deferred) = &mut self.slab[slot] {
            deferred.is_before_fence = true;
        }
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn arm_trigger(
        &mut self,
        counter: Counter,
        threshold: u64,
        action: &Action<'_>,
    ) -> Result<Armed> {
        self.reports.counters.get(counter.0)?;
        self.triggers.slab.check_room()?;
        let (trigger, entry) = match action {
            Action::Post(op) => match self.defer(op)? {
                Ok(deferred) => (Trigger::Post(deferred), None),
                Err(blocked) => return Ok(Armed::Retry(blocked)),
            },
            Action::Update(update) => {
                self.reports.counters.get(update.counter.0)?;
                (Trigger::Update(*update), None)
            }
            Action::Append(append) => {
                let entry = self.create_entry(append, false)?;
                (Trigger::Append(entry), Some(entry))
            }
            Action::Unlink(entry) => {
                if self.tables.entries.get(entry.0)?.is_plain
                    || self.tables.detail(entry.0.slot()).is_tracked
                {
                    let error = Error::new(ErrorKind::Invalid, "the entry belongs to a request");
                    return Err(error.remedy("cancel that"));
                }
                (Trigger::Unlink(*entry), None)
            }
        };
        let slot = self.triggers.slab.insert(trigger).slot();
        self.reports.arm(counter, threshold, slot);
        self.fire_ripe();
        Ok(Armed::Yes(entry))
    }

    fn defer(&mut self, op: &Op<'_>) -> Result<Result<Deferred, Blocked>> {
        let (peer, is_checked) = self.check_op(op)?;
        if !is_checked {
            return Ok(Err(Blocked::Peer(self.peer_handle(peer))));
        }
        if let Some(queue) = self.reports.reserve_both(&op.on_local, &op.on_remote)? {
            return Ok(Err(Blocked::Queue(queue)));
        }
        let Op { verb, header, flag, on_local, on_remote, .. } = *op;
        let value = (op.source.keep.is_none() && op.source.len != 0).then(|| {
            let mut bytes = self.spare_bytes.pop().unwrap_or_default();
            bytes.resize(op.source.len, 0);
            op.source.read(0, &mut bytes);
            bytes
        });
        let (target, layout) = match op.target {
            Target::Keyed { attachment, offset, layout } => {
                (Target::Keyed { attachment, offset, layout: None }, layout.cloned())
            }
            Target::Matched { peer, table, bits, offset } => {
                (Target::Matched { peer, table, bits, offset }, None)
            }
        };
        let (source, sink, is_before_fence) = (Held::new(op.source), Held::new(op.sink), false);
        Ok(Ok(Deferred {
            peer,
            verb,
            source,
            value,
            sink,
            target,
            layout,
            header,
            flag,
            on_local,
            on_remote,
            is_before_fence,
        }))
    }

    #[inline(always)]
    pub(super) fn fire_ripe(&mut self) {
        if !self.reports.ripe.is_empty() {
            self.fire_all();
        }
    }

    /// A chain is a loop here and not a recursion, so its length does not matter.
    #[inline(never)]
    fn fire_all(&mut self) {
        if std::mem::replace(&mut self.triggers.is_firing, true) {
            return;
        }
        while let Some(slot) = self.reports.ripe.pop_front() {
            if let Trigger::Post(Deferred { peer, .. }) = self.triggers.slab[slot] {
                let state = &mut self.peers[peer];
                state.deferred.push_back(slot);
                state.blocks |= block::DEFERRED;
                self.post_deferred(peer);
                if !self.peers[peer].deferred.is_empty() {
                    self.add_chore(peer);
                    self.unsettle(peer);
                }
                continue;
            }
            match self.triggers.slab.remove(slot) {
                Trigger::Update(update) => self.reports.update(&update),
                Trigger::Unlink(entry) => self.withdraw_entry(entry),
                Trigger::Append(entry) if self.is_dormant(entry) => {
                    self.activate_entry(entry.0.slot())
                }
                Trigger::Append(_) | Trigger::Post(_) => {}
            }
        }
        self.triggers.is_firing = false;
    }

    fn is_dormant(&mut self, entry: Entry) -> bool {
        self.tables.entries.find(entry.0).is_some_and(|entry| entry.stage == Stage::Dormant)
    }

    /// Posts the operations that have fired, in order, and returns whether any went.
    pub(super) fn post_deferred(&mut self, peer: u32) -> bool {
        let mut busy = false;
        while let Some(slot) = self.peers[peer].deferred.pop_front() {
            let Trigger::Post(mut deferred) = self.triggers.slab.remove(slot) else { continue };
            let op = deferred.op();
            let issued = match self.check_op(&op) {
                Ok((_, true)) => self.issue(&op, peer, Track::Nothing),
                Ok((_, false)) => Ok(None),
                Err(error) => Err(error.kind()),
            };
            match issued {
                Ok(Some(_)) => {}
                Err(kind) => {
                    self.report_whole(&Audience::of(&op, peer, Track::Nothing), Some(kind), 0)
                }
                Ok(None) => {
                    let slot = self.triggers.slab.insert(Trigger::Post(deferred)).slot();
                    self.peers[peer].deferred.push_front(slot);
                    return busy;
                }
            }
            busy = true;
            self.recycle(deferred.value.take().unwrap_or_default());
            if deferred.is_before_fence {
                self.peers[peer].blocks |= block::FENCED;
            }
        }
        self.peers[peer].blocks &= !block::DEFERRED;
        busy
    }

    pub(super) fn cancel_waiting(&mut self, counter: u32) -> usize {
        let slots = self.reports.disarm(counter);
        for &slot in &slots {
            match self.triggers.slab.remove(slot) {
                Trigger::Post(deferred) => {
                    self.reports.release(&deferred.on_local);
                    self.reports.release(&deferred.on_remote);
                }
                Trigger::Append(entry) => self.withdraw_entry(entry),
                Trigger::Update(_) | Trigger::Unlink(_) => {}
            }
        }
        slots.len()
    }

    pub(super) fn cancel_all_triggers(&mut self) {
        for counter in self.reports.counters.select(|_| true) {
            self.cancel_waiting(counter);
        }
    }
}
