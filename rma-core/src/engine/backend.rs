//! The five traits, in terms of the engine's parts.

use std::ptr::NonNull;

use super::Engine;
use super::direct::KERNEL_COPY_MIN;
use super::peers::ITSELF;
use super::shared_copy::{PULL_MIN, SPLIT_MIN};
use super::slab::MAX_OBJECTS;
use crate::raw::*;
use crate::transport::Transport;

// SAFETY: the engine reaches the program's memory only through spans, whose accessors check their
// bounds. It holds each one until the peer has answered or is gone, and `Drop` leaks the rest.
unsafe impl<T: Transport> Endpoint for Engine<T> {
    fn info(&self) -> Info {
        let mut boundaries = vec![INLINE_MAX];
        let mut passive_target = true;
        let (mut keyed, mut atomics) = (Agent::Engine, Agent::Engine);
        for rail in &self.rails {
            boundaries.push(rail.eager_limit);
            if rail.directory.is_some() {
                boundaries.extend([PULL_MIN, KERNEL_COPY_MIN, SPLIT_MIN]);
                (keyed, atomics) = (Agent::SharedMemory, Agent::SharedMemory);
                continue;
            }
            // Beyond the host, a lease and a flag need the target's engine.
            passive_target = false;
            let Some(native) = &rail.capabilities.native else { continue };
            boundaries.extend([native.max_inject, native.min_transfer, native.max_transfer]);
            keyed = Agent::Native;
            if self.rails.len() == 1 && native.atomics.iter().any(|&ops| ops != 0) {
                atomics = Agent::Native;
            }
        }
        boundaries.retain(|&boundary| boundary != 0);
        boundaries.sort_unstable();
        boundaries.dedup();
        let names: Vec<_> = self.rails.iter().map(|rail| rail.capabilities.name.as_str()).collect();
        Info {
            name: names.join("+"),
            emulated: self.rails.iter().any(|rail| rail.capabilities.emulated),
            max_message: isize::MAX as usize,
            max_objects: MAX_OBJECTS,
            boundaries,
            keyed,
            atomics,
            matching: Agent::Engine,
            passive_target,
        }
    }

    fn address(&self) -> Address {
        self.address.clone()
    }

    #[inline]
    fn itself(&self) -> Peer {
        self.peer_handle(ITSELF)
    }

    fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.add_peer(address).map(|peer| self.peer_handle(peer))
    }

    #[inline(always)]
    fn check_peer(&mut self, peer: Peer) -> Result<()> {
        self.watch_peer(peer)
    }

    fn release_peer(&mut self, peer: Peer) -> Result<()> {
        self.remove_peer(peer)
    }

    fn watch_peers(&mut self, notify: Notify) -> Result<()> {
        self.reports.check(&notify).map(|()| self.peer_events = notify)
    }

    #[inline(always)]
    unsafe fn post(&mut self, op: &Op<'_>, track: Track) -> Result<Accepted> {
        self.post_any(op, track)
    }

    #[inline]
    fn fence(&mut self, peer: Peer) -> Result<()> {
        self.raise_fence(peer)
    }

    #[inline(never)]
    fn progress(&mut self) -> bool {
        self.round()
    }

    fn arm(&mut self, sleep: &mut Sleep) -> bool {
        self.prepare_sleep(sleep)
    }

    fn disarm(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.transport.disarm());
    }

    fn is_stalled(&mut self, awaited: Option<Entry>) -> bool {
        self.check_stall() || awaited.is_some_and(|entry| self.is_held_back(entry))
    }

    fn admit_held(&mut self) {
        self.overcommit_once();
    }

    fn close(&mut self) -> Remaining {
        self.close_further()
    }
}

// SAFETY: as for `Endpoint`; a region's memory is dropped only when it has drained.
unsafe impl<T: Transport> MemoryRegion for Engine<T> {
    fn alloc(&mut self, len: usize) -> Result<Block> {
        let mut offers =
            self.rails.iter_mut().filter_map(|rail| rail.transport.alloc(len).transpose());
        offers.next().unwrap_or_else(|| Block::on_heap(len))
    }

    unsafe fn expose(&mut self, memory: Span<'_>, access: &Access) -> Result<(Region, Key)> {
        self.expose_memory(memory, access)
    }

    fn revoke(&mut self, region: Region) -> Result<bool> {
        self.revoke_region(region)
    }

    fn attach(&mut self, key: &Key) -> Result<Attachment> {
        self.attach_key(key)
    }

