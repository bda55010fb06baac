//! Tables that disable themselves.

use crate::prelude::*;

cases! {
    no_match_disables_the_table: 2, "FLO-1 FLO-2";
    header_limit_disables_the_table: 2, "FLO-1 FLO-2";
    full_queue_disables_the_table: 2, "FLO-1 FLO-2";
    denial_leaves_the_table_enabled: 2, "FLO-1 MAT-5";
    disabled_table_refuses_every_verb_and_size: 2, "FLO-3 MAT-6";
    silent_put_spares_a_receive_that_cannot_take_it: 2, "FLO-3 MAT-5 CMP-8";
    other_tables_carry_on: 2, "FLO-2";
    senders_recover_by_sending_again: 4, "FLO-1 FLO-2";
}

const DISABLED: Option<ErrorKind> = Some(ErrorKind::Disabled);

fn controlled<'a, B: Backend>(me: &'a Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Ring<'a, B>> {
    Ring::open_with(me, ep, |table, inbox| table.flow_control(inbox.token(6)).max_unexpected(2))
}

fn assert_tripped<B: Backend>(ep: &mut Endpoint<B>, ring: &Ring<'_, B>) -> Outcome {
    let [report] = ring.reports(ep)?;
    let found = (report.kind, report.table, report.token, report.peer);
    assert_eq!(found, (EventKind::Disabled, TABLE, 6, ring.previous));
    Ok(())
}

fn no_match_disables_the_table<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = controlled(me, ep)?;
    for _ in 0..2 {
        assert_eq!(ring.send(ep, &[1, 1, 2])?, [DISABLED; 3]);
        let slot = ring.append(ep, Match::ANY, 8, writable().once())?;
        assert_eq!(ring.send(ep, &[1])?, [DISABLED]);
        assert_tripped(ep, &ring)?;
        ep.enable(ring.table)?;
        ring.land(ep, &[7])?;
        assert_eq!(ring.reports(ep)?.map(|hit| (hit.entry, hit.bits)), [(Some(slot.entry), 7)]);
    }
    Ok(())
}

fn header_limit_disables_the_table<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = controlled(me, ep)?;
    ring.spill(ep, 64)?;
    assert_eq!(ring.send(ep, &[1, 2, 3])?, [None, None, DISABLED]);
    assert_tripped(ep, &ring)?;
    let receive = ep.append_once(ring.table, Match::bits(2), vec![0u8; 8])?;
    assert_eq!(ep.wait(receive, limit())?.0, ring.incoming(8));
    assert!(ep.claim(ring.table, Match::bits(1), limit())?.is_some());
    assert_eq!(ring.send(ep, &[4])?, [DISABLED]);
    ep.enable(ring.table)?;
    ring.land(ep, &[5, 6])?;
    assert_eq!(ring.unexpected(ep, Match::ANY)?, [0, 1]);
    Ok(())
}

fn full_queue_disables_the_table<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let tiny = ep.queue(2)?;
    let ring = Ring::open_with(me, ep, |table, _| table.flow_control(tiny))?;
    let ring = Ring { inbox: tiny, ..ring };
    let slot = ring.append(ep, Match::ANY, 64, writable().local_offset(0))?;
    assert_eq!(ring.send(ep, &[1; 4])?, [None, None, DISABLED, DISABLED]);
    let kinds = ring.reports(ep)?.map(|report| report.kind);
    assert_eq!(kinds, [EventKind::Put, EventKind::Put, EventKind::Disabled]);
    assert_eq!(ring.send(ep, &[1])?, [DISABLED]);
    ep.enable(ring.table)?;
    ring.land(ep, &[1])?;
    slot.check(&ring.incoming(8).repeat(3));
    Ok(())
}

fn denial_leaves_the_table_enabled<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = controlled(me, ep)?;
    ring.append(ep, Match::bits(1), 8, readable())?;
    let open = ring.append(ep, Match::bits(2), 4, writable())?;
    assert_eq!(ring.send(ep, &[1, 2])?, [Some(ErrorKind::Denied), None]);
    ring.assert_takers(ep, &[open.entry])
}

fn disabled_table_refuses_every_verb_and_size<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let (ring, before) = (Ring::open(me, ep)?, vec![7u64; large_size(ep) / 8]);
    let words = lend(ep, ring.far, &before)?;
    let entry = ring.link(ep, Match::ANY, &words, unrestricted().once())?;
    ep.disable(ring.table)?;
    for len in few_sizes(ep) {
        for verb in VERBS {
            let work = Work::ones(ep, verb, len / 8, ring.to)?;
            assert_eq!(work.deliver(ep, &ring)?.failure, DISABLED, "{verb:?} of {len} bytes");
        }
    }
    assert!(words.to_vec() == before);
    ep.enable(ring.table)?;
    ring.land(ep, &[0])?;
    ring.assert_takers(ep, &[entry])
}

fn silent_put_spares_a_receive_that_cannot_take_it<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    for (options, kind) in [(readable(), ErrorKind::Denied), (writable().no_truncate(), ErrorKind::NoMatch), (writable(), ErrorKind::Disabled)] {
        let receive = ep.append_once_with(ring.table, Match::ANY, vec![3u8; 2], options)?;
        if kind == ErrorKind::Disabled {
            ep.disable(ring.table)?;
        }
        me.barrier(ep)?;
        ep.put(b"lost", ring.to)?;
        fails(ep.flush(limit()), kind);
        me.barrier(ep)?;
        assert_eq!(ep.cancel(receive)?, [3; 2]);
    }
    Ok(())
}

fn other_tables_carry_on<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = controlled(me, ep)?;
    let words = Words::open(me, ep, ring.far, 2)?;
    assert_eq!(ring.send(ep, &[1])?, [DISABLED]);
    for (index, route) in words.routes.into_iter().enumerate() {
        assert_eq!(ring.deliver(ep, Put::new(Value(5u64), route.at(index)))?.failure, None);
    }
    assert_eq!(words.local.to_vec(), [5, 5]);
    assert_tripped(ep, &ring)
}

fn senders_recover_by_sending_again<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    const EACH: u64 = 30;
    let ring = Ring { to: me.peer(0).table(TABLE), ..controlled(me, ep)? };
    let (mut sent, mut received) = (0, vec![0; me.size()]);
    while me.exchange(ep, sent)? != [EACH; 4] {
        let unsent: Vec<_> = (sent..EACH).collect();
        for _ in 0..25 * usize::from(me.rank() == 0) {
            ring.append(ep, Match::ANY, 8, writable().once())?;
        }
        ep.enable(ring.table)?;
        let failures = ring.send(ep, &unsent)?;
        let accepted = failures.iter().take_while(|failure| failure.is_none()).count();
        assert!(failures[accepted..].iter().all(|&failure| failure == DISABLED), "{failures:?}");
        sent += accepted as u64;
        let mut trips = 0;
        while let Some(report) = ep.test(ring.inbox)? {
            if report.kind == EventKind::Disabled {
                trips += 1;
            } else {
                let rank = (0..4).find(|&rank| me.peer(rank) == report.peer).expect("a rank sent it");
                received[rank] |= 1u64 << report.bits;
            }
        }
        let is_unfinished = me.exchange(ep, sent)? != [EACH; 4];
        assert_eq!(trips, usize::from(me.rank() == 0 && is_unfinished));
    }
    assert_eq!(received, [if me.rank() == 0 { (1 << EACH) - 1 } else { 0 }; 4]);
    Ok(())
}
