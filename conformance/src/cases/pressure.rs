//! Full queues and full windows.

use crate::prelude::*;

cases! {
    queue_of_four_and_a_thousand_puts: 2, "BKP-1 BKP-2";
    done_frees_the_source: 2, "BKP-1";
    try_post_takes_no_long_borrow: 1, "BKP-1";
    slots_are_reserved_when_posting_and_arming: 2, "BKP-2";
    queue_too_small_for_any_post_is_invalid: 1, "BKP-2";
    full_queue_holds_messages_back: 2, "BKP-3";
    full_queue_holds_signals_back: 2, "BKP-3";
    closing_the_queue_lets_messages_pass: 2, "BKP-3 CMP-10";
    window_is_bounded: 2, "BKP-1 BKP-4";
    all_ranks_flood_through_tiny_queues: 4, "BKP-3 BKP-5", seconds(60);
    blocking_posts_flood_both_ways: 2, "BKP-4 BKP-5", seconds(60);
    replies_pass_blocked_requests: 2, "BKP-5";
    recalls_pass_blocked_requests: 2, "BKP-5";
    other_peers_pass_a_blocked_one: 3, "BKP-5";
    waiting_on_ones_own_full_queue_fails: 1, "BKP-6";
    waiting_on_each_others_full_queues_fails: 2, "BKP-6";
    waiting_for_a_held_message_fails: 2, "BKP-6";
    holding_back_alone_is_no_standstill: 2, "BKP-6";
    borrowed_memory_breaks_the_standstill: 1, "BKP-6";
}

fn is_accepted<O>(posting: &Posting<O>) -> bool {
    !matches!(posting, Posting::Retry(_))
}

fn queue_of_four_and_a_thousand_puts<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = ep.queue(4)?;
    for (place, route) in PLACES.into_iter().flat_map(|place| [(place, 0), (place, 1)]) {
        let words = Words::open(me, ep, place, 1000)?;
        let (mut accepted, mut tokens, mut refusals) = (0, Vec::new(), 0);
        ep.wait_until(limit(), |ep| {
            loop {
                while accepted < 1000 {
                    let put = Put::new(Value(accepted as u64), words.routes[route].at(accepted));
                    if !is_accepted(&ep.try_post(put.on_remote(queue.token(accepted as u64)))?) {
                        refusals += 1;
                        break;
                    }
                    accepted += 1;
                    assert!(accepted - tokens.len() <= 4, "a post was accepted with no slot");
                }
                let Some(ack) = ep.next_event(queue)? else { break };
                tokens.push(ack.into_result()?.token);
            }
            Ok((tokens.len() == 1000).then_some(()))
        })?;
        ep.flush(limit())?;
        assert_drained(ep, queue);
        tokens.sort_unstable();
        assert!(refusals > 0 && tokens.into_iter().eq(0..1000));
        me.barrier(ep)?;
        assert!(words.local.to_vec().into_iter().eq(0..1000));
    }
    Ok(())
}

fn done_frees_the_source<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (local, mut posted) = (ep.counter()?, 0);
    trials(me, ep, &[EventKind::Put], sizes, |ep, trial| {
        let put = Put::new(&trial.work.source, trial.work.to).on_local(local);
        let posting = ep.wait_until(limit(), |ep| Ok(Some(ep.try_post(put)?).filter(is_accepted)))?;
        posted += 1;
        if matches!(posting, Posting::Posted) {
            ep.wait(local.reaches(posted), limit())?;
        }
        trial.reuse()?;
        ep.flush(limit())?;
        assert_eq!(ep.count(local)?, count(posted, 0));
        Ok(())
    })
}

fn try_post_takes_no_long_borrow<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let slot = ring.append(ep, Match::ANY, INLINE_MAX + 1, unrestricted())?;
    fails(ep.try_post(Put::new(&ring.outgoing(INLINE_MAX + 1), ring.to)), ErrorKind::Invalid);
    fails(ep.try_post(Get::new(&mut [0u8], ring.to)), ErrorKind::Invalid);
    let mut bytes = ring.outgoing(INLINE_MAX);
    ep.wait_until(limit(), |ep| Ok(is_accepted(&ep.try_post(Put::new(&bytes, ring.to))?).then_some(())))?;
    bytes.fill(WIPED);
    ring.assert_takers(ep, &[slot.entry])?;
    slot.check(&ring.incoming(INLINE_MAX));
    Ok(())
}

