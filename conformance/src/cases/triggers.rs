//! Operations that wait for a counter.

use crate::prelude::*;

cases! {
    every_verb_waits_for_its_threshold: 2, "TRG-1 TRG-6";
    reached_threshold_fires_at_once: 2, "TRG-1";
    trigger_fires_only_once: 1, "TRG-1";
    failures_count_towards_a_threshold: 2, "TRG-1";
    byte_counter_fires_when_all_has_come: 2, "TRG-1 CMP-5";
    arming_races_with_the_counter: 2, "TRG-1", seconds(90);
    counter_updates_can_be_triggered: 1, "TRG-1 TRG-3";
    triggered_put_signals: 2, "TRG-1";
    triggers_keep_their_shapes: 2, "TRG-1 TRG-2";
    lent_memory_is_read_at_firing: 2, "TRG-2";
    thresholds_fire_in_order: 2, "TRG-3 ORD-1";
    ties_all_fire: 2, "TRG-3";
    long_chain_of_counters: 1, "TRG-3";
    chain_circles_the_ranks: 3, "TRG-3";
    broadcast_tree: 4, "TRG-2 TRG-3";
    reduction_of_local_and_remote_steps: 3, "TRG-2 TRG-3";
    cancel_discards_only_that_counters_triggers: 2, "TRG-4";
    cancel_frees_slots_and_memory: 2, "TRG-4 BKP-2";
    closing_a_counter_cancels: 2, "TRG-4";
    arming_refuses_what_a_post_would: 2, "TRG-5";
    failure_at_the_target_is_the_completion: 2, "TRG-5 CMP-8";
    key_revoked_before_firing: 2, "TRG-5";
    peer_dies_before_firing: 2, "TRG-5";
    more_triggers_fire_than_the_window_holds: 2, "TRG-6 BKP-4";
    triggered_append_links_at_its_threshold: 2, "TRG-7";
    triggered_append_claims_unexpected_messages: 2, "TRG-7 OVF-2";
    unlink_cancels_a_triggered_append: 2, "TRG-7";
    triggered_unlink_ends_an_entry: 2, "TRG-7";
    triggered_unlink_waits_for_unexpected_messages: 2, "TRG-7 UNL-2";
}

const NO_MATCH: Option<ErrorKind> = Some(ErrorKind::NoMatch);

pub(super) fn every_verb_waits_for_its_threshold<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let queue = ep.queue(1)?;
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        let start = ep.counter()?;
        trial.work.arm(ep, start.reaches(2), queue.token(3))?;
        ep.post(start.add(1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        trial.assert_untouched();
        assert_drained(ep, queue);
        me.barrier(ep)?;
        ep.post(start.add(1))?;
        let ack = event(ep, queue)?;
        assert_moved(ack, trial.work.bytes(), trial.work.bytes(), 8);
        assert_eq!(ack.token, 3);
        Ok(())
    })
}

fn reached_threshold_fires_at_once<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (start, done, mut fired) = (ep.counter()?, ep.counter()?, 0);
    ep.post(start.add(2))?;
    trials(me, ep, &VERBS, one_word, |ep, trial| {
        trial.work.arm(ep, start.reaches(fired % 3), done)?;
        fired += 1;
        assert_eq!(ep.wait(done.reaches(fired), limit())?, count(fired, 0));
        Ok(())
    })
}

/// Asserts that `counter` comes to `due` successes, and stops there.
fn assert_settles<B: Backend>(ep: &mut Endpoint<B>, counter: Counter, due: u64) -> Outcome {
    ep.wait(counter.reaches(due), limit())?;
    ep.progress();
    assert_eq!(ep.count(counter)?, count(due, 0));
    Ok(())
}

fn trigger_fires_only_once<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (start, fired) = (ep.counter()?, ep.counter()?);
    ep.when(start.reaches(2), fired.add(1))?;
    for update in [start.add(5), start.add(1), start.set(0, 0), start.add(2)] {
        ep.post(update)?;
        assert_settles(ep, fired, 1)?;
    }
    assert_eq!(ep.cancel_triggers(start)?, 0);
    Ok(())
}

