//! Which entry a message reaches, and what it does there.

use crate::prelude::*;

cases! {
    put_of_every_size: 2, "MAT-1 MAT-8";
    get_of_every_size: 2, "MAT-1 MAT-8";
    atomic_of_every_size: 2, "MAT-1";
    fetch_of_every_size: 2, "MAT-1";
    receive_of_every_size: 2, "MAT-1 MAT-7";
    conditional_swap_takes_its_operand: 2, "MAT-1 MAT-8";
    every_bit_is_compared: 2, "MAT-2";
    ignored_bits_are_not_compared: 2, "MAT-2 MAT-4";
    source_filter_skips_other_peers: 3, "MAT-2";
    first_appended_wins: 2, "MAT-3";
    first_appended_wins_at_depth: 2, "MAT-2 MAT-3 UNL-1";
    priority_list_comes_first: 2, "MAT-3";
    tables_are_independent: 2, "MAT-3 MAT-13";
    no_match_at_every_size: 2, "MAT-4 MAT-6";
    unopened_and_closed_tables_match_nothing: 2, "MAT-4";
    each_verb_needs_its_rights: 2, "MAT-5 MAT-6";
    denial_ends_the_search: 2, "MAT-5 MAT-6";
    use_once_takes_one_message: 2, "MAT-7 UNL-3";
    persistent_entry_takes_many: 2, "MAT-7 CMP-5";
    events_describe_each_verb: 2, "MAT-8";
    entries_report_to_their_own_queues: 2, "MAT-8 CMP-10";
    strided_entries_sources_and_sinks: 2, "MAT-9";
    iovec_entries_sources_and_sinks: 2, "MAT-9";
    atomics_on_a_strided_entry: 2, "MAT-9";
    zero_length_messages_and_entries: 2, "MAT-10";
    misaligned_atomic_is_refused: 2, "MAT-12 MAT-6";
    atomic_across_two_pieces_is_refused: 2, "MAT-12 MAT-9";
    table_indices_are_checked: 1, "MAT-13";
    table_closes_only_when_empty: 2, "MAT-13";
}

pub(super) fn put_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, sizes, |ep, ring, len| {
        let slot = ring.append(ep, Match::bits(len as u64), len + 5, writable().once())?;
        assert_moved(ring.put(ep, ring.to.bits(len as u64), len)?, len, len, 0);
        let [hit] = ring.reports(ep)?;
        assert_moved(hit, len, len, 0);
        assert_eq!((hit.kind, hit.peer), (EventKind::Put, ring.previous));
        slot.check(&ring.incoming(len));
        Ok(())
    })
}

pub(super) fn get_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, sizes, |ep, ring, len| {
        let slot = ring.serve(ep, len, readable().once())?;
        let sink = Guarded::new(ep, ring.near, len)?;
        let acks = ring.round(ep, 1, |ep, _, ack| {
            ep.post(Get::new(sink.slice(), ring.to).on_remote(ack))?;
            let hit = event(ep, ring.inbox)?;
            assert_moved(hit, len, len, 0);
            assert_eq!((hit.kind, hit.peer), (EventKind::Get, ring.previous));
            slot.check(&ring.outgoing(len));
            // The event says that the get is done with the entry.
            slot.wipe();
            Ok(())
        })?;
        assert_moved(acks[0], len, len, 0);
        sink.check(&ring.served(len));
        Ok(())
    })
}

fn verb_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, verb: EventKind) -> Outcome {
    trials(me, ep, &[verb], sizes, |ep, Trial { work, .. }| {
        assert_eq!(work.request(ep, false)?.bytes, work.bytes());
        Ok(())
    })
}

pub(super) fn atomic_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    verb_of_every_size(me, ep, EventKind::Atomic)
}

pub(super) fn fetch_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    verb_of_every_size(me, ep, EventKind::Fetch)
}

pub(super) fn receive_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for len in sizes(ep) {
        context(format!("{len} bytes"));
        let heap = ep.append_once(ring.table, Match::bits(1), vec![0u8; len])?;
        let buffer = ep.alloc::<u8>(len)?;
        let pooled = ep.append_once(ring.table, Match::bits(2).from(ring.previous), buffer)?;
        me.barrier(ep)?;
        for bits in [2, 1] {
            let mut source = ring.outgoing(len);
            ep.post(Put::new(&source, ring.to.bits(bits)).header(bits + 10))?;
            source.fill(0);
        }
        let ((heap, first), (pooled, second)) = (ep.wait(heap, limit())?, ep.wait(pooled, limit())?);
        for (data, hit, bits) in [(&heap[..], first, 1), (&pooled[..], second, 2)] {
            assert_eq!((hit.peer, hit.bits, hit.header), (ring.previous, bits, bits + 10));
            assert_eq!((hit.len, hit.requested_bytes, hit.overflowed), (len, len, false));
            assert_bytes(data, &ring.incoming(len));
        }
    }
    Ok(ep.flush(limit())?)
}

