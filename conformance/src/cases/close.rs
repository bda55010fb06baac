//! Closing and dropping an endpoint.

use crate::prelude::*;

cases! {
    send_and_close_before_the_receiver_polls: 2, "CLOSE-1";
    send_and_drop_before_the_receiver_polls: 2, "CLOSE-1 CLOSE-4";
    close_completes_keyed_operations: 2, "CLOSE-1";
    all_ranks_close_with_traffic_between_them: 4, "CLOSE-1";
    close_reports_an_unseen_failure: 2, "CLOSE-1";
    close_cancels_triggers: 2, "CLOSE-1";
    a_full_queue_does_not_hold_close_up: 2, "CLOSE-1";
    a_closed_peer_is_gone: 2, "CLOSE-2";
    memory_is_the_callers_after_close: 2, "CLOSE-2";
    close_races_with_a_writer: 2, "CLOSE-2";
    close_gives_leases_back: 2, "CLOSE-2";
    close_past_its_deadline_reports_and_leaks: 2, "CLOSE-3";
    drop_is_bounded: 2, "CLOSE-4";
    close_does_not_wait_for_a_dead_peer: 2, "CLOSE-1 FAIL-2";
    endpoints_leave_no_descriptors_behind: 1, "CLOSE-2";
}

/// Rank 0 sends a message of each protocol from an endpoint that it then ends at once.
fn send_and_end<B: Backend>(me: &Rank<B>, end: fn(Endpoint<B>) -> Result<()>) -> Outcome {
    for len in few_sizes(&mut me.open()?) {
        context(format!("{len} bytes"));
        let (mut ep, data) = (me.open()?, pattern(1, len));
        let table = ep.table(Table::at(0))?;
        let receive = ep.append_once(table, Match::ANY, vec![BLANK; len])?;
        let peers = me.connect_all(&mut ep)?;
        if me.rank() == 0 {
            ep.put(Lent::new(data), peers[1].table(0))?;
            end(ep)?;
        } else {
            std::thread::sleep(moment());
            assert_bytes(&ep.wait(receive, limit())?.0, &data);
            ep.close(limit())?;
        }
    }
    Ok(())
}

fn send_and_close_before_the_receiver_polls<B: Backend>(
    me: &Rank<B>,
    _: &mut Endpoint<B>,
) -> Outcome {
    send_and_end(me, |ep| ep.close(limit()))
}

fn send_and_drop_before_the_receiver_polls<B: Backend>(
    me: &Rank<B>,
    _: &mut Endpoint<B>,
) -> Outcome {
    send_and_end(me, |_dropped| Ok(()))
}

fn close_completes_keyed_operations<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let len = large_size(ep);
    let (old, new) = (pattern(1, len), pattern(2, len));
    let window = me.window(ep, Place::Heap, &old.repeat(2), Access::READ_WRITE)?;
    if me.rank() == 1 {
        me.barrier(ep)?;
        assert_bytes(&window.local.to_vec(), &[old, new].concat());
        return Ok(());
    }
    ep.put(Lent::new(new), window.of(1).at(len))?;
    let get = ep.start(Get::new(vec![BLANK; len], window.of(1)))?;
    me.take(ep)?.close(limit())?;
    assert_bytes(&get.into_memory()?, &old);
    me.barrier(ep)
}

fn all_ranks_close_with_traffic_between_them<B: Backend>(
    me: &Rank<B>,
    _: &mut Endpoint<B>,
) -> Outcome {
    for _ in 0..5 {
        let mut ep = me.open()?;
        let (peers, data) = (me.connect_all(&mut ep)?, pattern(1, large_size(&mut ep)));
        let (arrived, blank) = (ep.counter()?, vec![BLANK; data.len() * me.size()]);
        let window = me.window(&mut ep, Place::Heap, &blank, Access::WRITE.notify(arrived))?;
        let source = Lent::new(data.clone());
        for rank in 0..peers.len() {
            ep.post(Put::new(&source, window.of(rank).at(me.rank() * data.len())).imm(0))?;
        }
        // A rank leaves when it has its data, though its acknowledgements may not have left.
        ep.wait(arrived.reaches(me.size() as u64), limit())?;
        ep.close(limit())?;
        assert_bytes(&window.local.to_vec(), &data.repeat(me.size()));
    }
    Ok(())
}

