//! Where in an entry a message goes, and how much of it.

use crate::prelude::*;

cases! {
    initiator_chooses_the_offset: 2, "OFF-1";
    eight_bytes_into_four: 2, "OFF-2";
    long_puts_are_truncated: 2, "OFF-2";
    long_gets_are_truncated: 2, "OFF-2";
    atomics_are_truncated_to_whole_elements: 2, "OFF-2";
    silent_puts_stay_inside_a_receive: 2, "OFF-1 OFF-2";
    receive_counts_whole_elements: 2, "OFF-2";
    offset_past_the_end_delivers_nothing: 2, "OFF-3";
    no_truncate_passes_long_messages_on: 2, "OFF-4";
    no_truncate_counts_the_offset: 2, "OFF-4 MAT-4";
    local_offset_packs_puts: 2, "OFF-5";
    local_offset_advances_with_gets: 2, "OFF-5";
    local_offset_gives_each_sender_its_own_bytes: 4, "OFF-5";
    min_free_unlinks_strictly_below: 2, "OFF-6 UNL-3";
    full_entry_stays_without_min_free: 2, "OFF-6";
    buffers_fill_in_turn: 2, "OFF-4 OFF-5 OFF-6";
}

fn initiator_chooses_the_offset<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let offset = len / 2 + 3;
        let slot = ring.append(ep, Match::ANY, offset + len + 9, unrestricted())?;
        assert_moved(ring.put(ep, ring.to.offset(offset), len)?, len, len, offset);
        slot.check_at(offset, &ring.incoming(len));
        let (ack, sink) = ring.get(ep, ring.to.offset(offset), len)?;
        assert_moved(ack, len, len, offset);
        sink.check(&ring.outgoing(len));
        ring.hits(ep, 2)?.into_iter().for_each(|hit| assert_moved(hit, len, len, offset));
        Ok(ep.unlink(slot.entry)?)
    })
}

fn eight_bytes_into_four<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::ANY, 4, writable())?;
    for len in [8, 4] {
        assert_moved(ring.put(ep, ring.to, len)?, 4, len, 0);
        assert_moved(event(ep, ring.inbox)?, 4, len, 0);
        slot.check(&ring.incoming(len)[..4]);
    }
    Ok(())
}

/// Lengths to cut a message of `len` bytes to, so that it ends in each smaller protocol.
fn cuts<B: Backend>(ep: &mut Endpoint<B>, len: usize) -> Vec<usize> {
    few_sizes(ep).into_iter().filter(|&room| room + 1 < len).chain(len.checked_sub(1)).collect()
}

pub(super) fn long_puts_are_truncated<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let incoming = ring.incoming(len);
        for room in cuts(ep, len) {
            let slot = ring.append(ep, Match::ANY, room + 3, writable().once())?;
            assert_moved(ring.put(ep, ring.to.offset(3), len)?, room, len, 3);
            assert_moved(event(ep, ring.inbox)?, room, len, 3);
            slot.check_at(3, &incoming[..room]);
        }
        Ok(())
    })
}

fn long_gets_are_truncated<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        for room in cuts(ep, len) {
            ring.serve(ep, room + 3, readable().once())?;
            let (ack, sink) = ring.get(ep, ring.to.offset(3), len)?;
            assert_moved(ack, room, len, 3);
            assert_moved(event(ep, ring.inbox)?, room, len, 3);
            sink.check(&ring.served(room + 3)[3..]);
        }
        Ok(())
    })
}

