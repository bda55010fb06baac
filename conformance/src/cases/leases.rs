//! Keys, the leases on them, revocation and mappings.

use crate::prelude::*;

cases! {
    a_key_travels_as_bytes_and_in_a_put: 3, "LEASE-1";
    a_key_that_was_never_issued_is_refused: 2, "LEASE-2";
    a_damaged_or_foreign_key_is_invalid: 1, "LEASE-2";
    a_lazy_key_is_checked_at_first_use: 2, "LEASE-1 LEASE-2";
    a_revoked_key_is_an_error_at_the_initiator: 3, "LEASE-3 KEY-6";
    an_old_key_never_reaches_a_new_region: 2, "LEASE-2 LEASE-3";
    reclaim_returns_the_same_memory: 2, "LEASE-3 MEM-1";
    no_byte_changes_after_reclaim: 3, "LEASE-3 LEASE-4";
    no_byte_is_read_after_reclaim: 2, "LEASE-3 LEASE-4";
    no_atomic_or_flag_lands_after_reclaim: 3, "LEASE-3 LEASE-4";
    attaching_races_with_reclaim: 2, "LEASE-4";
    ranks_reclaim_from_each_other_at_once: 4, "LEASE-3";
    reclaim_needs_no_help_without_holders: 2, "LEASE-5";
    a_reclaim_that_timed_out_can_be_repeated: 2, "LEASE-6";
    detach_lets_posted_operations_finish: 2, "LEASE-5";
    one_key_attached_twice: 2, "LEASE-5";
    thousands_of_regions_at_once: 2, "LEASE-1 LEASE-3";
    a_mapping_is_the_owners_memory: 2, "LEASE-7";
    a_mapping_holds_reclaim_back: 2, "LEASE-6 LEASE-7";
}

fn a_key_travels_as_bytes_and_in_a_put<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (region, table) = (ep.expose(vec![0u8; 3], Access::WRITE)?, ep.table(Table::at(0))?);
    let (own, letter) = (region.key()?, ep.append_once(table, Match::ANY, vec![Key::zeroed()])?);
    assert_eq!(Key::from_bytes(own.as_bytes())?, own);
    // Each rank passes on a key that is not its own.
    let relayed = me.exchange(ep, own)?[me.previous()];
    ep.put(Value(relayed), me.peer(me.next()).table(0))?;
    let key = ep.wait(letter, limit())?.0[0];
    let remote = ep.attach::<u8>(key, limit())?;
    assert_eq!(ep.owner(remote)?, me.peer(me.next()));
    ep.put(&[me.rank() as u8 + 1; 3], remote)?;
    ep.flush(limit())?;
    me.barrier(ep)?;
    assert_eq!(region.to_vec(), [me.previous() as u8 + 1; 3]);
    Ok(())
}

fn a_key_that_was_never_issued_is_refused<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u8], Access::WRITE)?;
    let (owner, slot, generation) = me.exchange(ep, window.local.key()?)?[me.next()].open()?;
    for (slot, generation) in [(slot, generation ^ 2), (slot, 0), (slot + 1, 0), (u32::MAX, generation)] {
        fails(ep.attach::<u8>(Key::new(owner, slot, generation), limit()), ErrorKind::Revoked);
    }
    ep.put(&[1], window.of(me.next()))?;
    ep.wait(window.local.until(0, |byte| byte == 1), limit())?;
    Ok(())
}

fn a_damaged_or_foreign_key_is_invalid<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let mut stranger = me.open()?;
    let region = stranger.expose(vec![0u8], Access::WRITE)?;
    fails(Key::from_bytes(&region.key()?.as_bytes()[1..]), ErrorKind::Invalid);
    fails(ep.attach::<u8>(Key::zeroed(), limit()), ErrorKind::Invalid);
    fails(ep.attach::<u8>(region.key()?, limit()), ErrorKind::Invalid);
    fails(Lent::new(vec![0u8]).key(), ErrorKind::Invalid);
    Ok(stranger.close(limit())?)
}

type Region = Lent<u8, LentSlice<u8>>;

/// Exposes a copy of `items` on every rank, and gives every rank's key, attached by nobody.
fn publish<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    place: Place,
    items: &[u8],
) -> Outcome<(Region, Vec<Key>)> {
    let memory = lend(ep, place, items)?;
    let region = ep.expose(memory, Access::READ_WRITE)?;
    let keys = me.exchange(ep, region.key()?)?;
    Ok((region, keys))
}

