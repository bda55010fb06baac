//! Puts that tell their target, by immediate data or by a flag, and waits on memory.

use crate::prelude::*;

cases! {
    the_data_is_there_at_the_event: 2, "SIG-1";
    the_data_is_there_at_the_count: 2, "SIG-1";
    the_data_is_there_at_a_set_flag: 2, "SIG-3 SIG-5";
    the_data_is_there_at_an_added_flag: 2, "SIG-3 SIG-5";
    the_flag_is_set_before_the_event: 2, "SIG-4";
    every_signal_works_to_itself: 1, "SIG-1 SIG-3 SIG-4 PEER-3";
    immediate_data_has_64_bits: 2, "SIG-1";
    each_region_reports_to_its_own_place: 2, "SIG-1";
    other_accesses_report_nothing: 2, "SIG-2";
    a_region_with_no_notify_takes_no_signal: 2, "SIG-2 KEY-6";
    signals_from_all_ranks_arrive_once: 4, "SIG-1";
    added_flags_are_atomic: 4, "SIG-3 ATOM-5";
    a_bad_flag_refuses_the_whole_put: 3, "SIG-6 KEY-6";
    flags_bounce_between_ranks: 2, "SIG-3 SIG-5";
    a_sleeping_wait_sees_any_write: 2, "SIG-5";
    a_wait_on_memory_times_out_and_checks_its_index: 1, "SIG-5";
}

/// How one put tells its target.
#[derive(Clone, Copy, Debug)]
enum Signal {
    Event,
    Count,
    SetFlag,
    AddFlag,
    FlagAndEvent,
}

/// Each rank signals the next at every size, and reads its data the moment it is told.
fn sweep<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, signal: Signal) -> Outcome {
    const AT: usize = 3;
    let room = large_size(ep) + AT;
    for (place, flag_place) in PLACES.into_iter().flat_map(|a| PLACES.map(|b| (a, b))) {
        let (queue, counter) = (ep.queue(2)?, ep.counter()?);
        let notify = if let Signal::Count = signal { counter.into() } else { queue.token(11) };
        let memory = Guarded::new(ep, place, room)?;
        let window = me.window_over(ep, memory.slice(), Access::WRITE.notify(notify))?;
        let flags = me.window(ep, flag_place, &[0u64; 3], Access::WRITE)?;
        let (to, flag) = (window.of(me.next()).at(AT), flags.of(me.next()).at(1));
        let lengths = if place == flag_place { sizes(ep) } else { few_sizes(ep) };
        for (round, len) in (1..).zip(lengths) {
            context(format!("{signal:?}, {len} bytes to {place:?}, flag in {flag_place:?}"));
            let data = pattern(round, len);
            put_and_wipe(ep, PLACES[round as usize % 2], &data, |source| {
                let put = Put::new(source, to);
                match signal {
                    Signal::Event | Signal::Count => put.imm(round),
                    Signal::SetFlag => put.set_flag(flag, round * 3),
                    Signal::AddFlag => put.add_flag(flag, 3),
                    Signal::FlagAndEvent => put.set_flag(flag, round * 3).imm(round),
                }
            })?;
            match signal {
                Signal::Count => assert_eq!(ep.wait(counter.reaches(round), limit())?, count(round, 0)),
                Signal::SetFlag | Signal::AddFlag => {
                    let changed = flags.local.until(1, |flag| flag != (round - 1) * 3);
                    ep.wait(changed, limit())?;
                }
                Signal::Event | Signal::FlagAndEvent => {
                    let e = ep.wait(queue, limit())?;
                    assert_eq!((e.kind, e.token, e.header), (EventKind::Signal, 11, round));
                    assert_eq!((e.peer, e.len, e.offset), (me.peer(me.previous()), len, AT));
                }
            }
            let flagged = if let Signal::Event | Signal::Count = signal { 0 } else { round * 3 };
            assert_eq!(flags.local.to_vec(), [0, flagged, 0]);
            memory.check_at(AT, &data);
            memory.clear();
            me.barrier(ep)?;
        }
        assert_eq!(ep.queued(queue)?, 0);
    }
    Ok(())
}

