//! The set-up that most matched cases share.

use std::ops::Deref;

use crate::prelude::*;

/// The index of the table that a [`Ring`] opens.
pub const TABLE: u16 = 3;

/// A persistent entry that takes puts.
pub fn writable() -> EntryOptions {
    Access::WRITE.into()
}

/// A persistent entry that serves gets.
pub fn readable() -> EntryOptions {
    Access::READ.into()
}

/// A persistent entry that allows everything.
pub fn unrestricted() -> EntryOptions {
    Access::READ_WRITE.into()
}

/// Asserts that an event reports success, with `len` of `requested` bytes at `offset`.
#[track_caller]
pub fn assert_moved(event: Event, len: usize, requested: usize, offset: usize) {
    let found = (event.failure, event.len, event.requested, event.offset);
    assert_eq!(found, (None, len, requested, offset), "{event}");
}

/// Asserts that no event waits, where any that was due would have come by now.
#[track_caller]
pub fn assert_drained<D: Driver>(ep: &mut Port<D>, queue: Queue) {
    ep.progress();
    assert_eq!(ep.next_event(queue).expect("the queue is open"), None);
}

/// A 32-bit number for each `index`, the same on every rank.
pub fn dice(index: usize) -> u64 {
    scramble(index as u64) >> 32
}

/// The length of each message in a long stream: most are short, and every so often one takes each
/// protocol.
pub fn mixed_lengths<B: Backend>(ep: &mut Endpoint<B>) -> impl Fn(usize) -> usize + use<B> {
    let few = few_sizes(ep);
    move |index| if index.is_multiple_of(25) { few[index / 25 % few.len()] } else { index % 90 }
}

/// An entry, and the guarded memory behind it.
pub struct Slot {
    /// The entry's handle.
    pub entry: Entry,
    memory: Guarded,
}

impl Deref for Slot {
    type Target = Guarded;

    fn deref(&self) -> &Guarded {
        &self.memory
    }
}

/// Each rank is the initiator for the next and the target of the previous, so one body checks both
/// sides, and in a job of one rank checks an endpoint against itself.
///
/// The calls that send are collective. They begin and end with a barrier, so between them nothing
/// is in flight.
pub struct Ring<'a, B: Backend> {
    /// This rank.
    pub me: &'a Rank<B>,
    /// This rank's table.
    pub table: Table,
    /// The next rank's table.
    pub to: Matched,
    /// This rank's target.
    pub next: Peer,
    /// This rank's initiator.
    pub previous: Peer,
    /// Where entries report, unless they name another queue.
    pub inbox: Queue,
    /// Where operations report.
    pub acks: Queue,
    /// Where sources and sinks live.
    pub near: Place,
    /// Where entries live.
    pub far: Place,
}

impl<'a, B: Backend> Ring<'a, B> {
    /// Opens the table and the queues.
    pub fn open(me: &'a Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Self> {
        Self::open_with(me, ep, |options, _| options)
    }

    /// As `open`, with table options that may report to the inbox.
    pub fn open_with(
        me: &'a Rank<B>,
        ep: &mut Endpoint<B>,
        options: impl FnOnce(TableOptions, Queue) -> TableOptions,
    ) -> Outcome<Self> {
        let (inbox, acks) = (ep.queue(8192)?, ep.queue(8192)?);
        let table = ep.table(options(Table::at(TABLE), inbox))?;
        let (next, previous) = (me.peer(me.next()), me.peer(me.previous()));
        let (near, far) = (PLACES[me.rank() % 2], PLACES[me.rank() % 2]);
        Ok(Self { me, table, to: next.table(TABLE), next, previous, inbox, acks, near, far })
    }

    /// Runs `body` for each length, with each kind of memory on each side.
    pub fn sweep(
        &self,
        ep: &mut Endpoint<B>,
        lengths: fn(&mut Endpoint<B>) -> Vec<usize>,
        mut body: impl FnMut(&mut Endpoint<B>, &Self, usize) -> Outcome,
    ) -> Outcome {
        for len in lengths(ep) {
            for (near, far) in PLACES.into_iter().flat_map(|near| PLACES.map(|far| (near, far))) {
                context(format!("{len} bytes, {near:?} at the initiator, {far:?} at the target"));
                body(ep, &Self { near, far, ..*self }, len)?;
            }
        }
        Ok(())
    }

    /// The `len` bytes that `rank` sends or serves.
    pub fn bytes_of(&self, rank: usize, len: usize) -> Vec<u8> {
        pattern(((len as u64) << 8) + rank as u64, len)
    }