fn a_lazy_key_is_checked_at_first_use<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let (region, keys) = publish(me, ep, place, &[0; 4])?;
        let [a, b, unused] = [(); 3].map(|()| ep.attach_lazily::<u8>(keys[me.next()]));
        fails(ep.put(&[9; 5], a?), ErrorKind::OutOfBounds);
        ep.put(&[1, 2], b?.at(2))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(ep.reclaim(region, limit())?.to_vec(), [0, 0, 1, 2]);
        me.barrier(ep)?;
        fails(ep.put(&[9], unused?), ErrorKind::Revoked);
    }
    Ok(())
}

fn a_revoked_key_is_an_error_at_the_initiator<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (room, queue) = (large_size(ep), ep.queue(1)?);
    for place in PLACES {
        let window = me.window(ep, place, &vec![BLANK; room], Access::READ_WRITE)?;
        let live = me.window(ep, place, &[0u64], Access::READ_WRITE)?;
        let (keys, old) = (me.exchange(ep, window.local.key()?)?, [me.rank(), me.next()].map(|r| (r, window.of(r))));
        let memory = ep.reclaim(window.local, limit())?;
        me.barrier(ep)?;
        for (rank, remote) in old {
            for len in few_sizes(ep) {
                fails(ep.post(Put::new(&pattern(1, len), remote).on_remote(queue)), ErrorKind::Revoked);
                fails(ep.get(&mut vec![0; len], remote), ErrorKind::Revoked);
            }
            fails(ep.fetch_add(remote, 1), ErrorKind::Revoked);
            let flagged = Put::new(&[1], live.of(rank)).set_flag(remote.cast(), 1);
            fails(ep.post(flagged), ErrorKind::Revoked);
            fails(ep.attach::<u8>(keys[rank], limit()), ErrorKind::Revoked);
            assert_eq!(ep.fetch_add(live.of(rank), 0)?, 0);
        }
        me.barrier(ep)?;
        assert_bytes(&memory.to_vec(), &vec![BLANK; room]);
    }
    assert_quiet(ep, queue)
}

fn an_old_key_never_reaches_a_new_region<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let (mut memory, mut old) = (lend(ep, place, &[0u32])?, Vec::new());
        for round in 1..=20 {
            let window = me.window_over(ep, memory, Access::WRITE)?;
            ep.put(Value(round), window.of(me.next()))?;
            for &remote in &old {
                fails(ep.put(Value(0), remote), ErrorKind::Revoked);
            }
            old.push(window.of(me.next()));
            ep.flush(limit())?;
            me.barrier(ep)?;
            memory = ep.reclaim(window.local, limit())?;
            assert_eq!(memory.load(0)?, round);
        }
    }
    Ok(())
}

fn reclaim_returns_the_same_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    fn lend_and_reclaim<B: Backend, M>(me: &Rank<B>, ep: &mut Endpoint<B>, memory: M) -> Outcome
    where
        M: Owned + Sink<Item = u16> + std::ops::Deref<Target = [u16]>,
    {
        let start = memory.as_ptr();
        let region = ep.expose(memory, Access::WRITE)?;
        assert_eq!(region.as_ptr().cast_const(), start);
        let other = me.share(ep, &region)?[me.next()];
        ep.put(&[5], other.at(1))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        let memory = ep.reclaim(region, limit())?;
        assert_eq!((memory.as_ptr(), &*memory), (start, &[0, 5, 0][..]));
        Ok(())
    }
    let buf = ep.alloc(3)?;
    lend_and_reclaim(me, ep, buf)?;
    lend_and_reclaim(me, ep, vec![0; 3])?;
    lend_and_reclaim(me, ep, Box::<[u16]>::from([0; 3]))
}

/// Rank 0 reclaims its region while the others `access` it without pause, and then wipes it. Each
/// access succeeds or fails with `Revoked`, and the wiped memory stays as it is.
fn race<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    lengths: &[usize],
    access: impl Fn(&mut Endpoint<B>, Remote<u8>, &LentSlice<u8>, Counter) -> Result<()>,
) -> Outcome {
    for (&len, place) in lengths.iter().flat_map(|len| PLACES.map(|place| (len, place))) {
        context(format!("{len} bytes in {place:?}"));
        let data = pattern(1, len);
        let window = me.window(ep, place, &data, Access::READ_WRITE)?;
        if me.rank() == 0 {
            me.others().try_for_each(|rank| me.hear::<()>(ep, rank))?;
            let memory = ep.reclaim(window.local, limit())?;
            memory.write(0, &vec![WIPED; len])?;
            me.barrier(ep)?;
            assert_bytes(&memory.to_vec(), &vec![WIPED; len]);
            continue;
        }
        let (local, ended, mut posted) = (lend(ep, place, &data)?, ep.counter()?, 0u64);
        let refusal = loop {
            if let Err(error) = access(ep, window.of(0), &local, ended) {
                break error;
            }
            posted += 1;
            if posted == 2 {
                me.tell(0, ())?;
            }
            ep.progress();
            settled(ep, ended, posted.saturating_sub(4))?;
        };
        fails(Err::<(), _>(refusal), ErrorKind::Revoked);
        ep.flush(limit())?;
        let Count { success, failure } = ep.count(ended)?;
        assert_eq!(success + failure, posted, "each accepted operation ends once");
        assert_bytes(&local.to_vec(), &data);
        me.barrier(ep)?;
    }
    Ok(())
}

