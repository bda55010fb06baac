//! Endpoints on several threads, the shared handle, and its progress thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc;

use crate::prelude::*;

cases! {
    endpoint_moves_with_work_pending: 2, "THR-1";
    endpoint_for_each_thread: 2, "THR-1";
    threads_share_a_handle_for_every_size: 2, "THR-2";
    each_event_goes_to_one_thread: 2, "THR-2 BKP-2";
    sleepers_are_woken_by_another_thread: 1, "THR-2";
    arming_races_with_another_threads_updates: 1, "THR-2 TRG-1", seconds(60);
    only_the_last_handle_gives_the_endpoint_back: 1, "THR-2 THR-3";
    progress_thread_matches_and_serves: 2, "THR-3";
    progress_thread_fires_triggers: 3, "THR-3";
    progress_thread_runs_layers_and_sleeps: 2, "THR-3 LAY-1";
    dropped_progress_thread_has_stopped: 1, "THR-3";
}

/// Runs `body` on a thread for each input, and returns their results in order.
fn on_threads<I: Send, R: Send>(
    inputs: impl IntoIterator<Item = I>,
    body: impl Fn(usize, I) -> Outcome<R> + Sync,
) -> Outcome<Vec<R>> {
    std::thread::scope(|scope| {
        let body = &body;
        let spawn = |(index, input)| scope.spawn(move || body(index, input));
        let threads: Vec<_> = inputs.into_iter().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("the thread did not panic")).collect()
    })
}

/// Runs `body` with the rank's endpoint in a shared handle, after all ranks have come this far.
fn sharing<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    body: impl FnOnce(&mut Shared<B>) -> Outcome,
) -> Outcome {
    let mut shared = me.take(ep)?.into_shared()?;
    me.barrier(&mut shared)?;
    body(&mut shared)?;
    *ep = shared.into_exclusive()?;
    Ok(())
}

fn clones<B: Backend>(shared: &Shared<B>, count: usize) -> Vec<Shared<B>> {
    vec![shared.clone(); count]
}

fn endpoint_moves_with_work_pending<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for len in few_sizes(ep) {
        let receive = ep.append_once(ring.table, Match::ANY, vec![0u8; len])?;
        me.barrier(ep)?;
        let request = ep.start(Put::new(ring.outgoing(len), ring.to))?;
        let moved = on_threads([(me.take(ep)?, request, receive)], |_, (mut ep, request, receive)| {
            assert_eq!(ep.wait(request, limit())?.1.bytes, len);
            assert_bytes(&ep.wait(receive, limit())?.0, &ring.incoming(len));
            Ok(ep)
        });
        *ep = moved?.remove(0);
    }
    Ok(())
}

fn endpoint_for_each_thread<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    let (word, mut lanes) = (Lent::new(vec![0u64]), Vec::new());
    for _ in 0..3 {
        let mut ep = me.open()?;
        let (peers, table) = (me.connect_all(&mut ep)?, ep.table(Table::at(TABLE))?);
        ep.append(table, Match::ANY, &word, Access::READ_WRITE)?;
        lanes.push((ep, peers[me.next()].table(TABLE)));
    }
    me.barrier(&mut Idle)?;
    let (working, stop) = (AtomicU64::new(3), AtomicBool::new(false));
    let fetched = on_threads(lanes, |_, (mut ep, to)| {
        let mut fetched = vec![0u64; 300];
        for old in fetched.chunks_mut(1) {
            ep.post(Fetch::new(AtomicOp::Sum, Value(1u64), old, to))?;
        }
        // Every endpoint serves its peer until all the threads of both ranks are done.
        if working.fetch_sub(1, Ordering::AcqRel) == 1 {
            me.barrier(&mut ep)?;
            stop.store(true, Ordering::Release);
        }
        while !stop.load(Ordering::Acquire) {
            linger(&mut ep, Duration::from_millis(1))?;
        }
        ep.close(limit())?;
        Ok(fetched)
    });
    let mut fetched = fetched?.concat();
    fetched.sort_unstable();
    assert!(fetched.into_iter().eq(0..900) && word.load(0)? == 900);
    Ok(())
}

