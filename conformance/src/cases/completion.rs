//! How an initiator learns that its operations have ended.

use crate::prelude::*;

cases! {
    events_report_each_completion_once: 2, "CMP-1 CMP-2 CMP-3";
    counters_count_each_completion: 2, "CMP-2 CMP-5";
    queue_and_counter_together: 2, "CMP-1 CMP-5";
    many_pending_operations_keep_their_tokens: 2, "CMP-1";
    refused_post_reports_nothing: 2, "CMP-1";
    remote_completion_means_visible: 2, "CMP-3 CMP-7";
    failures_reach_remote_and_fetching_local: 2, "CMP-2 CMP-3 CMP-4";
    failures_count_one_even_in_bytes: 2, "CMP-4 CMP-5";
    borrowed_sink_returns_the_failure: 2, "CMP-4";
    bytes_are_counted_as_delivered: 2, "CMP-5";
    counters_can_be_changed_directly: 1, "CMP-5 CMP-6";
    failure_ends_a_counter_wait: 2, "CMP-6";
    failed_event_becomes_an_error: 2, "CMP-6";
    flush_completes_silent_operations: 2, "CMP-7";
    flush_peer_ignores_other_peers: 3, "CMP-7";
    flush_reports_a_failure_once: 2, "CMP-8";
    flush_reports_each_peer: 3, "CMP-8";
    local_reports_leave_a_puts_failure_to_flush: 2, "CMP-2 CMP-8 CMP-9";
    requests_end_at_remote_completion: 2, "CMP-9";
    local_requests_free_the_source: 2, "CMP-9 CMP-2";
    request_is_pending_until_the_target_acts: 2, "CMP-9";
    receipt_tells_of_truncation_and_overflow: 2, "CMP-9 OFF-2 OVF-1";
    failed_request_hands_its_memory_back: 2, "CMP-9 CMP-4";
    closed_queues_and_counters_discard_reports: 2, "CMP-10";
}

const NO_MATCH: Option<ErrorKind> = Some(ErrorKind::NoMatch);

pub(super) fn events_report_each_completion_once<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (queue, next) = (ep.queue(2)?, me.peer(me.next()));
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        let len = trial.work.bytes();
        trial.work.post(ep, queue.token(1), queue.token(u64::MAX))?;
        let local = ep.wait(queue, limit())?;
        trial.reuse()?;
        assert_eq!((local.kind, local.token, local.peer), (EventKind::Local, 1, next));
        assert_eq!(local.requested, len);
        let remote = ep.wait(queue, limit())?;
        assert_eq!((remote.kind, remote.token, remote.peer), (EventKind::Remote, u64::MAX, next));
        assert_moved(remote, len, len, 8);
        Ok(())
    })?;
    assert_quiet(ep, queue)
}

pub(super) fn counters_count_each_completion<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (local, remote, mut posted) = (ep.counter()?, ep.counter()?, 0);
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        trial.work.post(ep, local, remote)?;
        posted += 1;
        assert_eq!(ep.wait(local.reaches(posted), limit())?, count(posted, 0));
        trial.reuse()?;
        assert_eq!(ep.wait(remote.reaches(posted), limit())?, count(posted, 0));
        Ok(())
    })
}

fn queue_and_counter_together<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (queue, counter, mut total) = (ep.queue(2)?, ep.counter()?, 0);
    trials(me, ep, &VERBS, one_word, |ep, trial| {
        trial.work.post(ep, queue.token(1).and(counter), queue.token(2).and(counter.bytes()))?;
        total += 9;
        assert_eq!(ep.wait(counter.reaches(total), limit())?, count(total, 0));
        assert!(events(ep, queue, 2)?.iter().map(|report| report.token).eq([1, 2]));
        Ok(())
    })
}

fn many_pending_operations_keep_their_tokens<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, bytes) = (Ring::open(me, ep)?, mixed_lengths(ep));
    let room = large_size(ep) / 8;
    let (words, source) = (Words::open(me, ep, ring.far, room)?, lend(ep, ring.near, &vec![0u64; room])?);
    let length = |index: usize| bytes(index) / 8;
    let is_lost = |index: usize| index % 7 == 3;
    let acks = ring.round(ep, 600, |ep, index, ack| {
        let roll = dice(index) as usize;
        let to = if is_lost(index) { Route::Matched(ring.to) } else { words.routes[roll / 4 % 2] };
        let source = source.range(..length(index))?;
        let sink = lend(ep, ring.near, &source.to_vec())?;
        let work = Work { verb: VERBS[roll % 4], source, sink, to };
        Ok(work.post(ep, ring.inbox.token(index as u64), ack)?)
    })?;
    for (index, ack) in acks.into_iter().enumerate() {
        assert_eq!(ack.requested, length(index) * 8);
        assert_eq!(ack.failure, NO_MATCH.filter(|_| is_lost(index)), "operation {index}");
    }
    let mut locals: Vec<_> = ring.hits(ep, 600)?.iter().map(|local| local.token).collect();
    locals.sort_unstable();
    assert!(locals.into_iter().eq(0..600));
    Ok(())
}

