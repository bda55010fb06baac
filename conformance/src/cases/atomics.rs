//! The table of atomic operations by types, arrays, and contention.

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};

use crate::prelude::*;
use crate::support::model;

cases! {
    the_table_on_endpoint_memory: 2, "ATOM-1 ATOM-2 ATOM-3";
    the_table_on_heap_memory: 2, "ATOM-1 ATOM-2 ATOM-3";
    the_table_on_declared_regions: 2, "ATOM-1 ATOM-6";
    the_table_on_entries: 2, "ATOM-1 ATOM-2 ATOM-3";
    the_table_on_itself: 1, "ATOM-1 PEER-3";
    arrays_at_every_size: 2, "ATOM-2";
    arrays_on_itself_at_every_size: 1, "ATOM-2 PEER-3";
    local_elements_need_no_alignment: 2, "ATOM-4";
    nan_compares_with_nothing: 2, "ATOM-1";
    lengths_are_checked: 2, "ATOM-3 KEY-3";
    a_misaligned_target_is_refused: 2, "ATOM-4 KEY-6";
    fetching_needs_both_rights: 2, "KEY-5";
    owner_and_peers_fetch_add_one_word: 4, "ATOM-5";
    owner_and_peers_fetch_add_a_declared_word: 4, "ATOM-5 ATOM-6";
    keyed_and_matched_atomics_exclude_each_other: 4, "ATOM-5";
    overlapping_arrays_add_up: 4, "ATOM-2 ATOM-5";
    narrow_neighbours_are_independent: 4, "ATOM-5";
    swapped_values_are_never_lost_or_torn: 3, "ATOM-5";
    compare_swap_makes_a_lock: 3, "ATOM-5 KEY-2";
    a_declared_region_allows_nothing_else: 2, "ATOM-6 SIG-6";
}

/// Posts an atomic on elements given as bytes, and fetches into the sink if there is one.
type PostAs<B> =
    fn(&mut Endpoint<B>, AtomicOp, [&[u8]; 2], Where, bool) -> Result<Box<dyn Fn() -> Vec<u8>>>;

#[derive(Clone, Copy)]
enum Where {
    Region(Remote<u8>),
    Entry(Matched),
}

/// A destination of any element type, so that each type compiles one post and not two.
impl<T> Destination<T> for Where {
    fn target(&self) -> raw::Target<'_> {
        match self {
            Self::Region(remote) => remote.target(),
            Self::Entry(matched) => Destination::<T>::target(matched),
        }
    }
}

/// Returns a way to read what was fetched, after a flush.
fn post_as<B: Backend, T: Element>(
    ep: &mut Endpoint<B>,
    op: AtomicOp,
    [values, operand]: [&[u8]; 2],
    to: Where,
    fetches: bool,
) -> Result<Box<dyn Fn() -> Vec<u8>>> {
    let (values, operand) = (pod_collect_to_vec::<u8, T>(values), pod_read_unaligned(operand));
    let old = Lent::new(vec![T::zeroed(); if fetches { values.len() } else { 0 }]);
    if fetches {
        ep.post(Fetch::new(op, &values, &old, to).operand(operand))?;
    } else {
        ep.post(Atomic::new(op, &values, to).operand(operand))?;
    }
    Ok(Box::new(move || cast_slice(&old.to_vec()).to_vec()))
}

type Declare = fn(Access, &[AtomicOp]) -> Access;

fn types<B: Backend>() -> [(Datatype, PostAs<B>, Declare); 12] {
    macro_rules! rows {
        ($($type:ty),*) => {
            [$((<$type>::DATATYPE, post_as::<B, $type>, Access::only_atomics::<$type>)),*]
        };
    }
    rows!(i8, u8, i16, u16, i32, u32, i64, u64, f32, f64, Complex32, Complex64)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Region(Place),
    Declared,
    Entry,
}

