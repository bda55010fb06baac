//! Addresses, peers and handles.

use crate::prelude::*;

cases! {
    an_address_survives_bytes_and_text: 2, "PEER-1";
    a_damaged_address_is_refused: 1, "PEER-1";
    connecting_twice_gives_one_peer: 3, "PEER-2";
    only_one_side_connects: 2, "PEER-2 PEER-4";
    an_endpoint_is_its_own_peer: 1, "PEER-3";
    first_contact_from_all_sides_at_once: 4, "PEER-2";
    joining_and_leaving_are_reported_once: 2, "PEER-4";
    peers_come_and_go: 2, "PEER-4 PEER-5";
    a_live_peer_cannot_be_released: 2, "PEER-5";
    a_process_holds_many_endpoints: 2, "PEER-6";
    another_endpoints_handles_are_stale: 1, "PEER-7";
}

/// A table at index 0 whose messages, of up to 8 bytes, are reported to the queue returned.
fn inbox<B: Backend>(ep: &mut Endpoint<B>) -> Outcome<Queue> {
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(64)?);
    ep.append(table, Match::ANY, Lent::new(vec![0u64]), Access::WRITE.notify(queue))?;
    Ok(queue)
}

fn greet<B: Backend>(ep: &mut Endpoint<B>, peer: Peer, header: usize) -> Result<()> {
    ep.post(Put::new(Value(0u64), peer.table(0)).header(header as u64))
}

fn an_address_survives_bytes_and_text<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let own = ep.address();
    assert_eq!(Address::from_bytes(own.as_bytes())?, own);
    assert_ne!(*me.address(me.next()), own);
    let texts = me.gather(ep, own.to_string().as_bytes())?;
    let parsed: Address = std::str::from_utf8(&texts[me.next()])?.parse()?;
    assert_eq!(parsed, *me.address(me.next()));
    assert_eq!(ep.connect(&parsed)?, me.peer(me.next()));
    Ok(())
}

fn a_damaged_address_is_refused<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let address = ep.address();
    let (bytes, text) = (address.as_bytes(), address.to_string());
    for damaged in [&[][..], &bytes[..3], &bytes[..bytes.len() - 1], &bytes[1..]] {
        fails(Address::from_bytes(damaged), ErrorKind::Invalid);
    }
    for damaged in ["", "localhost:80", &text[..text.len() - 1]] {
        fails(damaged.parse::<Address>(), ErrorKind::Invalid);
    }
    Ok(())
}

fn connecting_twice_gives_one_peer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = inbox(ep)?;
    assert_ne!(me.peer(me.next()), me.peer(me.previous()));
    me.barrier(ep)?;
    greet(ep, me.peer(me.next()), 0)?;
    assert_eq!(ep.wait(queue, limit())?.peer, me.peer(me.previous()));
    for rank in 0..me.size() {
        assert_eq!(ep.connect(me.address(rank))?, me.peer(rank));
    }
    Ok(())
}

fn only_one_side_connects<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let mut own = me.open()?;
    let queue = inbox(&mut own)?;
    let addresses = me.gather(ep, own.address().as_bytes())?;
    let theirs = Address::from_bytes(&addresses[me.next()])?;
    if me.rank() == 0 {
        let server = own.connect(&theirs)?;
        greet(&mut own, server, 5)?;
        let answer = own.wait(queue, limit())?;
        assert_eq!((answer.peer, answer.header), (server, 6));
    } else {
        let call = own.wait(queue, limit())?;
        greet(&mut own, call.peer, call.header as usize + 1)?;
        assert_eq!(own.connect(&theirs)?, call.peer);
    }
    own.flush(limit())?;
    me.barrier(&mut own)?;
    Ok(own.close(limit())?)
}

fn an_endpoint_is_its_own_peer<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (queue, itself) = (inbox(ep)?, ep.itself());
    assert_eq!(me.peer(0), itself);
    ep.check_peer(itself)?;
    greet(ep, itself, 3)?;
    let event = ep.wait(queue, limit())?;
    assert_eq!((event.peer, event.header), (itself, 3));
    Ok(())
}

fn first_contact_from_all_sides_at_once<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    for _ in 0..5 {
        let mut ep = me.open()?;
        let queue = inbox(&mut ep)?;
        let peers = me.connect_all(&mut ep)?;
        peers.iter().try_for_each(|&peer| greet(&mut ep, peer, me.rank()))?;
        let mut heard: Vec<_> =
            events(&mut ep, queue, me.size())?.iter().map(|e| (e.header, e.peer)).collect();
        heard.sort();
        assert_eq!(heard, (0..).zip(peers).collect::<Vec<_>>());
        ep.flush(limit())?;
        me.barrier(&mut ep)?;
        ep.close(limit())?;
    }
    Ok(())
}