fn close_reports_an_unseen_failure<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 0 {
        ep.put(Value(1u8), me.peer(1).table(7))?;
        assert_eq!(fails(me.take(ep)?.close(limit()), ErrorKind::NoMatch).peer(), Some(me.peer(1)));
    }
    Ok(())
}

fn close_cancels_triggers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u8], Access::WRITE)?;
    if me.rank() == 0 {
        let (source, never) = (Lent::new(vec![1]), ep.counter()?);
        ep.when(never.reaches(1), Put::new(&source, window.of(1)))?;
        me.take(ep)?.close(limit())?;
        assert_eq!(source.into_inner()?, [1]);
    }
    me.barrier(ep)?;
    assert_eq!(window.local.load(0)?, 0);
    Ok(())
}

fn a_full_queue_does_not_hold_close_up<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(1)?);
    ep.append(table, Match::ANY, Lent::new(vec![0u8]), Access::WRITE.notify(queue))?;
    me.barrier(ep)?;
    (0..5).try_for_each(|_| ep.put(Value(1u8), me.peer(me.next()).table(0)))?;
    ep.wait_until(limit(), |ep| Ok((ep.queued(queue)? == 1).then_some(())))?;
    me.barrier(ep)?;
    // The peer may leave before it has taken them all, but neither side waits for a drain.
    if let closed @ Err(_) = me.take(ep)?.close(limit()) {
        fails(closed, ErrorKind::PeerGone);
    }
    Ok(())
}

fn a_closed_peer_is_gone<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u8], Access::WRITE)?;
    if me.rank() == 1 {
        return Ok(me.take(ep)?.close(limit())?);
    }
    let (table, closed) = (ep.table(Table::at(0))?, me.peer(1));
    let receive = ep.append_once(table, Match::ANY.from(closed), vec![0u8]).map_err(Error::from);
    let received = receive.and_then(|receive| Ok(ep.wait(receive, limit())?));
    assert_eq!(fails(received, ErrorKind::PeerGone).peer(), Some(closed));
    fails(ep.put(&[1], window.of(1)), ErrorKind::PeerGone);
    fails(ep.put(&[1u8], closed.table(0)), ErrorKind::PeerGone);
    Ok(())
}

fn memory_is_the_callers_after_close<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, region) = (ep.table(Table::at(0))?, ep.expose(vec![1u8], Access::WRITE)?);
    let in_entry = Lent::new(vec![2u8]);
    ep.append(table, Match::ANY, &in_entry, Access::WRITE)?;
    let receive = ep.append_once(table, Match::ANY, vec![3u8])?;
    me.share(ep, &region)?;
    me.take(ep)?.close(limit())?;
    let all = [region.into_inner()?, in_entry.into_inner()?, receive.into_memory()?];
    assert_eq!(all, [[1], [2], [3]]);
    Ok(())
}

fn close_races_with_a_writer<B: Backend>(me: &Rank<B>, own: &mut Endpoint<B>) -> Outcome {
    let data = pattern(1, large_size(own));
    for (place, is_keyed) in PLACES.into_iter().flat_map(|place| [(place, true), (place, false)]) {
        context(format!("{place:?}, keyed: {is_keyed}"));
        let mut ep = me.open()?;
        let (target, table) = (me.connect_all(&mut ep)?[0], ep.table(Table::at(0))?);
        let memory = Guarded::new(&mut ep, place, data.len())?;
        ep.append(table, Match::ANY, memory.slice(), Access::WRITE)?;
        let window = me.window_over(&mut ep, memory.slice(), Access::WRITE)?;
        if me.rank() == 0 {
            ep.wait(memory.until(data.len() - 1, |byte| byte != BLANK), limit())?;
            ep.close(limit())?;
            memory.clear();
            me.barrier(own)?;
            memory.check(&[]);
            continue;
        }
        let error = loop {
            let put = if is_keyed { ep.put(&data, window.of(0)) } else { ep.put(&data, target.table(0)) };
            if let Err(error) = put.and_then(|()| ep.flush(limit())) {
                break error;
            }
        };
        assert!(matches!(error.kind(), ErrorKind::Revoked | ErrorKind::PeerGone), "{error:?}");
        me.barrier(&mut ep)?;
        ep.close(limit())?;
    }
    Ok(())
}

