//! Puts and gets on exposed regions.

use crate::prelude::*;

cases! {
    put_at_every_size: 2, "KEY-1 KEY-2";
    get_at_every_size: 2, "KEY-1";
    put_to_itself_at_every_size: 1, "KEY-1 PEER-3";
    get_from_itself_at_every_size: 1, "KEY-1 PEER-3";
    a_borrowed_source_is_free_when_put_returns: 2, "KEY-1 MEM-2";
    a_borrowed_sink_is_full_when_get_returns: 2, "KEY-1 MEM-2";
    every_pair_of_alignments: 2, "KEY-1";
    offsets_count_elements: 2, "KEY-1 KEY-3";
    neighbouring_bytes_from_all_ranks: 4, "KEY-1";
    many_transfers_at_once_between_all_ranks: 4, "KEY-1";
    an_idle_target_sees_every_byte: 2, "KEY-2";
    a_third_rank_sees_a_completed_put: 3, "KEY-2";
    a_passive_target_makes_no_call: 2, "KEY-7";
    zero_lengths_complete_once_and_count: 2, "KEY-4";
    a_zero_length_region_works: 2, "KEY-4 KEY-3";
    past_the_end_is_refused: 2, "KEY-3 KEY-6";
    a_wrapping_offset_is_refused: 2, "KEY-3 KEY-6";
    rights_are_enforced: 2, "KEY-5 KEY-6";
    one_memory_with_two_sets_of_rights: 2, "KEY-5 MEM-7";
    aligned_words_do_not_tear: 2, "KEY-8";
}

/// Room on both sides of the largest transfer, to show that it is left alone.
const MARGIN: usize = 5;

/// A window of guarded blank bytes.
fn blank<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    place: Place,
    len: usize,
) -> Outcome<(Guarded, Window<u8>)> {
    let memory = Guarded::new(ep, place, len)?;
    let window = me.window_over(ep, memory.slice(), Access::READ_WRITE)?;
    Ok((memory, window))
}

/// Has each rank `put` a pattern of every size to the next, and checks what arrives.
fn sweep_puts<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    put: impl Fn(&mut Endpoint<B>, Place, Vec<u8>, Remote<u8>) -> Outcome,
) -> Outcome {
    let room = large_size(ep) + 2 * MARGIN;
    for target in PLACES {
        let (memory, window) = blank(me, ep, target, room)?;
        for (len, source) in sizes(ep).into_iter().flat_map(|len| PLACES.map(|p| (len, p))) {
            context(format!("{len} bytes from {source:?} to {target:?}"));
            let data = |rank| pattern((len + rank) as u64, len);
            put(ep, source, data(me.rank()), window.of(me.next()).at(MARGIN))?;
            ep.flush(limit())?;
            me.barrier(ep)?;
            memory.check_at(MARGIN, &data(me.previous()));
            memory.clear();
            me.barrier(ep)?;
        }
    }
    Ok(())
}

/// Has each rank `get` every size from the next, and check it against the bytes given.
fn sweep_gets<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    get: impl Fn(&mut Endpoint<B>, Place, Remote<u8>, &[u8]) -> Outcome,
) -> Outcome {
    let room = large_size(ep) + 2 * MARGIN;
    let (own, theirs) = (pattern(me.rank() as u64, room), pattern(me.next() as u64, room));
    for target in PLACES {
        let memory = Guarded::holding(ep, target, &own)?;
        let window = me.window_over(ep, memory.slice(), Access::READ)?;
        for (len, sink) in sizes(ep).into_iter().flat_map(|len| PLACES.map(|p| (len, p))) {
            context(format!("{len} bytes from {target:?} to {sink:?}"));
            get(ep, sink, window.of(me.next()).at(MARGIN), &theirs[MARGIN..][..len])?;
        }
        me.barrier(ep)?;
        memory.check(&own);
    }
    Ok(())
}

fn put_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep_puts(me, ep, |ep, place, data, to| put_and_wipe(ep, place, &data, |s| Put::new(s, to)))
}

fn get_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    sweep_gets(me, ep, |ep, place, from, expected| {
        let sink = Guarded::new(ep, place, expected.len())?;
        let request = ep.start(Get::new(sink.slice(), from))?;
        assert_eq!(ep.wait(request, limit())?.1.bytes, expected.len());
        sink.check(expected);
        Ok(())
    })
}

fn put_to_itself_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    put_at_every_size(me, ep)
}

fn get_from_itself_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    get_at_every_size(me, ep)
}

