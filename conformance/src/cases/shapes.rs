//! Strided, segmented and iovec memory in keyed operations.

use std::ops::Range;

use crate::prelude::*;

cases! {
    strides_at_the_target: 2, "SHAPE-1";
    strides_at_the_initiator: 2, "SHAPE-1";
    different_strides_on_each_side: 2, "SHAPE-1";
    segments_keep_their_order: 2, "SHAPE-1";
    thousands_of_segments: 2, "SHAPE-1";
    blocks_of_every_size: 2, "SHAPE-1";
    shapes_work_to_itself: 1, "SHAPE-1 PEER-3";
    an_empty_shape_moves_nothing: 2, "SHAPE-1 KEY-4";
    a_source_may_repeat_its_elements: 2, "SHAPE-1";
    an_iovec_joins_separate_buffers: 2, "SHAPE-2";
    a_borrowed_iovec_meets_a_strided_target: 2, "SHAPE-2";
    a_signal_follows_every_piece: 2, "SHAPE-1 SIG-4";
    atomics_follow_shapes: 2, "SHAPE-1 ATOM-2";
    a_shape_may_be_dropped_once_posted: 2, "SHAPE-4";
    sizes_and_extents_are_checked: 2, "SHAPE-3 KEY-6";
    impossible_shapes_are_refused: 1, "SHAPE-3";
}

/// A shape, with the positions that it picks worked out separately.
#[derive(Clone)]
struct Figure {
    shape: Option<Shape<u8>>,
    picks: Vec<usize>,
}

impl Figure {
    fn plain(len: usize) -> Self {
        Self { shape: None, picks: (0..len).collect() }
    }

    fn strided(block: usize, dimensions: &[(usize, usize)]) -> Outcome<Self> {
        let picks = dimensions.iter().fold((0..block).collect(), |inner: Vec<_>, &(n, stride)| {
            (0..n).flat_map(|step| inner.iter().map(move |at| at + step * stride)).collect()
        });
        Ok(Self { shape: Some(Shape::strided(block, dimensions)?), picks })
    }

    fn segments(ranges: impl IntoIterator<Item = Range<usize>> + Clone) -> Outcome<Self> {
        let picks = ranges.clone().into_iter().flatten().collect();
        Ok(Self { shape: Some(Shape::segments(ranges)?), picks })
    }

    fn extent(&self) -> usize {
        self.picks.iter().max().map_or(0, |last| last + 1)
    }

    fn gather(&self, memory: &[u8]) -> Vec<u8> {
        self.picks.iter().map(|&at| memory[at]).collect()
    }

    fn scatter(&self, bytes: &[u8]) -> Vec<u8> {
        let mut memory = vec![BLANK; self.extent()];
        self.picks.iter().zip(bytes).for_each(|(&at, &byte)| memory[at] = byte);
        memory
    }

    /// Puts from, or gets into, this figure of `local`, and waits for remote completion.
    fn transfer<B: Backend>(
        &self,
        ep: &mut Endpoint<B>,
        is_put: bool,
        local: &Guarded,
        remote: impl Destination<u8>,
    ) -> Outcome {
        let done = ep.counter()?;
        match (self.shape.as_ref().map(|shape| shape.over(local.slice())).transpose()?, is_put) {
            (Some(shaped), true) => ep.post(Put::new(shaped, remote).on_local(done)),
            (Some(shaped), false) => ep.post(Get::new(shaped, remote).on_local(done)),
            (None, true) => ep.post(Put::new(local.slice(), remote).on_local(done)),
            (None, false) => ep.post(Get::new(local.slice(), remote).on_local(done)),
        }?;
        ep.wait(done.reaches(1), limit())?;
        if is_put {
            local.wipe();
        }
        Ok(ep.flush(limit())?)
    }
}

/// Puts `local` to `remote` at the next rank and gets it back, in both kinds of memory.
fn round_trip<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    local: &Figure,
    remote: &Figure,
) -> Outcome {
    const AT: usize = 9;
    let whole = pattern(local.extent() as u64, local.extent());
    let sent = local.gather(&whole);
    for place in PLACES {
        context(format!("{} bytes in {place:?}", sent.len()));
        let memory = Guarded::new(ep, place, AT + remote.extent())?;
        let window = me.window_over(ep, memory.slice(), Access::READ_WRITE)?;
        let source = Guarded::holding(ep, place, &whole)?;
        let sink = Guarded::new(ep, place, whole.len())?;
        let at = window.of(me.next()).at(AT);
        for (is_put, buffer) in [(true, &source), (false, &sink)] {
            match &remote.shape {
                Some(shape) => local.transfer(ep, is_put, buffer, at.shaped(shape)),
                None => local.transfer(ep, is_put, buffer, at),
            }?;
        }
        me.barrier(ep)?;
        memory.check_at(AT, &remote.scatter(&sent));
        sink.check(&local.scatter(&sent));
    }
    Ok(())
}

