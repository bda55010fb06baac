//! Looking at unexpected messages, and taking them without an entry.

use crate::prelude::*;

cases! {
    search_leaves_the_message: 2, "SEA-1";
    search_each_visits_oldest_first: 2, "SEA-1";
    claim_removes_the_oldest: 2, "SEA-2";
    claim_does_not_wait_for_a_message: 2, "SEA-2 SEA-3";
    claim_waits_for_data_still_arriving: 2, "SEA-2";
    search_and_claim_report_nothing: 2, "SEA-3";
}

fn search_leaves_the_message<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    let spill = ring.spill(ep, 12)?;
    ring.put_all(ep, &[(ring.to.bits(1), 5), (ring.to.bits(2), 9), (ring.to.bits(2), 1)])?;
    assert_eq!(ep.search(ring.table, Match::bits(3))?, None);
    let found = ep.search(ring.table, Match::bits(2))?.expect("the message is there");
    assert_moved(found, 7, 9, 5);
    assert_eq!((found.kind, found.peer, found.header), (EventKind::Put, ring.previous, 1));
    assert_eq!((found.entry, found.overflowed), (Some(spill.entry), true));
    assert_eq!(ep.search(ring.table, Match::bits(2))?, Some(found));
    let receive = ep.append_once(ring.table, Match::bits(2), vec![0u8; 7])?;
    assert_eq!(ep.wait(receive, limit())?.0, ring.incoming(9)[..7]);
    Ok(())
}

fn search_each_visits_oldest_first<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    ring.spill(ep, 64)?;
    ring.land(ep, &[5, 2, 4, 5, 3, 5])?;
    assert_eq!(ring.unexpected(ep, Match::bits(5))?, [0, 3, 5]);
    assert_eq!(ring.unexpected(ep, Match::bits(4).ignore(1))?, [0, 2, 3, 5]);
    assert_eq!(ring.unexpected(ep, Match::ANY.from(me.peer(me.rank())))?, []);
    let mut visits = 0;
    ep.search_each(ring.table, Match::ANY, |_| {
        visits += 1;
        visits < 2
    })?;
    assert_eq!((visits, ring.unexpected(ep, Match::ANY)?), (2, vec![0, 1, 2, 3, 4, 5]));
    Ok(())
}

fn claim_removes_the_oldest<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, lengths) = (Ring::open(me, ep)?, few_sizes(ep));
    let spill = ring.spill(ep, lengths.iter().sum())?;
    ring.put_all(ep, &lengths.iter().map(|&len| (ring.to, len)).collect::<Vec<_>>())?;
    for len in lengths {
        let found = ep.claim(ring.table, Match::ANY, limit())?.expect("a message is left");
        assert_eq!((found.entry, found.len), (Some(spill.entry), len));
        assert_bytes(&spill.range(found.offset..found.offset + len)?.to_vec(), &ring.incoming(len));
    }
    ring.append(ep, Match::ANY, 8, writable())?;
    ring.assert_takers(ep, &[])
}

fn claim_does_not_wait_for_a_message<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let ring = Ring::open(me, ep)?;
    assert_eq!(ep.claim(ring.table, Match::ANY, Duration::MAX)?, None);
    assert_eq!(ep.search(ring.table, Match::ANY)?, None);
    assert_eq!(ring.send(ep, &[0])?, [Some(ErrorKind::NoMatch)]);
    Ok(())
}

fn claim_waits_for_data_still_arriving<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ring::open(me, ep)?.sweep(ep, few_sizes, |ep, ring, len| {
        let (spill, mut found) = (ring.spill(ep, len)?, None);
        let has_begun = |ep: &mut Endpoint<B>| Ok(ep.search(ring.table, Match::ANY)?.is_some());
        let hurry = |ep: &mut Endpoint<B>| {
            match ep.claim(ring.table, Match::ANY, Duration::ZERO) {
                Ok(claimed) => found = claimed.inspect(|_| spill.check(&ring.incoming(len))),
                Err(error) => assert_eq!(error.kind(), ErrorKind::TimedOut),
            }
            Ok(())
        };
        if ring.interrupt(ep, len, has_begun, hurry)?.is_none() {
            if found.is_none() {
                ep.wait_until(limit(), |ep| ep.search(ring.table, Match::ANY))?;
                found = ep.claim(ring.table, Match::ANY, limit())?;
            }
            spill.check(&ring.incoming(len));
            assert_moved(found.expect("a claim that timed out leaves the message"), len, len, 0);
        }
        Ok(ep.unlink(spill.entry)?)
    })
}

fn search_and_claim_report_nothing<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (ring, counter) = (Ring::open(me, ep)?, ep.counter()?);
    ring.append(ep, Match::ANY, 8, EntryOptions::new(Access::WRITE.notify(counter)).overflow())?;
    ring.land(ep, &[1])?;
    ring.hits(ep, 1)?;
    for (bits, is_there) in [(2, false), (1, true), (1, false)] {
        assert_eq!(ep.search(ring.table, Match::bits(bits))?.is_some(), is_there);
        assert_eq!(ep.claim(ring.table, Match::bits(bits), limit())?.is_some(), is_there);
    }
    assert_eq!(ep.count(counter)?, count(1, 0));
    ring.assert_takers(ep, &[])
}