fn failures_count_towards_a_threshold<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, start, fired) = (Ring::open(me, ep)?, ep.counter()?, ep.counter()?);
    ep.when(start.reaches(3), fired.add(1))?;
    ep.post(start.add(1))?;
    ep.post(start.add_failures(1))?;
    assert_settles(ep, fired, 0)?;
    assert_eq!(ring.deliver(ep, Put::new(b"", ring.to).on_remote(start))?.failure, NO_MATCH);
    assert_settles(ep, fired, 1)
}

fn byte_counter_fires_when_all_has_come<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // The target echoes the message when both of its parts are there.
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (arrived, echoed) = (ep.counter()?, ep.counter()?);
        let parts = ring.append(ep, Match::bits(0), len + 1, Access::WRITE.notify(arrived.bytes()).into())?;
        let echo = ring.append(ep, Match::bits(1), len + 1, EntryOptions::new(Access::WRITE.notify(echoed)).once())?;
        let back = Put::new(parts.slice(), ring.previous.table(TABLE).bits(1));
        ep.when(arrived.reaches(len as u64 + 1), back)?;
        let source = lend(ep, ring.near, &ring.outgoing(len + 1))?;
        me.barrier(ep)?;
        ep.put(source.range(1..)?, ring.to.offset(1))?;
        ep.put(source.range(..1)?, ring.to)?;
        ep.wait(echoed.reaches(1), limit())?;
        echo.check(&ring.outgoing(len + 1));
        ring.hits(ep, 3)?;
        Ok(ep.unlink(parts.entry)?)
    })
}

fn arming_races_with_the_counter<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, arrived, fired) = (Ring::open(me, ep)?, ep.counter()?, ep.counter()?);
    let nothing = lend(ep, ring.far, &[0u8; 0])?;
    ep.append(ring.table, Match::ANY, nothing, Access::WRITE.notify(arrived))?;
    me.barrier(ep)?;
    // Each trigger adds its own weight, so a lost one cannot hide behind one that fired twice.
    let mut total = 0;
    for index in 1..=100_000 {
        ep.put(b"", ring.to)?;
        ep.progress();
        ep.when(arrived.reaches(index), fired.add(dice(index as usize)))?;
        total += dice(index as usize);
        if index % 250 == 0 {
            assert_settles(ep, fired, total)?;
        }
    }
    assert_eq!(ep.cancel_triggers(arrived)?, 0);
    Ok(())
}

fn counter_updates_can_be_triggered<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let [start, value, done] = [ep.counter()?, ep.counter()?, ep.counter()?];
    ep.when(start.reaches(3), value.add_failures(2))?;
    ep.when(start.reaches(1), value.add(100))?;
    ep.when(start.reaches(4), value.add(1))?;
    ep.when(start.reaches(2), value.set(7, 1))?;
    ep.when(start.reaches(5), done.add(1))?;
    ep.when(start.reaches(u64::MAX), done.add(1))?;
    ep.post(start.set(2, 3))?;
    assert_settles(ep, done, 1)?;
    assert_eq!(ep.count(value)?, count(8, 3));
    // The sum of the two fields does not wrap.
    ep.post(start.set(u64::MAX, 1))?;
    assert_settles(ep, done, 2)
}

fn triggered_put_signals<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    let window = me.window(ep, ring.far, &[0u64; 2], Access::READ_WRITE.notify(ring.inbox))?;
    let to = window.of(me.next());
    let put = Put::new(Value(5u64), to).imm(9).add_flag(to.at(1), 3).on_local(ring.acks);
    ep.when(start.reaches(1), put)?;
    ep.post(start.add(1))?;
    let [signal] = ring.reports(ep)?;
    assert_eq!((signal.kind, signal.header, window.local.to_vec()), (EventKind::Signal, 9, vec![5, 3]));
    assert_eq!(event(ep, ring.acks)?.kind, EventKind::Local);
    Ok(())
}

fn triggers_keep_their_shapes<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let (window, start) = (me.window(ep, place, &[0u16; 7], Access::WRITE)?, ep.counter()?);
        let source = Shape::segments([3..5, 0..2])?.over(lend(ep, place, &[1u16, 2, 3, 4, 5])?)?;
        let rows = Shape::strided(2, &[(2, 4)])?;
        ep.when(start.reaches(1), Put::new(source, window.of(me.next()).shaped(&rows)))?;
        drop(rows);
        ep.post(start.add(1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [4, 5, 0, 0, 1, 2, 0]);
    }
    Ok(())
}