fn conditional_swap_takes_its_operand<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let words = lend(ep, ring.far, &[-1i32, 5, -1])?;
    ring.link(ep, Match::ANY, &words, unrestricted())?;
    for (operand, new, before, after) in [(4, 6, 5, 5), (5, 7, 5, 7), (5, 8, 7, 7)] {
        let mut old = [0];
        let swap = Fetch::new(AtomicOp::SwapIfEqual, Value(new), &mut old, ring.to.offset(4));
        assert_moved(ring.deliver(ep, swap.operand(operand))?, 4, 4, 4);
        assert_eq!((old, words.to_vec()), ([before], vec![-1, after, -1]));
        assert_eq!(event(ep, ring.inbox)?.atomic, Some((AtomicOp::SwapIfEqual, Datatype::I32)));
    }
    Ok(())
}

/// Appends an entry of eight bytes for each pattern.
fn append_each<B: Backend>(
    ep: &mut Endpoint<B>,
    ring: &Ring<'_, B>,
    patterns: impl IntoIterator<Item = Match>,
    options: EntryOptions,
) -> Outcome<Vec<Entry>> {
    patterns.into_iter().map(|pattern| Ok(ring.append(ep, pattern, 8, options)?.entry)).collect()
}

fn every_bit_is_compared<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let mut bits: Vec<u64> = (0..64).map(|bit| 1 << bit).chain([0, u64::MAX]).collect();
    let mut entries = append_each(ep, &ring, bits.iter().map(|&bits| Match::bits(bits)), writable())?;
    bits.reverse();
    entries.reverse();
    ring.land(ep, &bits)?;
    ring.assert_takers(ep, &entries)
}

fn ignored_bits_are_not_compared<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let (own, ignored) = (0xa5a5_a5a5_a5a5_a5a5, 0xf000_00ff_0000_0f01u64);
    ring.append(ep, Match::bits(own).ignore(ignored), 8, writable())?;
    let bits: Vec<u64> = (0..64).map(|bit| own ^ (1 << bit)).collect();
    let is_accepted = |bits: &u64| (bits ^ own) & ignored != 0;
    let failures = bits.iter().map(|bits| (!is_accepted(bits)).then_some(ErrorKind::NoMatch));
    assert_eq!(ring.send(ep, &bits)?, failures.collect::<Vec<_>>());
    let hits = ring.hits(ep, ignored.count_ones() as usize)?;
    assert!(hits.iter().map(|hit| hit.bits).eq(bits.into_iter().filter(is_accepted)));
    Ok(())
}

fn source_filter_skips_other_peers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for pattern in [Match::bits(7), Match::ANY] {
        let filters = (0..3).map(|rank| pattern.from(me.peer(rank)));
        let entries = append_each(ep, &ring, filters, writable().once())?;
        ring.round(ep, 3, |ep, rank, ack| {
            let put = Put::new(b"", me.peer(rank).table(TABLE).bits(7));
            Ok(ep.post(put.header(me.rank() as u64).on_remote(ack))?)
        })?;
        ring.assert_takers(ep, &entries)?;
    }
    ring.append(ep, Match::ANY.from(ring.next), 8, writable())?;
    assert_eq!(ring.send(ep, &[7])?, [Some(ErrorKind::NoMatch)]);
    Ok(())
}

fn first_appended_wins<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let (exact, masked) = (Match::bits(0x17), Match::bits(0x10).ignore(0xf));
    let mut patterns = [exact, Match::ANY, exact.from(ring.previous), masked, exact];
    for _ in 0..patterns.len() {
        patterns.rotate_left(1);
        let entries = append_each(ep, &ring, patterns, writable().once())?;
        ring.land(ep, &[0x17; 5])?;
        ring.assert_takers(ep, &entries)?;
    }
    Ok(())
}

