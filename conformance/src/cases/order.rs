//! Matching order, and the fence.

use crate::prelude::*;

cases! {
    messages_match_in_posting_order: 2, "ORD-1";
    silent_puts_take_the_oldest_receive: 2, "ORD-1 MAT-3";
    all_verbs_share_one_order: 2, "ORD-1";
    each_initiator_keeps_its_own_order: 4, "ORD-1";
    fence_orders_writes: 2, "ORD-2";
    fence_orders_a_read_after_a_write: 2, "ORD-2";
    fence_orders_a_write_after_a_read: 2, "ORD-2";
    fence_orders_a_flag_after_its_data: 2, "ORD-2";
    fences_order_triggers_that_are_held_back: 2, "ORD-2";
    fence_holds_posts_and_triggers_back: 2, "ORD-2";
    fence_neither_waits_nor_holds_other_peers: 3, "ORD-3";
}

pub(super) fn messages_match_in_posting_order<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    // A short message follows each longer one, and could overtake it.
    let lengths: Vec<_> = sizes(ep).into_iter().rev().flat_map(|len| [len, 2]).collect();
    let slots = lengths.iter().map(|&len| ring.append(ep, Match::ANY, len, writable().once()));
    let slots = slots.collect::<Outcome<Vec<_>>>()?;
    ring.round(ep, lengths.len(), |ep, index, ack| {
        let source = lend(ep, PLACES[index / 2 % 2], &ring.outgoing(lengths[index]))?;
        Ok(ep.post(Put::new(source, ring.to).header(index as u64).on_remote(ack))?)
    })?;
    slots.iter().zip(lengths).for_each(|(slot, len)| slot.check(&ring.incoming(len)));
    ring.assert_takers(ep, &slots.iter().map(|slot| slot.entry).collect::<Vec<_>>())
}

fn silent_puts_take_the_oldest_receive<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let bystander = ep.append_once(ring.table, Match::ANY.from(me.peer(me.rank())), vec![0u64])?;
    let mut receives = Vec::new();
    for index in 0..3000 {
        let mut pattern = Match::bits(index as u64 % 7).ignore([0, 0, 3, u64::MAX][dice(index) as usize % 4]);
        pattern.source = (dice(index) & 4 == 0).then_some(ring.previous);
        receives.push(ep.append_once(ring.table, pattern, vec![0u64])?);
    }
    me.barrier(ep)?;
    (0..3000u64).try_for_each(|index| ep.put(Value(index), ring.to.bits(index % 7)))?;
    for (index, receive) in (0..).zip(receives) {
        assert_eq!(ep.wait(receive, limit())?.0, [index]);
    }
    ep.cancel(bystander)?;
    Ok(ep.flush(limit())?)
}

fn all_verbs_share_one_order<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, few) = (Ring::open(me, ep)?, few_sizes(ep));
    let words = |index: usize| few[dice(index) as usize % few.len()].div_ceil(8);
    let memory = lend(ep, ring.far, &vec![0u64; (0..48).map(words).sum()])?;
    ring.link(ep, Match::ANY, &memory, unrestricted().local_offset(0))?;
    let acks = ring.round(ep, 48, |ep, index, ack| {
        let work = Work::ones(ep, VERBS[(index + index / 4) % 4], words(index), ring.to)?;
        Ok(work.post(ep, Notify::NONE, ack)?)
    })?;
    let mut offset = 0;
    for (index, ack) in acks.into_iter().enumerate() {
        assert_moved(ack, words(index) * 8, words(index) * 8, offset);
        offset += ack.len;
    }
    Ok(())
}

fn each_initiator_keeps_its_own_order<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const EACH: u64 = 3000;
    let (ring, arrived) = (Ring::open(me, ep)?, ep.counter()?);
    let log = lend(ep, ring.far, &vec![0u64; 4 * EACH as usize])?;
    let options = EntryOptions::new(Access::WRITE.notify(arrived)).local_offset(0);
    ep.append(ring.table, Match::ANY, &log, options)?;
    me.barrier(ep)?;
    for (index, rank) in (0..EACH).flat_map(|index| (0..4).map(move |rank| (index, rank))) {
        ep.put(Value(index * 4 + me.rank() as u64), me.peer(rank).table(TABLE))?;
    }
    ep.wait(arrived.reaches(4 * EACH), limit())?;
    for rank in 0..4 {
        let own = log.to_vec().into_iter().filter(|word| word % 4 == rank);
        assert!(own.map(|word| word / 4).eq(0..EACH), "rank {rank} is out of order");
    }
    Ok(())
}

/// Runs `body` with this rank's zeroed words and two routes to the next rank's, for each pair of
/// routes, kind of memory and length.
fn route_pairs<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    mut body: impl FnMut(&mut Endpoint<B>, &LentSlice<u64>, [Route; 2]) -> Outcome,
) -> Outcome {
    for place in PLACES {
        let room = large_size(ep) / 8 + 1;
        let Words { local, routes: [keyed, matched] } = Words::open(me, ep, place, room)?;
        for len in few_sizes(ep).into_iter().skip(1).map(|len| len / 8 + 1) {
            for routes in [[keyed, keyed], [keyed, matched], [matched, keyed], [matched, matched]] {
                context(format!("{len} words of {place:?}, {routes:?}"));
                local.write(0, &vec![0; len])?;
                me.barrier(ep)?;
                body(ep, &local.range(..len)?, routes)?;
                ep.flush(limit())?;
                me.barrier(ep)?;
            }
        }
    }
    Ok(())
}