    /// What this rank sends or serves.
    pub fn outgoing(&self, len: usize) -> Vec<u8> {
        self.bytes_of(self.me.rank(), len)
    }

    /// What the previous rank sends.
    pub fn incoming(&self, len: usize) -> Vec<u8> {
        self.bytes_of(self.me.previous(), len)
    }

    /// What the next rank serves.
    pub fn served(&self, len: usize) -> Vec<u8> {
        self.bytes_of(self.me.next(), len)
    }

    /// Appends an entry over `memory`.
    pub fn link(
        &self,
        ep: &mut Endpoint<B>,
        pattern: Match,
        memory: impl Sink + Pinned,
        mut options: EntryOptions,
    ) -> Outcome<Entry> {
        options.access.notify = Notify::from(self.inbox).and(options.access.notify);
        Ok(ep.append(self.table, pattern, memory, options)?)
    }

    /// Appends an entry over `len` blank bytes.
    pub fn append(
        &self,
        ep: &mut Endpoint<B>,
        pattern: Match,
        len: usize,
        options: EntryOptions,
    ) -> Outcome<Slot> {
        let memory = Guarded::new(ep, self.far, len)?;
        Ok(Slot { entry: self.link(ep, pattern, memory.slice(), options)?, memory })
    }

    /// Appends an entry for every message, which holds `outgoing(len)`.
    pub fn serve(&self, ep: &mut Endpoint<B>, len: usize, options: EntryOptions) -> Outcome<Slot> {
        let slot = self.append(ep, Match::ANY, len, options)?;
        slot.write(0, &self.outgoing(len))?;
        Ok(slot)
    }

    /// Appends an overflow entry that packs every message into `len` bytes, and reports nowhere.
    pub fn spill(&self, ep: &mut Endpoint<B>, len: usize) -> Outcome<Slot> {
        let memory = Guarded::new(ep, self.far, len)?;
        let options = writable().overflow().local_offset(0);
        Ok(Slot { entry: ep.append(self.table, Match::ANY, memory.slice(), options)?, memory })
    }

    /// Has `post` start `count` operations that report to `acks`, and returns their events in the
    /// order of their tokens.
    pub fn round(
        &self,
        ep: &mut Endpoint<B>,
        count: usize,
        mut post: impl FnMut(&mut Endpoint<B>, usize, Notify) -> Outcome,
    ) -> Outcome<Vec<Event>> {
        self.me.barrier(ep)?;
        for index in 0..count {
            post(ep, index, self.acks.token(index as u64))?;
        }
        let mut acks = events(ep, self.acks, count)?;
        acks.sort_by_key(|ack| ack.token);
        assert!(acks.iter().map(|ack| ack.token).eq(0..count as u64), "each completes once");
        self.me.barrier(ep)?;
        Ok(acks)
    }

    /// Posts one operation, and returns its remote completion.
    pub fn deliver<V, M, D>(
        &self,
        ep: &mut Endpoint<B>,
        operation: Operation<V, M, D>,
    ) -> Outcome<Event>
    where
        Operation<V, M, D>: Post,
    {
        self.me.barrier(ep)?;
        ep.post(operation.on_remote(self.acks))?;
        let ack = event(ep, self.acks)?;
        self.me.barrier(ep)?;
        Ok(ack)
    }

    /// Puts `outgoing(len)` for each message, with its index as header data, and returns their
    /// remote completions. Each source is wiped at its local completion.
    pub fn put_all(&self, ep: &mut Endpoint<B>, all: &[(Matched, usize)]) -> Outcome<Vec<Event>> {
        self.round(ep, all.len(), |ep, index, ack| {
            let (to, len) = all[index];
            put_and_wipe(ep, self.near, &self.outgoing(len), |source| {
                Put::new(source, to).header(index as u64).on_remote(ack)
            })
        })
    }

    /// As `put_all`, for one message.
    pub fn put(&self, ep: &mut Endpoint<B>, to: Matched, len: usize) -> Outcome<Event> {
        Ok(self.put_all(ep, &[(to, len)])?[0])
    }

    /// Puts eight bytes with each of `bits`, and their index as header data. Returns how each failed.
    pub fn send(&self, ep: &mut Endpoint<B>, bits: &[u64]) -> Outcome<Vec<Option<ErrorKind>>> {
        let bytes = self.outgoing(8);
        let acks = self.round(ep, bits.len(), |ep, index, ack| {
            let put = Put::new(&bytes, self.to.bits(bits[index]));
            Ok(ep.post(put.header(index as u64).on_remote(ack))?)
        })?;
        Ok(acks.iter().map(|ack| ack.failure).collect())
    }