fn first_appended_wins_at_depth<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let memory = lend(ep, ring.far, &[0u64])?;
    let (mut list, mut rolls) = (Vec::<(Match, Entry)>::new(), (0..).map(dice));
    let mut roll = |sides: u64| rolls.next().expect("it is endless") % sides;
    let sources = [None, None, Some(ring.previous), Some(ep.itself())];
    for _ in 0..4 {
        for _ in 0..800 {
            let mask = [0x3, 0xf0, 0x155, u64::MAX].get(roll(24) as usize).copied();
            let mut pattern = Match::bits(roll(512)).ignore(mask.unwrap_or(0));
            pattern.source = sources[roll(4) as usize];
            list.push((pattern, ring.link(ep, pattern, &memory, writable().once())?));
        }
        for _ in 0..50 {
            ep.unlink(list.remove(roll(list.len() as u64) as usize).1)?;
        }
        let bits: Vec<_> = (0..500).map(|_| roll(512)).collect();
        let mut take = |bits: &u64| {
            let position = list.iter().position(|(pattern, _)| {
                (pattern.bits ^ bits) & !pattern.ignore == 0 && pattern.source != sources[3]
            });
            position.map(|position| list.remove(position).1)
        };
        let takers: Vec<_> = bits.iter().map(&mut take).collect();
        let failures = takers.iter().map(|taker| taker.is_none().then_some(ErrorKind::NoMatch));
        assert_eq!(ring.send(ep, &bits)?, failures.collect::<Vec<_>>());
        ring.assert_takers(ep, &takers.into_iter().flatten().collect::<Vec<_>>())?;
    }
    Ok(())
}

fn priority_list_comes_first<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let patterns = [Match::ANY, Match::bits(1), Match::ANY];
    let overflow = append_each(ep, &ring, patterns, writable().once().overflow())?;
    let priority = append_each(ep, &ring, patterns, writable().once())?;
    ring.land(ep, &[1; 6])?;
    ring.assert_takers(ep, &[priority, overflow].concat())
}

fn tables_are_independent<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let mut opened = Vec::new();
    for (index, len) in [(0, 3), (256 + TABLE, 5), (TABLES - 1, 7)] {
        let other = Ring { table: ep.table(Table::at(index))?, ..ring };
        opened.push((index, len, other.append(ep, Match::ANY, 8, writable())?));
    }
    assert_eq!(ring.send(ep, &[0])?, [Some(ErrorKind::NoMatch)]);
    for (index, len, slot) in opened.into_iter().rev() {
        ring.put(ep, ring.next.table(index), len)?;
        let [hit] = ring.reports(ep)?;
        assert_eq!((hit.table, hit.entry), (index, Some(slot.entry)));
        slot.check(&ring.incoming(len));
    }
    Ok(())
}

pub(super) fn no_match_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let slot = ring.append(ep, Match::bits(1), len, unrestricted().once())?;
        assert_eq!(ring.put(ep, ring.to, len)?.failure, Some(ErrorKind::NoMatch));
        let (ack, sink) = ring.get(ep, ring.to, len)?;
        assert_eq!((ack.failure, ack.peer), (Some(ErrorKind::NoMatch), ring.next));
        sink.check(&[]);
        slot.check(&[]);
        assert_moved(ring.put(ep, ring.to.bits(1), len)?, len, len, 0);
        slot.check(&ring.incoming(len));
        ring.assert_takers(ep, &[slot.entry])
    })
}

fn unopened_and_closed_tables_match_nothing<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ep.close_table(ring.table)?;
    for to in [ring.to, ring.next.table(900)] {
        for verb in VERBS {
            let ack = Work::ones(ep, verb, 1, to)?.deliver(ep, &ring)?;
            assert_eq!(ack.failure, Some(ErrorKind::NoMatch), "{verb:?}");
        }
    }
    let reopened = Ring { table: ep.table(Table::at(TABLE))?, ..ring };
    reopened.append(ep, Match::ANY, 8, writable())?;
    reopened.land(ep, &[0])
}

fn each_verb_needs_its_rights<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for access in [Access::READ, Access::WRITE, Access::READ_WRITE] {
        for (verb, len) in VERBS.into_iter().flat_map(|verb| [(verb, 1), (verb, 5000)]) {
            context(format!("{verb:?} of {len} words on {access:?}"));
            let (words, counter) = (lend(ep, ring.far, &vec![7u64; len])?, ep.counter()?);
            let entry = ring.link(ep, Match::ANY, &words, access.notify(counter).into())?;
            let work = Work::ones(ep, verb, len, ring.to)?;
            let allowed = (access.read || !work.fetches()) && (access.write || !work.writes());
            assert_eq!(work.deliver(ep, &ring)?.failure, (!allowed).then_some(ErrorKind::Denied));
            ring.hits(ep, allowed.into())?;
            assert_eq!(ep.count(counter)?, count(allowed.into(), 0));
            assert_eq!(words.to_vec() != vec![7; len], allowed && work.writes());
            assert_eq!(work.sink.to_vec() != vec![0; len], allowed && work.fetches());
            ep.unlink(entry)?;
        }
    }
    Ok(())
}