fn slots_are_reserved_when_posting_and_arming<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (words, queue, start) = (Words::open(me, ep, Place::Heap, 2)?, ep.queue(4)?, ep.counter()?);
    for (index, route) in words.routes.into_iter().enumerate() {
        let one = Atomic::new(AtomicOp::Sum, Value(1u64), route.at(index)).on_remote(queue);
        let (two, later) = (one.on_local(queue), start.reaches(index as u64 + 1));
        ep.post(two)?;
        ep.when(later, one)?;
        // One slot is left, which a post that needs two does not keep.
        fails(ep.post(two), ErrorKind::QueueFull);
        fails(ep.when(later, two), ErrorKind::QueueFull);
        ep.post(one)?;
        ep.flush(limit())?;
        assert!(!is_accepted(&ep.try_post(one)?));
        ep.post(start.add(1))?;
        ep.flush(limit())?;
        assert_eq!(ep.queued(queue)?, 4);
        events(ep, queue, 4)?;
    }
    me.barrier(ep)?;
    assert_eq!(words.local.to_vec(), [3, 3]);
    Ok(())
}

fn queue_too_small_for_any_post_is_invalid<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    fails(ep.queue(0), ErrorKind::Invalid);
    let queue = ep.queue(1)?;
    let put = Put::new(b"lost", me.peer(0).table(TABLE)).on_remote(queue);
    fails(ep.try_post(put.on_local(queue)), ErrorKind::Invalid);
    ep.post(put)?;
    assert_eq!(event(ep, queue)?.kind, EventKind::Remote);
    Ok(())
}

/// Asserts that `queue` fills and then takes no more.
fn assert_fills<B: Backend>(ep: &mut Endpoint<B>, queue: Queue, capacity: usize) -> Outcome {
    ep.wait_until(limit(), |ep| Ok((ep.queued(queue)? >= capacity).then_some(())))?;
    linger(ep, moment())?;
    assert_eq!(ep.queued(queue)?, capacity);
    Ok(())
}

fn full_queue_holds_messages_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring { inbox: ep.queue(4)?, ..Ring::open(me, ep)? }, sizes(ep).repeat(2));
    let slot = ring.append(ep, Match::ANY, lengths.iter().sum(), writable().local_offset(0))?;
    me.barrier(ep)?;
    if me.rank() == 0 {
        for (index, &len) in lengths.iter().enumerate() {
            let source = lend(ep, PLACES[index % 2], &ring.outgoing(len))?;
            ep.post(Put::new(source, ring.to).header(index as u64))?;
        }
        return Ok(ep.flush(limit())?);
    }
    let messages: Vec<_> = lengths.iter().map(|&len| ring.incoming(len)).collect();
    assert_fills(ep, ring.inbox, 4)?;
    slot.check(&messages[..4].concat());
    assert!(ring.hits(ep, lengths.len())?.iter().map(|hit| hit.len).eq(lengths));
    slot.check(&messages.concat());
    Ok(())
}

fn full_queue_holds_signals_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring { inbox: ep.queue(4)?, ..Ring::open(me, ep)? };
    for place in PLACES {
        let window = me.window(ep, place, &[0u64; 300], Access::WRITE.notify(ring.inbox))?;
        if me.rank() == 0 {
            for index in 0..300 {
                ep.post(Put::new(Value(index), window.of(1).at(index as usize)).imm(index))?;
            }
        } else {
            assert_fills(ep, ring.inbox, 4)?;
            assert!(ring.hits(ep, 300)?.iter().map(|signal| signal.header).eq(0..300));
            assert!(window.local.to_vec().into_iter().eq(0..300));
        }
    }
    Ok(())
}

fn closing_the_queue_lets_messages_pass<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, arrived) = (Ring { inbox: ep.queue(2)?, ..Ring::open(me, ep)? }, ep.counter()?);
    ring.append(ep, Match::ANY, 8, Access::WRITE.notify(arrived).into())?;
    me.barrier(ep)?;
    if me.rank() == 0 {
        (0..20).try_for_each(|_| ep.put(b"held", ring.to))?;
        return Ok(ep.flush(limit())?);
    }
    assert_fills(ep, ring.inbox, 2)?;
    assert_eq!(ep.count(arrived)?, count(2, 0));
    ep.close_queue(ring.inbox)?;
    assert_eq!(ep.wait(arrived.reaches(20), limit())?, count(20, 0));
    Ok(())
}

/// Adds 1 at `to` until a post times out, and returns how many were accepted.
fn fill_window<B: Backend>(ep: &mut Endpoint<B>, to: Route) -> u64 {
    ep.set_post_limit(moment());
    let mut posts = (0..1 << 20).map(|index| (index, ep.post(Atomic::new(AtomicOp::Sum, Value(1u64), to))));
    let (accepted, refusal) = posts.find(|(_, post)| post.is_err()).expect("the window has a bound");
    fails(refusal, ErrorKind::TimedOut);
    accepted
}