fn lent_memory_is_read_at_firing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (start, source) = (ep.counter()?, Guarded::new(ep, ring.near, len)?);
        let lent = ring.append(ep, Match::bits(1), len, writable().once())?;
        let copied = ring.append(ep, Match::bits(2), 200, writable().once())?;
        let mut value = Value([[len as u8; 8]; 25]);
        ring.round(ep, 2, |ep, index, ack| {
            if index == 0 {
                return Ok(ep.when(start.reaches(1), Put::new(source.slice(), ring.to.bits(1)).on_remote(ack))?);
            }
            ep.when(start.reaches(1), Put::new(value, ring.to.bits(2)).on_remote(ack))?;
            value.0.fill([!len as u8; 8]);
            source.write(0, &ring.outgoing(len))?;
            Ok(ep.post(start.add(1))?)
        })?;
        lent.check(&ring.incoming(len));
        copied.check(&[len as u8; 200]);
        Ok(())
    })
}

/// Arms a put of each threshold, raises the counter by `steps`, and returns what the previous rank's
/// puts logged here, in matching order.
fn fire_all<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    thresholds: &[u64],
    steps: &[u64],
) -> Outcome<Vec<u64>> {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    let log = lend(ep, ring.far, &vec![0u64; thresholds.len() + 1])?;
    ep.append(ring.table, Match::ANY, &log, writable().local_offset(0))?;
    for &threshold in thresholds {
        ep.when(start.reaches(threshold), Put::new(Value(threshold), ring.to))?;
    }
    me.barrier(ep)?;
    steps.iter().try_for_each(|&step| ep.post(start.add(step)))?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    Ok(log.to_vec().into_iter().take_while(|&word| word != 0).collect())
}

fn thresholds_fire_in_order<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let mut thresholds: Vec<u64> = (1..=500).collect();
    thresholds.sort_by_key(|&threshold| dice(threshold as usize));
    assert_eq!(fire_all(me, ep, &thresholds, &[1, 1, 198, 250])?, (1..=450).collect::<Vec<_>>());
    Ok(())
}

fn ties_all_fire<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    assert_eq!(fire_all(me, ep, &[2, 3, 1].repeat(50), &[2])?, [[1; 50], [2; 50]].concat());
    Ok(())
}

fn more_triggers_fire_than_the_window_holds<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let thresholds: Vec<u64> = (1..=20_000).collect();
    assert!(fire_all(me, ep, &thresholds, &[20_000])? == thresholds, "puts are lost or out of order");
    Ok(())
}

fn long_chain_of_counters<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let first = ep.counter()?;
    let mut last = first;
    for _ in 0..20_000 {
        let next = ep.counter()?;
        ep.when(last.reaches(1), next.add(1))?;
        last = next;
    }
    for threshold in 1..20_000 {
        ep.when(last.reaches(threshold), last.add(1))?;
    }
    assert_settles(ep, last, 0)?;
    ep.post(first.add(1))?;
    assert_settles(ep, last, 20_000)
}

fn chain_circles_the_ranks<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const LAPS: u64 = 100;
    let (ring, arrived) = (Ring::open(me, ep)?, ep.counter()?);
    // Each rank adds what it holds to what the next holds, so every step needs the one before.
    let word = lend(ep, ring.far, &[1u64])?;
    ep.append(ring.table, Match::ANY, &word, Access::WRITE.notify(arrived))?;
    me.barrier(ep)?;
    for lap in 0..LAPS {
        let threshold = arrived.reaches(lap + u64::from(me.rank() != 0));
        ep.when(threshold, Atomic::new(AtomicOp::Sum, &word, ring.to))?;
    }
    assert_settles(ep, arrived, LAPS)?;
    let mut model = [1u64; 3];
    for from in (0..3).cycle().take(3 * LAPS as usize) {
        model[(from + 1) % 3] = model[(from + 1) % 3].wrapping_add(model[from]);
    }
    assert_eq!(word.load(0)?, model[me.rank()]);
    Ok(())
}