fn denial_ends_the_search<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let first = ring.serve(ep, 8, readable().once())?;
    let second = ring.append(ep, Match::ANY, 8, writable())?;
    let spill = ring.spill(ep, 8)?;
    assert_eq!(ring.send(ep, &[0, 0])?, [Some(ErrorKind::Denied); 2]);
    second.check(&[]);
    spill.check(&[]);
    ring.get(ep, ring.to, 8)?.1.check(&ring.served(8));
    ring.assert_takers(ep, &[first.entry])?;
    ring.land(ep, &[0])?;
    ring.assert_takers(ep, &[second.entry])
}

fn use_once_takes_one_message<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let slot = ring.append(ep, Match::ANY, len + 1, writable().once())?;
        let source = Guarded::holding(ep, ring.near, &ring.outgoing(len))?;
        let acks = ring.round(ep, 2, |ep, index, ack| {
            let put = Put::new(source.range(..len / (index + 1))?, ring.to.offset(index));
            Ok(ep.post(put.on_remote(ack))?)
        })?;
        assert_eq!([acks[0].failure, acks[1].failure], [None, Some(ErrorKind::NoMatch)]);
        let [hit] = ring.reports(ep)?;
        assert!(hit.unlinked);
        slot.check(&ring.incoming(len));
        Ok(())
    })
}

fn persistent_entry_takes_many<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    let slot = ring.append(ep, Match::ANY, 8, Access::WRITE.notify(counter).into())?;
    let later = ring.append(ep, Match::bits(1), 8, writable().once())?;
    ring.land(ep, &[1; 500])?;
    let hits = ring.hits(ep, 500)?;
    assert!(hits.iter().all(|hit| hit.entry == Some(slot.entry) && !hit.unlinked));
    assert_eq!(ep.count(counter)?, count(500, 0));
    later.check(&[]);
    Ok(())
}

fn events_describe_each_verb<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let words = lend(ep, ring.far, &[0u16; 8])?;
    let access = Access::READ_WRITE.notify(ring.inbox.token(u64::MAX - 1));
    let entry = ring.link(ep, Match::ANY, &words, access.into())?;
    let (bits, values, mut sink) = (0xfedc_ba98_7654_3210, [1u16, 2, 3], [0u16; 3]);
    for (to, offset, header) in [(ring.to, 0, 0), (ring.to.offset(6), 6, u64::MAX - 3)] {
        let to = to.bits(bits);
        ring.deliver(ep, Put::new(&values, to).header(header))?;
        ring.deliver(ep, Get::new(&mut sink, to).header(header + 1))?;
        ring.deliver(ep, Atomic::new(AtomicOp::Xor, &values, to).header(header + 2))?;
        ring.deliver(ep, Fetch::new(AtomicOp::Max, &values, &mut sink, to).header(header + 3))?;
        let atomics = [None, None, Some(AtomicOp::Xor), Some(AtomicOp::Max)];
        for (index, hit) in ring.hits(ep, 4)?.into_iter().enumerate() {
            let mut due = Event::new(VERBS[index], ring.previous);
            (due.token, due.table, due.bits) = (u64::MAX - 1, TABLE, bits);
            (due.len, due.requested, due.offset, due.requested_offset) = (6, 6, offset, offset);
            (due.header, due.entry) = (header + index as u64, Some(entry));
            due.atomic = atomics[index].map(|op| (op, Datatype::U16));
            assert_eq!(hit, due);
        }
    }
    Ok(())
}

fn entries_report_to_their_own_queues<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, mut owners) = (Ring::open(me, ep)?, Vec::new());
    for bits in 0..40 {
        let (queue, counter) = (ep.queue(1)?, ep.counter()?);
        let access = Access::WRITE.notify(queue.token(bits)).notify(counter.bytes());
        ring.append(ep, Match::bits(bits), 8, access.into())?;
        owners.push((bits, queue, counter));
    }
    ring.land(ep, &(0..40).rev().collect::<Vec<_>>())?;
    for (bits, queue, counter) in owners {
        let hit = ep.wait(queue, limit())?;
        assert_eq!((hit.token, hit.bits, ep.count(counter)?), (bits, bits, count(8, 0)));
    }
    ring.assert_takers(ep, &[])
}

