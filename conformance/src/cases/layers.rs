//! Middleware that is hooked to a queue.

use crate::prelude::*;

cases! {
    layer_gets_every_event_in_order: 2, "LAY-1";
    layer_gets_failed_events: 2, "LAY-1";
    layer_answers_during_any_wait: 2, "LAY-1";
    layers_drive_each_other: 2, "LAY-1 LAY-2";
    hooked_queues_never_block_a_flood: 3, "LAY-1 BKP-2 BKP-5";
    held_layer_gets_its_events_afterwards: 2, "LAY-2";
    queue_has_one_layer_until_unhooked: 2, "LAY-3";
}

fn layer_gets_every_event_in_order<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, handled) = (Ring::open(me, ep)?, ep.counter()?);
    ring.spill(ep, 0)?;
    ring.land(ep, &[0; 200])?;
    // Claims have a known order, and these are queued before the hook.
    ring.append(ep, Match::ANY, 0, writable())?;
    let hook = ep.hook(ring.inbox, Watcher::counting(handled))?;
    ep.wait(handled.reaches(200), limit())?;
    let layer = ep.unhook(hook)?;
    assert!(layer.seen.iter().map(|hit| hit.header).eq(0..200) && layer.rounds > 0);
    Ok(())
}

fn layer_gets_failed_events<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, handled) = (Ring::open(me, ep)?, ep.counter()?);
    let hook = ep.hook(ring.acks, Watcher::counting(handled))?;
    ep.post(Put::new(b"lost", ring.to).on_remote(ring.acks.token(7)))?;
    ep.wait(handled.reaches(1), limit())?;
    let seen = ep.with_layer(hook, |layer, _| layer.seen.clone())?;
    assert_eq!((seen.len(), seen[0].token, seen[0].failure), (1, 7, Some(ErrorKind::NoMatch)));
    Ok(())
}

fn layer_answers_during_any_wait<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::bits(0), 0, writable())?;
    let square = |ep: &mut Endpoint<B>, call: Event| {
        ep.put(Value(call.header.pow(2)), call.peer.table(TABLE).bits(1))
    };
    ep.hook(ring.inbox, Watcher::new(square))?;
    // One rank calls while the other waits at a barrier, and then both call at once.
    for callers in [[true, false], [false, true], [true, true]] {
        me.barrier(ep)?;
        for number in (0..30).filter(|_| callers[me.rank()]) {
            let answer = ep.append_once(ring.table, Match::bits(1), vec![0u64])?;
            ep.post(Put::new(b"", ring.to).header(number))?;
            assert_eq!(ep.wait(answer, limit())?.0, [number * number]);
        }
    }
    me.barrier(ep)?;
    Ok(ep.flush(limit())?)
}

fn layers_drive_each_other<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, acked, handled) = (Ring::open(me, ep)?, ep.counter()?, ep.counter()?);
    let (Words { local, routes: [to, _] }, acks) = (Words::open(me, ep, ring.far, 1)?, ring.acks);
    ring.append(ep, Match::ANY, 0, writable())?;
    ep.hook(acks, Watcher::counting(acked))?;
    let mut posted = 0;
    // The upper layer waits for the lower one, with more of its own events queued.
    let upper = Watcher::new(move |ep, _| {
        assert_eq!(ep.count(handled)?.success, posted, "the layer was re-entered");
        posted += 1;
        ep.post(Atomic::new(AtomicOp::Sum, Value(1u64), to).on_remote(acks))?;
        ep.wait(acked.reaches(posted), limit())?;
        ep.post(handled.add(1))
    });
    ep.hook(ring.inbox, upper)?;
    me.barrier(ep)?;
    (0..20).try_for_each(|_| ep.put(b"", ring.to))?;
    ep.wait(handled.reaches(20), limit())?;
    me.barrier(ep)?;
    assert_eq!(local.load(0)?, 20);
    Ok(())
}

fn hooked_queues_never_block_a_flood<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, handled) = (Ring { inbox: ep.queue(1)?, acks: ep.queue(2)?, ..Ring::open(me, ep)? }, ep.counter()?);
    ring.append(ep, Match::ANY, 8, writable())?;
    let hooks = [ep.hook(ring.inbox, Watcher::counting(handled))?, ep.hook(ring.acks, Watcher::counting(handled))?];
    me.barrier(ep)?;
    for index in 0..600 {
        let put = Put::new(b"flood", me.peer(index as usize % 3).table(TABLE));
        ep.post(put.header(index / 3 * 3 + me.rank() as u64).on_remote(ring.acks.token(index)))?;
    }
    ep.wait(handled.reaches(1200), limit())?;
    for hook in hooks {
        // Each event has its number in one of the two fields.
        let mut numbers: Vec<_> = ep.unhook(hook)?.seen.iter().map(|it| it.token + it.header).collect();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..600));
    }
    Ok(())
}

fn held_layer_gets_its_events_afterwards<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, handled) = (Ring::open(me, ep)?, ep.counter()?);
    ring.append(ep, Match::ANY, 8, writable())?;
    let hook = ep.hook(ring.inbox, Watcher::counting(handled))?;
    ep.with_layer(hook, |layer, ep| -> Outcome {
        ring.land(ep, &[0; 3])?;
        fails(ep.with_layer(hook, |_, _| ()), ErrorKind::Stale);
        assert_eq!((layer.seen.len(), ep.count(handled)?), (0, count(0, 0)));
        Ok(())
    })??;
    assert_eq!(ep.wait(handled.reaches(3), limit())?, count(3, 0));
    Ok(())
}

fn queue_has_one_layer_until_unhooked<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, handled) = (Ring::open(me, ep)?, ep.counter()?);
    let slot = ring.append(ep, Match::ANY, 8, writable())?;
    let hook = ep.hook(ring.inbox, Watcher::counting(handled))?;
    let second = refused(ep.hook(ring.inbox, Watcher::counting(handled)).map(drop), ErrorKind::InUse);
    ring.land(ep, &[0])?;
    ep.wait(handled.reaches(1), limit())?;
    assert_eq!(ep.unhook(hook)?.seen.len(), 1);
    fails(ep.unhook(hook).map(drop), ErrorKind::Stale);
    ring.land(ep, &[0])?;
    ring.assert_takers(ep, &[slot.entry])?;
    ep.hook(ring.inbox, second)?;
    ring.land(ep, &[0])?;
    assert_eq!(ep.wait(handled.reaches(2), limit())?, count(2, 0));
    Ok(())
}
