//! Messages that come before their entries.

use crate::prelude::*;

cases! {
    unexpected_puts_are_claimed_in_place: 2, "OVF-1 OVF-3";
    unexpected_puts_are_copied_in: 2, "OVF-4";
    copy_is_truncated_to_the_claimer: 2, "OVF-4 OFF-2";
    copy_has_only_what_the_overflow_entry_kept: 2, "OVF-4 OFF-2";
    copies_follow_the_claimers_offsets: 2, "OVF-4 OFF-1 OFF-5";
    copy_respects_no_truncate_and_rights: 2, "OVF-4 OFF-4";
    every_verb_can_be_unexpected: 2, "OVF-1 OVF-2 OVF-3";
    forgotten_messages_are_not_claimed: 2, "OVF-1 OVF-6";
    use_once_claims_the_oldest_and_never_links: 2, "OVF-2";
    persistent_entry_claims_all_and_links: 2, "OVF-2 OVF-3 UNL-3";
    claims_respect_the_source_filter: 3, "OVF-2";
    each_table_has_its_own_unexpected_messages: 2, "OVF-2 MAT-3";
    overflow_append_claims_nothing: 2, "OVF-2";
    oldest_is_claimed_at_depth: 2, "OVF-2 SEA-2";
    appends_race_with_arrivals: 2, "OVF-2 ORD-1";
    append_claims_a_message_still_arriving: 2, "OVF-3 OVF-4";
    freed_follows_the_last_claim: 2, "OVF-5";
    freed_waits_for_the_unlink: 2, "OVF-5";
    freed_memory_can_be_reused: 2, "OVF-4 OVF-5";
    header_limit_refuses_the_excess: 2, "OVF-6 MAT-6";
    claims_may_exceed_a_queues_capacity: 2, "OVF-2 BKP-3";
}

fn unexpected_puts_are_claimed_in_place<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let spill = ring.append(ep, Match::ANY, len + 3, writable().overflow())?;
        let ack = ring.put(ep, ring.to.bits(9).offset(3), len)?;
        assert_moved(ack, len, len, 3);
        let [arrival] = ring.reports(ep)?;
        assert!(ack.overflowed && arrival.overflowed);
        let options = EntryOptions::new(Access::WRITE.notify(ring.inbox.token(5))).once();
        let claimer = ring.append(ep, Match::bits(9), 1, options)?;
        let [claimed] = ring.reports(ep)?;
        for report in [arrival, claimed] {
            assert_moved(report, len, len, 3);
            assert_eq!((report.entry, report.peer, report.bits), (Some(spill.entry), ring.previous, 9));
        }
        assert_eq!((claimed.kind, claimed.token, claimed.overflowed), (EventKind::Put, 5, true));
        claimer.check(&[]);
        spill.check_at(3, &ring.incoming(len));
        Ok(ep.unlink(spill.entry)?)
    })
}

/// Sends `len` bytes to an overflow entry of `kept`, and then receives them into `room`.
fn receive_late<B: Backend>(
    ep: &mut Endpoint<B>,
    ring: &Ring<'_, B>,
    [len, kept, room]: [usize; 3],
) -> Outcome {
    let spill = ring.spill(ep, kept)?;
    assert_moved(ring.put(ep, ring.to.bits(9), len)?, len.min(kept), len, 0);
    let memory = Guarded::new(ep, ring.near, room)?;
    let receive = ep.append_once(ring.table, Match::bits(9), memory.slice())?;
    let (hit, due) = (ep.wait(receive, limit())?.1, len.min(kept).min(room));
    assert_eq!((hit.bytes, hit.requested_bytes, hit.offset), (due, len, 0));
    assert_eq!((hit.peer, hit.bits, hit.overflowed), (ring.previous, 9, true));
    memory.check(&ring.incoming(len)[..due]);
    Ok(ep.unlink(spill.entry)?)
}

pub(super) fn unexpected_puts_are_copied_in<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, sizes, |ep, ring, len| receive_late(ep, ring, [len, len, len + 2]))
}

fn copy_is_truncated_to_the_claimer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.sweep(ep, few_sizes, |ep, ring, len| receive_late(ep, ring, [len, len, len / 2]))
}

fn copy_has_only_what_the_overflow_entry_kept<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.sweep(ep, few_sizes, |ep, ring, len| receive_late(ep, ring, [len, len / 2, len]))
}