/// Blocks of `block` bytes, `gap` apart, that hold `len` bytes or a little more; and where each
/// of their bytes lies.
fn blocks(len: usize, block: usize, gap: usize) -> Outcome<(Shape<u8>, Vec<usize>)> {
    let count = len.div_ceil(block).max(1);
    let positions = (0..count * block).map(|index| index + index / block * gap).collect();
    Ok((Shape::strided(block, &[(count, block + gap)])?, positions))
}

/// Blank memory with `bytes` at `positions`.
fn scattered(bytes: &[u8], positions: &[usize]) -> Vec<u8> {
    let mut memory = vec![BLANK; positions.last().map_or(0, |last| last + 1)];
    bytes.iter().zip(positions).for_each(|(&byte, &position)| memory[position] = byte);
    memory
}

pub(super) fn strided_entries_sources_and_sinks<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (near, near_at) = blocks(len, 24, 7)?;
        let (far, far_at) = blocks(near.len() + 5, 61, 3)?;
        let (len, to) = (near.len(), ring.to.offset(5));
        let target = Guarded::holding(ep, ring.far, &scattered(&[], &far_at))?;
        let entry = ring.link(ep, Match::ANY, far.over(target.slice())?, unrestricted())?;
        let spread = scattered(&ring.outgoing(len), &near_at);
        let local = Guarded::holding(ep, ring.near, &spread)?;
        assert_moved(ring.deliver(ep, Put::new(near.over(local.slice())?, to))?, len, len, 5);
        target.check(&scattered(&ring.incoming(len), &far_at[5..]));
        local.clear();
        assert_moved(ring.deliver(ep, Get::new(near.over(local.slice())?, to))?, len, len, 5);
        local.check(&spread);
        ring.assert_takers(ep, &[entry; 2])?;
        Ok(ep.unlink(entry)?)
    })
}

/// Separate blank buffers that end at `ends`, of alternating kinds of memory.
struct Pieces(Vec<(std::ops::Range<usize>, Guarded)>);

impl Pieces {
    fn new<B: Backend>(ep: &mut Endpoint<B>, ends: &[usize]) -> Outcome<Self> {
        let ranges = [0].iter().chain(ends).zip(ends).map(|(&start, &end)| start..end);
        let pieces = ranges.zip(PLACES.into_iter().cycle());
        let pieces = pieces.map(|(range, place)| Ok((range.clone(), Guarded::new(ep, place, range.len())?)));
        Ok(Self(pieces.collect::<Outcome<_>>()?))
    }

    fn joined(&self) -> Outcome<Iovec<LentSlice<u8>>> {
        Ok(Iovec::new(self.0.iter().map(|(_, piece)| piece.slice()).collect())?)
    }

    fn check(&self, bytes: &[u8]) {
        self.0.iter().for_each(|(range, piece)| piece.check(&bytes[range.clone()]));
    }
}

pub(super) fn iovec_entries_sources_and_sinks<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for len in sizes(ep) {
        context(format!("{len} bytes"));
        let target = Pieces::new(ep, &[0, len / 7, len / 2, len / 2, len])?;
        let entry = ring.link(ep, Match::ANY, target.joined()?, unrestricted())?;
        let bytes = ring.outgoing(len);
        let (front, back) = bytes.split_at(len / 3);
        let copy = back.to_vec();
        let source = Iovec::new(vec![front, &[], &copy])?;
        assert_moved(ring.deliver(ep, Put::new(source, ring.to))?, len, len, 0);
        target.check(&ring.incoming(len));
        let sink = Pieces::new(ep, &[len.min(1), len - len / 5, len])?;
        assert_moved(ring.deliver(ep, Get::new(sink.joined()?, ring.to))?, len, len, 0);
        sink.check(&bytes);
        ring.assert_takers(ep, &[entry; 2])?;
        ep.unlink(entry)?;
    }
    Ok(())
}

