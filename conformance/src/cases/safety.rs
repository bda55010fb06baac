//! Memory stays valid for as long as the fabric may touch it, whatever safe code does.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::prelude::*;

cases! {
    allocations_are_zeroed_aligned_and_apart: 1, "MEM-8";
    an_impossible_allocation_is_an_error: 1, "MEM-8";
    a_buffer_outlives_its_endpoint: 1, "MEM-8";
    memory_comes_back_only_from_its_last_handle: 1, "MEM-1";
    pending_work_keeps_memory_lent: 2, "MEM-1";
    lent_memory_checks_its_bounds: 1, "MEM-1";
    a_refused_call_hands_memory_back: 2, "MEM-1";
    try_post_copies_small_sources_and_borrows_nothing: 2, "MEM-2";
    a_dropped_or_forgotten_put_still_sends_its_data: 2, "MEM-3";
    a_dropped_or_forgotten_get_writes_no_freed_memory: 2, "MEM-3";
    a_receive_dropped_in_mid_transfer_frees_nothing_early: 2, "MEM-3";
    a_region_outlives_its_handles: 2, "MEM-3";
    a_scope_waits_for_what_it_began: 2, "MEM-4";
    a_stencil_receives_into_its_ghost_cells: 3, "MEM-4";
    a_scope_reports_a_failure: 2, "MEM-4";
    a_scope_that_fails_cancels_and_waits: 2, "MEM-5";
    a_scope_that_panics_cancels_and_waits: 2, "MEM-5";
    a_scope_past_its_deadline_cancels_and_waits: 2, "MEM-5";
    raw_memory_works_like_any_other: 2, "MEM-6";
    a_raw_region_may_span_the_address_space: 2, "MEM-6";
    one_memory_on_several_endpoints: 2, "MEM-7 ATOM-5";
    memory_from_one_endpoint_works_on_another: 2, "MEM-7 MEM-8";
}

fn allocations_are_zeroed_aligned_and_apart<B: Backend>(
    _: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    // The second round gets the memory that the first has filled.
    for _ in 0..2 {
        let mut buffers = Vec::new();
        for len in sizes(ep) {
            let mut buffer = ep.alloc::<u8>(len)?;
            assert!(len == 0 || buffer.as_ptr().addr().is_multiple_of(16));
            assert_bytes(&buffer, &vec![0; len]);
            buffer.copy_from_slice(&pattern(len as u64, len));
            buffers.push(buffer);
        }
        buffers.iter().for_each(|b| assert_bytes(b, &pattern(b.len() as u64, b.len())));
    }
    Ok(())
}

fn an_impossible_allocation_is_an_error<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    fails(ep.alloc::<u64>(usize::MAX / 4), ErrorKind::Limit);
    let kind = ep.alloc::<u8>(1 << 62).err().map(|error| error.kind());
    assert!(matches!(kind, Some(ErrorKind::Limit | ErrorKind::System)), "{kind:?}");
    assert_eq!(*ep.alloc::<u8>(2)?, [0, 0]);
    Ok(())
}

fn a_buffer_outlives_its_endpoint<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    let (mut ep, data) = (me.open()?, pattern(1, 100_000));
    let mut buffer = ep.alloc(data.len())?;
    buffer.copy_from_slice(&data);
    ep.close(limit())?;
    me.open()?.alloc::<u8>(data.len())?.fill(WIPED);
    assert_bytes(&buffer, &data);
    Ok(())
}

fn memory_comes_back_only_from_its_last_handle<B: Backend>(
    _: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let region = ep.expose(vec![1u8, 2], Access::READ)?;
    let (key, clone, range) = (region.key()?, region.clone(), region.range(1..)?);
    let region = refused(ep.reclaim(region, limit()), ErrorKind::InUse);
    drop(clone);
    let region = refused(ep.reclaim(region, limit()), ErrorKind::InUse);
    drop(range);
    let region = refused(region.into_inner(), ErrorKind::InUse);
    let (remote, mut seen) = (ep.attach(key, limit())?, [0u8; 2]);
    ep.get(&mut seen, remote)?;
    assert_eq!(ep.reclaim(region, limit())?, seen);
    Ok(())
}

