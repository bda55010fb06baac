//! A rank dies: what depends on it fails and names it, and the others carry on.

use crate::prelude::*;

cases! {
    pending_operations_fail_in_time_and_name_the_rank: 3, "FAIL-1 FAIL-2";
    a_flush_reports_what_had_nowhere_to_go: 3, "FAIL-2";
    a_borrowed_sink_is_released: 2, "FAIL-2";
    later_posts_are_refused: 2, "FAIL-3";
    a_stream_of_keyed_operations_ends: 2, "FAIL-1 FAIL-3";
    a_post_that_waits_for_room_ends: 2, "FAIL-2";
    a_rank_that_was_never_contacted: 2, "FAIL-1 FAIL-3";
    waits_from_the_rank_fail: 2, "FAIL-4";
    what_it_sent_is_delivered_first: 2, "FAIL-4 FAIL-5";
    entries_that_wait_for_it_fail: 3, "FAIL-5";
    its_unexpected_messages_can_be_claimed: 2, "FAIL-5 PEER-5";
    a_half_sent_message_is_whole_or_failed: 2, "FAIL-2 FAIL-5";
    its_leases_end: 3, "FAIL-6";
    a_writer_dies_and_reclaim_still_holds: 2, "FAIL-6 LEASE-3";
    a_mapping_outlives_its_owner: 2, "FAIL-6 LEASE-7";
    triggers_on_it_fail_and_count: 2, "FAIL-2 FAIL-3";
    its_end_is_reported_once: 3, "FAIL-1 PEER-4";
}

/// The rank that dies is the last.
fn victim<B: Backend>(me: &Rank<B>) -> usize {
    me.size() - 1
}

/// The victim waits, with no call on its endpoint, for rank 0's word, and dies.
fn die_when_told<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    me.tell(0, ())?;
    me.hear::<()>(&mut Idle, 0)?;
    me.die(ep)
}

/// Rank 0's side of `die_when_told`: runs `prepare` while the victim is idle, and has it die.
fn kill<B: Backend, T>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    prepare: impl FnOnce(&mut Endpoint<B>) -> Outcome<T>,
) -> Outcome<T> {
    me.hear::<()>(ep, victim(me))?;
    let prepared = prepare(ep)?;
    me.tell(victim(me), ())?;
    Ok(prepared)
}

#[track_caller]
fn gone<B: Backend, T>(me: &Rank<B>, result: Result<T, impl Into<Error>>) {
    let error = fails(result, ErrorKind::PeerGone);
    assert_eq!(error.peer(), Some(me.peer(victim(me))));
    assert!(error.to_string().contains(&format!("rank {}", victim(me))), "{error}");
}

fn notice<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) {
    gone(me, ep.wait_until(limit(), |ep| ep.check_peer(me.peer(victim(me))).map(|()| None::<()>)));
}

/// Opens table 0 with an entry for bits 0, and has every pair of ranks in contact.
fn meet<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Table> {
    let (table, memory) = (ep.table(Table::at(0))?, Lent::new(vec![0u8; large_size(ep)]));
    ep.append(table, Match::bits(0), memory, Access::READ_WRITE)?;
    me.barrier(ep)?;
    me.others().try_for_each(|rank| ep.get(&mut [0u8], me.peer(rank).table(0)))?;
    me.barrier(ep)?;
    Ok(table)
}

/// Ranks 0 and 1 exchange a message of every protocol.
fn carry_on<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, table: Table) -> Outcome {
    for len in few_sizes(ep) {
        let receive = ep.append_once(table, Match::bits(99), vec![0; len])?;
        me.barrier(ep)?;
        ep.put(&pattern(1, len), me.peer(1 - me.rank()).table(0).bits(99))?;
        assert_bytes(&ep.wait(receive, limit())?.0, &pattern(1, len));
    }
    Ok(ep.flush(limit())?)
}

fn pending_operations_fail_in_time_and_name_the_rank<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let table = meet(me, ep)?;
    if me.rank() == 2 {
        return die_when_told(me, ep);
    }
    if me.rank() == 0 {
        let (to, large) = (me.peer(2).table(0), large_size(ep));
        let (queue, counter) = (ep.queue(8)?, ep.counter()?);
        let (get, put) = kill(me, ep, |ep| {
            ep.post(Put::new(Value(1u8), to).on_remote(queue.token(1)).on_remote(counter))?;
            let fetch = Fetch::new(AtomicOp::Sum, Value(1u8), Lent::new(vec![0]), to);
            ep.post(fetch.on_local(queue.token(2)).on_remote(counter))?;
            let get = ep.start(Get::new(vec![BLANK; large], to))?;
            Ok((get, ep.start(Put::new(pattern(1, large), to))?))
        })?;
        let soon = scaled(Duration::from_secs(2));
        let Refused { error, value: get } = ep.wait(get, soon).expect_err("nobody answers");
        gone(me, Err::<(), _>(error));
        assert_eq!(get.into_memory()?.len(), large);
        let put = refused(ep.wait(put, soon), ErrorKind::PeerGone);
        assert_bytes(&put.into_memory()?, &pattern(1, large));
        gone(me, ep.wait(queue, soon));
        gone(me, ep.wait(queue, soon));
        assert_eq!(settled(ep, counter, 2)?, count(0, 2));
        assert_quiet(ep, queue)?;
    }
    carry_on(me, ep, table)
}

