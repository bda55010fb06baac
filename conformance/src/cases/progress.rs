//! What moves an endpoint, and how waits spend and end their time.

use std::os::fd::AsFd;

use crate::prelude::*;

cases! {
    test_alone_completes_everything: 2, "PRG-1";
    any_wait_serves_peers: 2, "PRG-1";
    every_wait_times_out_and_can_be_made_again: 2, "PRG-2";
    limits_of_zero_and_none: 2, "PRG-2";
    traffic_does_not_put_a_deadline_off: 2, "PRG-2";
    long_waits_sleep: 2, "PRG-3";
    blocked_waits_sleep: 2, "PRG-3 BKP-3";
    sleepers_wake_for_traffic: 2, "PRG-3";
    more_ranks_than_cores_pass_a_token: 4, "PRG-3";
    silent_peer_is_slow_and_not_gone: 2, "PRG-4";
}

fn test_alone_completes_everything<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = ep.queue(1)?;
    trials(me, ep, &VERBS, few_sizes, |ep, trial| {
        assert_eq!(ep.test(queue)?, None);
        trial.work.post(ep, Notify::NONE, queue)?;
        while ep.test(queue)?.is_none() {
            std::thread::yield_now();
        }
        Ok(())
    })
}

fn any_wait_serves_peers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter, len) = (Ring::open(me, ep)?, ep.counter()?, large_size(ep));
    let (flag, queue) = (lend(ep, ring.far, &[0u64])?, ep.queue(1)?);
    ep.append(ring.table, Match::bits(1), &flag, Access::WRITE.notify(queue))?;
    ep.append(ring.table, Match::bits(2), &flag, Access::WRITE.notify(counter))?;
    ep.append(ring.table, Match::bits(3), &flag, Access::WRITE)?;
    let receive = ep.append_once(ring.table, Match::bits(4), vec![0u64])?;
    ring.serve(ep, len, readable())?;
    me.barrier(ep)?;
    // Each of rank 1's waits ends only after a get that has nothing to do with it.
    if me.rank() == 0 {
        for step in 1..=4 {
            let mut sink = vec![0; len];
            ep.get(&mut sink, ring.to)?;
            assert_bytes(&sink, &ring.served(len));
            ep.put(Value(step), ring.to.bits(step))?;
        }
        return Ok(());
    }
    ep.wait(queue, limit())?;
    ep.wait(counter.reaches(1), limit())?;
    ep.wait(flag.until(0, |step| step == 3), limit())?;
    assert_eq!(ep.wait(receive, limit())?.0, [4]);
    Ok(())
}

#[track_caller]
fn assert_times_out<T: std::fmt::Debug>(wait: impl FnOnce(Duration) -> Result<T>) {
    let (started, limit) = (Instant::now(), moment() / 4);
    fails(wait(limit), ErrorKind::TimedOut);
    assert!(started.elapsed() >= limit, "it gave up after {:?}", started.elapsed());
}

fn every_wait_times_out_and_can_be_made_again<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    let slot = ring.append(ep, Match::bits(1), 8, Access::WRITE.notify(counter).into())?;
    let mut receive = ep.append_once(ring.table, Match::bits(2), vec![0u8; 8])?;
    let (pipe, writer) = std::io::pipe()?;
    assert_times_out(|limit| ep.wait(ring.inbox, limit));
    assert_times_out(|limit| ep.wait(counter.reaches(1).from(ring.previous), limit));
    assert_times_out(|limit| ep.wait(slot.until(0, |byte| byte != BLANK), limit));
    assert_times_out(|limit| ep.wait(&mut receive, limit));
    assert_times_out(|limit| ep.wait(Readable(pipe.as_fd()), limit));
    assert_times_out(|limit| ep.wait_until(limit, |ep| ep.next_event(ring.inbox)));
    ring.land(ep, &[1, 2])?;
    drop(writer);
    assert_eq!(ep.wait(ring.inbox, limit())?.bits, 1);
    assert_eq!(ep.wait(counter.reaches(1).from(ring.previous), limit())?, count(1, 0));
    assert_eq!(ep.wait(slot.until(0, |byte| byte != BLANK), limit())?, ring.incoming(8)[0]);
    assert_eq!(ep.wait(receive, limit())?.0, ring.incoming(8));
    Ok(ep.wait(Readable(pipe.as_fd()), limit())?)
}