fn broadcast_tree<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for (len, place) in few_sizes(ep).into_iter().zip(PLACES.into_iter().cycle()) {
        let (arrived, sent) = (ep.counter()?, ep.counter()?);
        let window = me.window(ep, place, &vec![0u8; len], Access::WRITE.notify(arrived))?;
        let children: Vec<_> = (1..4).filter(|child| (child - 1) / 2 == me.rank()).collect();
        for &child in &children {
            let put = Put::new(&window.local, window.of(child)).imm(0).on_remote(sent);
            ep.when(arrived.reaches(1), put)?;
        }
        if me.rank() == 0 {
            window.local.write(0, &pattern(1, len))?;
            ep.post(arrived.add(1))?;
        }
        assert_settles(ep, arrived, 1)?;
        assert_bytes(&window.local.to_vec(), &pattern(1, len));
        assert_settles(ep, sent, children.len() as u64)?;
    }
    Ok(())
}

fn reduction_of_local_and_remote_steps<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // Each rank fetches the next one's value, adds it to its own sum, and sends that to rank 0.
    let values = me.window(ep, Place::Heap, &[10u64.pow(me.rank() as u32); 2], Access::READ_WRITE)?;
    let results = me.window(ep, Place::Endpoint, &[0u64; 3], Access::WRITE)?;
    let (steps, fetched) = (ep.counter()?, lend(ep, Place::Heap, &[0u64])?);
    let report = Put::new(values.local.range(1..)?, results.of(0).at(me.rank()));
    ep.when(steps.reaches(3), report.on_remote(steps))?;
    let add = Atomic::new(AtomicOp::Sum, &fetched, values.of(me.rank()).at(1));
    ep.when(steps.reaches(2), add.on_remote(steps))?;
    ep.when(steps.reaches(1), Get::new(&fetched, values.of(me.next())).on_local(steps))?;
    ep.post(steps.add(1))?;
    assert_settles(ep, steps, 4)?;
    me.barrier(ep)?;
    assert_eq!(results.local.to_vec(), if me.rank() == 0 { [11, 110, 101] } else { [0; 3] });
    Ok(())
}

fn cancel_discards_only_that_counters_triggers<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, [start, other, fired]) = (Ring::open(me, ep)?, [ep.counter()?, ep.counter()?, ep.counter()?]);
    let slot = ring.append(ep, Match::bits(1), 8, writable())?;
    ep.when(start.reaches(1), fired.add(1))?;
    ep.when(start.reaches(2), fired.add(10))?;
    ep.when(start.reaches(2), Put::new(Value(0u64), ring.to.bits(1)).on_remote(ring.inbox))?;
    ep.when(start.reaches(3), Unlink(slot.entry))?;
    let unborn = ep.when(start.reaches(4), Append::new(ring.table, Match::ANY, slot.slice(), writable()))?;
    ep.when(other.reaches(1), fired.add(100))?;
    ep.post(start.add(1))?;
    assert_settles(ep, fired, 1)?;
    assert_eq!((ep.cancel_triggers(start)?, ep.count(start)?), (4, count(1, 0)));
    fails(ep.unlink(unborn), ErrorKind::Stale);
    ep.when(start.reaches(2), fired.add(1000))?;
    ep.post(start.add(9))?;
    ep.post(other.add(1))?;
    assert_settles(ep, fired, 1101)?;
    assert_eq!(ring.send(ep, &[1, 2])?, [None, NO_MATCH]);
    ring.assert_takers(ep, &[slot.entry])
}

/// Arms triggers that hold slots and memory, and checks that `discard` frees them.
fn assert_discarded<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    discard: impl FnOnce(&mut Endpoint<B>, Counter) -> Result<()>,
) -> Outcome {
    let (ring, start, queue) = (Ring::open(me, ep)?, ep.counter()?, ep.queue(2)?);
    let memory = Lent::new(vec![3u8; 1000]);
    ep.when(start.reaches(1), Put::new(&memory, ring.to).on_local(queue).on_remote(queue))?;
    ep.when(start.reaches(1), Get::new(&memory, ring.to))?;
    ep.when(start.reaches(1), Append::new(ring.table, Match::ANY, &memory, writable()))?;
    let lost = Put::new(b"", ring.to).on_local(queue.token(1)).on_remote(queue.token(2));
    fails(ep.post(lost), ErrorKind::QueueFull);
    let memory = refused(memory.into_inner(), ErrorKind::InUse);
    discard(ep, start)?;
    assert_eq!(memory.into_inner()?, [3; 1000]);
    let reused = ep.counter()?;
    ep.post(reused.add(1))?;
    ep.post(lost)?;
    assert!(events(ep, queue, 2)?.iter().map(|report| report.token).eq([1, 2]));
    Ok(ep.close_table(ring.table)?)
}