fn window_is_bounded<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, arrived) = (Ring::open(me, ep)?, ep.counter()?);
    let word = lend(ep, ring.far, &[0u64])?;
    ep.append(ring.table, Match::ANY, &word, Access::WRITE.notify(arrived))?;
    let (gate, mut accepted) = (Gate::shut(me, ep)?, 0u64);
    if me.rank() == 0 {
        accepted = fill_window(ep, Route::Matched(ring.to));
    }
    let accepted = me.exchange(ep, accepted)?[me.previous()];
    if me.rank() == 1 {
        assert_eq!(ep.count(arrived)?, count(0, 0));
        gate.lift(ep)?;
    }
    ep.flush(limit())?;
    me.barrier(ep)?;
    assert_eq!((ep.count(arrived)?, word.load(0)?), (count(accepted, 0), accepted));
    Ok(())
}

fn all_ranks_flood_through_tiny_queues<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const TOTAL: usize = 4 * 250;
    let ring = Ring { inbox: ep.queue(2)?, acks: ep.queue(3)?, ..Ring::open(me, ep)? };
 let length = mixed_lengths(ep);
    let room = large_size(ep);
    let memory = lend(ep, ring.near, &vec![0u8; room])?;
 ring.append(ep, Match::ANY, room, unrestricted())?;
    let (mut posted, mut completed, mut served) = (0, 0, Vec::new());
    me.barrier(ep)?;
    ep.wait_until(3 * limit(), |ep| {
        while let Some(ack) = ep.next_event(ring.acks)? {
            completed += usize::from(ack.into_result()?.len == length(ack.token as usize));
        }
        while let Some(hit) = ep.next_event(ring.inbox)? {
            assert_eq!(hit.len, length(hit.header as usize));
            served.push((hit.peer, hit.header));
        }
        while posted < TOTAL {
            let (index, to) = (posted / 4, me.peer(posted % 4).table(TABLE));
            let (memory, ack) = (memory.range(..length(index))?, ring.acks.token(index as u64));
            let is_posted = if index % 3 == 0 {
                is_accepted(&ep.try_post(Get::new(memory, to).header(index as u64).on_remote(ack))?)
            } else {
                is_accepted(&ep.try_post(Put::new(memory, to).header(index as u64).on_remote(ack))?)
            };
            if !is_posted {
                break;
            }
            posted += 1;
        }
        Ok((completed == TOTAL && served.len() >= TOTAL).then_some(()))
    })?;
    served.sort_unstable();
    served.dedup();
    assert_eq!(served.len(), TOTAL);
    Ok(())
}

fn blocking_posts_flood_both_ways<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const ROUNDS: u64 = 15_000;
    let Words { local, routes } = Words::open(me, ep, Place::Heap, 1)?;
    let (sink, done) = (lend(ep, Place::Heap, &[0u64])?, ep.counter()?);
    // Neither rank does anything but post, and each post needs a reply from the other.
    for route in routes.into_iter().cycle().take(2 * ROUNDS as usize) {
        ep.post(Fetch::new(AtomicOp::Sum, Value(1u64), &sink, route).on_remote(done))?;
    }
    assert_eq!(ep.wait(done.reaches(2 * ROUNDS), limit())?, count(2 * ROUNDS, 0));
    me.barrier(ep)?;
    assert_eq!(local.load(0)?, 2 * ROUNDS);
    Ok(())
}

fn replies_pass_blocked_requests<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let room = large_size(ep) / 8;
    let (words, gate) = (Words::open(me, ep, Place::Heap, room)?, Gate::shut(me, ep)?);
    if me.rank() == 0 {
        // With its window full as well, rank 0 has no room for another request.
        fill_window(ep, words.routes[1]);
    }
    me.barrier(ep)?;
    if me.rank() == 0 {
        me.hear::<()>(ep, 1)?;
        return Ok(ep.flush(limit())?);
    }
    for (len, to) in few_sizes(ep).into_iter().flat_map(|len| words.routes.map(|to| (len / 8, to))) {
        for (verb, fetched) in VERBS.into_iter().zip([0, 1, 0, 2]) {
            context(format!("{verb:?} of {len} words, {to:?}"));
            let work = Work { to, ..Work::ones(ep, verb, len, me.peer(0).table(0))? };
            work.post(ep, Notify::NONE, Notify::NONE)?;
            ep.flush(limit())?;
            assert!(work.sink.to_vec() == vec![fetched; len]);
        }
    }
    me.tell(0, ())?;
    gate.lift(ep)
}