    fn check_key(&mut self, attachment: Attachment) -> Result<(Peer, Option<usize>)> {
        let (peer, terms) = self.terms(attachment)?;
        Ok((self.peer_handle(peer), terms.map(|terms| terms.len as usize)))
    }

    fn detach(&mut self, attachment: Attachment) -> Result<()> {
        self.detach_key(attachment)
    }

    fn map(&mut self, attachment: Attachment) -> Result<Option<NonNull<[u8]>>> {
        self.map_region(attachment)
    }

    fn unmap(&mut self, attachment: Attachment) -> Result<()> {
        self.unmap_region(attachment)
    }
}

// SAFETY: as for `Endpoint`; an entry is neither unlinked nor collected while it is active.
unsafe impl<T: Transport> MatchEntry for Engine<T> {
    fn open_table(&mut self, options: &TableOptions) -> Result<Table> {
        self.reports.check(&options.flow_control.unwrap_or_default())?;
        self.tables.open(options)
    }

    fn close_table(&mut self, table: Table) -> Result<()> {
        self.tables.close(table)
    }

    fn set_enabled(&mut self, table: Table, enabled: bool) -> Result<()> {
        self.tables.get(table).map(|table| table.is_enabled = enabled)
    }

    #[inline(always)]
    unsafe fn append(&mut self, entry: &Append<'_>, tracked: bool) -> Result<Entry> {
        self.append_entry(entry, tracked)
    }

    fn unlink(&mut self, entry: Entry) -> Result<()> {
        self.unlink_entry(entry)
    }

    #[inline(always)]
    fn collect_entry(&mut self, entry: Entry) -> Result<Option<Event>> {
        self.collect_event(entry)
    }

    #[inline]
    fn has_entry(&mut self, entry: Entry) -> bool {
        self.tables.entries.find(entry.0).is_some()
    }

    fn search(
        &mut self,
        table: Table,
        pattern: &Match,
        take: bool,
        visit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<bool> {
        self.search_unexpected(table, pattern, take, visit)
    }
}

// SAFETY: as for `Endpoint`; a ticket has an outcome only once its memory is free.
unsafe impl<T: Transport> Completion for Engine<T> {
    fn open_queue(&mut self, capacity: usize) -> Result<Queue> {
        self.reports.open_queue(capacity)
    }

    fn close_queue(&mut self, queue: Queue) -> Result<()> {
        self.reports.queues.get(queue.0)?;
        self.reports.queues.remove(queue.0.slot());
        Ok(())
    }

    fn queued(&mut self, queue: Queue) -> Result<usize> {
        Ok(self.reports.queues.get(queue.0)?.events.len())
    }

    #[inline(always)]
    fn next_event(&mut self, queue: Queue) -> Result<Option<Event>> {
        Ok(self.reports.queues.get(queue.0)?.events.pop_front())
    }

    fn open_counter(&mut self) -> Result<Counter> {
        self.reports.counters.check_room()?;
        Ok(Counter(self.reports.counters.insert(Default::default())))
    }

    fn close_counter(&mut self, counter: Counter) -> Result<()> {
        self.cancel_triggers(counter)?;
        self.reports.counters.remove(counter.0.slot());
        Ok(())
    }

    #[inline(always)]
    fn read_counter(&mut self, counter: Counter) -> Result<Count> {
        Ok(self.reports.counters.get(counter.0)?.count)
    }

    #[inline]
    fn update_counter(&mut self, update: &CounterUpdate) -> Result<()> {
        self.reports.counters.get(update.counter.0)?;
        self.reports.update(update);
        self.fire_ripe();
        Ok(())
    }

    #[inline]
    fn collect(&mut self, ticket: Ticket) -> Result<Option<Outcome>> {
        self.collect_operation(ticket)
    }

    #[inline]
    fn has_ticket(&mut self, ticket: Ticket) -> bool {
        self.operations.find(ticket.0).is_some()
    }

    #[inline]
    fn flush(&mut self, peer: Option<Peer>) -> Result<bool> {
        self.try_flush(peer)
    }
}

// SAFETY: as for `Endpoint`; a trigger holds the `Keep` of each span, or a copy of its bytes.
unsafe impl<T: Transport> TriggeredOp for Engine<T> {
    unsafe fn when(
        &mut self,
        counter: Counter,
        threshold: u64,
        action: &Action<'_>,
    ) -> Result<Armed> {
        self.arm_trigger(counter, threshold, action)
    }

    fn cancel_triggers(&mut self, counter: Counter) -> Result<usize> {
        self.reports.counters.get(counter.0)?;
        Ok(self.cancel_waiting(counter.0.slot()))
    }
}