fn threads_share_a_handle_for_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, few_sizes(ep).repeat(2));
    ring.spill(ep, lengths.iter().map(|len| 3 * (len + 2)).sum())?;
    sharing(me, ep, |shared| {
        on_threads(clones(shared, 3), |lane, mut shared| {
            for len in lengths.iter().map(|len| len + lane) {
                let receive = shared.append_once(ring.table, Match::bits(lane as u64), vec![0u8; len])?;
                shared.put(&ring.outgoing(len), ring.to.bits(lane as u64))?;
                assert_bytes(&shared.wait(receive, limit())?.0, &ring.incoming(len));
            }
            Ok(shared.flush(limit())?)
        })
        .map(drop)
    })
}

fn each_event_goes_to_one_thread<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (words, tiny) = (Words::open(me, ep, Place::Heap, 1)?, ep.queue(4)?);
    sharing(me, ep, |shared| {
        // Two threads post, and so wait for the slots that two others free.
        let tokens = on_threads(clones(shared, 4), |lane, mut shared| {
            if lane >= 2 {
                return (0..400).map(|_| Ok(shared.wait(tiny, limit())?.token)).collect();
            }
            for token in (lane as u64..800).step_by(2) {
                shared.post(Put::new(Value(token), words.routes[lane]).on_remote(tiny.token(token)))?;
            }
            Ok(Vec::new())
        });
        let mut tokens = tokens?.concat();
        tokens.sort_unstable();
        assert!(tokens.into_iter().eq(0..800));
        Ok(())
    })
}

fn sleepers_are_woken_by_another_thread<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let turn = ep.counter()?;
    sharing(me, ep, |shared| {
        let waits = on_threads(clones(shared, 3), |lane, mut shared| {
            let mut best = Duration::MAX;
            for step in (lane as u64..18).step_by(3) {
                let started = Instant::now();
                assert_eq!(shared.wait(turn.reaches(step), limit())?, count(step, 0));
                best = if step < 3 { best } else { best.min(started.elapsed()) };
                // Long enough for the other two to fall asleep.
                std::thread::sleep(moment() / 10);
                shared.post(turn.add(1))?;
            }
            Ok(best)
        })?;
        assert!(waits.iter().all(|&best| best < 5 * moment()), "the shortest waits were {waits:?}");
        Ok(())
    })
}

fn arming_races_with_another_threads_updates<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    const TIMES: u64 = 100_000;
    let (raised, fired) = (ep.counter()?, ep.counter()?);
    let places = [AtomicU64::new(0), AtomicU64::new(0)];
    sharing(me, ep, |shared| {
        on_threads(clones(shared, 2), |lane, mut shared| {
            for index in 1..=TIMES {
                // Neither thread gets far ahead of the other.
                while index > places[1 - lane].load(Ordering::Relaxed) + 500 {
                    std::thread::sleep(Duration::from_micros(20));
                }
                match lane {
                    0 => shared.post(raised.add(1))?,
                    _ => shared.when(raised.reaches(index), fired.add(dice(index as usize)))?,
                }
                places[lane].store(index, Ordering::Relaxed);
            }
            Ok(())
        })?;
        let total = (1..=TIMES as usize).map(dice).sum();
        assert_eq!(shared.wait(fired.reaches(total), limit())?, count(total, 0));
        assert_eq!(shared.cancel_triggers(raised)?, 0);
        Ok(())
    })
}

fn only_the_last_handle_gives_the_endpoint_back<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let counter = ep.counter()?;
    let shared = me.take(ep)?.into_shared()?;
    let mut other = shared.clone();
    let shared = refused(shared.into_exclusive(), ErrorKind::InUse);
    other.post(counter.add(2))?;
    let progress = other.spawn_progress()?;
    drop(other);
    let shared = refused(shared.into_exclusive(), ErrorKind::InUse);
    drop(progress);
    *ep = shared.into_exclusive()?;
    assert_eq!(ep.count(counter)?, count(2, 0));
    Ok(())
}

