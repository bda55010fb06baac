//! The end of an entry.

use crate::prelude::*;

cases! {
    unlinked_entry_takes_nothing: 2, "UNL-1";
    unlink_releases_the_memory: 1, "UNL-1";
    stale_handle_spares_the_next_entry: 2, "UNL-1";
    unexpected_message_keeps_its_entry: 2, "UNL-2";
    transfer_keeps_its_entry: 2, "UNL-2";
    unlinked_marks_the_last_event: 2, "UNL-3 OFF-6";
    linked_is_reported_on_request: 2, "UNL-3";
    cancel_hands_the_memory_back: 2, "UNL-4";
    cancel_after_a_message_is_refused: 2, "UNL-4";
    cancel_races_with_messages: 2, "UNL-4";
    dropped_receive_is_unlinked: 2, "UNL-4";
}

const NO_MATCH: Option<ErrorKind> = Some(ErrorKind::NoMatch);

fn unlinked_entry_takes_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for options in [writable().once(), writable().once().overflow().forget_unexpected()] {
        for gone in 0..3 {
            let slots = (0..3).map(|_| ring.append(ep, Match::bits(1), 8, options));
            let mut slots = slots.collect::<Outcome<Vec<_>>>()?;
            let gone = slots.remove(gone);
            ep.unlink(gone.entry)?;
            assert_drained(ep, ring.inbox);
            assert_eq!(ring.send(ep, &[1; 3])?, [None, None, NO_MATCH]);
            gone.check(&[]);
            let mut hits = ring.hits(ep, if options.overflow { 4 } else { 2 })?;
            hits.retain(|hit| hit.kind == EventKind::Put);
            assert!(hits.iter().flat_map(|hit| hit.entry).eq(slots.iter().map(|slot| slot.entry)));
        }
    }
    Ok(())
}

fn unlink_releases_the_memory<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, memory) = (Ring::open(me, ep)?, Lent::new(vec![0u8; 8]));
    let entry = ring.link(ep, Match::ANY, &memory, writable())?;
    ring.land(ep, &[0])?;
    let memory = refused(memory.into_inner(), ErrorKind::InUse);
    ep.unlink(entry)?;
    assert_eq!(memory.into_inner()?, ring.incoming(8));
    Ok(())
}

fn stale_handle_spares_the_next_entry<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let unlinked = ring.append(ep, Match::ANY, 8, writable())?.entry;
    ep.unlink(unlinked)?;
    let used = ring.append(ep, Match::ANY, 8, writable().once())?.entry;
    ring.land(ep, &[0])?;
    ring.assert_takers(ep, &[used])?;
    let live = ring.append(ep, Match::ANY, 8, writable())?.entry;
    fails(ep.unlink(unlinked), ErrorKind::Stale);
    fails(ep.unlink(used), ErrorKind::Stale);
    ring.land(ep, &[0])?;
    ring.assert_takers(ep, &[live])
}

fn unexpected_message_keeps_its_entry<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let spill = ring.spill(ep, 16)?;
    for _ in 0..2 {
        ring.land(ep, &[0])?;
        fails(ep.unlink(spill.entry), ErrorKind::InUse);
    }
    spill.check(&ring.incoming(8).repeat(2));
    while ep.claim(ring.table, Match::ANY, limit())?.is_some() {}
    ep.unlink(spill.entry)?;
    assert_eq!(ring.send(ep, &[0])?, [NO_MATCH]);
    Ok(())
}

fn transfer_keeps_its_entry<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (slot, mut at_unlink) = (ring.append(ep, Match::ANY, len, writable())?, None);
        let has_begun = |ep: &mut Endpoint<B>| Ok(ep.queued(ring.inbox)? > 0 || slot.load(0).is_ok_and(|byte| byte != BLANK));
        let unlink = |ep: &mut Endpoint<B>| {
            match ep.unlink(slot.entry) {
                Ok(()) => at_unlink = Some(slot.to_vec()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::InUse),
            }
            Ok(())
        };
        let failure = ring.interrupt(ep, len, has_begun, unlink)?.and_then(|ack| ack.failure);
        assert!(failure.is_none() || failure == NO_MATCH, "{failure:?}");
        let is_delivered = me.exchange(ep, u8::from(failure.is_none()))?[0] == 1 && me.rank() == 1;
        ring.hits(ep, is_delivered.into())?;
        slot.check(&if is_delivered { ring.incoming(len) } else { Vec::new() });
        match at_unlink {
            Some(bytes) => slot.check(&bytes),
            None => ep.unlink(slot.entry)?,
        }
        Ok(())
    })
}