fn pending_work_keeps_memory_lent<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, go) = (ep.table(Table::at(0))?, ep.counter()?);
    let served = Lent::new(vec![5u8; 1000]);
    let entry = ep.append(table, Match::ANY, &served, Access::READ)?;
    let sink = Lent::new(vec![0u8; 1000]);
    ep.when(go.reaches(1), Get::new(&sink, me.peer(me.next()).table(0)))?;
    let (served, sink) = (refused(served.into_inner(), ErrorKind::InUse), refused(sink.into_inner(), ErrorKind::InUse));
    me.barrier(ep)?;
    ep.post(go.add(1))?;
    assert_eq!(ep.reclaim(sink, limit())?, [5; 1000]);
    me.barrier(ep)?;
    ep.wait_until(limit(), |ep| Ok(ep.unlink(entry).ok()))?;
    assert_eq!(served.into_inner()?, [5; 1000]);
    Ok(())
}

fn lent_memory_checks_its_bounds<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let whole = lend(ep, Place::Endpoint, &[1u32, 2, 3, 4])?;
    let middle = whole.range(1..3)?;
    for at in [2, usize::MAX, usize::MAX / 4 + 1] {
        fails(middle.write(at, &[9]), ErrorKind::OutOfBounds);
        fails(middle.read(at, &mut [0]), ErrorKind::OutOfBounds);
        fails(middle.range(..=at), ErrorKind::OutOfBounds);
    }
    middle.write(1, &[7])?;
    assert_eq!(whole.to_vec(), [1, 2, 7, 4]);
    Ok(())
}

fn a_refused_call_hands_memory_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Heap, &[0u8], Access::READ)?;
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(1)?);
    ep.close_table(table)?;
    ep.close_queue(queue)?;
    let memory = refused(ep.start(Put::new(vec![8], window.of(me.next()))), ErrorKind::Denied);
    let memory = refused(ep.append_once(table, Match::ANY, memory), ErrorKind::Stale);
    let memory = refused(ep.expose(memory, Access::WRITE.notify(queue)), ErrorKind::Stale);
    let request = ep.start(Get::new(memory, me.peer(me.next()).table(0)))?;
    assert_eq!(refused(ep.wait(request, limit()), ErrorKind::NoMatch).into_memory()?, [8]);
    Ok(())
}

fn try_post_copies_small_sources_and_borrows_nothing<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let data = pattern(1, INLINE_MAX);
    for place in PLACES {
        let window = me.window(ep, place, &[BLANK; INLINE_MAX + 1], Access::READ_WRITE)?;
        let (other, mut source) = (window.of(me.next()), data.clone());
        fails(ep.try_post(Put::new(&[0; INLINE_MAX + 1], other)), ErrorKind::Invalid);
        fails(ep.try_post(Get::new(&mut [0], other)), ErrorKind::Invalid);
        while let Posting::Retry(_) = ep.try_post(Put::new(&source, other))? {
            ep.progress();
        }
        source.fill(WIPED);
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_bytes(&window.local.to_vec(), &[&data[..], &[BLANK]].concat());
    }
    Ok(())
}

/// Fresh buffers of both kinds, which take the place of any `len` bytes that were just freed.
struct Squatters(Vec<u8>, Buf<u8>);

impl Squatters {
    fn move_in<B: Backend>(ep: &mut Endpoint<B>, len: usize) -> Outcome<Self> {
        // An endpoint frees what was dropped when it next makes progress.
        ep.progress();
        let mut buf = ep.alloc(len)?;
        buf.fill(WIPED);
        Ok(Self(vec![WIPED; len], buf))
    }

    #[track_caller]
    fn check(&self) {
        let is_intact = self.0.iter().chain(self.1.iter()).all(|&byte| byte == WIPED);
        assert!(is_intact, "the fabric wrote to memory that had been freed");
    }
}

/// The ways of walking away from a pending operation.
#[derive(Clone, Copy, Debug)]
enum Neglect {
    DropVec,
    DropBuf,
    Forget,
    DropLent,
}