fn limits_of_zero_and_none<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::ANY, 8, writable())?;
    fails(ep.wait(ring.inbox, Duration::ZERO), ErrorKind::TimedOut);
    me.barrier(ep)?;
    if me.rank() == 0 {
        std::thread::sleep(moment());
        ep.put(b"first", ring.to)?;
        // Waits of no length are enough to make progress.
        while let Err(error) = ep.wait(ring.inbox, Duration::ZERO) {
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            std::thread::yield_now();
        }
        return Ok(());
    }
    assert_eq!(ep.wait(ring.inbox, Duration::MAX)?.len, 5);
    ep.put(b"second", ring.to)?;
    Ok(ep.flush(Duration::MAX)?)
}

fn traffic_does_not_put_a_deadline_off<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (words, never) = (Words::open(me, ep, Place::Heap, 1)?, ep.counter()?);
    if me.rank() == 0 {
        while !me.heard(1) {
            (0..100).try_for_each(|_| ep.put(Value(1u64), words.routes[1]))?;
            ep.progress();
        }
        me.hear::<()>(ep, 1)?;
        return Ok(ep.flush(limit())?);
    }
    ep.wait(words.local.until(0, |word| word == 1), limit())?;
    assert_times_out(|limit| ep.wait(never.reaches(1), limit));
    me.tell(0, ())?;
    Ok(())
}

/// Asserts that a wait that times out keeps the processor for less than half its time.
#[track_caller]
fn assert_sleeps<T: std::fmt::Debug>(wait: impl FnOnce(Duration) -> Result<T>) {
    let (before, limit) = (thread_time(), 4 * moment());
    fails(wait(limit), ErrorKind::TimedOut);
    let used = thread_time() - before;
    assert!(used < limit / 2, "a wait of {limit:?} computed for {used:?}");
}

fn long_waits_sleep<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    let (words, (pipe, _writer)) = (Words::open(me, ep, Place::Endpoint, 1)?, std::io::pipe()?);
    ring.send(ep, &[0])?;
    if me.rank() == 0 {
        assert_sleeps(|limit| ep.wait(ring.inbox, limit));
        assert_sleeps(|limit| ep.wait(words.local.until(0, |word| word == 1), limit));
    } else {
        assert_sleeps(|limit| ep.wait(counter.reaches(1).from(ring.previous), limit));
        assert_sleeps(|limit| ep.wait(Readable(pipe.as_fd()), limit));
    }
    Ok(())
}

fn blocked_waits_sleep<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (never, gate) = (ep.counter()?, Gate::shut(me, ep)?);
    assert_sleeps(|limit| match me.rank() {
        0 => ep.flush(limit),
        _ => ep.wait(never.reaches(1), limit).map(drop),
    });
    me.barrier(ep)?;
    if me.rank() == 1 { gate.lift(ep) } else { Ok(()) }
}

fn sleepers_wake_for_traffic<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::ANY, 8, writable())?;
    me.barrier(ep)?;
    // A sleeper that only woke on a timer would be late every time, so the best trip decides.
    let mut best = Duration::MAX;
    for _ in 0..10 {
        if me.rank() == 1 {
            ep.wait(ring.inbox, limit())?;
            ep.put(b"pong", ring.to)?;
            continue;
        }
        linger(ep, moment() / 4)?;
        let started = Instant::now();
        ep.put(b"ping", ring.to)?;
        ep.wait(ring.inbox, limit())?;
        best = best.min(started.elapsed());
    }
    assert!(me.rank() == 1 || best < 5 * moment(), "the best round trip took {best:?}");
    Ok(())
}

fn more_ranks_than_cores_pass_a_token<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.append(ep, Match::ANY, 0, writable())?;
    me.barrier(ep)?;
    for hop in (me.rank() as u64..800).step_by(4) {
        if hop > 0 {
            assert_eq!(ep.wait(ring.inbox, limit())?.header, hop);
        }
        ep.post(Put::new(b"", ring.to).header(hop + 1))?;
    }
    Ok(ep.flush(limit())?)
}

fn silent_peer_is_slow_and_not_gone<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, len) = (Ring::open(me, ep)?, large_size(ep));
    let slot = ring.append(ep, Match::ANY, len, writable())?;
    ring.put(ep, ring.to, 0)?;
    if me.rank() == 1 {
        me.barrier(&mut Idle)?;
        ring.hits(ep, 2)?;
        slot.check(&ring.incoming(len));
        return Ok(());
    }
    let source = lend(ep, ring.near, &ring.outgoing(len))?;
    ep.post(Put::new(source, ring.to).on_remote(ring.acks))?;
    let never = ep.counter()?;
    fails(ep.wait(never.reaches(1).from(ring.next), 10 * moment()), ErrorKind::TimedOut);
    me.barrier(ep)?;
    assert_moved(event(ep, ring.acks)?, len, len, 0);
    Ok(())
}