fn no_byte_changes_after_reclaim<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let lengths = few_sizes(ep).split_off(1);
    race(me, ep, &lengths, |ep, to, source, ended| ep.post(Put::new(source, to).on_remote(ended)))
}

fn no_byte_is_read_after_reclaim<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let lengths = few_sizes(ep).split_off(1);
    race(me, ep, &lengths, |ep, from, sink, ended| ep.post(Get::new(sink, from).on_remote(ended)))
}

fn no_atomic_or_flag_lands_after_reclaim<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    race(me, ep, &[16, 5000], |ep, to, source, ended| {
        if me.rank() == 1 {
            ep.post(Atomic::new(AtomicOp::Sum, source, to).on_remote(ended))
        } else {
            let put = Put::new(source.range(8..)?, to.at(8));
            ep.post(put.add_flag(to.cast(), 1).on_remote(ended))
        }
    })
}

fn attaching_races_with_reclaim<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for round in 0..200 {
        let (region, keys) = publish(me, ep, PLACES[round % 2], &[0])?;
        if me.rank() == 0 {
            for _ in 0..round / 2 {
                ep.progress();
            }
            let memory = ep.reclaim(region, limit())?;
            memory.write(0, &[WIPED])?;
            me.barrier(ep)?;
            assert_eq!(memory.load(0)?, WIPED);
        } else {
            let put = ep.attach(keys[0], limit()).and_then(|remote| ep.put(&[1u8], remote));
            if let ended @ Err(_) = put.and_then(|()| ep.flush(limit())) {
                fails(ended, ErrorKind::Revoked);
            }
            me.barrier(ep)?;
        }
    }
    Ok(())
}

fn ranks_reclaim_from_each_other_at_once<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    for place in PLACES.repeat(5) {
        let window = me.window(ep, place, &[0u8; 4], Access::WRITE)?;
        (0..me.size()).try_for_each(|rank| ep.put(&[1], window.of(rank).at(me.rank())))?;
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(ep.reclaim(window.local, limit())?.to_vec(), [1; 4]);
    }
    Ok(())
}

fn reclaim_needs_no_help_without_holders<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    for place in PLACES {
        let (unused, _) = publish(me, ep, place, &[1])?;
        let (given_back, keys) = publish(me, ep, place, &[2])?;
        if me.rank() == 1 {
            let (first, second) = (ep.attach::<u8>(keys[0], limit())?, ep.attach::<u8>(keys[0], limit())?);
            ep.put(&[3], first)?;
            ep.flush(limit())?;
            ep.detach(first)?;
            ep.detach(second)?;
            // An answer from the owner shows that what was sent before has left.
            fails(ep.get(&mut [0u8], me.peer(0).table(0)), ErrorKind::NoMatch);
        }
        me.barrier(ep)?;
        if me.rank() == 0 {
            assert_eq!(ep.reclaim(unused, limit())?.to_vec(), [1]);
            assert_eq!(ep.reclaim(given_back, limit())?.to_vec(), [3]);
        }
        me.barrier(&mut Idle)?;
    }
    Ok(())
}

fn a_reclaim_that_timed_out_can_be_repeated<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let table = ep.table(Table::at(0))?;
    for place in PLACES {
        let (region, keys) = publish(me, ep, place, &[7])?;
        let entry = ep.append(table, Match::ANY, &region, Access::READ)?;
        let region = refused(ep.reclaim(region, moment()), ErrorKind::TimedOut);
        me.barrier(ep)?;
        fails(ep.attach::<u8>(keys[me.next()], limit()), ErrorKind::Revoked);
        ep.unlink(entry)?;
        assert_eq!(ep.reclaim(region, limit())?.to_vec(), [7]);
    }
    Ok(())
}