fn the_data_is_there_at_the_event<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep(me, ep, Signal::Event)
}

fn the_data_is_there_at_the_count<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep(me, ep, Signal::Count)
}

fn the_data_is_there_at_a_set_flag<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep(me, ep, Signal::SetFlag)
}

fn the_data_is_there_at_an_added_flag<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep(me, ep, Signal::AddFlag)
}

fn the_flag_is_set_before_the_event<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep(me, ep, Signal::FlagAndEvent)
}

fn every_signal_works_to_itself<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    [Signal::Count, Signal::AddFlag, Signal::FlagAndEvent]
        .into_iter()
        .try_for_each(|signal| sweep(me, ep, signal))
}

fn immediate_data_has_64_bits<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (queue, large) = (ep.queue(4)?, large_size(ep));
    let window = me.window(ep, Place::Endpoint, &vec![0u8; large], Access::WRITE.notify(queue))?;
    let source = lend(ep, Place::Endpoint, &pattern(1, large))?;
    for data in [0, 1 << 31, 1 << 32, 1 << 63, u64::MAX, 0x0123_4567_89ab_cdef] {
        for len in [0, 8, large] {
            ep.post(Put::new(source.range(..len)?, window.of(me.next())).imm(data))?;
            assert_eq!(ep.wait(queue, limit())?.header, data);
            me.barrier(ep)?;
        }
    }
    Ok(())
}

fn each_region_reports_to_its_own_place<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (first, second, bytes) = (ep.queue(4)?, ep.queue(4)?, ep.counter()?);
    let both = Access::WRITE.notify(first.token(1)).notify(bytes.bytes());
    let one = me.window(ep, Place::Endpoint, &[0u32; 4], both)?;
    let two = me.window(ep, Place::Heap, &[0u32; 4], Access::WRITE.notify(second.token(2)))?;
    ep.post(Put::new(&[5; 3], one.of(me.next()).at(1)).imm(10))?;
    ep.post(Put::new(&[6; 2], two.of(me.next()).at(2)).imm(20))?;
    for (queue, expected) in [(first, (1, 10, 12, 4)), (second, (2, 20, 8, 8))] {
        let event = ep.wait(queue, limit())?;
        assert_eq!((event.token, event.header, event.len, event.offset), expected);
    }
    assert_quiet(ep, first)?;
    assert_eq!(ep.count(bytes)?, count(12, 0));
    Ok(())
}

fn other_accesses_report_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (queue, counter) = (ep.queue(4)?, ep.counter()?);
    for place in PLACES {
        let access = Access::READ_WRITE.notify(queue).notify(counter);
        let window = me.window(ep, place, &[0u64; 4], access)?;
        let other = window.of(me.next());
        ep.post(Put::new(&[1], other).set_flag(other.at(1), 2))?;
        ep.post(Atomic::new(AtomicOp::Sum, &[3], other.at(2)))?;
        ep.fetch_add(other.at(3), 4)?;
        ep.get(&mut [0; 4], other)?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [1, 2, 3, 4]);
    }
    assert_quiet(ep, queue)?;
    assert_eq!(ep.count(counter)?, count(0, 0));
    Ok(())
}

fn a_region_with_no_notify_takes_no_signal<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[0u8; 2], Access::WRITE)?;
        fails(ep.post(Put::new(&[1], window.of(me.next())).imm(0)), ErrorKind::Denied);
        ep.put(&[2], window.of(me.next()).at(1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [0, 2]);
    }
    Ok(())
}