/// Rank 0 neglects a put or a get on an entry of rank 1, which is idle until that has happened.
fn neglect<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, is_put: bool) -> Outcome {
    fn start<B: Backend, M: Owned + Sink<Item = u8>>(
        ep: &mut Endpoint<B>,
        (is_put, at): (bool, Matched),
        memory: M,
    ) -> Outcome<Request<M>> {
        Ok(if is_put { ep.start(Put::new(memory, at)) } else { ep.start(Get::new(memory, at)) }?)
    }
    let table = ep.table(Table::at(0))?;
    let ways = [Neglect::DropVec, Neglect::DropBuf, Neglect::Forget, Neglect::DropLent];
    for (bits, (len, way)) in (0..).zip(few_sizes(ep).into_iter().flat_map(|n| ways.map(|w| (n, w)))) {
        context(format!("{way:?}, {len} bytes"));
        let (data, blank) = (pattern(bits, len), vec![BLANK; len]);
        let target = Guarded::holding(ep, Place::Heap, if is_put { &blank } else { &data })?;
        ep.append(table, Match::bits(bits), target.slice(), Access::READ_WRITE)?;
        me.barrier(ep)?;
        if me.rank() == 1 {
            // Posting may need the target for room, so the wait is idle only for a while.
            std::thread::sleep(moment() / 10);
            me.barrier(ep)?;
            target.check(&data);
            continue;
        }
        let (plan, memory) = ((is_put, me.peer(1).table(0).bits(bits)), if is_put { data } else { blank });
        match way {
            Neglect::DropVec => drop(start(ep, plan, memory)?),
            Neglect::Forget => std::mem::forget(start(ep, plan, memory)?),
            Neglect::DropBuf => {
                let mut buf = ep.alloc(len)?;
                buf.copy_from_slice(&memory);
                drop(start(ep, plan, buf)?);
            }
            Neglect::DropLent if is_put => ep.put(Lent::new(memory), plan.1)?,
            Neglect::DropLent => ep.get(Lent::new(memory), plan.1)?,
        }
        let squatters = Squatters::move_in(ep, len)?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        squatters.check();
    }
    Ok(())
}

fn a_dropped_or_forgotten_put_still_sends_its_data<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    neglect(me, ep, true)
}

fn a_dropped_or_forgotten_get_writes_no_freed_memory<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    neglect(me, ep, false)
}

fn a_receive_dropped_in_mid_transfer_frees_nothing_early<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (table, len) = (ep.table(Table::at(0))?, large_size(ep));
    for rounds in (0..12).map(|step| step * step) {
        let memory = ep.alloc::<u8>(len)?;
        let receive = ep.append_once(table, Match::bits(rounds), memory)?;
        me.barrier(ep)?;
        if me.rank() == 0 {
            let put = ep.start(Put::new(pattern(1, len), me.peer(1).table(0).bits(rounds)))?;
            me.tell(1, ())?;
            match ep.wait(put, limit()) {
                Ok((_, receipt)) => assert_eq!(receipt.bytes, len),
                refusal => drop(fails(refusal, ErrorKind::NoMatch)),
            }
            me.barrier(ep)?;
        } else {
            me.hear::<()>(ep, 0)?;
            (0..rounds).for_each(|_| _ = ep.progress());
            drop(receive);
            let squatters = Squatters::move_in(ep, len)?;
            me.barrier(ep)?;
            squatters.check();
        }
    }
    Ok(())
}

fn a_region_outlives_its_handles<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let len = large_size(ep);
    let data = pattern(1, len);
    for (place, forgets) in PLACES.into_iter().flat_map(|place| [(place, false), (place, true)]) {
        let window = me.window(ep, place, &vec![BLANK; len], Access::READ_WRITE)?;
        let other = window.of(me.next());
        if forgets { std::mem::forget(window.local) } else { drop(window.local) }
        let squatters = Squatters::move_in(ep, len)?;
        me.barrier(ep)?;
        ep.put(&data, other)?;
        ep.flush(limit())?;
        let mut back = vec![0; len];
        ep.get(&mut back, other)?;
        assert_bytes(&back, &data);
        me.barrier(ep)?;
        squatters.check();
    }
    Ok(())
}

fn a_scope_waits_for_what_it_began<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let table = ep.table(Table::at(0))?;
    for (index, len) in few_sizes(ep).into_iter().enumerate() {
        context(format!("{len} bytes"));
        let data = pattern(1, len);
        let initial = [&data[..], &vec![BLANK; len]].concat();
        let window = me.window(ep, PLACES[index % 2], &initial, Access::READ_WRITE)?;
        let (region, entries) = (window.of(me.next()), me.peer(me.next()).table(0));
        let (mut source, mut sinks) = (data.clone(), [(); 3].map(|()| vec![BLANK; len]));
        let [got, received, served] = &mut sinks;
        ep.scope(limit(), |s| {
            std::mem::forget(s.append_once(table, Match::bits(1), received)?);
            std::mem::forget(s.serve_once(table, Match::bits(2), &source)?);
            me.barrier(s).expect("the barrier works");
            s.post(Get::new(got, region))?;
            s.post(Put::new(&source, region.at(len)))?;
            std::mem::forget(s.start(Get::new(served, entries.bits(2)))?);
            drop(s.start_local(Put::new(&source, entries.bits(1)))?);
            Ok(())
        })?;
        source.fill(WIPED);
        sinks.iter().for_each(|sink| assert_bytes(sink, &data));
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_bytes(&window.local.to_vec(), &data.repeat(2));
    }
    Ok(())
}

