//! Queues and counters, and the triggers that counters release.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::slab::{MAX_OBJECTS, Slab};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::{Count, Counter, CounterUpdate, Event, Notify, Queue};

pub struct QueueState {
    pub events: VecDeque<Event>,
    capacity: usize,
    reserved: usize,
}

#[derive(Default)]
pub struct CounterState {
    pub count: Count,
    /// Threshold, order of arming, and the trigger's slot.
    waiting: BinaryHeap<Reverse<(u64, u64, u32)>>,
}

/// Whether an event had a slot reserved for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Reserved,
    /// The event may exceed the queue's capacity, because some other limit bounds its kind.
    Extra,
}

pub struct Reports {
    pub queues: Slab<QueueState>,
    pub counters: Slab<CounterState>,
    /// Triggers whose threshold has been reached, in that order.
    pub ripe: VecDeque<u32>,
    /// Queues admit everything.
    pub overcommit: bool,
    armed: u64,
}

impl Reports {
    pub fn new() -> Self {
        let (queues, counters) = (Slab::new("queue"), Slab::new("counter"));
        Self { queues, counters, ripe: VecDeque::new(), overcommit: false, armed: 0 }
    }

    pub fn open_queue(&mut self, capacity: usize) -> Result<Queue> {
        if !(1..=MAX_OBJECTS).contains(&capacity) {
            let kind = if capacity == 0 { ErrorKind::Invalid } else { ErrorKind::Limit };
            return Err(Error::new(
                kind,
                format!("a queue holds 1 to {MAX_OBJECTS} events, not {capacity}"),
            ));
        }
        self.queues.check_room()?;
        let events = VecDeque::with_capacity(capacity.min(1024));
        Ok(Queue(self.queues.insert(QueueState { events, capacity, reserved: 0 })))
    }

    #[inline(always)]
    pub fn check(&mut self, notify: &Notify) -> Result<()> {
        if let Some(queue) = notify.queue {
            self.queues.get(queue.0)?;
        }
        if let Some(counter) = notify.counter {
            self.counters.get(counter.0)?;
        }
        Ok(())
    }

    /// Reserves a slot, unless the queue is full. A queue that was closed takes anything.
    #[inline(always)]
    pub fn reserve(&mut self, notify: &Notify) -> bool {
        let Some(queue) = notify.queue.and_then(|queue| self.queues.find(queue.0)) else {
            return true;
        };
        let has_room = queue.events.len() + queue.reserved < queue.capacity || self.overcommit;
        queue.reserved += usize::from(has_room);
        has_room
    }

    #[inline(always)]
    pub fn release(&mut self, notify: &Notify) {
        if let Some(queue) = notify.queue.and_then(|queue| self.queues.find(queue.0)) {
            queue.reserved -= 1;
        }
    }

    /// Reserves the slots of an operation, or returns the queue that is full.
    #[inline(always)]
    pub fn reserve_both(&mut self, local: &Notify, remote: &Notify) -> Result<Option<Queue>> {
        self.check(local)?;
        self.check(remote)?;
        if !self.reserve(local) {
            return Ok(local.queue);
        }
        if self.reserve(remote) {
            return Ok(None);
        }
        self.release(local);
        match remote.queue {
            Some(queue)
                if local.queue == remote.queue && self.queues[queue.0.slot()].capacity == 1 =>
            {
                Err(Error::new(ErrorKind::Invalid, "a queue of 1 cannot hold both completions"))
            }
            queue => Ok(queue),
        }
    }

    /// Delivers an event. It is built only if something listens.
    #[inline(always)]
    pub fn report(&mut self, notify: &Notify, slot: Slot, event: impl FnOnce() -> Event) {
        if notify.is_none() {
            return;
        }
        let event = Event { token: notify.token, ..event() };
        if let Some(queue) = notify.queue.and_then(|queue| self.queues.find(queue.0)) {
            queue.reserved -= usize::from(slot == Slot::Reserved);
            queue.events.push_back(event);
        }
        if let Some(counter) = notify.counter {
            let count = match event.failure {
                Some(_) => Count { success: 0, failure: 1 },
                None => Count {
                    success: if notify.count_bytes { event.len as u64 } else { 1 },
                    failure: 0,
                },
            };
            self.update(&CounterUpdate { counter, count, replace: false });
        }
    }

    /// Delivers an event that counts as no operation.
    pub fn announce(&mut self, notify: &Notify, event: Event) {
        self.report(&Notify { counter: None, ..*notify }, Slot::Extra, || event);
    }

    /// Changes a counter, unless it was closed.
    #[inline]
    pub fn update(&mut self, update: &CounterUpdate) {
        let Some(counter) = self.counters.find(update.counter.0) else { return };
        let base = if update.replace { Count::default() } else { counter.count };
        counter.count = Count {
            success: base.success.saturating_add(update.count.success),
            failure: base.failure.saturating_add(update.count.failure),
        };
        Self::ripen(counter, &mut self.ripe);
    }

    #[inline]
    fn ripen(counter: &mut CounterState, ripe: &mut VecDeque<u32>) {
        let total = counter.count.success.saturating_add(counter.count.failure);
        while let Some(&Reverse((threshold, _, trigger))) = counter.waiting.peek()
            && threshold <= total
        {
            counter.waiting.pop();
            ripe.push_back(trigger);
        }
    }

    pub fn arm(&mut self, counter: Counter, threshold: u64, trigger: u32) {
        let counter = &mut self.counters[counter.0.slot()];
        self.armed += 1;
        counter.waiting.push(Reverse((threshold, self.armed, trigger)));
        Self::ripen(counter, &mut self.ripe);
    }

    /// Takes the triggers that wait on the counter in `slot`.
    pub fn disarm(&mut self, slot: u32) -> Vec<u32> {
        self.counters[slot].waiting.drain().map(|Reverse((.., trigger))| trigger).collect()
    }
}