fn strides() -> Outcome<Vec<Figure>> {
    let dimensions: [(usize, &[_]); 7] = [
        (5, &[]),
        (1, &[(7, 2)]),
        (8, &[(100, 8)]),
        (3, &[(5, 4), (6, 23)]),
        (8, &[(4, 16), (3, 80), (5, 300)]),
        // A transpose: the outer stride is the shorter.
        (4, &[(30, 120), (30, 4)]),
        (999, &[(9, 1001), (4, 9100), (3, 40_000)]),
    ];
    dimensions.into_iter().map(|(block, dimensions)| Figure::strided(block, dimensions)).collect()
}

fn strides_at_the_target<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    strides()?.iter().try_for_each(|f| round_trip(me, ep, &Figure::plain(f.picks.len()), f))
}

fn strides_at_the_initiator<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    strides()?.iter().try_for_each(|f| round_trip(me, ep, f, &Figure::plain(f.picks.len())))
}

fn different_strides_on_each_side<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // The blocks' lengths share no factor, so their edges never line up.
    for (a, b, n) in [(2, 3, 1), (7, 11, 6), (257, 129, 3)] {
        let local = Figure::strided(a, &[(b, a + 2), (n, b * (a + 2) + 1)])?;
        round_trip(me, ep, &local, &Figure::strided(b, &[(a * n, b + 5)])?)?;
    }
    Ok(())
}

fn segments_keep_their_order<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let backwards = Figure::segments([5000..9000, 40..40, 100..1100, 1100..1101, 0..7])?;
    let other = Figure::segments([9..10, 0..0, 20..5027])?;
    round_trip(me, ep, &backwards, &other)?;
    round_trip(me, ep, &other, &backwards)?;
    round_trip(me, ep, &Figure::plain(5008), &backwards)
}

fn thousands_of_segments<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let figure = |step: usize| {
        Figure::segments((0..5000).map(move |n| (n * step % 5000 * 8, n)).map(|(at, n)| at..at + n % 7))
    };
    round_trip(me, ep, &figure(7)?, &figure(4999)?)
}

fn blocks_of_every_size<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for block in few_sizes(ep) {
        let pair = |gap| Figure::strided(block, &[(2, block + gap)]);
        round_trip(me, ep, &pair(1)?, &pair(6)?)?;
    }
    Ok(())
}

fn shapes_work_to_itself<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    different_strides_on_each_side(me, ep)?;
    segments_keep_their_order(me, ep)?;
    blocks_of_every_size(me, ep)
}

fn an_empty_shape_moves_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    round_trip(me, ep, &Figure::strided(0, &[(4, 2)])?, &Figure::strided(4, &[(3, 8), (0, 99)])?)?;
    round_trip(me, ep, &Figure::plain(0), &Figure::segments([3..3, 9..9])?)
}

fn a_source_may_repeat_its_elements<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    round_trip(me, ep, &Figure::strided(6, &[(500, 0)])?, &Figure::plain(3000))?;
    round_trip(me, ep, &Figure::segments([0..8, 4..12, 0..2])?, &Figure::plain(18))
}

fn an_iovec_joins_separate_buffers<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let lengths = few_sizes(ep);
    let data = pattern(1, lengths.iter().sum());
    for place in PLACES {
        let memory = Guarded::new(ep, place, data.len())?;
        let window = me.window_over(ep, memory.slice(), Access::READ_WRITE)?;
        let (mut rest, mut parts) = (&data[..], Vec::new());
        for (index, &len) in lengths.iter().enumerate() {
            let bytes = rest.split_off(..len).expect("the lengths add up");
            parts.push((Guarded::holding(ep, PLACES[index % 2], bytes)?, bytes));
        }
        let joined = || Iovec::new(parts.iter().map(|(part, _)| part.slice()).collect());
        let put = ep.start_local(Put::new(joined()?, window.of(me.next())))?;
        ep.wait(put, limit())?;
        parts.iter().for_each(|(part, _)| part.wipe());
        ep.flush(limit())?;
        let get = ep.start(Get::new(joined()?, window.of(me.next())))?;
        assert_eq!(ep.wait(get, limit())?.1.bytes, data.len());
        parts.iter().for_each(|(part, bytes)| part.check(bytes));
        me.barrier(ep)?;
        memory.check(&data);
    }
    Ok(())
}

fn a_borrowed_iovec_meets_a_strided_target<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    static CONSTANT: [u32; 2] = [4, 5];
    let pairs = Shape::strided(2, &[(3, 3)])?;
    for place in PLACES {
        let window = me.window(ep, place, &[0u32; 8], Access::READ_WRITE)?;
        let (stack, heap) = ([1, 2, 3], Vec::from([6]));
        let to = window.of(me.next()).shaped(&pairs);
        ep.put(Iovec::new(vec![&stack[..], &CONSTANT, &[], &heap])?, to)?;
        ep.flush(limit())?;
        let (mut head, mut tail) = (vec![0; 5], [0]);
        ep.get(Iovec::new(vec![&mut head[..], &mut tail])?, to)?;
        assert_eq!((head, tail), (vec![1, 2, 3, 4, 5], [6]));
        me.barrier(ep)?;
        assert_eq!(window.local.to_vec(), [1, 2, 0, 3, 4, 0, 5, 6]);
    }
    Ok(())
}