fn atomics_on_a_strided_entry<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let rows = len / 24 + 1;
        let words = lend(ep, ring.far, &[10u64, 20, 30, 40].repeat(rows))?;
        let shaped = Shape::strided(3, &[(rows, 4)])?.over(&words)?;
        ring.link(ep, Match::ANY, shaped, unrestricted().once())?;
        let work = Work::ones(ep, EventKind::Fetch, rows * 3, ring.to)?;
        assert_moved(work.deliver(ep, ring)?, rows * 24, rows * 24, 0);
        assert!(words.to_vec() == [11, 21, 31, 40].repeat(rows), "the entry is wrong");
        assert!(work.sink.to_vec() == [10, 20, 30].repeat(rows), "the sink is wrong");
        Ok(())
    })
}

pub(super) fn zero_length_messages_and_entries<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for (message, room) in [(0, 0), (0, 2), (2, 0)] {
        for verb in VERBS {
            context(format!("{verb:?} of {message} words on {room}"));
            let (words, counter) = (lend(ep, ring.far, &[7u64; 2])?, ep.counter()?);
            let options = EntryOptions::new(Access::READ_WRITE.notify(counter)).once();
            ring.link(ep, Match::ANY, words.range(..room)?, options)?;
            let work = Work::ones(ep, verb, message, ring.to)?;
            assert_moved(work.deliver(ep, &ring)?, 0, message * 8, 0);
            assert_eq!(work.deliver(ep, &ring)?.failure, Some(ErrorKind::NoMatch));
            let [hit] = ring.reports(ep)?;
            assert_moved(hit, 0, message * 8, 0);
            assert_eq!((hit.kind, hit.unlinked, ep.count(counter)?), (verb, true, count(1, 0)));
            assert_eq!((words.to_vec(), work.sink.to_vec()), (vec![7; 2], vec![0; message]));
        }
    }
    Ok(())
}

fn misaligned_atomic_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    // The entry starts four bytes past a boundary, so it is the address that counts.
    let halves = lend(ep, ring.far, &[0u32; 6])?;
    let entry = ring.link(ep, Match::ANY, halves.range(1..)?, unrestricted().once())?;
    for verb in [EventKind::Atomic, EventKind::Fetch] {
        for offset in [0, 1, 8] {
            let ack = Work::ones(ep, verb, 1, ring.to.offset(offset))?.deliver(ep, &ring)?;
            assert_eq!(ack.failure, Some(ErrorKind::Misaligned), "{verb:?} at {offset}");
        }
    }
    let aligned = Atomic::new(AtomicOp::Sum, Value(u64::MAX), ring.to.offset(4));
    assert_moved(ring.deliver(ep, aligned)?, 8, 8, 4);
    assert_eq!(halves.to_vec(), [0, 0, u32::MAX, u32::MAX, 0, 0]);
    ring.assert_takers(ep, &[entry])
}

fn atomic_across_two_pieces_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let halves = lend(ep, ring.far, &[0u32; 6])?;
    ring.link(ep, Match::ANY, Shape::segments([0..3, 4..5])?.over(&halves)?, unrestricted())?;
    let ack = Work::ones(ep, EventKind::Atomic, 2, ring.to)?.deliver(ep, &ring)?;
    assert_eq!((ack.failure, halves.to_vec()), (Some(ErrorKind::Misaligned), vec![0; 6]));
    ring.assert_takers(ep, &[])
}

fn table_indices_are_checked<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    fails(ep.table(Table::at(TABLES)), ErrorKind::Invalid);
    fails(ep.put(b"x", me.peer(0).table(TABLES)), ErrorKind::Invalid);
    let fixed = ep.table(Table::at(TABLES - 2))?;
    fails(ep.table(Table::at(TABLES - 2)), ErrorKind::InUse);
    assert_eq!(ep.table(Table::any())?.index(), TABLES - 1);
    assert_eq!(ep.table(Table::any())?.index(), TABLES - 3);
    ep.close_table(fixed)?;
    assert_eq!(ep.table(Table::any())?.index(), TABLES - 2);
    refused(ep.append_once(fixed, Match::ANY, vec![0u8]), ErrorKind::Stale);
    Ok(())
}

fn table_closes_only_when_empty<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::bits(1), 8, writable())?;
    fails(ep.close_table(ring.table), ErrorKind::InUse);
    ep.unlink(slot.entry)?;
    ring.append(ep, Match::ANY, 8, writable().overflow().once())?;
    fails(ep.close_table(ring.table), ErrorKind::InUse);
    ring.land(ep, &[1])?;
    fails(ep.close_table(ring.table), ErrorKind::InUse);
    assert!(ep.claim(ring.table, Match::ANY, limit())?.is_some());
    ep.close_table(ring.table)?;
    fails(ep.close_table(ring.table), ErrorKind::Stale);
    Ok(())
}