fn refused_post_reports_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (words, queue, counter) = (Words::open(me, ep, Place::Heap, 1)?, ep.queue(2)?, ep.counter()?);
    let both = queue.token(1).and(counter);
    for verb in VERBS {
        let work = Work::ones(ep, verb, 1, me.peer(me.next()).table(TABLES))?;
        fails(work.post(ep, both, both), ErrorKind::Invalid);
        fails(Work { to: words.routes[0].at(1), ..work }.post(ep, both, both), ErrorKind::OutOfBounds);
    }
    ep.flush(limit())?;
    assert_eq!((ep.queued(queue)?, ep.count(counter)?), (0, count(0, 0)));
    // Nor did they keep the queue's two slots.
    ep.post(Put::new(Value(1u64), words.routes[1]).on_local(queue).on_remote(queue))?;
    events(ep, queue, 2).map(drop)
}

fn remote_completion_means_visible<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (counter, mut by_flush) = (ep.counter()?, false);
    // The target makes no call between hearing of the completion and looking.
    trials(me, ep, &[EventKind::Put, EventKind::Atomic], few_sizes, |ep, trial| {
        by_flush = !by_flush;
        for sender in 0..2 {
            if me.rank() != sender {
                while !me.heard(sender) {
                    ep.progress();
                    std::thread::yield_now();
                }
                me.hear::<()>(&mut Idle, sender)?;
                trial.assert_landed();
                continue;
            }
            if by_flush == (sender == 0) {
                trial.work.post(ep, Notify::NONE, Notify::NONE)?;
                ep.flush(limit())?;
            } else {
                ep.post(counter.set(0, 0))?;
                trial.work.post(ep, Notify::NONE, counter)?;
                ep.wait(counter.reaches(1), limit())?;
            }
            me.tell(me.next(), ())?;
        }
        Ok(())
    })
}

/// Runs `body` with work of each verb and a few sizes that will find no entry.
fn doomed<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    mut body: impl FnMut(&mut Endpoint<B>, &Work) -> Outcome,
) -> Outcome {
    for len in few_sizes(ep) {
        for verb in VERBS {
            context(format!("{verb:?} of {len} bytes"));
            let work = Work::ones(ep, verb, len.div_ceil(8), me.peer(me.next()).table(TABLE))?;
            body(ep, &work)?;
            // Whatever `body` saw, no failure is left over.
            ep.flush(limit())?;
        }
    }
    Ok(())
}

fn failures_reach_remote_and_fetching_local<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let queue = ep.queue(2)?;
    doomed(me, ep, |ep, work| {
        work.post(ep, queue.token(1), queue.token(2))?;
        let (local, remote) = (event(ep, queue)?, event(ep, queue)?);
        assert_eq!((local.token, local.failure), (1, NO_MATCH.filter(|_| work.fetches())));
        assert_eq!((remote.token, remote.failure, remote.len), (2, NO_MATCH, 0));
        assert_eq!((remote.peer, remote.requested), (me.peer(me.next()), work.bytes()));
        Ok(())
    })
}

fn failures_count_one_even_in_bytes<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    doomed(me, ep, |ep, work| {
        let (local, remote) = (ep.counter()?, ep.counter()?);
        work.post(ep, local.bytes(), remote.bytes())?;
        assert_eq!(settled(ep, remote, 1)?, count(0, 1));
        let due = if work.fetches() { count(0, 1) } else { count(work.bytes() as u64, 0) };
        assert_eq!(ep.count(local)?, due);
        Ok(())
    })
}

fn borrowed_sink_returns_the_failure<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for len in few_sizes(ep) {
        let mut sink = vec![BLANK; len];
        assert_eq!(fails(ep.get(&mut sink, ring.to), ErrorKind::NoMatch).peer(), Some(ring.next));
        let values = ring.outgoing(len);
        let fetch = Fetch::new(AtomicOp::Sum, &values, &mut sink, ring.to);
        fails(ep.post(fetch.on_remote(ring.acks)), ErrorKind::NoMatch);
        assert_eq!(event(ep, ring.acks)?.failure, NO_MATCH);
        assert_bytes(&sink, &vec![BLANK; len]);
    }
    Ok(ep.flush(limit())?)
}