fn a_stencil_receives_into_its_ghost_cells<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    const WIDTH: usize = 700;
    let table = ep.table(Table::at(0))?;
    let mut rows = ep.alloc::<u64>(3 * WIDTH)?;
    rows[WIDTH..].fill(me.rank() as u64);
    for step in 1..=9 {
        let (ghost, rest) = rows.split_at_mut(WIDTH);
        let (interior, edge) = rest.split_at_mut(WIDTH);
        ep.scope(limit(), |s| {
            let receive = s.append_once(table, Match::bits(step), ghost)?;
            me.barrier(s).expect("the barrier works");
            s.post(Put::new(&*edge, me.peer(me.next()).table(0).bits(step)))?;
            interior.iter_mut().for_each(|cell| *cell += 1);
            assert_eq!(s.wait(receive, limit())?.1.len, WIDTH);
            Ok(())
        })?;
        rows.copy_within(..WIDTH, 2 * WIDTH);
        let origin = (me.rank() as u64 + 2 * step) % 3;
        let expected = [origin, me.rank() as u64 + step, origin].map(|cell| [cell; WIDTH]);
        assert!(*rows == *expected.as_flattened(), "step {step} is wrong");
    }
    Ok(())
}

fn a_scope_reports_a_failure<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Heap, &[4u8; 2000], Access::READ)?;
    let (mut good, mut bad, other) = ([0; 2000], [BLANK; 2000], me.peer(me.next()));
    let scoped = ep.scope(limit(), |s| {
        s.post(Get::new(&mut good, window.of(me.next())))?;
        s.post(Get::new(&mut bad, other.table(9)))
    });
    assert_eq!(fails(scoped, ErrorKind::NoMatch).peer(), Some(other));
    assert_eq!((good, bad), ([4; 2000], [BLANK; 2000]));
    Ok(())
}

/// Rank 0 leaves a scope by `exit`, with an entry that no message has reached and a get that rank 1
/// answers late. The get has to be over, and the entry gone, by the time the scope is.
fn leave_scope<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    limit_of_scope: Duration,
    exit: fn() -> Result<()>,
) -> Outcome<Option<std::thread::Result<Result<()>>>> {
    let (table, data) = (ep.table(Table::at(0))?, pattern(1, large_size(ep)));
    ep.append(table, Match::bits(1), Lent::new(data.clone()), Access::READ)?;
    me.barrier(ep)?;
    if me.rank() == 1 {
        std::thread::sleep(3 * moment());
        me.barrier(ep)?;
        ep.put(&[1u8], me.peer(0).table(0).bits(2))?;
        fails(ep.flush(limit()), ErrorKind::NoMatch);
        return me.barrier(ep).map(|()| None);
    }
    let (mut sink, mut unreached) = (vec![BLANK; data.len()], [BLANK]);
    let scope = || {
        ep.scope(limit_of_scope, |s| {
            std::mem::forget(s.append_once(table, Match::bits(2), &mut unreached)?);
            s.post(Get::new(&mut sink, me.peer(1).table(0).bits(1)))?;
            exit()
        })
    };
    let ended = catch_unwind(AssertUnwindSafe(scope));
    assert_bytes(&sink, &data);
    me.barrier(ep)?;
    me.barrier(ep)?;
    assert_eq!(unreached, [BLANK]);
    Ok(Some(ended))
}

fn a_scope_that_fails_cancels_and_waits<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if let Some(ended) = leave_scope(me, ep, limit(), || Err(ErrorKind::Limit.into()))? {
        fails(ended.expect("nothing panics"), ErrorKind::Limit);
    }
    Ok(())
}

fn a_scope_that_panics_cancels_and_waits<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    if let Some(ended) = leave_scope(me, ep, limit(), || resume_unwind(Box::new(7u8)))? {
        assert_eq!(ended.expect_err("the panic goes on").downcast_ref(), Some(&7u8));
    }
    Ok(())
}