fn a_flush_reports_what_had_nowhere_to_go<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let table = meet(me, ep)?;
    if me.rank() == 2 {
        return die_when_told(me, ep);
    }
    if me.rank() == 0 {
        let sent = ep.counter()?;
        let put = Put::new(Lent::new(pattern(1, large_size(ep))), me.peer(2).table(0));
        kill(me, ep, |ep| {
            ep.put(Value(1u8), me.peer(2).table(0))?;
            ep.post(put.on_local(sent))?;
            Ok(ep.put(Value(1u8), me.peer(1).table(0))?)
        })?;
        assert_eq!(settled(ep, sent, 1)?, count(1, 0));
        ep.flush_peer(me.peer(1), limit())?;
        gone(me, ep.flush(limit()));
        ep.flush(limit())?;
    }
    carry_on(me, ep, table)
}

fn a_borrowed_sink_is_released<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    meet(me, ep)?;
    if me.rank() == 1 {
        me.tell(0, ())?;
        std::thread::sleep(moment());
        return me.die(ep);
    }
    me.hear::<()>(ep, 1)?;
    let mut sink = vec![BLANK; large_size(ep)];
    gone(me, ep.get(&mut sink, me.peer(1).table(0)));
    assert!(sink.iter().all(|&byte| byte == BLANK));
    Ok(())
}

fn later_posts_are_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let shared = me.window(ep, Place::Endpoint, &[0u64], Access::READ_WRITE)?;
    let private = me.window(ep, Place::Heap, &[0u64], Access::READ_WRITE)?;
    let key = me.exchange(ep, shared.local.key()?)?[1];
    if me.rank() == 1 {
        return me.die(ep);
    }
    notice(me, ep);
    let queue = ep.queue(1)?;
    for remote in [shared.of(1), private.of(1)] {
        gone(me, ep.post(Put::new(Value(1), remote).on_remote(queue)));
        gone(me, ep.get(&mut [0], remote));
        gone(me, ep.fetch_add(remote, 1));
    }
    gone(me, ep.put(Value(1u8), me.peer(1).table(0)));
    gone(me, ep.attach::<u64>(key, limit()));
    assert_eq!(ep.fetch_add(shared.of(0), 1)?, 0);
    assert_quiet(ep, queue)
}

fn a_stream_of_keyed_operations_ends<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let len = large_size(ep);
    let shared = me.window(ep, Place::Endpoint, &vec![0u8; len], Access::READ_WRITE)?;
    let private = me.window(ep, Place::Heap, &vec![0u8; len], Access::READ_WRITE)?;
    if me.rank() == 1 {
        ep.wait(private.local.until(len - 1, |byte| byte == 1), limit())?;
        return me.die(ep);
    }
    let (local, ended, mut posted) = (lend(ep, Place::Endpoint, &vec![1u8; len])?, ep.counter()?, 0u64);
    let sink = lend(ep, Place::Heap, &vec![0u8; len])?;
    let refusal = loop {
        let remote = [&shared, &private][posted as usize % 2].of(1);
        let accepted = match posted / 2 % 2 {
            0 => ep.post(Put::new(&local, remote).on_remote(ended)),
            _ => ep.post(Get::new(&sink, remote).on_remote(ended)),
        };
        if accepted.is_err() {
            break accepted;
        }
        posted += 1;
        ep.progress();
        settled(ep, ended, posted.saturating_sub(4))?;
    };
    gone(me, refusal);
    ep.flush(limit())?;
    let Count { success, failure } = ep.count(ended)?;
    assert_eq!(success + failure, posted, "each accepted operation ends once");
    Ok(())
}

fn a_post_that_waits_for_room_ends<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    meet(me, ep)?;
    if me.rank() == 1 {
        return die_when_told(me, ep);
    }
    let put = Put::new(Value([0u8; 64]), me.peer(1).table(0));
    kill(me, ep, |ep| {
        while !matches!(ep.try_post(put)?, Posting::Retry(_)) {}
        Ok(())
    })?;
    gone(me, std::iter::repeat(put).try_for_each(|put| ep.post(put)));
    gone(me, ep.flush(limit()));
    Ok(())
}