fn atomics_are_truncated_to_whole_elements<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for whole in few_sizes(ep).into_iter().map(|len| len / 8) {
        for verb in [EventKind::Atomic, EventKind::Fetch] {
            context(format!("{verb:?} on {whole} words and a half"));
            let halves = lend(ep, ring.far, &vec![u32::MAX; whole * 2 + 2])?;
            ring.link(ep, Match::ANY, halves.range(..=whole * 2)?, unrestricted().once())?;
            let work = Work::ones(ep, verb, whole * 2 + 1, ring.to)?;
            assert_moved(work.deliver(ep, &ring)?, whole * 8, work.bytes(), 0);
            assert_moved(event(ep, ring.inbox)?, whole * 8, work.bytes(), 0);
            assert!(halves.to_vec() == [vec![0; whole * 2], vec![u32::MAX; 2]].concat());
            let old = if work.fetches() { u64::MAX } else { 0 };
            assert!(work.sink.to_vec() == [vec![old; whole], vec![0; whole + 1]].concat());
        }
    }
    Ok(())
}

fn silent_puts_stay_inside_a_receive<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // A put that asks for no completion may take a shorter path than the others.
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        for (room, offset) in [(len / 2, 0), (len + 1, 0), (len + 1, 2)] {
            let memory = Guarded::new(ep, ring.far, room)?;
            let receive = ep.append_once(ring.table, Match::ANY, memory.slice())?;
            me.barrier(ep)?;
            ep.put(&ring.outgoing(len), ring.to.offset(offset))?;
            let (hit, due) = (ep.wait(receive, limit())?.1, len.min(room.saturating_sub(offset)));
            assert_eq!((hit.bytes, hit.requested_bytes), (due, len));
            memory.check_at(offset.min(room), &ring.incoming(len)[..due]);
        }
        Ok(ep.flush(limit())?)
    })
}

fn receive_counts_whole_elements<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for (len, elements, bytes) in [(7, 1, 7), (12, 3, 12), (13, 3, 12)] {
        let receive = ep.append_once(ring.table, Match::ANY, vec![0u32; 3])?;
        assert_moved(ring.put(ep, ring.to, len)?, bytes, len, 0);
        let (data, hit) = ep.wait(receive, limit())?;
        assert_eq!((hit.len, hit.bytes, hit.requested_bytes), (elements, bytes, len));
        assert_bytes(&bytemuck::cast_slice(&data)[..bytes], &ring.incoming(len)[..bytes]);
    }
    Ok(())
}

fn offset_past_the_end_delivers_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let words = lend(ep, ring.far, &[7u64; 6])?;
    ring.link(ep, Match::ANY, words.range(2..4)?, unrestricted())?;
    for offset in [16, 24, 1 << 32, usize::MAX - 7] {
        for (verb, len) in VERBS.into_iter().flat_map(|verb| [(verb, 2), (verb, 20_000)]) {
            context(format!("{verb:?} of {len} words at {offset}"));
            let work = Work::ones(ep, verb, len, ring.to.offset(offset))?;
            let (ack, hit) = (work.deliver(ep, &ring)?, event(ep, ring.inbox)?);
            assert_eq!((ack.failure, ack.len, ack.requested), (None, 0, len * 8));
            assert_eq!((hit.len, hit.requested, hit.requested_offset), (0, len * 8, offset));
            assert!(words.to_vec() == [7; 6] && work.sink.to_vec() == vec![0; len]);
        }
    }
    Ok(())
}

fn no_truncate_passes_long_messages_on<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let options = writable().once().no_truncate();
        let short = ring.append(ep, Match::bits(0), len, options)?;
        let long = ring.append(ep, Match::bits(0), len + 1, options)?;
        ring.put_all(ep, &[(ring.to, len + 1), (ring.to, len)])?;
        short.check(&ring.incoming(len));
        long.check(&ring.incoming(len + 1));
        ring.assert_takers(ep, &[long.entry, short.entry])
    })
}

fn no_truncate_counts_the_offset<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::ANY, 12, unrestricted().no_truncate())?;
    for to in [5, 13, usize::MAX].map(|offset| ring.to.offset(offset)) {
        assert_eq!(ring.put(ep, to, 8)?.failure, Some(ErrorKind::NoMatch));
        assert_eq!(ring.get(ep, to, 8)?.0.failure, Some(ErrorKind::NoMatch));
    }
    assert_moved(ring.put(ep, ring.to.offset(4), 8)?, 8, 8, 4);
    slot.check_at(4, &ring.incoming(8));
    ring.assert_takers(ep, &[slot.entry])
}