fn a_scope_past_its_deadline_cancels_and_waits<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    if let Some(ended) = leave_scope(me, ep, moment(), || Ok(()))? {
        fails(ended.expect("nothing panics"), ErrorKind::TimedOut);
    }
    Ok(())
}

fn raw_memory_works_like_any_other<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const LEN: usize = 70_000;
    let (data, mut stack) = (pattern(1, LEN), [[BLANK; LEN]; 3]);
    stack[0].copy_from_slice(&data);
    // SAFETY: the array is not used until it is reclaimed. A rank that fails never runs again.
    let raw = unsafe { Lent::from_raw(stack.as_mut_ptr().cast::<u8>(), 3 * LEN) };
    let region = ep.expose(raw, Access::READ_WRITE)?;
    let other = me.share(ep, &region)?[me.next()];
    ep.put(region.range(..LEN)?, other.at(LEN))?;
    ep.get(region.range(2 * LEN..)?, other)?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    let raw = ep.reclaim(region, limit())?;
    ep.reclaim(raw, limit())?;
    assert_bytes(stack.as_flattened(), &data.repeat(3));
    Ok(())
}

fn a_raw_region_may_span_the_address_space<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    const BASE: usize = 16;
    let start = std::ptr::with_exposed_provenance_mut::<u8>(BASE);
    // SAFETY: peers touch only the live, lent buffers whose addresses they are given.
    let everything = unsafe { Lent::from_raw(start, isize::MAX as usize - BASE) };
    let region = ep.expose(everything, Access::READ_WRITE)?;
    let other = me.share(ep, &region)?[me.next()];
    for (len, place) in few_sizes(ep).into_iter().flat_map(|len| PLACES.map(|p| (len, p))) {
        context(format!("{len} bytes in {place:?}"));
        let (memory, word) = (Guarded::new(ep, place, len)?, lend(ep, place, &[5u64])?);
        let own = [memory.as_ptr().expose_provenance(), word.as_ptr().expose_provenance()];
        let [bytes_at, word_at] = me.exchange(ep, own)?[me.next()].map(|at| other.at(at - BASE));
        let (data, mut back) = (pattern(1, len), vec![0; len]);
        ep.put(&data, bytes_at)?;
        ep.flush(limit())?;
        ep.get(&mut back, bytes_at)?;
        assert_eq!(ep.fetch_add(word_at.cast::<u64>(), 1)?, 5);
        me.barrier(ep)?;
        assert_bytes(&back, &data);
        memory.check(&data);
        assert_eq!(word.load(0)?, 6);
    }
    Ok(())
}

fn one_memory_on_several_endpoints<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let mut memory = Lent::new(lend(ep, place, &[0u64])?);
        let mut sides = Vec::new();
        for _ in 0..2 {
            let mut side = me.open()?;
            me.connect_all(&mut side)?;
            let window = me.window_over(&mut side, memory.range(..)?, Access::READ_WRITE)?;
            sides.push((side.into_shared()?, window));
        }
        let movers = sides.iter().map(|(side, _)| side.spawn_progress()).collect::<Result<Vec<_>>>()?;
        std::thread::scope(|threads| {
            for (side, window) in &mut sides {
                let add = Atomic::new(AtomicOp::Sum, Value(1), window.of(0));
                threads.spawn(move || {
                    let added = (0..2000).try_for_each(|_| side.post(add));
                    added.and_then(|()| side.flush(limit())).expect("the additions work");
                });
            }
        });
        me.barrier(ep)?;
        assert_eq!(memory.load(0)?, if me.rank() == 0 { 8000 } else { 0 });
        for (mut side, window) in sides {
            memory = refused(memory.into_inner(), ErrorKind::InUse);
            side.reclaim(window.local, limit())?;
        }
        memory.into_inner()?;
        me.barrier(ep)?;
        drop(movers);
    }
    Ok(())
}

fn memory_from_one_endpoint_works_on_another<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (mut maker, data) = (me.open()?, pattern(1, large_size(ep)));
    let memory = Guarded::new(&mut maker, Place::Endpoint, data.len())?;
    let source = lend(&mut maker, Place::Endpoint, &data)?;
    maker.close(limit())?;
    let window = me.window_over(ep, memory.slice(), Access::WRITE)?;
    ep.put(source, window.of(me.next()))?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    memory.check(&data);
    Ok(())
}