fn copies_follow_the_claimers_offsets<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 64)?;
    let (placed, packed) = (ring.to.bits(1).offset(5), ring.to.bits(2).offset(5));
    ring.put_all(ep, &[(packed, 3), (placed, 4), (packed, 6), (packed, 7)])?;
    let first = ring.append(ep, Match::bits(1), 16, writable().copy_unexpected())?;
    let second = ring.append(ep, Match::bits(2), 16, writable().copy_unexpected().local_offset(8))?;
    let hits = ring.hits(ep, 3)?;
    for (&hit, (slot, len, offset)) in hits.iter().zip([(&second, 3, 0), (&first, 4, 5), (&second, 6, 3)]) {
        assert_moved(hit, len, len, offset);
        assert_eq!((hit.entry, hit.overflowed), (Some(slot.entry), true));
    }
    first.check_at(5, &ring.incoming(4));
    second.check(&[ring.incoming(3), ring.incoming(6)].concat());
    // The second copy left less than `min_free`, so the last message has to stay.
    assert!(hits[2].unlinked);
    assert_eq!(ring.unexpected(ep, Match::ANY)?, [3]);
    Ok(())
}

fn copy_respects_no_truncate_and_rights<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let spill = ring.spill(ep, 64)?;
    ring.put_all(ep, &[(ring.to, 9), (ring.to, 8)])?;
    let strict = ring.append(ep, Match::ANY, 8, writable().once().copy_unexpected().no_truncate())?;
    let read_only = ring.append(ep, Match::ANY, 16, readable().once().copy_unexpected())?;
    ring.assert_takers(ep, &[spill.entry, strict.entry])?;
    strict.check(&ring.incoming(8));
    read_only.check(&[]);
    Ok(())
}

fn every_verb_can_be_unexpected<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let word = lend(ep, ring.far, &[7u64])?;
    let spill = ep.append(ring.table, Match::ANY, &word, unrestricted().overflow())?;
    for (verb, (fetched, after)) in VERBS.into_iter().zip([(0, 1), (1, 1), (0, 2), (2, 3)]) {
        let work = Work::ones(ep, verb, 1, ring.to)?;
        assert!(work.deliver(ep, &ring)?.overflowed);
        assert_eq!((work.sink.load(0)?, word.load(0)?), (fetched, after), "{verb:?}");
    }
    // The put goes to an entry without rights, and only a put is ever copied.
    ring.append(ep, Match::ANY, 8, readable().once())?;
    let claimer = ring.append(ep, Match::ANY, 8, writable().copy_unexpected())?;
    assert_eq!(ring.reports(ep)?.map(|hit| (hit.kind, hit.entry)), VERBS.map(|verb| (verb, Some(spill))));
    claimer.check(&[]);
    Ok(())
}

fn forgotten_messages_are_not_claimed<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open_with(me, ep, |table, _| table.max_unexpected(1))?;
    let spill = ring.append(ep, Match::ANY, 8, writable().overflow().forget_unexpected())?;
    ring.land(ep, &[1, 2, 3])?;
    assert!(ring.hits(ep, 3)?.iter().all(|hit| hit.overflowed));
    spill.check(&ring.incoming(8));
    ring.append(ep, Match::ANY, 8, writable())?;
    ring.assert_takers(ep, &[])?;
    Ok(ep.unlink(spill.entry)?)
}

fn use_once_claims_the_oldest_and_never_links<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 64)?;
    ring.land(ep, &[2, 1, 1])?;
    let claimer = ring.append(ep, Match::bits(1), 8, writable().once().report_link())?;
    let [hit] = ring.reports(ep)?;
    assert_eq!((hit.header, hit.offset, hit.unlinked), (1, 8, true));
    fails(ep.unlink(claimer.entry), ErrorKind::Stale);
    assert!(ring.put(ep, ring.to.bits(1), 8)?.overflowed);
    assert_eq!(ring.unexpected(ep, Match::bits(1))?, [2, 0]);
    Ok(())
}

fn persistent_entry_claims_all_and_links<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    ring.spill(ep, 64)?;
    ring.land(ep, &[0x13, 0x21, 0x11, 0x12])?;
    let options = EntryOptions::new(Access::WRITE.notify(counter)).report_link();
    ring.append(ep, Match::bits(0x10).ignore(0xf), 8, options)?;
    assert!(!ring.put(ep, ring.to.bits(0x14), 8)?.overflowed);
    let [first, second, third, linked, new] = ring.reports(ep)?;
    let messages = [first, second, third, new].map(|hit| (hit.bits, hit.overflowed));
    assert_eq!(messages, [(0x13, true), (0x11, true), (0x12, true), (0x14, false)]);
    assert_eq!((linked.kind, ep.count(counter)?), (EventKind::Linked, count(4, 0)));
    assert_eq!(ring.unexpected(ep, Match::ANY)?, [1]);
    Ok(())
}