fn a_rank_that_was_never_contacted<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 1 {
        return me.die(ep);
    }
    me.barrier(&mut Idle)?;
    gone(me, ep.put(Value(1u8), me.peer(1).table(0)).and_then(|()| ep.flush(limit())));
    Ok(())
}

fn waits_from_the_rank_fail<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 1 {
        // The wait is asleep by then, and nothing but the wait has made contact.
        linger(ep, 2 * moment())?;
        return me.die(ep);
    }
    let (queue, counter, flag) = (ep.queue(1)?, ep.counter()?, Lent::new(vec![0u64]));
    gone(me, ep.wait(queue.from(me.peer(1)), limit()));
    gone(me, ep.wait(counter.reaches(1).from(me.peer(1)), limit()));
    gone(me, ep.wait(flag.until(0, |flag| flag != 0).from(me.peer(1)), limit()));
    fails(ep.wait(queue, moment()), ErrorKind::TimedOut);
    assert_eq!(ep.wait(counter.reaches(0).from(me.peer(1)), limit())?, count(0, 0));
    Ok(())
}

/// The victim sends `messages` words to table 0, and dies once they have all arrived.
fn send_and_die<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, messages: u64) -> Outcome {
    for index in 0..messages {
        ep.post(Put::new(Value(index), me.peer(0).table(0).bits(1)).header(index))?;
    }
    ep.flush(limit())?;
    me.die(ep)
}

fn what_it_sent_is_delivered_first<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, queue, dead) = (ep.table(Table::at(0))?, ep.queue(32)?, me.peer(1));
    let (memory, access) = (Lent::new(vec![0u64; 20]), Access::WRITE.notify(queue));
    ep.append(table, Match::bits(1).from(dead), &memory, EntryOptions::new(access).local_offset(0))?;
    me.barrier(ep)?;
    if me.rank() == 1 {
        return send_and_die(me, ep, 20);
    }
    notice(me, ep);
    for index in 0..20 {
        assert_eq!(ep.wait(queue.from(dead), limit())?.header, index);
    }
    assert!(memory.to_vec().into_iter().eq(0..20));
    assert_eq!(event(ep, queue)?.kind, EventKind::Abandoned);
    gone(me, ep.wait(queue.from(dead), limit()));
    Ok(())
}

fn entries_that_wait_for_it_fail<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let table = ep.table(Table::at(0))?;
    if me.rank() == 2 {
        me.barrier(ep)?;
        return me.die(ep);
    }
    let (queue, counter, only_it) = (ep.queue(4)?, ep.counter()?, Match::ANY.from(me.peer(2)));
    let (lent, access) = (Lent::new(vec![0u8]), Access::WRITE.notify(queue.token(4)).notify(counter));
    let entry = ep.append(table, only_it, &lent, access)?;
    let receive = ep.append_once(table, only_it, vec![7u8])?;
    let from_anyone = ep.append_once(table, Match::bits(5), vec![0u8])?;
    me.barrier(ep)?;
    assert_eq!(refused(ep.wait(receive, limit()), ErrorKind::PeerGone).into_memory()?, [7]);
    let Event { kind, failure, peer, token, .. } = event(ep, queue)?;
    assert_eq!((kind, failure), (EventKind::Abandoned, Some(ErrorKind::PeerGone)));
    assert_eq!((peer, token, ep.count(counter)?), (me.peer(2), 4, count(0, 1)));
    fails(ep.unlink(entry), ErrorKind::Stale);
    lent.into_inner()?;
    ep.put(&[3u8], me.peer(1 - me.rank()).table(0).bits(5))?;
    assert_eq!(ep.wait(from_anyone, limit())?.0, [3]);
    Ok(())
}

fn its_unexpected_messages_can_be_claimed<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (table, dead) = (ep.table(Table::at(0))?, me.peer(1));
    let overflow = EntryOptions::new(Access::WRITE).overflow().local_offset(0);
    ep.append(table, Match::ANY, Lent::new(vec![0u64; 8]), overflow)?;
    me.barrier(ep)?;
    if me.rank() == 1 {
        return send_and_die(me, ep, 3);
    }
    notice(me, ep);
    let receive = |ep: &mut Endpoint<B>| -> Result<Vec<u64>> {
        let receive = ep.append_once(table, Match::bits(1).from(dead), vec![9])?;
        Ok(ep.wait(receive, limit())?.0)
    };
    for index in 0..3 {
        fails(ep.release_peer(dead), ErrorKind::InUse);
        assert_eq!(receive(ep)?, [index]);
    }
    gone(me, receive(ep));
    Ok(ep.release_peer(dead)?)
}