/// Calls `call` on a misaligned slice that holds `data`, and gives what it holds afterwards.
fn borrowing<B: Backend>(
    ep: &mut Endpoint<B>,
    place: Place,
    data: &[u8],
    call: impl FnOnce(&mut Endpoint<B>, &mut [u8]) -> Result<()>,
) -> Outcome<Vec<u8>> {
    let (mut heap, mut own) = (vec![0; data.len() + 2], ep.alloc(data.len() + 2)?);
    let memory = if place == Place::Heap { &mut heap[..] } else { &mut own[..] };
    memory.fill(GUARD);
    let inner = &mut memory[1..=data.len()];
    inner.copy_from_slice(data);
    call(ep, inner)?;
    let after = inner.to_vec();
    inner.fill(WIPED);
    // A late read of the memory would send the wiped bytes.
    ep.flush(limit())?;
    assert_eq!((memory[0], memory[data.len() + 1]), (GUARD, GUARD));
    Ok(after)
}

fn a_borrowed_source_is_free_when_put_returns<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    sweep_puts(me, ep, |ep, place, data, to| {
        assert_bytes(&borrowing(ep, place, &data, |ep, source| ep.put(&*source, to))?, &data);
        Ok(())
    })
}

fn a_borrowed_sink_is_full_when_get_returns<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    sweep_gets(me, ep, |ep, place, from, expected| {
        let blank = vec![BLANK; expected.len()];
        assert_bytes(&borrowing(ep, place, &blank, |ep, sink| ep.get(sink, from))?, expected);
        Ok(())
    })
}

fn every_pair_of_alignments<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const CELL: usize = 64;
    let data = pattern(1, CELL);
    let skews = || (0..8).flat_map(|local| (0..8).map(move |remote| (local, remote)));
    let moves = || [1, 4, 8, 15, 16, 33].into_iter().flat_map(|len| skews().map(move |s| (len, s)));
    for place in PLACES {
        let (memory, window) = blank(me, ep, place, moves().count() * CELL)?;
        let (source, sink) = (lend(ep, place, &data)?, Guarded::new(ep, place, memory.len())?);
        let (mut there, mut back) = (vec![BLANK; memory.len()], vec![BLANK; memory.len()]);
        for (cell, (len, (local, remote))) in (0..).step_by(CELL).zip(moves()) {
            ep.put(source.range(local..local + len)?, window.of(me.next()).at(cell + remote))?;
            there[cell + remote..][..len].copy_from_slice(&data[local..][..len]);
            back[cell + local..][..len].copy_from_slice(&data[local..][..len]);
        }
        ep.flush(limit())?;
        for (cell, (len, (local, remote))) in (0..).step_by(CELL).zip(moves()) {
            let part = sink.range(cell + local..cell + local + len)?;
            ep.get(part, window.of(me.next()).at(cell + remote))?;
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        memory.check(&there);
        sink.check(&back);
    }
    Ok(())
}

fn offsets_count_elements<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u32; 6], Access::READ_WRITE)?;
    let other = window.of(me.next());
    assert_eq!(ep.owner(other)?, me.peer(me.next()));
    assert_eq!(ep.remote_len(other.at(2), limit())?, 4);
    assert_eq!(ep.remote_len(other.cast::<u64>(), limit())?, 3);
    ep.put(&[7, 8], other.at(1).at(1))?;
    ep.put(&[0xffu8; 4], other.at(4).cast().at(4))?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    assert_eq!(window.local.to_vec(), [0, 0, 7, 8, 0, u32::MAX]);
    Ok(())
}

fn neighbouring_bytes_from_all_ranks<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let data = pattern(2, 2048);
    for place in PLACES {
        let (memory, window) = blank(me, ep, place, data.len())?;
        for at in (me.rank()..data.len()).step_by(me.size()) {
            ep.put(Value(data[at]), window.of(0).at(at))?;
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        memory.check(if me.rank() == 0 { &data } else { &[] });
    }
    Ok(())
}

fn many_transfers_at_once_between_all_ranks<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let sizes = few_sizes(ep);
    let share: usize = sizes.iter().sum();
    let data = |from: usize, to: usize| pattern((from * me.size() + to) as u64, share);
    let all = |part: &dyn Fn(usize) -> Vec<u8>| (0..me.size()).map(part).collect::<Vec<_>>().concat();
    let pieces = || {
        let ends = sizes.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end));
        ends.flat_map(|piece| (0..me.size()).map(move |rank| (piece.clone(), rank)))
    };
    for place in PLACES {
        let (memory, window) = blank(me, ep, place, share * me.size())?;
        let sent = all(&|rank| data(me.rank(), rank));
        let (source, sink) = (lend(ep, place, &sent)?, Guarded::new(ep, place, sent.len())?);
        for (local, is_put) in [(&source, true), (&*sink, false)] {
            for (piece, rank) in pieces() {
                let remote = window.of(rank).at(me.rank() * share + piece.start);
                let part = local.range(rank * share..)?.range(piece)?;
                if is_put { ep.put(part, remote) } else { ep.get(part, remote) }?;
            }
            ep.flush(limit())?;
        }
        me.barrier(ep)?;
        memory.check(&all(&|rank| data(rank, me.rank())));
        sink.check(&sent);
    }
    Ok(())
}