fn unlinked_marks_the_last_event<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // The short message unlinks the entry, and may well finish before the long one.
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let slot = ring.append(ep, Match::ANY, len + 1, writable().local_offset(1))?;
        let bytes = Guarded::holding(ep, ring.near, &ring.outgoing(len + 1))?;
        me.barrier(ep)?;
        ep.put(bytes.range(..len)?, ring.to)?;
        ep.put(bytes.range(len..)?, ring.to)?;
        assert_eq!(ring.reports(ep)?.map(|hit| hit.unlinked), [false, true]);
        slot.check(&ring.incoming(len + 1));
        Ok(ep.flush(limit())?)
    })
}

fn linked_is_reported_on_request<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    let options = EntryOptions::new(Access::WRITE.notify(ring.inbox.token(8)).notify(counter));
    ring.append(ep, Match::bits(1), 8, options)?;
    for options in [options, options.overflow()] {
        let slot = ring.append(ep, Match::bits(2), 8, options.report_link())?;
        let [linked] = ring.reports(ep)?;
        assert_eq!((linked.kind, linked.entry), (EventKind::Linked, Some(slot.entry)));
        assert_eq!((linked.token, linked.table, ep.count(counter)?), (8, TABLE, count(0, 0)));
    }
    Ok(())
}

fn cancel_hands_the_memory_back<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let first = ep.append_once(ring.table, Match::ANY, vec![3u8; 8])?;
    let second = ep.append_once(ring.table, Match::ANY, vec![4u8; 8])?;
    assert_eq!(ep.cancel(first)?, [3; 8]);
    assert_eq!(ring.send(ep, &[0, 0])?, [None, NO_MATCH]);
    assert_eq!(ep.wait(second, limit())?.0, ring.incoming(8));
    Ok(())
}

fn cancel_after_a_message_is_refused<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 8)?;
    let early = ep.append_once(ring.table, Match::ANY, vec![0u8; 8])?;
    ring.land(ep, &[0, 0])?;
    let late = ep.append_once(ring.table, Match::ANY, vec![0u8; 8])?;
    for receive in [early, late] {
        let receive = refused(ep.cancel(receive), ErrorKind::InUse);
        assert_eq!(ep.wait(receive, limit())?.0, ring.incoming(8));
    }
    Ok(())
}

fn cancel_races_with_messages<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, few_sizes(ep));
    for (index, &len) in lengths.iter().cycle().take(60).enumerate() {
        let (source, memory) = (lend(ep, ring.near, &ring.outgoing(len))?, Guarded::new(ep, ring.far, len)?);
        let mut receive = Some(ep.append_once(ring.table, Match::ANY, memory.slice())?);
        let mut is_received = false;
        let acks = ring.round(ep, 1, |ep, _, ack| {
            ep.post(Put::new(&source, ring.to).on_remote(ack))?;
            for _ in 0..dice(index) % 8 * 4 {
                ep.progress();
            }
            if let Some(Err(late)) = receive.take().map(|receive| ep.cancel(receive)) {
                assert_eq!(late.kind(), ErrorKind::InUse);
                is_received = ep.wait(late.value, limit())?.1.bytes == len;
            }
            Ok(())
        })?;
        let was_received = me.exchange(ep, u8::from(is_received))?[me.next()] == 1;
        assert_eq!(acks[0].failure, if was_received { None } else { NO_MATCH });
        memory.check(&if is_received { ring.incoming(len) } else { Vec::new() });
    }
    Ok(())
}

fn dropped_receive_is_unlinked<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, memory) = (Ring::open(me, ep)?, Lent::new(vec![3u8; 8]));
    drop(ep.append_once(ring.table, Match::ANY, memory.clone())?);
    ep.progress();
    assert_eq!(ring.send(ep, &[0])?, [NO_MATCH]);
    assert_eq!(ep.reclaim(memory, limit())?, [3; 8]);
    Ok(())
}