/// Applies every operation to every combination of samples, fetching and not, at the next rank.
fn table<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, route: Route) -> Outcome {
    let table = ep.table(Table::at(0))?;
    let pairs = types::<B>().into_iter().flat_map(|row| AtomicOp::ALL.map(|op| (row, op)));
    for (bits, ((datatype, post, declare), op)) in (0..).zip(pairs) {
        context(format!("{op:?} on {datatype:?}"));
        let (samples, size) = (model::samples(datatype), datatype.size());
        let n = samples.len();
        let has_operand = format!("{op:?}").starts_with("Swap") && op != AtomicOp::Swap;
        let trials: Vec<[&[u8]; 3]> = (0..if has_operand { n * n * n } else { n * n })
            .map(|index| [index % n, index / n % n, index / n / n].map(|at| &samples[at][..]))
            .collect();
        let before: Vec<u8> = trials.iter().flat_map(|trial| trial[0]).copied().collect();

        let place = if let Route::Region(place) = route { place } else { Place::Endpoint };
        let memory = lend(ep, place, &before.repeat(2))?;
        let mut access = Access::READ_WRITE;
        match route {
            Route::Declared => access = declare(access, &[op]),
            Route::Entry => drop(ep.append(table, Match::bits(bits), &memory, access)?),
            Route::Region(_) => {}
        }
        let region = ep.expose(memory, access)?;
        let key = me.exchange(ep, region.key()?)?[me.next()];
        let remote = ep.attach_lazily(key)?;
        let at = |offset| match route {
            Route::Entry => Where::Entry(me.peer(me.next()).table(0).bits(bits).offset(offset)),
            _ => Where::Region(remote.at(offset)),
        };

        let mut after = before.clone();
        if model::is_defined(op, datatype) {
            let mut fetched = Vec::new();
            for (offset, &[_, value, operand]) in (0..).step_by(size).zip(&trials) {
                drop(post(ep, op, [value, operand], at(offset), false)?);
                fetched.push(post(ep, op, [value, operand], at(before.len() + offset), true)?);
            }
            ep.flush(limit())?;
            assert_bytes(&fetched.iter().flat_map(|read| read()).collect::<Vec<_>>(), &before);
            after = trials.iter().flat_map(|&trial| model::apply(op, datatype, trial)).collect();
        } else {
            for fetches in [false, true] {
                fails(post(ep, op, [&samples[2]; 2], at(0), fetches), ErrorKind::Invalid);
            }
        }
        me.barrier(ep)?;
        assert_bytes(&region.to_vec(), &after.repeat(2));
    }
    Ok(())
}

fn the_table_on_endpoint_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    table(me, ep, Route::Region(Place::Endpoint))
}

fn the_table_on_heap_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    table(me, ep, Route::Region(Place::Heap))
}

fn the_table_on_declared_regions<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    table(me, ep, Route::Declared)
}

fn the_table_on_entries<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    table(me, ep, Route::Entry)
}

fn the_table_on_itself<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    table(me, ep, Route::Region(Place::Heap))
}

fn arrays_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let words = |seed, len| pod_collect_to_vec::<u8, u32>(&pattern(seed, 4 * len));
    let mut lengths: Vec<_> = sizes(ep).into_iter().map(|bytes| bytes.div_ceil(4)).collect();
    lengths.dedup();
    let room = large_size(ep) / 4 + 3;
    for place in PLACES {
        let mut image = words(1, room);
        let window = me.window(ep, place, &image, Access::READ_WRITE)?;
        let to = window.of(me.next()).at(1);
        for &len in &lengths {
            context(format!("{len} elements in {place:?}"));
            let values = words(len as u64, len);
            let (source, old) = (lend(ep, place, &values)?, lend(ep, place, &vec![0; len])?);
            ep.post(Fetch::new(AtomicOp::Sum, &source, &old, to))?;
            ep.flush(limit())?;
            assert_bytes(cast_slice(&old.to_vec()), cast_slice(&image[1..=len]));
            let request = ep.start_local(Atomic::new(AtomicOp::Xor, source, to))?;
            ep.wait(request, limit())?.0.write(0, &vec![0; len])?;
            ep.flush(limit())?;
            for (element, value) in image[1..].iter_mut().zip(values) {
                *element = element.wrapping_add(value) ^ value;
            }
        }
        me.barrier(ep)?;
        assert_bytes(cast_slice(&window.local.to_vec()), cast_slice(&image));
    }
    Ok(())
}

fn arrays_on_itself_at_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    arrays_at_every_size(me, ep)
}

fn local_elements_need_no_alignment<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // Rust aligns a complex number to half its size, which would not do at the target.
    let (initial, value) = (Complex64::new(1.0, 2.0), Complex64::new(0.5, -4.0));
    for place in PLACES {
        let window = me.window(ep, place, &[initial], Access::READ_WRITE)?;
        let mut parts = ep.alloc::<f64>(5)?;
        let (values, old) = bytemuck::cast_slice_mut(&mut parts[1..]).split_at_mut(1);
        values[0] = value;
        ep.post(Fetch::new(AtomicOp::Sum, &*values, old, window.of(me.next())))?;
        assert_eq!(*parts, [0.0, 0.5, -4.0, 1.0, 2.0]);
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [Complex64::new(1.5, -2.0)]);
    }
    Ok(())
}