fn an_idle_target_sees_every_byte<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (room, done) = (large_size(ep), ep.queue(1)?);
    for place in PLACES {
        let (memory, window) = blank(me, ep, place, room)?;
        for len in sizes(ep) {
            context(format!("{len} bytes to {place:?}"));
            let data = pattern(len as u64, len);
            if me.rank() == 0 {
                ep.post(Put::new(Lent::new(data), window.of(1)).on_remote(done))?;
                assert_eq!(ep.wait(done, limit())?.len, len);
                me.tell(1, ())?;
            } else {
                // The word comes from outside the fabric, and no call follows it.
                me.hear::<()>(ep, 0)?;
                memory.check(&data);
            }
            me.barrier(&mut Idle)?;
        }
    }
    Ok(())
}

fn a_third_rank_sees_a_completed_put<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let room = large_size(ep);
    for place in PLACES {
        let (_memory, window) = blank(me, ep, place, room)?;
        for len in few_sizes(ep) {
            let data = pattern(len as u64, len);
            if me.rank() == 0 {
                ep.put(&data, window.of(1))?;
                ep.flush_peer(me.peer(1), limit())?;
                me.tell(2, ())?;
            } else if me.rank() == 2 {
                me.hear::<()>(ep, 0)?;
                let mut seen = vec![BLANK; len];
                ep.get(&mut seen, window.of(1))?;
                assert_bytes(&seen, &data);
            }
            me.barrier(ep)?;
        }
    }
    Ok(())
}

fn a_passive_target_makes_no_call<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let len = large_size(ep).next_multiple_of(8);
    let (data, memory) = (pattern(3, len), ep.alloc::<u8>(16 + len)?);
    let region = ep.expose(memory, Access::READ_WRITE)?;
    let keys = me.exchange(&mut Idle, region.key()?)?;
    if me.rank() == 0 {
        let target = ep.attach::<u8>(keys[1], limit())?;
        ep.post(Put::new(&data, target.at(16)).set_flag(target.cast(), 1))?;
        ep.flush(limit())?;
        let mut back = vec![BLANK; len];
        ep.get(&mut back, target.at(16))?;
        assert_bytes(&back, &data);
        assert_eq!(ep.fetch_add(target.cast::<u64>().at(1), 9)?, 0);
        return me.tell(1, ());
    }
    if ep.info().passive_target { me.hear::<()>(&mut Idle, 0) } else { me.hear(ep, 0) }?;
    assert_bytes(&region.to_vec(), &[bytemuck::cast_slice(&[1u64, 9]), &data[..]].concat());
    Ok(())
}

/// Puts and gets nothing at `at`, and checks that each is reported once.
fn move_nothing<B: Backend>(ep: &mut Endpoint<B>, at: Remote<u8>) -> Outcome {
    let (queue, counter, bytes) = (ep.queue(8)?, ep.counter()?, ep.counter()?);
    let empty = Lent::new(Vec::<u8>::new());
    let (local, remote) = (queue.token(0).and(counter), queue.token(1).and(bytes.bytes()));
    ep.post(Put::new(&empty, at).on_local(local).on_remote(remote))?;
    ep.post(Get::new(&empty, at).on_local(local).on_remote(remote))?;
    let mut seen: Vec<_> = events(ep, queue, 4)?.iter().map(|e| (e.token, e.len, e.failure)).collect();
    seen.sort_by_key(|&(token, ..)| token);
    assert_eq!(seen, [0, 0, 1, 1].map(|token| (token, 0, None)));
    assert_quiet(ep, queue)?;
    assert_eq!((ep.count(counter)?, ep.count(bytes)?), (count(2, 0), count(0, 0)));
    Ok(())
}

fn zero_lengths_complete_once_and_count<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for (place, at) in PLACES.into_iter().flat_map(|place| [(place, 0), (place, 9)]) {
        let (memory, window) = blank(me, ep, place, 9)?;
        move_nothing(ep, window.of(me.next()).at(at))?;
        me.barrier(ep)?;
        memory.check(&[]);
    }
    Ok(())
}