fn local_offset_packs_puts<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, sizes(ep));
    let slot = ring.append(ep, Match::ANY, lengths.iter().sum(), writable().local_offset(0))?;
    let messages: Vec<_> = lengths.iter().rev().map(|&len| (ring.to.offset(77), len)).collect();
    let (acks, mut packed) = (ring.put_all(ep, &messages)?, Vec::new());
    for ((ack, hit), (_, len)) in acks.into_iter().zip(ring.hits(ep, lengths.len())?).zip(messages) {
        assert_moved(ack, len, len, packed.len());
        assert_moved(hit, len, len, packed.len());
        assert_eq!(hit.requested_offset, 77);
        packed.extend(ring.incoming(len));
    }
    slot.check(&packed);
    Ok(())
}

fn local_offset_advances_with_gets<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, few_sizes(ep));
    let total = lengths.iter().sum();
    ring.serve(ep, total, readable().local_offset(0))?;
    let (served, mut offset) = (ring.served(total), 0);
    for len in lengths {
        let (ack, sink) = ring.get(ep, ring.to.offset(1), len)?;
        assert_moved(ack, len, len, offset);
        sink.check(&served[offset..][..len]);
        offset += len;
    }
    Ok(())
}

fn local_offset_gives_each_sender_its_own_bytes<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, few_sizes(ep).repeat(2));
    let total = lengths.iter().sum::<usize>() * me.size();
    let slot = ring.append(ep, Match::ANY, total, writable().local_offset(0))?;
    let messages: Vec<_> = lengths.iter().map(|&len| (me.peer(0).table(TABLE), len)).collect();
    let offsets: Vec<_> = ring.put_all(ep, &messages)?.iter().map(|ack| ack.offset).collect();
    let offsets = me.gather(ep, &offsets)?;
    if me.rank() == 0 {
        let mut expected = vec![BLANK; total];
        for (rank, offsets) in offsets.iter().enumerate() {
            for (&offset, &len) in offsets.iter().zip(&lengths) {
                expected[offset..][..len].copy_from_slice(&ring.bytes_of(rank, len));
            }
        }
        assert!(!expected.contains(&BLANK), "messages overlap");
        slot.check(&expected);
    }
    Ok(())
}

fn min_free_unlinks_strictly_below<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::ANY, 32, writable().local_offset(16))?;
    let acks = ring.put_all(ep, &[16, 0, 1, 0].map(|len| (ring.to, len)))?;
    assert_moved(acks[2], 1, 1, 16);
    assert_eq!(acks[3].failure, Some(ErrorKind::NoMatch));
    assert_eq!(ring.reports(ep)?.map(|hit| hit.unlinked), [false, false, true]);
    slot.check(&[ring.incoming(16), ring.incoming(1)].concat());
    Ok(())
}

fn full_entry_stays_without_min_free<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::ANY, 10, writable().local_offset(0))?;
    let acks = ring.put_all(ep, &[(ring.to, 7); 4])?;
    for (ack, (len, offset)) in acks.into_iter().zip([(7, 0), (3, 7), (0, 10), (0, 10)]) {
        assert_moved(ack, len, 7, offset);
    }
    slot.check(&ring.incoming(7).repeat(2)[..10]);
    Ok(ep.unlink(slot.entry)?)
}

fn buffers_fill_in_turn<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let options = writable().local_offset(4).no_truncate();
    let first = ring.append(ep, Match::ANY, 20, options)?;
    let second = ring.append(ep, Match::ANY, 20, options)?;
    ring.put_all(ep, &[12, 9, 5, 2].map(|len| (ring.to, len)))?;
    first.check(&[ring.incoming(12), ring.incoming(5)].concat());
    second.check(&[ring.incoming(9), ring.incoming(2)].concat());
    ring.assert_takers(ep, &[first.entry, second.entry].repeat(2))
}