fn a_half_sent_message_is_whole_or_failed<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (table, data) = (meet(me, ep)?, pattern(1, 8 * large_size(ep)));
    let memory = Guarded::new(ep, Place::Heap, data.len())?;
    let receive = ep.append_once(table, Match::bits(1).from(me.peer(1)), memory.slice())?;
    me.barrier(ep)?;
    if me.rank() == 1 {
        ep.put(Lent::new(data), me.peer(0).table(0).bits(1))?;
        (0..20).for_each(|_| _ = ep.progress());
        return me.die(ep);
    }
    match ep.wait(receive, limit()) {
        Ok((_, hit)) => {
            assert_eq!(hit.bytes, data.len());
            memory.check(&data);
        }
        failed => drop(refused(failed, ErrorKind::PeerGone).into_memory()?),
    }
    memory.clear();
    linger(ep, moment())?;
    memory.check(&[]);
    Ok(())
}

fn its_leases_end<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let shared = me.window(ep, Place::Endpoint, &[1u8], Access::READ_WRITE)?;
    let private = me.window(ep, Place::Heap, &[2u8], Access::READ_WRITE)?;
    if me.rank() == 2 {
        let _mapping = ep.map(shared.of(0), limit())?;
        return die_when_told(me, ep);
    }
    if me.rank() == 0 {
        kill(me, ep, |_| Ok(()))?;
    }
    assert_eq!(ep.reclaim(shared.local, limit())?.to_vec(), [1]);
    assert_eq!(ep.reclaim(private.local, limit())?.to_vec(), [2]);
    Ok(())
}

fn a_writer_dies_and_reclaim_still_holds<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let data = pattern(1, large_size(ep));
    let mut windows = Vec::new();
    for place in PLACES {
        windows.push(me.window(ep, place, &vec![BLANK; data.len()], Access::WRITE)?);
    }
    if me.rank() == 1 {
        let source = Lent::new(data);
        windows.iter().cycle().take(6).try_for_each(|window| ep.put(&source, window.of(0)))?;
        (0..20).for_each(|_| _ = ep.progress());
        me.tell(0, ())?;
        return me.die(ep);
    }
    me.hear::<()>(ep, 1)?;
    for window in windows {
        let memory = ep.reclaim(window.local, limit())?;
        memory.write(0, &vec![WIPED; data.len()])?;
        linger(ep, moment())?;
        assert_bytes(&memory.to_vec(), &vec![WIPED; data.len()]);
    }
    Ok(())
}

fn a_mapping_outlives_its_owner<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[6u8; 9000], Access::READ)?;
    let mapping = ep.map(window.of(1), limit())?;
    me.barrier(ep)?;
    if me.rank() == 1 {
        return me.die(ep);
    }
    notice(me, ep);
    gone(me, ep.map(window.of(1), limit()));
    if let Some(mapping) = mapping {
        // SAFETY: the mapping lives, and nobody is left to write to it.
        assert_bytes(unsafe { &*mapping.as_ptr() }, &[6; 9000]);
        ep.unmap(mapping)?;
    }
    Ok(())
}

fn triggers_on_it_fail_and_count<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u8], Access::WRITE)?;
    if me.rank() == 1 {
        return die_when_told(me, ep);
    }
    let (go, ended, chained) = (ep.counter()?, ep.counter()?, ep.counter()?);
    let matched = Put::new(Value(1u8), me.peer(1).table(0)).on_remote(ended);
    kill(me, ep, |ep| {
        ep.when(go.reaches(1), Put::new(Value(1), window.of(1)).on_remote(ended))?;
        ep.when(go.reaches(1), matched)?;
        Ok(ep.when(ended.reaches(2), chained.add(1))?)
    })?;
    notice(me, ep);
    gone(me, ep.when(go.reaches(1), matched));
    ep.post(go.add(1))?;
    ep.wait(chained.reaches(1), limit())?;
    assert_eq!(ep.count(ended)?, count(0, 2));
    Ok(())
}

fn its_end_is_reported_once<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, queue) = (meet(me, ep)?, ep.queue(4)?);
    ep.watch_peers(queue)?;
    me.barrier(ep)?;
    if me.rank() == 2 {
        return me.die(ep);
    }
    let left = event(ep, queue)?;
    assert_eq!((left.kind, left.peer), (EventKind::Left, me.peer(2)));
    gone(me, ep.check_peer(me.peer(2)));
    carry_on(me, ep, table)?;
    assert_quiet(ep, queue)
}