fn nan_compares_with_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    use AtomicOp::*;
    let window = me.window(ep, Place::Endpoint, &[f64::NAN, 1.0], Access::READ_WRITE)?;
    let (nan, one) = (window.of(me.next()), window.of(me.next()).at(1));
    for op in [Min, Max, SwapIfEqual, SwapIfLessOrEqual, SwapIfGreaterOrEqual] {
        ep.post(Fetch::new(op, &[2.0], &mut [0.0], nan).operand(f64::NAN))?;
        ep.post(Fetch::new(op, &[f64::NAN], &mut [0.0], one).operand(f64::NAN))?;
    }
    let mut old = [0.0];
    ep.post(Fetch::new(SwapIfNotEqual, &[3.0], &mut old, nan).operand(f64::NAN))?;
    assert!(old[0].is_nan(), "{old:?}");
    me.barrier(ep)?;
    assert_eq!(window.local.to_vec(), [3.0, 1.0]);
    Ok(())
}

fn lengths_are_checked<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    use AtomicOp::{Sum, SwapIfEqual, SwapMasked};
    let window = me.window(ep, Place::Endpoint, &[0u32; 2], Access::READ_WRITE)?;
    let to = window.of(me.next());
    fails(ep.post(Atomic::new(SwapIfEqual, &[1, 1], to)), ErrorKind::Invalid);
    fails(ep.post(Atomic::new(SwapMasked, &[0; 0], to)), ErrorKind::Invalid);
    fails(ep.post(Fetch::new(Sum, &[1, 1], &mut [0], to)), ErrorKind::Invalid);
    fails(ep.post(Fetch::new(Sum, &[1], &mut [0, 0], to)), ErrorKind::Invalid);
    fails(ep.post(Atomic::new(Sum, &[1, 1], to.at(1))), ErrorKind::OutOfBounds);
    fails(ep.fetch_add(to.at(2), 1), ErrorKind::OutOfBounds);
    assert_eq!(ep.fetch_add(to.at(1), 5)?, 0);
    me.barrier(ep)?;
    assert_eq!(window.local.to_vec(), [0, 5]);
    Ok(())
}

fn a_misaligned_target_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        // It is the address that counts, and this region begins one byte past an aligned one.
        let memory = lend(ep, place, &[0u8; 64])?;
        let window = me.window_over(ep, memory.range(1..)?, Access::READ_WRITE)?;
        let at = |address: usize| Where::Region(window.of(me.next()).at(address - 1));
        for (datatype, post, _) in types::<B>().into_iter().filter(|row| row.0.size() > 1) {
            context(format!("{datatype:?} in {place:?}"));
            let (size, zero) = (datatype.size(), vec![0; datatype.size()]);
            for (address, fetches) in [(1, false), (size / 2, true), (2 * size - 1, false)] {
                let posted = post(ep, AtomicOp::Swap, [&vec![1; size], &zero], at(address), fetches);
                fails(posted, ErrorKind::Misaligned);
            }
            drop(post(ep, AtomicOp::Swap, [&zero, &zero], at(size), true)?);
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_bytes(&memory.to_vec(), &[0; 64]);
    }
    Ok(())
}

fn fetching_needs_both_rights<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let readable = me.window(ep, place, &[1u64], Access::READ)?;
        let writable = me.window(ep, place, &[1u64], Access::WRITE)?;
        let add = |to| Atomic::new(AtomicOp::Sum, Value(2), to);
        fails(ep.post(add(readable.of(me.next()))), ErrorKind::Denied);
        fails(ep.fetch_add(readable.of(me.next()), 4), ErrorKind::Denied);
        fails(ep.fetch_add(writable.of(me.next()), 8), ErrorKind::Denied);
        ep.post(add(writable.of(me.next())))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!((readable.local.load(0)?, writable.local.load(0)?), (1, 3));
    }
    Ok(())
}

/// Every rank adds 1 to rank 0's `word` many times. Each value must be fetched exactly once.
fn take_tickets<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    word: &LentSlice<u64>,
    to: Where,
) -> Outcome {
    const EACH: usize = 3000;
    let tickets = Lent::new(vec![0u64; EACH]);
    me.barrier(ep)?;
    for index in 0..EACH {
        ep.post(Fetch::new(AtomicOp::Sum, Value(1), tickets.range(index..=index)?, to))?;
        // The owner lets its peers in between its own.
        ep.progress();
    }
    ep.flush(limit())?;
    let mut all = me.gather(ep, &tickets.to_vec())?.concat();
    all.sort_unstable();
    let wrong = (0..).zip(&all).find(|&(expected, &ticket)| ticket != expected);
    assert_eq!(wrong, None, "a value was fetched twice, or not at all");
    assert_eq!(word.load(0)?, if me.rank() == 0 { all.len() as u64 } else { 0 });
    Ok(())
}

