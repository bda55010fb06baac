//! Which transports a job gets, and that two of them behave as one.

use unirma::{Access, AtomicOp, Endpoint, EntryOptions, ErrorKind, Job, Lent, Match, Put, Table};

use crate::support::*;

const BULK: usize = 8 << 20;

pub fn mixed(job: &mut Job) -> Outcome {
    let mut ep = mixed_endpoint(job)?;
    let first = job.rank() & !1;
    assert_eq!(job.local_ranks(), [first, first + 1]);
    assert_eq!(mapped_ranks(job, &mut ep)?, job.local_ranks());
    assert!(link_bytes_of_a_put(job, &mut ep, near(job))? < BULK / 100);
    assert!(link_bytes_of_a_put(job, &mut ep, far(job))? >= 2 * BULK);
    there_is_one_match_order(job, &mut ep)?;
    atomics_are_exact(job, &mut ep)?;
    Ok(job.close(ep)?)
}

/// A backend that is named runs alone.
pub fn named(job: &mut Job) -> Outcome {
    let mut ep = job.endpoint_on(&"ofi:tcp".parse()?)?;
    assert!(ep.info().name.starts_with("ofi:tcp"));
    assert_eq!(mapped_ranks(job, &mut ep)?, []);
    assert!(link_bytes_of_a_put(job, &mut ep, far(job))? >= 2 * BULK);
    job.close(ep)?;
    let error = job.endpoint_on(&"loopback".parse()?).err().ok_or("loopback crossed the link")?;
    assert_eq!(error.kind(), ErrorKind::PeerUnreachable, "{error}");
    Ok(())
}

/// All ranks are on one host, which has a network address.
pub fn one_host(job: &mut Job) -> Outcome {
    assert_eq!(job.local_ranks(), [0, 1, 2, 3]);
    for (selector, listens) in [("auto", false), ("ofi", true), ("loopback+ofi:tcp", true)] {
        let mut ep = job.endpoint_on(&selector.parse()?)?;
        job.barrier(&mut ep)?;
        let listeners = listeners()?;
        assert_eq!(!listeners.is_empty(), listens, "{selector}: {listeners:?}");
        assert!(listeners.iter().all(|at| at.ip().is_loopback()), "{selector}: {listeners:?}");
        job.close(ep)?;
    }
    Ok(())
}

/// The second host has no libfabric. Every rank fails, and those there say what to install.
pub fn no_network(job: &mut Job) -> Outcome {
    let error = job.endpoint().err().ok_or("the job found a network")?;
    let words = if job.rank() < 2 { "rank 2 could not" } else { "`libfabric1`" };
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains(words), "{error}");
    Ok(())
}

/// The ranks whose memory this one can map.
fn mapped_ranks(job: &mut Job, ep: &mut Endpoint) -> Outcome<Vec<usize>> {
    let memory = ep.alloc::<u64>(1)?;
    let memory = ep.expose(memory, Access::READ)?;
    let (remotes, mut mapped) = (job.share(ep, &memory)?, Vec::new());
    for rank in 0..RANKS {
        if let Some(mapping) = ep.map(remotes.rank(rank), LIMIT)? {
            ep.unmap(mapping)?;
            mapped.push(rank);
        }
    }
    job.barrier(ep)?;
    Ok(mapped)
}

/// What a host sends while each of its ranks swaps a long put with `partner`.
fn link_bytes_of_a_put(job: &mut Job, ep: &mut Endpoint, partner: usize) -> Outcome<usize> {
    let inbox = ep.expose(vec![0u8; BULK], Access::WRITE)?;
    let inboxes = job.share(ep, &inbox)?;
    let before = bytes_sent()?;
    meet(job, ep)?;
    ep.put(&pattern(job.rank(), BULK), inboxes.rank(partner))?;
    ep.flush(LIMIT)?;
    meet(job, ep)?;
    assert!(inbox.to_vec() == pattern(partner, BULK));
    Ok(bytes_sent()? - before)
}

/// Messages from both hosts take one list of receives, the oldest first, in each sender's order.
fn there_is_one_match_order(job: &mut Job, ep: &mut Endpoint) -> Outcome {
    const EACH: usize = 500;
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(RANKS * EACH)?);
    let slots = Lent::new(vec![0u64; RANKS * EACH]);
    for slot in 0..RANKS * EACH {
        let options = EntryOptions::new(Access::WRITE.notify(queue.token(slot as u64))).once();
        ep.append(table, Match::ANY, slots.range(slot..slot + 1)?, options)?;
    }
    job.barrier(ep)?;
    for number in 0..EACH as u64 {
        for rank in 0..RANKS {
            ep.post(Put::new(&[number], job.peer(rank)?.table(0)).header(number))?;
        }
    }
    let mut next = [0; RANKS];
    for slot in 0..RANKS * EACH {
        let event = ep.wait(queue, LIMIT)?;
        let sender = job.rank_of(event.peer).ok_or("the sender is no rank")?;
        assert_eq!(event.token, slot as u64);
        assert_eq!((event.header, slots.load(slot)?), (next[sender], next[sender]));
        next[sender] += 1;
    }
    Ok(job.barrier(ep)?)
}

/// Neighbours add to a word with their CPU while the other host's requests are served on it.
fn atomics_are_exact(job: &mut Job, ep: &mut Endpoint) -> Outcome {
    const FROM_AFAR: usize = 2000;
    let words = ep.alloc::<u64>(2)?;
    // On the network alone, these rights would leave the atomics to the provider.
    let words = ep.expose(words, Access::READ_WRITE.only_atomics::<u64>(&[AtomicOp::Sum]))?;
    let total = job.share(ep, &words)?.rank(0);
    let (finished, mut tickets) = (total.at(1), Vec::new());
    if job.rank() < 2 {
        while ep.fetch_add(finished, 0)? < 2 {
            for _ in 0..50 {
                tickets.push(ep.fetch_add(total, 1)?);
            }
            ep.progress();
            std::thread::yield_now();
        }
    } else {
        for _ in 0..FROM_AFAR {
            tickets.push(ep.fetch_add(total, 1)?);
        }
        ep.fetch_add(finished, 1)?;
    }
    let all = job.all_gather(ep, bytemuck::cast_slice(&tickets))?;
    let mut all: Vec<u64> = bytemuck::pod_collect_to_vec(&all.concat());
    all.sort_unstable();
    assert!(all.len() > 2 * FROM_AFAR && all.iter().copied().eq(0..all.len() as u64));
    assert_eq!(ep.fetch_add(total, 0)?, all.len() as u64);
    Ok(())
}