fn recalls_pass_blocked_requests<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let region = ep.expose(vec![0u64], Access::WRITE)?;
    let to = me.share(ep, &region)?[me.next()];
    ep.put(Value(5u64), to)?;
    ep.flush(limit())?;
    let gate = Gate::shut(me, ep)?;
    assert_eq!(ep.reclaim(region, limit())?, [5]);
    me.barrier(ep)?;
    fails(ep.put(Value(6u64), to), ErrorKind::Revoked);
    if me.rank() == 1 { gate.lift(ep) } else { Ok(()) }
}

fn other_peers_pass_a_blocked_one<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring { to: me.peer(1).table(TABLE), ..Ring::open(me, ep)? };
    ring.append(ep, Match::ANY, 8, writable())?;
    let gate = Gate::shut(me, ep)?;
    ep.put(b"later", ring.to)?;
    if me.rank() == 1 {
        let mut senders = ring.reports::<2>(ep)?.map(|hit| hit.peer);
        senders.sort_by_key(|&peer| peer != me.peer(1));
        assert_eq!(senders, [me.peer(1), me.peer(2)]);
        assert_quiet(ep, ring.inbox)?;
        gate.lift(ep)?;
        assert_eq!(event(ep, ring.inbox)?.peer, me.peer(0));
    }
    Ok(())
}

/// Sends five messages to a queue of two, which nobody drains.
fn overfill<'a, B: Backend>(me: &'a Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Ring<'a, B>> {
    let ring = Ring { inbox: ep.queue(2)?, ..Ring::open(me, ep)? };
    ring.serve(ep, 8, unrestricted())?;
    me.barrier(ep)?;
    (0..5).try_for_each(|index| ep.post(Put::new(b"", ring.to).header(index)))?;
    Ok(ring)
}

/// Returns how many ranks' flushes failed, having checked that nothing was lost.
fn flush_at_a_standstill<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome<u8> {
    let ring = overfill(me, ep)?;
    let failure = ep.flush(limit()).err().map(|error| error.kind());
    assert!(failure.is_none_or(|kind| kind == ErrorKind::QueueFull), "{failure:?}");
    assert!(ring.hits(ep, 5)?.iter().map(|hit| hit.header).eq(0..5));
    ep.flush(limit())?;
    Ok(me.exchange(ep, u8::from(failure.is_some()))?.iter().sum())
}

fn waiting_on_ones_own_full_queue_fails<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    assert_eq!(flush_at_a_standstill(me, ep)?, 1);
    Ok(())
}

fn waiting_on_each_others_full_queues_fails<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    // The first to fail drains its queue, which may end the other's wait in time.
    assert!(flush_at_a_standstill(me, ep)? >= 1);
    Ok(())
}

fn waiting_for_a_held_message_fails<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let table = ep.table(Table::at(200))?;
    let (gate, other) = (Gate::shut(me, ep)?, me.peer(1 - me.rank()));
    if me.rank() == 0 {
        ep.put(b"late", other.table(table.index()))?;
        return Ok(ep.flush(limit())?);
    }
    let mut receive = ep.append_once(table, Match::ANY.from(other), vec![0u8; 4])?;
    assert_eq!(ep.wait(&mut receive, limit()).unwrap_err().kind(), ErrorKind::QueueFull);
    gate.lift(ep)?;
    assert_eq!(ep.wait(receive, limit())?.0, b"late");
    Ok(())
}

fn holding_back_alone_is_no_standstill<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let gate = Gate::shut(me, ep)?;
    // Rank 0 is only held back, and rank 1 only holds back, so neither's wait may fail.
    linger(ep, Duration::from_millis(1300))?;
    if me.rank() == 1 { gate.lift(ep) } else { Ok(ep.flush(limit())?) }
}

fn borrowed_memory_breaks_the_standstill<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, mut sink) = (overfill(me, ep)?, [0u8; 8]);
    ep.post(Get::new(&mut sink, ring.to).header(5))?;
    assert_bytes(&sink, &ring.served(8));
    assert!(ring.hits(ep, 6)?.iter().map(|hit| hit.header).eq(0..6));
    // The queue's capacity counts again afterwards.
    (0..3).try_for_each(|_| ep.put(b"", ring.to))?;
    assert_fills(ep, ring.inbox, 2)?;
    ring.hits(ep, 3).map(drop)
}