fn contend<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, access: Access) -> Outcome {
    PLACES.into_iter().try_for_each(|place| {
        let window = me.window(ep, place, &[0u64], access)?;
        take_tickets(me, ep, &window.local, Where::Region(window.of(0).cast()))
    })
}

fn owner_and_peers_fetch_add_one_word<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    contend(me, ep, Access::READ_WRITE)
}

fn owner_and_peers_fetch_add_a_declared_word<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    contend(me, ep, Access::READ_WRITE.only_atomics::<u64>(&[AtomicOp::Sum]))
}

fn keyed_and_matched_atomics_exclude_each_other<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u64], Access::READ_WRITE)?;
    let table = ep.table(Table::at(0))?;
    ep.append(table, Match::ANY, &window.local, Access::READ_WRITE)?;
    let routes = [Where::Region(window.of(0).cast()), Where::Entry(me.peer(0).table(0))];
    take_tickets(me, ep, &window.local, routes[me.rank() % 2])
}

fn overlapping_arrays_add_up<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const LEN: usize = 1500;
    for place in PLACES {
        let window = me.window(ep, place, &[0f64; LEN + 3], Access::WRITE)?;
        let values = lend(ep, place, &[0.25; LEN])?;
        for _ in 0..40 {
            ep.post(Atomic::new(AtomicOp::Sum, &values, window.of(0).at(me.rank())))?;
            ep.progress();
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        if me.rank() == 0 {
            let sums = [&[10.0, 20.0, 30.0], &[40.0; LEN - 3][..], &[30.0, 20.0, 10.0]].concat();
            assert_eq!(window.local.to_vec(), sums);
        }
    }
    Ok(())
}

fn narrow_neighbours_are_independent<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[0u8; 4], Access::READ_WRITE)?;
        // Each byte wraps several times, which must not carry into the next.
        for step in 0..1000 {
            assert_eq!(ep.fetch_add(window.of(0).at(me.rank()), 1)?, step as u8);
        }
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [if me.rank() == 0 { 232 } else { 0 }; 4]);
    }
    Ok(())
}

fn swapped_values_are_never_lost_or_torn<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    const EACH: u32 = 1000;
    let wide = |n: u32| Complex64::new(n.into(), -f64::from(n));
    for place in PLACES {
        let window = me.window(ep, place, &[wide(0)], Access::READ_WRITE)?;
        let first = me.rank() as u32 * EACH + 1;
        let swaps = (first..first + EACH).map(|n| ep.fetch(AtomicOp::Swap, window.of(0), wide(n)));
        let mut seen = swaps.collect::<Result<Vec<_>>>()?;
        me.barrier(ep)?;
        if me.rank() == 0 {
            seen.push(window.local.load(0)?);
        }
        let mut all = me.gather(ep, &seen)?.concat();
        all.sort_by(|a, b| a.re.total_cmp(&b.re));
        assert_eq!((0..).zip(all).find(|&(n, value)| value != wide(n)), None);
    }
    Ok(())
}

fn compare_swap_makes_a_lock<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let name = me.rank() as u64 + 1;
    for place in PLACES {
        let window = me.window(ep, place, &[0u64; 2], Access::READ_WRITE)?;
        let (lock, total) = (window.of(0), window.of(0).at(1));
        for _ in 0..60 {
            while ep.compare_swap(lock, 0, name)? != 0 {
                ep.progress();
                std::thread::yield_now();
            }
            let mut seen = [0];
            ep.get(&mut seen, total)?;
            ep.put(Value(seen[0] + 1), total)?;
            ep.flush(limit())?;
            assert_eq!(ep.compare_swap(lock, name, 0)?, name);
        }
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [0, if me.rank() == 0 { 180 } else { 0 }]);
    }
    Ok(())
}

fn a_declared_region_allows_nothing_else<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let access = Access::READ_WRITE.only_atomics::<u64>(&[AtomicOp::Sum, AtomicOp::SwapIfEqual]);
    for place in PLACES {
        let window = me.window(ep, place, &[0u64; 2], access)?;
        let word = window.of(me.next());
        fails(ep.fetch(AtomicOp::Max, word, 9), ErrorKind::Denied);
        fails(ep.fetch_add(word.cast::<i64>(), 9), ErrorKind::Denied);
        fails(ep.post(Put::new(&[9], word.at(1)).add_flag(word, 9)), ErrorKind::Denied);
        assert_eq!((ep.fetch_add(word, 2)?, ep.compare_swap(word, 2, 3)?), (0, 2));
        ep.put(&[4], word.at(1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [3, 4]);
    }
    Ok(())
}