    /// As `send`, for messages that have to succeed.
    pub fn land(&self, ep: &mut Endpoint<B>, bits: &[u64]) -> Outcome {
        assert_eq!(self.send(ep, bits)?, vec![None; bits.len()]);
        Ok(())
    }

    /// Gets `len` bytes into a blank sink.
    pub fn get(
        &self,
        ep: &mut Endpoint<B>,
        from: Matched,
        len: usize,
    ) -> Outcome<(Event, Guarded)> {
        let sink = Guarded::new(ep, self.near, len)?;
        Ok((self.deliver(ep, Get::new(sink.slice(), from))?, sink))
    }

    /// The inbox's `N` events, oldest first. It has no more.
    pub fn reports<const N: usize>(&self, ep: &mut Endpoint<B>) -> Outcome<[Event; N]> {
        let reports = events(ep, self.inbox, N)?;
        assert_drained(ep, self.inbox);
        Ok(std::array::from_fn(|index| reports[index]))
    }

    /// The inbox's `count` events, in the order of their header data. It has no more.
    pub fn hits(&self, ep: &mut Endpoint<B>, count: usize) -> Outcome<Vec<Event>> {
        let mut hits = events(ep, self.inbox, count)?;
        assert_drained(ep, self.inbox);
        hits.sort_by_key(|hit| hit.header);
        Ok(hits)
    }

    /// Asserts that the messages of the last round went to these entries, in this order.
    pub fn assert_takers(&self, ep: &mut Endpoint<B>, expected: &[Entry]) -> Outcome {
        let takers: Vec<_> =
            self.hits(ep, expected.len())?.iter().flat_map(|hit| hit.entry).collect();
        assert_eq!(takers, expected);
        Ok(())
    }

    /// The header data of the unexpected messages that `pattern` matches, oldest first.
    pub fn unexpected(&self, ep: &mut Endpoint<B>, pattern: Match) -> Outcome<Vec<u64>> {
        let mut headers = Vec::new();
        ep.search_each(self.table, pattern, |found| {
            headers.push(found.header);
            true
        })?;
        Ok(headers)
    }

    /// Rank 0 posts a put of `len` bytes, and stops making progress. Rank 1 runs `meanwhile` as soon
    /// as `has_begun`, or after a moment, which on most backends finds a long message half done.
    /// Rank 0 gets the put's remote completion.
    pub fn interrupt(
        &self,
        ep: &mut Endpoint<B>,
        len: usize,
        mut has_begun: impl FnMut(&mut Endpoint<B>) -> Result<bool>,
        meanwhile: impl FnOnce(&mut Endpoint<B>) -> Outcome,
    ) -> Outcome<Option<Event>> {
        let source = Guarded::holding(ep, self.near, &self.outgoing(len))?;
        self.me.barrier(ep)?;
        if self.me.rank() == 0 {
            ep.post(Put::new(source.slice(), self.to).on_remote(self.acks))?;
            self.me.tell(1, ())?;
            self.me.hear::<()>(&mut Idle, 1)?;
            return Ok(Some(event(ep, self.acks)?));
        }
        self.me.hear::<()>(&mut Idle, 0)?;
        if let Err(error) = ep.wait_until(moment() / 4, |ep| Ok(has_begun(ep)?.then_some(()))) {
            assert_eq!(error.kind(), ErrorKind::TimedOut);
        }
        meanwhile(ep)?;
        self.me.tell(0, ())?;
        Ok(None)
    }
}

/// A put from rank 0 that cannot complete until rank 1 drains a queue, on any backend. Rank 0's later
/// messages to rank 1 wait behind it.
pub struct Gate {
    queue: Queue,
}

impl Gate {
    /// Collective.
    pub fn shut<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Self> {
        let (table, queue) = (ep.table(Table::any())?, ep.queue(1)?);
        let nothing = lend(ep, Place::Heap, &[0u8; 0])?;
        ep.append(table, Match::ANY, nothing, Access::WRITE.notify(queue))?;
        me.barrier(ep)?;
        if me.rank() == 0 {
            let to = me.peer(1).table(table.index());
            ep.put(b"", to)?;
            ep.flush(limit())?;
            ep.put(b"", to)?;
        }
        me.barrier(ep)?;
        Ok(Self { queue })
    }

    /// Lets the put pass. Rank 1 calls it.
    pub fn lift<B: Backend>(self, ep: &mut Endpoint<B>) -> Outcome {
        assert_eq!(ep.queued(self.queue)?, 1);
        events(ep, self.queue, 2).map(drop)
    }
}