fn claims_respect_the_source_filter<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 64)?;
    let messages = [0, 1, 2, 0, 1, 2].map(|rank| (me.peer(rank).table(TABLE), 8));
    ring.put_all(ep, &messages)?;
    for (rank, pattern) in [Match::ANY, Match::bits(0)].into_iter().flat_map(|it| [(2, it), (0, it), (1, it)]) {
        let pattern = pattern.from(me.peer(rank));
        assert_eq!(ep.search(ring.table, pattern)?.map(|found| found.peer), Some(me.peer(rank)));
        let receive = ep.append_once(ring.table, pattern, vec![0u8; 8])?;
        assert_eq!(ep.wait(receive, limit())?.0, ring.bytes_of(rank, 8));
    }
    assert_eq!(ep.search(ring.table, Match::ANY)?, None);
    Ok(())
}

fn each_table_has_its_own_unexpected_messages<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let mut tables = Vec::new();
    for index in 100..400 {
        let table = ep.table(Table::at(index))?;
        Ring { table, ..ring }.spill(ep, 0)?;
        tables.push(table);
    }
    let messages: Vec<_> = tables.iter().map(|table| (ring.next.table(table.index()), 0)).collect();
    ring.put_all(ep, &messages)?;
    for (header, table) in (0..).zip(tables) {
        for pattern in [Match::bits(0), Match::ANY] {
            assert_eq!(Ring { table, ..ring }.unexpected(ep, pattern)?, [header]);
        }
    }
    Ok(())
}

fn overflow_append_claims_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 8)?;
    ring.land(ep, &[1])?;
    let second = ring.append(ep, Match::ANY, 8, writable().overflow().once().copy_unexpected())?;
    ring.assert_takers(ep, &[])?;
    second.check(&[]);
    assert_eq!(ring.unexpected(ep, Match::ANY)?, [0]);
    Ok(())
}

fn oldest_is_claimed_at_depth<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 0)?;
    let bits: Vec<_> = (0..2000).map(|index| dice(index) % 300).collect();
    ring.land(ep, &bits)?;
    let mut list: Vec<_> = (0..).zip(bits).collect();
    while !list.is_empty() {
        let roll = dice(list.len() + 5000) as usize;
        let (bits, ignore) = (list[roll % list.len()].1, [0, 0, 0, 0x7, 0xf0, u64::MAX][roll / 7 % 6]);
        let mut pattern = Match::bits(bits).ignore(ignore);
        pattern.source = (roll & 64 == 0).then_some(ring.previous);
        let header = if roll & 128 == 0 {
            ep.claim(ring.table, pattern, limit())?.map(|found| found.header)
        } else {
            let receive = ep.append_once(ring.table, pattern, Vec::<u8>::new())?;
            Some(ep.wait(receive, limit())?.1.header)
        };
        let oldest = list.iter().position(|(_, other)| (other ^ bits) & !ignore == 0);
        assert_eq!(header, oldest.map(|position| list.remove(position).0));
    }
    assert_eq!(ep.search(ring.table, Match::ANY)?, None);
    Ok(())
}

fn appends_race_with_arrivals<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, length) = (Ring::open(me, ep)?, mixed_lengths(ep));
    ring.spill(ep, (0..1000).map(&length).sum())?;
    let mut receives = Vec::new();
    me.barrier(ep)?;
    for index in 0..1000 {
        let source = lend(ep, PLACES[index % 2], &ring.outgoing(length(index)))?;
        ep.post(Put::new(source, ring.to).header(index as u64))?;
        // Each rank in turn falls behind with its appends, and then runs ahead.
        let is_behind = index / 50 % 2 == me.rank();
        while !is_behind && receives.len() < (index + 20).min(1000) {
            ep.progress();
            receives.push(ep.append_once(ring.table, Match::ANY, vec![0u8; length(receives.len())])?);
        }
    }
    for index in receives.len()..1000 {
        receives.push(ep.append_once(ring.table, Match::ANY, vec![0u8; length(index)])?);
    }
    for (index, receive) in receives.into_iter().enumerate() {
        let (data, hit) = ep.wait(receive, limit())?;
        assert_eq!(hit.header, index as u64);
        assert_bytes(&data, &ring.incoming(length(index)));
    }
    Ok(ep.flush(limit())?)
}