fn detach_lets_posted_operations_finish<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let len = large_size(ep);
    let (old, new) = (pattern(1, len), pattern(2, len));
    for place in PLACES {
        let window = me.window(ep, place, &old.repeat(2), Access::READ_WRITE)?;
        let other = window.of(me.next());
        let get = ep.start(Get::new(vec![0; len], other))?;
        let put = ep.start(Put::new(new.clone(), other.at(len)))?;
        ep.detach(other)?;
        fails(ep.put(&[1], other), ErrorKind::Stale);
        fails(ep.detach(other), ErrorKind::Stale);
        assert_bytes(&ep.wait(get, limit())?.0, &old);
        ep.wait(put, limit())?;
        me.barrier(ep)?;
        assert_bytes(&ep.reclaim(window.local, limit())?.to_vec(), &[&old[..], &new].concat());
    }
    Ok(())
}

fn one_key_attached_twice<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let (region, keys) = publish(me, ep, place, &[0])?;
        let first = ep.attach::<u8>(keys[me.next()], limit())?;
        let second = ep.attach::<u8>(keys[me.next()], limit())?;
        ep.detach(first)?;
        assert_eq!(ep.fetch_add(second, 6)?, 0);
        me.barrier(ep)?;
        assert_eq!(ep.reclaim(region, limit())?.to_vec(), [6]);
        me.barrier(ep)?;
        fails(ep.put(&[1], second), ErrorKind::Revoked);
    }
    Ok(())
}

fn thousands_of_regions_at_once<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let all = lend(ep, Place::Endpoint, &[0u64; 5000])?;
    let mut regions = Vec::new();
    for index in 0..all.len() {
        regions.push(ep.expose(all.range(index..=index)?, Access::WRITE)?);
    }
    let keys = regions.iter().map(Lent::key).collect::<Result<Vec<_>>>()?;
    let mut remotes = Vec::new();
    for &key in &me.gather(ep, &keys)?[me.next()] {
        let remote = ep.attach_lazily(key)?;
        // This asks the owner without waiting, so the keys are checked together.
        assert_eq!(ep.owner(remote)?, me.peer(me.next()));
        remotes.push(remote);
    }
    for (index, remote) in (0..).zip(remotes) {
        ep.put(Value(scramble(index)), remote)?;
    }
    ep.flush(limit())?;
    me.barrier(ep)?;
    for (index, region) in (0..).zip(regions).step_by(50) {
        assert_eq!(ep.reclaim(region, limit())?.load(0)?, scramble(index));
    }
    assert!(all.to_vec().into_iter().eq((0..5000).map(scramble)));
    Ok(())
}

fn a_mapping_is_the_owners_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    for place in PLACES {
        let window = me.window(ep, place, &[1u32, 2, 3], Access::READ_WRITE)?;
        let last_two = window.of(me.next()).at(1);
        match ep.map(last_two, limit())? {
            Some(mapping) => {
                // SAFETY: the mapping lives, and the owner leaves its memory alone until the barrier.
                let items = unsafe { &mut *mapping.as_ptr() };
                assert_eq!(items, [2, 3]);
                items[0] = 9;
                fails(ep.detach(last_two), ErrorKind::InUse);
                ep.unmap(mapping)?;
            }
            // A backend may map nothing, and then the key works as before.
            None => ep.put(&[9], last_two)?,
        }
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(ep.reclaim(window.local, limit())?.to_vec(), [1, 9, 3]);
        me.barrier(ep)?;
        fails(ep.map(last_two, limit()), ErrorKind::Revoked);
    }
    Ok(())
}

fn a_mapping_holds_reclaim_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let window = me.window(ep, Place::Endpoint, &[0u8], Access::READ_WRITE)?;
    if me.rank() == 1 {
        let mappings = [ep.map(window.of(0), limit())?, ep.map(window.of(0), limit())?];
        me.tell(0, mappings.iter().flatten().count())?;
        for mapping in mappings.into_iter().flatten() {
            me.hear::<()>(ep, 0)?;
            // SAFETY: the mapping lives, and its owner cannot have the memory back.
            unsafe { (*mapping.as_ptr())[0] += 1 };
            ep.unmap(mapping)?;
            me.tell(0, ())?;
        }
        return Ok(());
    }
    let (mappings, mut region) = (me.hear::<usize>(ep, 1)?, window.local);
    for _ in 0..mappings {
        region = refused(ep.reclaim(region, moment()), ErrorKind::TimedOut);
        me.tell(1, ())?;
        me.hear::<()>(ep, 1)?;
    }
    assert_eq!(ep.reclaim(region, limit())?.to_vec(), [mappings as u8]);
    Ok(())
}