fn cancel_frees_slots_and_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    assert_discarded(me, ep, |ep, start| ep.cancel_triggers(start).map(|count| assert_eq!(count, 3)))
}

fn closing_a_counter_cancels<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    assert_discarded(me, ep, Endpoint::close_counter)
}

fn arming_refuses_what_a_post_would<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u64; 2], Access::WRITE)?;
    let (start, closed, word) = (ep.counter()?, ep.counter()?, lend(ep, Place::Heap, &[0u64])?);
    ep.close_counter(closed)?;
    let (to, when) = (window.of(me.next()), start.reaches(1));
    fails(ep.when(when, Put::new(&word, to.at(2))), ErrorKind::OutOfBounds);
    fails(ep.when(when, Get::new(&word, to)), ErrorKind::Denied);
    fails(ep.when(when, Atomic::new(AtomicOp::Sum, &word, to.cast::<u8>().at(1).cast())), ErrorKind::Misaligned);
    fails(ep.when(when, Atomic::new(AtomicOp::Xor, Value(1.0f64), to.cast())), ErrorKind::Invalid);
    fails(ep.when(when, Put::new(&word, me.peer(0).table(TABLES))), ErrorKind::Invalid);
    fails(ep.when(when, Put::new(&word, to).on_remote(closed)), ErrorKind::Stale);
    fails(ep.when(when, closed.add(1)), ErrorKind::Stale);
    fails(ep.when(closed.reaches(0), start.add(1)), ErrorKind::Stale);
    assert_eq!((ep.cancel_triggers(start)?, ep.count(start)?), (0, count(0, 0)));
    Ok(())
}

fn failure_at_the_target_is_the_completion<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for verb in VERBS {
        // The first one's failure is what fires the second.
        let (steps, work) = (ep.counter()?, Work::ones(ep, verb, 100, ring.to)?);
        work.arm(ep, steps.reaches(1), ring.acks.token(0).and(steps))?;
        work.arm(ep, steps.reaches(2), Notify::NONE)?;
        ep.post(steps.add(1))?;
        assert_eq!((event(ep, ring.acks)?.failure, ep.count(steps)?), (NO_MATCH, count(1, 1)));
        fails(ep.flush(limit()), ErrorKind::NoMatch);
    }
    Ok(())
}

fn key_revoked_before_firing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (start, queue, buffer) = (ep.counter()?, ep.queue(4)?, ep.alloc::<u64>(1)?);
    let region = ep.expose(buffer, Access::READ_WRITE)?;
    let to = Route::Keyed(me.share(ep, &region)?[me.next()]);
    for verb in VERBS {
        let work = Work { to, ..Work::ones(ep, verb, 1, me.peer(0).table(0))? };
        work.arm(ep, start.reaches(1), queue)?;
    }
    me.barrier(ep)?;
    let buffer = ep.reclaim(region, limit())?;
    me.barrier(ep)?;
    ep.post(start.add(1))?;
    assert!(events(ep, queue, 4)?.iter().all(|ack| ack.failure == Some(ErrorKind::Revoked)));
    me.barrier(ep)?;
    assert_eq!(buffer[0], 0);
    Ok(())
}

fn peer_dies_before_firing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    for to in Words::open(me, ep, ring.far, 1)?.routes {
        for verb in VERBS {
            Work { to, ..Work::ones(ep, verb, 1, ring.to)? }.arm(ep, start.reaches(1), ring.acks)?;
        }
    }
    me.barrier(ep)?;
    if me.rank() == 1 {
        return me.die(ep);
    }
    fails(ep.wait(start.reaches(1).from(ring.next), limit()), ErrorKind::PeerGone);
    ep.post(start.add(1))?;
    for ack in events(ep, ring.acks, 8)? {
        assert_eq!((ack.failure, ack.peer), (Some(ErrorKind::PeerGone), ring.next));
    }
    assert_drained(ep, ring.acks);
    Ok(())
}