fn bytes_are_counted_as_delivered<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for words in few_sizes(ep).into_iter().map(|len| len / 8) {
        for verb in VERBS {
            context(format!("{verb:?} on {words} words"));
            let [local, remote, target] = [ep.counter()?, ep.counter()?, ep.counter()?];
            let options = EntryOptions::new(Access::READ_WRITE.notify(target.bytes())).once();
            let memory = lend(ep, ring.far, &vec![0u64; words])?;
            ring.link(ep, Match::ANY, memory, options)?;
            let work = Work::ones(ep, verb, words + 3, ring.to)?;
            ring.round(ep, 1, |ep, _, ack| Ok(work.post(ep, local.bytes(), ack.and(remote.bytes()))?))?;
            ring.hits(ep, 1)?;
            let delivered = count(words as u64 * 8, 0);
            let sent = if work.fetches() { delivered } else { count(work.bytes() as u64, 0) };
            assert_eq!([ep.count(local)?, ep.count(remote)?, ep.count(target)?], [sent, delivered, delivered]);
        }
    }
    Ok(())
}

fn counters_can_be_changed_directly<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (counter, other) = (ep.counter()?, ep.counter()?);
    assert_eq!(ep.test(counter.reaches(0))?, Some(count(0, 0)));
    ep.post(counter.add(3))?;
    ep.post(counter.add(1 << 40))?;
    assert_eq!(ep.test(counter.reaches((1 << 40) + 4))?, None);
    assert_eq!(ep.wait(counter.reaches(2), limit())?, count((1 << 40) + 3, 0));
    ep.post(counter.add_failures(2))?;
    assert_eq!(ep.count(counter)?, count((1 << 40) + 3, 2));
    fails(ep.wait(counter.reaches(1), limit()), ErrorKind::CounterFailed);
    ep.post(counter.set(1, 0))?;
    assert_eq!((ep.wait(counter.reaches(1), limit())?, ep.count(other)?), (count(1, 0), count(0, 0)));
    Ok(())
}

fn failure_ends_a_counter_wait<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    ring.append(ep, Match::bits(1), 8, writable())?;
    me.barrier(ep)?;
    for bits in [1, 2, 1] {
        ep.post(Put::new(b"x", ring.to.bits(bits)).on_remote(counter))?;
    }
    fails(ep.wait(counter.reaches(3), limit()), ErrorKind::CounterFailed);
    assert_eq!(settled(ep, counter, 3)?, count(2, 1));
    Ok(())
}

fn failed_event_becomes_an_error<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ep.post(Put::new(b"lost", ring.to).on_remote(ring.acks.token(42)))?;
    let error = fails(ep.wait(ring.acks, limit()), ErrorKind::NoMatch);
    assert_eq!((error.peer(), error.event().map(|ack| ack.token)), (Some(ring.next), Some(42)));
    assert!(error.to_string().contains(&format!("rank {}", me.next())), "{error}");
    assert_drained(ep, ring.acks);
    Ok(())
}

fn flush_completes_silent_operations<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    ep.flush(Duration::ZERO)?;
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        trial.work.post(ep, Notify::NONE, Notify::NONE)?;
        Ok(ep.flush_peer(me.peer(me.next()), limit())?)
    })
}

fn flush_peer_ignores_other_peers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let (slot, gate) = (ring.append(ep, Match::ANY, 8, writable())?, Gate::shut(me, ep)?);
    if me.rank() == 0 {
        ep.put(&ring.outgoing(8), ring.previous.table(TABLE))?;
        ep.flush_peer(ring.previous, limit())?;
        fails(ep.flush_peer(ring.next, moment()), ErrorKind::TimedOut);
        fails(ep.flush(moment()), ErrorKind::TimedOut);
    }
    me.barrier(ep)?;
    match me.rank() {
        0 => ep.flush(limit())?,
        1 => gate.lift(ep)?,
        _ => slot.check(&ring.served(8)),
    }
    Ok(())
}

fn flush_reports_a_failure_once<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    doomed(me, ep, |ep, work| {
        for failures in [1, 3] {
            (0..failures).try_for_each(|_| work.post(ep, Notify::NONE, Notify::NONE))?;
            assert_eq!(fails(ep.flush(limit()), ErrorKind::NoMatch).peer(), Some(me.peer(me.next())));
        }
        Ok(())
    })
}

fn flush_reports_each_peer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::bits(1), 8, readable())?;
    me.barrier(ep)?;
    let spoil = |ep: &mut Endpoint<B>| {
        ep.put(b"x", ring.to.bits(1))?;
        ep.put(b"x", ring.previous.table(TABLE))
    };
    spoil(ep)?;
    ep.flush_peer(me.peer(me.rank()), limit())?;
    fails(ep.flush_peer(ring.previous, limit()), ErrorKind::NoMatch);
    ep.flush_peer(ring.previous, limit())?;
    fails(ep.flush(limit()), ErrorKind::Denied);
    spoil(ep)?;
    let reported = [(); 3].map(|()| ep.flush(limit()).err().map(|error| (error.kind(), error.peer())));
    assert!(reported.contains(&Some((ErrorKind::Denied, Some(ring.next)))), "{reported:?}");
    assert!(reported.contains(&Some((ErrorKind::NoMatch, Some(ring.previous)))), "{reported:?}");
    assert_eq!(reported[2], None);
    Ok(())
}

