//! Transfers whose length does not fit in 32 bits.
//!
//! The source is mostly zeros that were never written, so a case needs memory for the sink only.

use crate::prelude::*;

cases! {
    a_keyed_put_of_4_gib_and_a_byte: 2, "KEY-9", seconds(300), slow();
    a_keyed_get_of_4_gib_and_a_byte: 2, "KEY-9", seconds(300), slow();
    a_matched_put_of_4_gib_and_a_byte: 2, "KEY-9", seconds(300), slow();
    a_matched_get_of_4_gib_and_a_byte: 2, "KEY-9", seconds(300), slow();
    offsets_beyond_4_gib: 2, "KEY-9", seconds(300), slow();
}

const LEN: usize = (1 << 32) + 1;
/// The source has a mark this often.
const MARK_EVERY: usize = (1 << 24) - 4099;
const MARK_LEN: usize = 4099;

fn patience() -> Duration {
    scaled(Duration::from_secs(240))
}

/// The mark at `at`, which is a multiple of `MARK_EVERY`. The last piece is all mark,
/// so that the bytes on both sides of 4 GiB are not zero.
fn mark(at: usize) -> Vec<u8> {
    pattern(at as u64, if LEN - at < MARK_EVERY { LEN - at } else { MARK_LEN })
}

fn source() -> Vec<u8> {
    let mut memory = vec![0; LEN];
    for (at, piece) in (0..).step_by(MARK_EVERY).zip(memory.chunks_mut(MARK_EVERY)) {
        let mark = mark(at);
        piece[..mark.len()].copy_from_slice(&mark);
    }
    memory
}

fn check(sink: &LentSlice<u8>) -> Outcome {
    let (mut actual, mut expected) = (vec![0; MARK_EVERY], Vec::new());
    for at in (0..LEN).step_by(MARK_EVERY) {
        context(format!("the piece at {at}"));
        let actual = &mut actual[..MARK_EVERY.min(LEN - at)];
        sink.read(at, actual)?;
        expected.clone_from(&mark(at));
        expected.resize(actual.len(), 0);
        assert_bytes(actual, &expected);
    }
    assert_eq!(sink.load(LEN)?, BLANK);
    Ok(())
}

/// Rank 0 moves `LEN` bytes to or from rank 1, and both sides get one report at most.
fn transfer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>, is_put: bool, is_keyed: bool) -> Outcome {
    let is_sink = is_put == (me.rank() == 1);
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(4)?);
    let memory = Lent::new(if is_sink { vec![BLANK; LEN + 1] } else { source() });
    let access = Access::READ_WRITE.notify(queue);
    let exposed = if me.rank() == 1 && is_keyed { memory.range(..)? } else { memory.range(..0)? };
    let window = me.window_over(ep, exposed, access)?;
    ep.append(table, Match::ANY, &memory, access)?;
    me.barrier(ep)?;
    if me.rank() == 0 {
        let (local, region, entry) = (memory.range(..LEN)?, window.of(1), me.peer(1).table(0));
        match (is_put, is_keyed) {
            (true, true) => ep.post(Put::new(local, region).imm(0).on_remote(queue)),
            (true, false) => ep.post(Put::new(local, entry).on_remote(queue)),
            (false, true) => ep.post(Get::new(local, region).on_remote(queue)),
            (false, false) => ep.post(Get::new(local, entry).on_remote(queue)),
        }?;
    }
    if me.rank() == 0 || is_put || !is_keyed {
        assert_eq!(ep.wait(queue, patience())?.len, LEN);
    }
    if is_sink {
        check(&memory)?;
    }
    me.barrier(ep)?;
    assert_quiet(ep, queue)
}

fn a_keyed_put_of_4_gib_and_a_byte<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    transfer(me, ep, true, true)
}

fn a_keyed_get_of_4_gib_and_a_byte<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    transfer(me, ep, false, true)
}

fn a_matched_put_of_4_gib_and_a_byte<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    transfer(me, ep, true, false)
}

fn a_matched_get_of_4_gib_and_a_byte<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    transfer(me, ep, false, false)
}

fn offsets_beyond_4_gib<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (table, queue, far) = (ep.table(Table::at(0))?, ep.queue(4)?, LEN + 7);
    let memory = Lent::new(if me.rank() == 1 { vec![0u8; far + 4] } else { Vec::new() });
    ep.append(table, Match::ANY, &memory, Access::WRITE.notify(queue))?;
    let window = me.window_over(ep, memory.range(..)?, Access::WRITE.notify(queue))?;
    if me.rank() == 0 {
        ep.post(Put::new(&[1, 2], window.of(1).at(far)).imm(0))?;
        ep.fence(me.peer(1))?;
        return Ok(ep.put(&[3u8, 4], me.peer(1).table(0).offset(far + 2))?);
    }
    let offsets: Vec<_> = events(ep, queue, 2)?.iter().map(|event| event.offset).collect();
    assert_eq!(offsets, [far, far + 2]);
    assert_eq!(memory.range(far..)?.to_vec(), [1, 2, 3, 4]);
    assert_eq!(memory.range(..16)?.to_vec(), [0; 16]);
    Ok(())
}