fn signals_from_all_ranks_arrive_once<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const EACH: usize = 500;
    let (all, queue) = (EACH * (me.size() - 1), ep.queue(16)?);
    for place in PLACES {
        let window = me.window(ep, place, &vec![0u64; all], Access::WRITE.notify(queue))?;
        if let Some(index) = me.rank().checked_sub(1) {
            for slot in index * EACH..(index + 1) * EACH {
                let word = Value(scramble(slot as u64));
                ep.post(Put::new(word, window.of(0).at(slot)).imm(slot as u64))?;
            }
            continue;
        }
        let mut seen = vec![false; all];
        for _ in 0..all {
            let event = ep.wait(queue, limit())?;
            let slot = event.header as usize;
            assert_eq!(window.local.load(slot)?, scramble(event.header));
            assert_eq!(event.peer, me.peer(1 + slot / EACH));
            assert!(!std::mem::replace(&mut seen[slot], true), "signal {slot} came twice");
        }
    }
    assert_quiet(ep, queue)
}

fn added_flags_are_atomic<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[0u64; 5], Access::WRITE)?;
        let flag = window.of(0).at(4);
        for step in 1..=1000 {
            ep.post(Put::new(Value(step), window.of(0).at(me.rank())).add_flag(flag, 1))?;
            ep.post(Atomic::new(AtomicOp::Sum, Value(1 << 32), flag))?;
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(window.local.load(4)?, if me.rank() == 0 { 4000 << 32 | 4000 } else { 0 });
    }
    Ok(())
}

fn a_bad_flag_refuses_the_whole_put<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let data = me.window(ep, place, &[0u64; 3], Access::WRITE)?;
        let read_only = me.window(ep, place, &[0u64], Access::READ)?;
        let to = data.of(me.next());
        for (flag, kind) in [
            (to.at(3), ErrorKind::OutOfBounds),
            (to.at(1).cast::<u32>().at(1).cast(), ErrorKind::Misaligned),
            (read_only.of(me.next()), ErrorKind::Denied),
            (data.of(me.previous()), ErrorKind::Invalid),
        ] {
            fails(ep.post(Put::new(&[1], to).set_flag(flag, 2)), kind);
            fails(ep.post(Put::new(&[1], to).add_flag(flag, 2)), kind);
        }
        fails(ep.post(Put::new(&[1], to.at(3)).set_flag(to, 2)), ErrorKind::OutOfBounds);
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!((data.local.to_vec(), read_only.local.load(0)?), (vec![0; 3], 0));
    }
    Ok(())
}

fn flags_bounce_between_ranks<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[0u64; 41], Access::WRITE)?;
        let other = window.of(me.next());
        for turn in 1..=400 {
            if turn % 2 == me.rank() as u64 {
                ep.post(Put::new(&[turn; 40], other.at(1)).set_flag(other, turn))?;
            } else {
                ep.wait(window.local.until(0, |flag| flag == turn), limit())?;
                assert_eq!(window.local.to_vec(), [turn; 41]);
            }
        }
    }
    Ok(())
}

fn a_sleeping_wait_sees_any_write<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[0u32; 3], Access::WRITE)?;
        if me.rank() == 0 {
            linger(ep, moment())?;
            ep.put(Value(7), window.of(1))?;
            linger(ep, moment())?;
            ep.post(Atomic::new(AtomicOp::Or, Value(7), window.of(1).at(1)))?;
            continue;
        }
        let own = window.local.range(2..)?;
        let writer = std::thread::spawn(move || {
            std::thread::sleep(3 * moment());
            own.write(0, &[7])
        });
        for index in 0..3 {
            assert_eq!(ep.wait(window.local.until(index, |word| word != 0), limit())?, 7);
        }
        writer.join().expect("a panic has failed the case already")?;
    }
    Ok(())
}

fn a_wait_on_memory_times_out_and_checks_its_index<B: Backend>(
    _: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let words = lend(ep, Place::Endpoint, &[4i16, -1])?;
    fails(ep.wait(words.until(0, |word| word < 0), moment()), ErrorKind::TimedOut);
    assert_eq!(ep.test(words.until(0, |word| word < 0))?, None);
    assert_eq!(ep.wait(words.until(1, |word| word < 0), Duration::ZERO)?, -1);
    fails(ep.wait(words.until(2, |_| true), limit()), ErrorKind::OutOfBounds);
    Ok(())
}