fn filled<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, word: u64, len: usize) -> Outcome<LentSlice<u64>> {
    lend(ep, PLACES[me.rank() % 2], &vec![word; len])
}

pub(super) fn fence_orders_writes<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    route_pairs(me, ep, |ep, local, [first, second]| {
        let (last, next, source) = (local.len() - 1, me.peer(me.next()), filled(me, ep, 5, local.len())?);
        ep.put(source, first)?;
        ep.fence(next)?;
        ep.put(Value(7u64), second.at(last))?;
        ep.fence(next)?;
        ep.post(Atomic::new(AtomicOp::Product, Value(3u64), first.at(last)))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(local.load(last)?, 21);
        assert!(local.range(..last)?.to_vec() == vec![5; last]);
        Ok(())
    })
}

fn fence_orders_a_read_after_a_write<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    route_pairs(me, ep, |ep, local, [first, second]| {
        let source = filled(me, ep, 5, local.len())?;
        ep.put(source, first)?;
        ep.fence(me.peer(me.next()))?;
        assert_eq!(fetch_one(ep, second.at(local.len() - 1))?, 5);
        Ok(())
    })
}

fn fence_orders_a_write_after_a_read<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    route_pairs(me, ep, |ep, local, [first, second]| {
        let sink = filled(me, ep, 9, local.len())?;
        ep.get(&sink, first)?;
        ep.fence(me.peer(me.next()))?;
        ep.put(Value(7u64), second.at(local.len() - 1))?;
        ep.flush(limit())?;
        assert!(sink.to_vec() == vec![0; local.len()], "the get saw the later put");
        Ok(())
    })
}

fn fence_orders_a_flag_after_its_data<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    route_pairs(me, ep, |ep, local, [first, second]| {
        let len = local.len() - 1;
        let source = filled(me, ep, 5, len)?;
        ep.put(source, first.at(1))?;
        ep.fence(me.peer(me.next()))?;
        ep.put(Value(1u64), second)?;
        ep.wait(local.until(0, |flag| flag == 1), limit())?;
        assert!(local.range(1..)?.to_vec() == vec![5; len], "the flag overtook the data");
        Ok(())
    })
}

fn fences_order_triggers_that_are_held_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (now, next) = (ep.counter()?.reaches(0), me.peer(me.next()));
    route_pairs(me, ep, |ep, local, [first, second]| {
        let (last, source) = (local.len() - 1, filled(me, ep, 5, local.len())?);
        // Arming does not wait, so each fence finds triggers that an earlier one still holds.
        ep.when(now, Put::new(&source, first))?;
        ep.fence(next)?;
        ep.when(now, Atomic::new(AtomicOp::Sum, &source, first))?;
        ep.fence(next)?;
        ep.when(now, Atomic::new(AtomicOp::Product, Value(3u64), second.at(last)))?;
        ep.fence(next)?;
        assert_eq!(fetch_one(ep, second.at(last))?, 30);
        Ok(())
    })
}

fn fetch_one<B: Backend>(ep: &mut Endpoint<B>, from: Route) -> Result<u64> {
    let mut word = [0];
    ep.get(&mut word, from).map(|()| word[0])
}

fn fence_holds_posts_and_triggers_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let Words { local, routes: [keyed, _] } = Words::open(me, ep, Place::Endpoint, 2)?;
    let (start, gate) = (ep.counter()?, Gate::shut(me, ep)?);
    if me.rank() == 0 {
        ep.when(start.reaches(1), Put::new(Value(1u64), keyed))?;
        ep.fence(me.peer(1))?;
        ep.post(start.add(1))?;
        me.tell(1, ())?;
        ep.put(Value(2u64), keyed.at(1))?;
        ep.flush(limit())?;
    } else {
        me.hear::<()>(ep, 0)?;
        linger(ep, moment())?;
        assert_eq!(local.to_vec(), [0, 0]);
        gate.lift(ep)?;
    }
    me.barrier(ep)?;
    assert_eq!(local.to_vec(), [[0, 0], [1, 2]][me.rank()]);
    Ok(())
}

fn fence_neither_waits_nor_holds_other_peers<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let window = me.window(ep, Place::Heap, &[0u64], Access::READ_WRITE)?;
    let gate = Gate::shut(me, ep)?;
    if me.rank() == 0 {
        ep.fence(me.peer(1))?;
        ep.fence(me.peer(2))?;
        ep.put(Value(4u64), window.of(2))?;
        ep.fence(me.peer(2))?;
        assert_eq!(ep.fetch_add(window.of(2), 1)?, 4);
    }
    me.barrier(ep)?;
    if me.rank() == 1 { gate.lift(ep) } else { Ok(()) }
}