/// Rank 1 opens an endpoint, greets rank 0 twice from it, and closes it.
fn visit<B: Backend>(me: &Rank<B>, header: usize) -> Outcome {
    let mut visitor = me.open()?;
    let host = visitor.connect(me.address(0))?;
    greet(&mut visitor, host, header)?;
    greet(&mut visitor, host, header)?;
    Ok(visitor.close(limit())?)
}

/// Rank 0's side of `visit`. Returns the visitor.
fn be_visited<B: Backend>(ep: &mut Endpoint<B>, queue: Queue, header: usize) -> Outcome<Peer> {
    use EventKind::{Joined, Left, Put};
    let seen = events(ep, queue, 4)?;
    assert_eq!(seen.iter().map(|e| e.kind).collect::<Vec<_>>(), [Joined, Put, Put, Left]);
    assert!(seen.iter().all(|event| event.peer == seen[0].peer), "{seen:?}");
    assert_eq!((seen[0].token, seen[1].header, seen[3].token), (7, header as u64, 7));
    Ok(seen[0].peer)
}

fn watch<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome<Queue> {
    let queue = inbox(ep)?;
    ep.watch_peers(queue.token(7))?;
    me.barrier(ep)?;
    Ok(queue)
}

fn joining_and_leaving_are_reported_once<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
) -> Outcome {
    let queue = watch(me, ep)?;
    if me.rank() == 1 {
        return visit(me, 1);
    }
    let visitor = be_visited(ep, queue, 1)?;
    assert_eq!(fails(ep.check_peer(visitor), ErrorKind::PeerGone).peer(), Some(visitor));
    assert_quiet(ep, queue)
}

fn peers_come_and_go<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = watch(me, ep)?;
    let mut released = Vec::new();
    for round in 0..20 {
        if me.rank() == 1 {
            visit(me, round)?;
        } else {
            let visitor = be_visited(ep, queue, round)?;
            assert!(!released.contains(&visitor), "a released handle came back");
            ep.release_peer(visitor)?;
            released.push(visitor);
        }
        me.barrier(ep)?;
    }
    for peer in released {
        fails(greet(ep, peer, 0), ErrorKind::Stale);
    }
    Ok(())
}

fn a_live_peer_cannot_be_released<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let (queue, other) = (inbox(ep)?, me.peer(me.next()));
    for round in 0..2 {
        me.barrier(ep)?;
        greet(ep, other, round)?;
        assert_eq!(ep.wait(queue, limit())?.header, round as u64);
        fails(ep.release_peer(other), ErrorKind::InUse);
    }
    Ok(())
}

fn a_process_holds_many_endpoints<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    let mut all = Vec::new();
    for index in 0..8 {
        let mut ep = me.open()?;
        let queue = inbox(&mut ep)?;
        let other = me.connect_all(&mut ep)?[me.next()];
        greet(&mut ep, other, index)?;
        all.push((ep, queue, other));
    }
    for (index, (ep, queue, other)) in all.iter_mut().enumerate() {
        let event = ep.wait(*queue, limit())?;
        assert_eq!((event.header, event.peer), (index as u64, *other));
        ep.flush(limit())?;
        me.barrier(ep)?;
        assert_eq!(ep.queued(*queue)?, 0);
    }
    Ok(all.into_iter().try_for_each(|(ep, ..)| ep.close(limit()))?)
}

fn another_endpoints_handles_are_stale<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    // Both endpoints make the same objects, so that each foreign handle's slot is a live one.
    let furnish = |ep: &mut Endpoint<B>| -> Outcome<_> {
        let region = ep.expose(vec![0u64], Access::READ_WRITE)?;
        let remote = ep.attach::<u64>(region.key()?, limit())?;
        let table = ep.table(Table::at(0))?;
        let entry = ep.append(table, Match::ANY, &region, Access::WRITE)?;
        Ok((ep.itself(), ep.queue(4)?, ep.counter()?, table, entry, remote, region))
    };
    let mut other = me.open()?;
    let (peer, queue, counter, table, entry, remote, region) = furnish(&mut other)?;
    let (.., own_remote, own_region) = furnish(ep)?;
    let stale = ErrorKind::Stale;
    fails(greet(ep, peer, 0), stale);
    fails(ep.next_event(queue), stale);
    fails(ep.count(counter), stale);
    fails(ep.append(table, Match::ANY, &own_region, Access::WRITE), stale);
    fails(ep.unlink(entry), stale);
    fails(ep.put(Value(1), remote), stale);
    fails(ep.post(Put::new(Value(1), own_remote).on_remote(queue)), stale);
    fails(ep.post(Put::new(Value(1), own_remote).on_local(counter)), stale);
    let region = refused(ep.reclaim(region, limit()), stale);
    ep.flush(limit())?;
    assert_eq!((region.load(0)?, own_region.load(0)?), (0, 0));
    Ok(other.close(limit())?)
}