fn close_gives_leases_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[4u8], Access::READ)?;
    if me.rank() == 1 {
        let _mapping = ep.map(window.of(0), limit())?;
        me.take(ep)?.close(limit())?;
    }
    me.barrier(ep)?;
    if me.rank() == 0 {
        assert_eq!(ep.reclaim(window.local, limit())?.to_vec(), [4]);
    }
    me.barrier(&mut Idle)
}

/// Rank 0 ends its endpoint with a get pending on rank 1, which makes no call until that is over.
fn end_with_a_get_pending<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    end: impl FnOnce(Endpoint<B>),
) -> Outcome {
    let (table, len) = (ep.table(Table::at(0))?, large_size(ep));
    ep.append(table, Match::ANY, Lent::new(pattern(1, len)), Access::READ)?;
    me.barrier(ep)?;
    ep.get(&mut [0u8], me.peer(me.next()).table(0))?;
    me.barrier(ep)?;
    me.barrier(&mut Idle)?;
    if me.rank() == 0 {
        let get = ep.start(Get::new(vec![BLANK; len], me.peer(1).table(0)))?;
        end(me.take(ep)?);
        fails(get.into_memory(), ErrorKind::InUse);
    }
    let squatter = vec![WIPED; len];
    me.barrier(&mut Idle)?;
    linger(ep, moment())?;
    me.barrier(ep)?;
    assert_bytes(&squatter, &vec![WIPED; len]);
    Ok(())
}

fn close_past_its_deadline_reports_and_leaks<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    end_with_a_get_pending(me, ep, |ep| {
        let error = fails(ep.close(moment()), ErrorKind::TimedOut);
        assert!(error.to_string().contains("1 peer"), "{error}");
    })
}

fn drop_is_bounded<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    end_with_a_get_pending(me, ep, |ep| {
        let started = Instant::now();
        drop(ep);
        assert!(started.elapsed() < limit(), "the drop took {:?}", started.elapsed());
    })
}

fn close_does_not_wait_for_a_dead_peer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Heap, &[5u8], Access::WRITE)?;
    me.barrier(&mut Idle)?;
    if me.rank() == 1 {
        me.hear::<()>(&mut Idle, 0)?;
        return me.die(ep);
    }
    ep.put(Value(1u8), me.peer(1).table(0))?;
    me.tell(1, ())?;
    assert_eq!(fails(me.take(ep)?.close(limit()), ErrorKind::PeerGone).peer(), Some(me.peer(1)));
    assert_eq!(window.local.into_inner()?.to_vec(), [5]);
    Ok(())
}

fn endpoints_leave_no_descriptors_behind<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    let mut counts = Vec::new();
    for _ in 0..2 {
        for _ in 0..20 {
            let mut ep = me.open()?;
            me.connect_all(&mut ep)?;
            let window = me.window(&mut ep, Place::Endpoint, &[0u64], Access::READ_WRITE)?;
            assert_eq!(ep.fetch_add(window.of(0), 1)?, 0);
            ep.close(limit())?;
        }
        counts.push(std::fs::read_dir("/proc/self/fd")?.count());
    }
    assert!(counts[1] <= counts[0], "open descriptors went from {} to {}", counts[0], counts[1]);
    Ok(())
}