fn append_claims_a_message_still_arriving<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (spill, memory) = (ring.spill(ep, len)?, Guarded::new(ep, ring.far, len)?);
        let has_begun = |ep: &mut Endpoint<B>| Ok(ep.search(ring.table, Match::ANY)?.is_some());
        let options = writable().once().copy_unexpected();
        let append = |ep: &mut Endpoint<B>| ring.link(ep, Match::ANY, memory.slice(), options).map(drop);
        if let Some(ack) = ring.interrupt(ep, len, has_begun, append)? {
            assert_moved(ack, len, len, 0);
        } else {
            assert_moved(event(ep, ring.inbox)?, len, len, 0);
            memory.check(&ring.incoming(len));
        }
        Ok(ep.unlink(spill.entry)?)
    })
}

fn freed_follows_the_last_claim<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let options = EntryOptions::new(Access::WRITE.notify(ring.inbox.token(4)));
    let spill = ring.append(ep, Match::ANY, 24, options.overflow().local_offset(8))?;
    ring.land(ep, &[1, 2, 3])?;
    assert_eq!(ring.reports(ep)?.map(|hit| hit.unlinked), [false, false, true]);
    for bits in [3, 1] {
        ring.append(ep, Match::bits(bits), 0, writable().once())?;
        ring.assert_takers(ep, &[spill.entry])?;
    }
    ring.append(ep, Match::ANY, 0, writable().once())?;
    let [claimed, freed] = ring.reports(ep)?;
    assert_eq!((claimed.bits, freed.kind), (2, EventKind::Freed));
    assert_eq!((freed.entry, freed.token, freed.table), (Some(spill.entry), 4, TABLE));
    Ok(())
}

fn freed_waits_for_the_unlink<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for options in [writable(), writable().forget_unexpected()] {
        ring.append(ep, Match::ANY, 16, options.overflow().local_offset(8))?;
        for kinds in [&[EventKind::Put][..], &[EventKind::Put, EventKind::Freed]] {
            ring.land(ep, &[1])?;
            ep.claim(ring.table, Match::ANY, limit())?;
            let reports = ring.hits(ep, kinds.len())?;
            assert_eq!(reports.iter().map(|report| report.kind).collect::<Vec<_>>(), kinds);
        }
    }
    Ok(())
}

fn freed_memory_can_be_reused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let spill = Lent::new(vec![0u8; len]);
        ring.link(ep, Match::ANY, &spill, writable().overflow().once())?;
        ring.put(ep, ring.to, len)?;
        let spill = refused(spill.into_inner(), ErrorKind::InUse);
        let receive = ep.append_once(ring.table, Match::ANY, vec![0u8; len])?;
        assert_eq!(ring.reports(ep)?.map(|report| report.kind), [EventKind::Put, EventKind::Freed]);
        ep.reclaim(spill, limit())?.fill(WIPED);
        assert_bytes(&ep.wait(receive, limit())?.0, &ring.incoming(len));
        Ok(())
    })
}

fn header_limit_refuses_the_excess<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open_with(me, ep, |table, _| table.max_unexpected(3))?;
    let (spill, full) = (ring.spill(ep, 64)?, Some(ErrorKind::NoSpace));
    ring.append(ep, Match::bits(9), 8, writable())?;
    assert_eq!(ring.send(ep, &[1, 2, 3, 4, 9, 5])?, [None, None, None, full, None, full]);
    spill.check(&ring.incoming(8).repeat(3));
    assert!(ep.claim(ring.table, Match::bits(2), limit())?.is_some());
    assert_eq!(ring.send(ep, &[6, 7])?, [None, full]);
    assert_eq!(ep.search(ring.table, Match::bits(6))?.map(|found| found.offset), Some(24));
    Ok(())
}

fn claims_may_exceed_a_queues_capacity<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, tiny) = (Ring::open(me, ep)?, ep.queue(2)?);
    ring.spill(ep, 0)?;
    ring.land(ep, &[1; 100])?;
    ring.append(ep, Match::ANY, 0, Access::WRITE.notify(tiny).into())?;
    assert!(events(ep, tiny, 100)?.iter().map(|hit| hit.header).eq(0..100));
    assert_drained(ep, tiny);
    Ok(())
}