/// Arms the append of an entry for every message, which reports its link to the inbox.
fn append_at<B: Backend>(
    ep: &mut Endpoint<B>,
    ring: &Ring<'_, B>,
    threshold: Threshold,
) -> Outcome<(Entry, Guarded)> {
    let memory = Guarded::new(ep, ring.far, 8)?;
    let options = EntryOptions::new(Access::WRITE.notify(ring.inbox)).report_link().copy_unexpected();
    Ok((ep.when(threshold, Append::new(ring.table, Match::ANY, memory.slice(), options))?, memory))
}

fn triggered_append_links_at_its_threshold<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    let (entry, memory) = append_at(ep, &ring, start.reaches(1))?;
    assert_eq!(ring.send(ep, &[1])?, [NO_MATCH]);
    // Its place in the list is that of its firing.
    let earlier = ring.append(ep, Match::bits(1), 8, writable().once())?;
    ep.post(start.add(1))?;
    assert_eq!(ring.reports(ep)?.map(|report| (report.kind, report.entry)), [(EventKind::Linked, Some(entry))]);
    ring.land(ep, &[1, 1])?;
    memory.check(&ring.incoming(8));
    ring.assert_takers(ep, &[earlier.entry, entry])
}

fn triggered_append_claims_unexpected_messages<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    ring.spill(ep, 8)?;
    let (_, memory) = append_at(ep, &ring, start.reaches(1))?;
    assert!(ring.put(ep, ring.to, 8)?.overflowed);
    memory.check(&[]);
    ep.post(start.add(1))?;
    assert_eq!(ring.reports(ep)?.map(|report| report.kind), [EventKind::Put, EventKind::Linked]);
    memory.check(&ring.incoming(8));
    Ok(())
}

fn unlink_cancels_a_triggered_append<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, start) = (Ring::open(me, ep)?, ep.counter()?);
    let (entry, _) = append_at(ep, &ring, start.reaches(1))?;
    ep.unlink(entry)?;
    let successor = ring.append(ep, Match::bits(2), 8, writable().once())?;
    ep.post(start.add(1))?;
    assert_eq!(ring.send(ep, &[1, 2, 2])?, [NO_MATCH, None, NO_MATCH]);
    ring.assert_takers(ep, &[successor.entry])
}

fn triggered_unlink_ends_an_entry<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, arrived, unlinked) = (Ring::open(me, ep)?, ep.counter()?, ep.counter()?);
    let slot = ring.append(ep, Match::ANY, 8, Access::WRITE.notify(arrived).into())?;
    ep.when(arrived.reaches(3), Unlink(slot.entry))?;
    ep.when(arrived.reaches(4), unlinked.add(1))?;
    ring.land(ep, &[0; 3])?;
    ep.post(arrived.add(1))?;
    assert_settles(ep, unlinked, 1)?;
    assert_eq!(ring.send(ep, &[0])?, [NO_MATCH]);
    fails(ep.unlink(slot.entry), ErrorKind::Stale);
    ring.assert_takers(ep, &[slot.entry; 3])
}

fn triggered_unlink_waits_for_unexpected_messages<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, steps, memory) = (Ring::open(me, ep)?, ep.counter()?, Lent::new(vec![0u8; 8]));
    let spill = ep.append(ring.table, Match::ANY, &memory, writable().overflow())?;
    ring.land(ep, &[0])?;
    ep.when(steps.reaches(1), Unlink(spill))?;
    ep.when(steps.reaches(2), steps.add(1))?;
    ep.post(steps.add(2))?;
    assert_settles(ep, steps, 3)?;
    assert_eq!(ring.send(ep, &[0])?, [NO_MATCH]);
    let memory = refused(memory.into_inner(), ErrorKind::InUse);
    let receive = ep.append_once(ring.table, Match::ANY, vec![0u8; 8])?;
    assert_eq!(ep.wait(receive, limit())?.0, ring.incoming(8));
    assert_eq!(ep.reclaim(memory, limit())?, ring.incoming(8));
    Ok(())
}