fn a_zero_length_region_works<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window::<u8, _>(ep, place, &[], Access::READ_WRITE)?;
        let other = window.of(me.next());
        assert_eq!(ep.remote_len(other, limit())?, 0);
        move_nothing(ep, other)?;
        fails(ep.put(&[1], other), ErrorKind::OutOfBounds);
        me.barrier(ep)?;
        assert!(ep.reclaim(window.local, limit())?.is_empty());
    }
    Ok(())
}

/// Checks that puts and gets of `len` bytes at `at` are out of bounds, and report nothing.
fn refuse_all<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    room: usize,
    attempts: impl Fn(Remote<u8>) -> Vec<(Remote<u8>, usize)>,
) -> Outcome {
    let queue = ep.queue(2)?;
    for place in PLACES {
        let (memory, window) = blank(me, ep, place, room)?;
        for (at, len) in attempts(window.of(me.next())) {
            context(format!("{len} bytes at {at:?} in {place:?}"));
            let local = Guarded::holding(ep, place, &pattern(4, len))?;
            let put = Put::new(local.slice(), at).on_local(queue).on_remote(queue);
            fails(ep.post(put), ErrorKind::OutOfBounds);
            fails(ep.post(Get::new(local.slice(), at).on_local(queue)), ErrorKind::OutOfBounds);
            local.check(&pattern(4, len));
        }
        assert_quiet(ep, queue)?;
        ep.put(b"\x01", window.of(me.next()).at(room - 1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        memory.check_at(room - 1, &[1]);
    }
    Ok(())
}

fn past_the_end_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (room, sizes) = (large_size(ep), few_sizes(ep));
    refuse_all(me, ep, room, |start| {
        let by_one = sizes.iter().map(|&len| (start.at(room + 1 - len), len));
        by_one.chain([(start, room + 1), (start.at(1 << 32), 1)]).collect()
    })
}

fn a_wrapping_offset_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    refuse_all(me, ep, 64, |start| {
        vec![
            (start.at(usize::MAX), 2),
            (start.at(usize::MAX - 7), 8),
            (start.at(usize::MAX).at(2), 1),
            (start.at(1 << 63).at(1 << 63), 1),
            (start.cast::<u64>().at(1 << 61).cast(), 8),
        ]
    })
}

fn rights_are_enforced<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let room = large_size(ep);
    let data = pattern(5, room);
    for place in PLACES {
        let readable = me.window(ep, place, &data, Access::READ)?;
        let writable = me.window(ep, place, &data, Access::WRITE)?;
        for (len, rank) in few_sizes(ep).into_iter().flat_map(|len| [(len, 0), (len, 1)]) {
            let local = Guarded::new(ep, place, len)?;
            fails(ep.put(local.slice(), readable.of(rank)), ErrorKind::Denied);
            fails(ep.get(local.slice(), writable.of(rank)), ErrorKind::Denied);
            ep.flush(limit())?;
            local.check(&[]);
        }
        me.barrier(ep)?;
        assert_bytes(&readable.local.to_vec(), &data);
    }
    Ok(())
}

fn one_memory_with_two_sets_of_rights<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let memory = lend(ep, place, &[1u16, 2, 3, 4])?;
        let all = me.window_over(ep, memory.clone(), Access::READ)?;
        let middle = me.window_over(ep, memory.range(1..3)?, Access::WRITE)?;
        fails(ep.put(&[9; 2], all.of(me.next()).at(1)), ErrorKind::Denied);
        fails(ep.put(&[9; 3], middle.of(me.next())), ErrorKind::OutOfBounds);
        ep.put(&[7, 8], middle.of(me.next()))?;
        ep.flush(limit())?;
        let mut seen = [0; 4];
        ep.get(&mut seen, all.of(me.next()))?;
        assert_eq!(seen, [1, 7, 8, 4]);
    }
    Ok(())
}

fn aligned_words_do_not_tear<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const ONES: u64 = u64::MAX / 0xff;
    for place in PLACES {
        let window = me.window(ep, place, &[0u64], Access::WRITE)?;
        if me.rank() == 0 {
            (0..5000).try_for_each(|step| ep.put(Value(step % 255 * ONES), window.of(1)))?;
            ep.fence(me.peer(1))?;
            ep.put(Value(u64::MAX), window.of(1))?;
        } else {
            let is_last = |word: u64| {
                assert!(word.is_multiple_of(ONES), "{word:#018x} is torn");
                word == u64::MAX
            };
            ep.wait(window.local.until(0, is_last), limit())?;
        }
    }
    Ok(())
}