/// Rank 0 runs `body`, while the others make no call and leave everything to a progress thread.
fn served_in_the_background<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    body: impl FnOnce(&mut Shared<B>) -> Outcome,
) -> Outcome {
    sharing(me, ep, |shared| {
        let _progress = shared.spawn_progress()?;
        me.barrier(&mut Idle)?;
        if me.rank() == 0 {
            body(shared)?;
        }
        me.barrier(&mut Idle)
    })
}

fn progress_thread_matches_and_serves<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, room, lengths) = (Ring::open(me, ep)?, large_size(ep), few_sizes(ep));
    ring.append(ep, Match::ANY, room, unrestricted())?;
    served_in_the_background(me, ep, |shared| {
        for len in lengths {
            let mut sink = vec![0; len];
            shared.put(&ring.outgoing(len), ring.to)?;
            shared.flush(limit())?;
            shared.get(&mut sink, ring.to)?;
            assert_bytes(&sink, &ring.outgoing(len));
        }
        Ok(())
    })
}

fn progress_thread_fires_triggers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, arrived, len) = (Ring::open(me, ep)?, ep.counter()?, large_size(ep));
    let slot = ring.append(ep, Match::ANY, len, Access::WRITE.notify(arrived).into())?;
    if me.rank() != 0 {
        ep.when(arrived.reaches(1), Put::new(slot.slice(), ring.to))?;
    }
    served_in_the_background(me, ep, |shared| {
        shared.put(&ring.outgoing(len), ring.to)?;
        assert_eq!(shared.wait(ring.inbox, limit())?.peer, ring.previous);
        slot.check(&ring.outgoing(len));
        Ok(())
    })
}

fn progress_thread_runs_layers_and_sleeps<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::bits(0), 0, writable())?;
    // The layer runs on the progress thread, and so can read that thread's clock.
    let tell_time = |ep: &mut Endpoint<B>, call: Event| {
        ep.put(Value(thread_time().as_secs_f64()), call.peer.table(TABLE).bits(1))
    };
    ep.hook(ring.inbox, Watcher::new(tell_time))?;
    served_in_the_background(me, ep, |shared| {
        let mut ask = || -> Outcome<f64> {
            let answer = shared.append_once(ring.table, Match::bits(1), vec![0f64])?;
            shared.put(b"", ring.to)?;
            Ok(shared.wait(answer, limit())?.0[0])
        };
        let (before, started) = (ask()?, Instant::now());
        std::thread::sleep(5 * moment());
        let (used, passed) = (ask()? - before, started.elapsed().as_secs_f64());
        assert!(used < passed / 2.0, "it computed for {used} s of {passed} s");
        Ok(())
    })
}

fn dropped_progress_thread_has_stopped<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, (report, reports)) = (Ring::open(me, ep)?, mpsc::channel());
    let tell = move |_: &mut Endpoint<B>, _| {
        report.send(std::thread::current().id()).expect("the case is listening");
        Ok(())
    };
    ep.hook(ring.inbox, Watcher::new(tell))?;
    let (memory, own) = (lend(ep, ring.far, &[0u8])?, std::thread::current().id());
    let options = EntryOptions::new(Access::WRITE.notify(ring.inbox)).report_link();
    sharing(me, ep, |shared| {
        let progress = shared.spawn_progress()?;
        shared.append(ring.table, Match::ANY, &memory, options)?;
        assert!(reports.recv_timeout(limit()).is_ok_and(|thread| thread != own));
        drop(progress);
        shared.append(ring.table, Match::ANY, &memory, options)?;
        assert!(reports.recv_timeout(moment()).is_err(), "the layer ran with no call");
        shared.wait_until(limit(), |_| Ok(reports.try_recv().ok())).map(|thread| assert_eq!(thread, own))?;
        Ok(())
    })
}