fn a_signal_follows_every_piece<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = ep.queue(1)?;
    for (place, figure) in PLACES.into_iter().cycle().zip(strides()?) {
        let data = pattern(2, figure.picks.len());
        let memory = Guarded::new(ep, place, figure.extent())?;
        let window = me.window_over(ep, memory.slice(), Access::WRITE.notify(queue))?;
        let flags = me.window(ep, place, &[0u64], Access::WRITE)?;
        let shape = figure.shape.as_ref().expect("it is strided");
        let (to, flag) = (window.of(me.next()).shaped(shape), flags.of(me.next()));
        put_and_wipe(ep, place, &data, |source| Put::new(source, to).add_flag(flag, 1).imm(8))?;
        ep.wait(flags.local.until(0, |flag| flag != 0), limit())?;
        memory.check(&figure.scatter(&data));
        let event = ep.wait(queue, limit())?;
        assert_eq!((event.header, event.len, flags.local.load(0)?), (8, data.len(), 1));
    }
    assert_quiet(ep, queue)
}

fn atomics_follow_shapes<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const N: usize = 700;
    let (thirds, halves) = (Shape::strided(1, &[(N, 3)])?, Shape::strided(1, &[(N, 2)])?);
    let (initial, values): (Vec<u32>, Vec<u32>) = ((0..3 * N as u32).collect(), (0..2 * N as u32).collect());
    for place in PLACES {
        let window = me.window(ep, place, &initial, Access::READ_WRITE)?;
        let (to, mut old) = (window.of(me.next()).at(1).shaped(&thirds), vec![0; 2 * N]);
        ep.post(Fetch::new(AtomicOp::Sum, halves.over(&values)?, halves.over(&mut old)?, to))?;
        ep.post(Atomic::new(AtomicOp::Sum, &[1; N], to))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        let steps = || 0..N as u32;
        assert_eq!(old, steps().flat_map(|n| [3 * n + 1, 0]).collect::<Vec<_>>());
        let sums: Vec<_> = steps().flat_map(|n| [3 * n, 5 * n + 2, 3 * n + 2]).collect();
        assert_eq!(window.local.to_vec(), sums);
    }
    Ok(())
}

fn a_shape_may_be_dropped_once_posted<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ranges = || (0..3000).map(|n| n * 40..n * 40 + 33);
    let figure = Figure::segments(ranges())?;
    let (whole, go) = (pattern(3, figure.extent()), ep.counter()?);
    let memory = Guarded::new(ep, Place::Heap, 2 * whole.len())?;
    let window = me.window_over(ep, memory.slice(), Access::WRITE)?;
    {
        let (shape, source) = (Shape::segments(ranges())?, Lent::new(whole.clone()));
        let to = |at| window.of(me.next()).at(at).shaped(&shape);
        ep.post(Put::new(shape.over(&source)?, to(0)))?;
        ep.when(go.reaches(1), Put::new(shape.over(&source)?, to(whole.len())))?;
    }
    // This takes the place of the shape in memory, if that was freed.
    let _other = Shape::<u8>::segments((0..3000).map(|n| n..n + 1))?;
    ep.post(go.add(1))?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    memory.check(&figure.scatter(&figure.gather(&whole)).repeat(2));
    Ok(())
}

fn sizes_and_extents_are_checked<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u16; 10], Access::READ_WRITE)?;
    let (other, shape) = (window.of(me.next()), Shape::strided(1, &[(4, 3)])?);
    for len in [3, 5] {
        fails(ep.put(&vec![1; len], other.shaped(&shape)), ErrorKind::Invalid);
        fails(ep.get(&mut vec![1; len], other.shaped(&shape)), ErrorKind::Invalid);
    }
    // Four elements would fit from there, but the last piece does not.
    fails(ep.put(&[1; 4], other.at(1).shaped(&shape)), ErrorKind::OutOfBounds);
    let first_is_outside = Shape::segments([10..11, 0..1])?;
    fails(ep.get(&mut [1; 2], other.shaped(&first_is_outside)), ErrorKind::OutOfBounds);
    ep.put(&[2; 4], other.shaped(&shape))?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    assert_eq!(window.local.to_vec(), [2, 0, 0, 2, 0, 0, 2, 0, 0, 2]);
    Ok(())
}

fn impossible_shapes_are_refused<B: Backend>(_: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    fails(Shape::<u8>::strided(1, &[(2, 2); 4]), ErrorKind::Limit);
    fails(Shape::<u8>::strided(1, &[(3, usize::MAX / 2 + 1)]), ErrorKind::Limit);
    fails(Shape::<u64>::strided(usize::MAX / 4, &[]), ErrorKind::Limit);
    fails(Shape::<u8>::segments((0..).map(|n| 2 * n..2 * n + 1)), ErrorKind::Limit);
    fails(Shape::<u8>::segments([Range { start: 2, end: 1 }]), ErrorKind::Invalid);
    let too_short = Shape::strided(1, &[(2, 3)])?.over(vec![1u8, 2, 3]);
    assert_eq!(refused(too_short, ErrorKind::OutOfBounds), [1, 2, 3]);
    Ok(())
}