fn local_reports_leave_a_puts_failure_to_flush<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let queue = ep.queue(1)?;
    doomed(me, ep, |ep, work| {
        let due = if work.fetches() { [NO_MATCH, None] } else { [None, NO_MATCH] };
        let flush = |ep: &mut Endpoint<B>| ep.flush(limit()).err().map(|error| error.kind());
        work.post(ep, queue, Notify::NONE)?;
        assert_eq!([event(ep, queue)?.failure, flush(ep)], due);
        assert_eq!([work.request(ep, true).err().map(|error| error.kind()), flush(ep)], due);
        Ok(())
    })
}

fn requests_end_at_remote_completion<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    trials(me, ep, &VERBS, few_sizes, |ep, Trial { work, .. }| {
        let receipt = work.request(ep, false)?;
        assert_eq!((receipt.bytes, receipt.overflowed), (work.bytes(), false));
        Ok(())
    })
}

fn local_requests_free_the_source<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        assert_eq!(trial.work.request(ep, true)?.bytes, trial.work.bytes());
        trial.reuse()?;
        Ok(ep.flush(limit())?)
    })
}

fn request_is_pending_until_the_target_acts<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let (slot, gate) = (ring.append(ep, Match::ANY, 8, writable())?, Gate::shut(me, ep)?);
    if me.rank() == 1 {
        me.barrier(ep)?;
        slot.check(&[]);
        return gate.lift(ep);
    }
    let request = ep.start(Put::new(ring.outgoing(8), ring.to))?;
    let request = refused(ep.wait(request, moment()), ErrorKind::TimedOut);
    let request = refused(request.into_memory(), ErrorKind::InUse);
    me.barrier(ep)?;
    assert_eq!(ep.wait(request, limit())?.0, ring.outgoing(8));
    Ok(())
}

fn receipt_tells_of_truncation_and_overflow<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::bits(1), 5, unrestricted())?;
    ring.append(ep, Match::ANY, 3, unrestricted().overflow())?;
    me.barrier(ep)?;
    for (bits, due) in [(1, (5, false)), (2, (3, true))] {
        for verb in [EventKind::Put, EventKind::Get] {
            let receipt = Work::ones(ep, verb, 1, ring.to.bits(bits))?.request(ep, false)?;
            assert_eq!((receipt.bytes, receipt.overflowed), due);
        }
    }
    Ok(())
}

fn failed_request_hands_its_memory_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for len in few_sizes(ep) {
        let bytes = ring.outgoing(len);
        let put = ep.start(Put::new(bytes.clone(), ring.to))?;
        let get = ep.start(Get::new(bytes.clone(), ring.to))?;
        for request in [get, put] {
            assert_bytes(&refused(ep.wait(request, limit()), ErrorKind::NoMatch).into_memory()?, &bytes);
        }
        let unposted = ep.start(Put::new(bytes.clone(), ring.next.table(TABLES)));
        assert_bytes(&refused(unposted, ErrorKind::Invalid), &bytes);
    }
    Ok(ep.flush(limit())?)
}

fn closed_queues_and_counters_discard_reports<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, queue, counter) = (Ring::open(me, ep)?, ep.queue(4)?, ep.counter()?);
    let (both, len) = (queue.token(0).and(counter), large_size(ep));
    let slot = ring.append(ep, Match::ANY, len, Access::WRITE.notify(both).into())?;
    let source = lend(ep, ring.near, &ring.outgoing(len))?;
    me.barrier(ep)?;
    ep.post(Put::new(&source, ring.to).on_local(both).on_remote(both))?;
    ep.close_queue(queue)?;
    ep.close_counter(counter)?;
    // These may well take over the slots of the closed ones.
    let (new_queue, new_counter) = (ep.queue(4)?, ep.counter()?);
    ep.flush(limit())?;
    ring.put_all(ep, &[(ring.to, 0); 9])?;
    slot.check(&ring.incoming(len));
    assert_eq!((ep.queued(new_queue)?, ep.count(new_counter)?), (0, count(0, 0)));
    fails(ep.next_event(queue), ErrorKind::Stale);
    fails(ep.count(counter), ErrorKind::Stale);
    fails(ep.post(Put::new(b"x", ring.to).on_remote(queue)), ErrorKind::Stale);
    fails(ep.post(Put::new(b"x", ring.to).on_local(counter)), ErrorKind::Stale);
    Ok(())
}
