//! A link that is cut, and a rank that is only stopped.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};
use unirma::transport::unreachable_after;
use unirma::{
    Access, Atomic, AtomicOp, Endpoint, Error, ErrorKind, Get, Job, Lent, Match, Put, Table, Value,
};

use crate::support::*;

const BULK: usize = 16 << 20;

/// Operations that wait for the other host fail in time, and its leases are never taken back.
pub fn cut(job: &mut Job) -> Outcome {
    let mut ep = mixed_endpoint(job)?;
    let (near, far) = (near(job), far(job));
    let table = ep.table(Table::at(0))?;
    ep.append(table, Match::ANY, Lent::new(vec![0u8; BULK]), Access::WRITE)?;
    let leased_afar = ep.expose(vec![0u8; BULK], Access::READ_WRITE)?;
    let leased_nearby = ep.expose(vec![0u8; 4], Access::READ_WRITE)?;
    let there = job.share(&mut ep, &leased_afar)?.rank(far);
    let keys = job.all_gather(&mut ep, leased_nearby.key()?.as_bytes())?;
    let next_door = ep.attach::<u8>(unirma::Key::from_bytes(&keys[near])?, LIMIT)?;
    let (sink, data, late_data) = (vec![0u8; BULK], pattern(1, BULK), pattern(2, BULK));
    ep.put(b"far", there)?;
    ep.flush(LIMIT)?;
    meet(job, &mut ep)?;

    // No rank serves another from here until the cut, so these are under way when it comes.
    job.exchange(&[])?;
    let peer = job.peer(far)?;
    let get = ep.start(Get::new(sink, there))?;
    let put = ep.start(Put::new(data, there))?;
    job.exchange(&[])?;
    if job.rank() == 0 {
        run(Command::new("ip").args(["link", "set", LINK, "down"]))?;
    }
    job.exchange(&[])?;
    let cut_at = Instant::now();
    let message = ep.start(Put::new(late_data, peer.table(0)))?;
    ep.put(Value(1u8), peer.table(0))?;

    let assert_unreachable = |error: Option<Error>| {
        let error = error.expect("an operation succeeded over a link that is cut");
        assert_eq!(
            (error.kind(), error.peer()),
            (ErrorKind::PeerUnreachable, Some(peer)),
            "{error}"
        );
        assert!(error.to_string().contains(&format!("rank {far}")), "{error}");
    };
    assert_unreachable(ep.wait(get, LIMIT).err().map(Error::from));
    let first = cut_at.elapsed();
    assert_unreachable(ep.wait(put, LIMIT).err().map(Error::from));
    assert_unreachable(ep.wait(message, LIMIT).err().map(Error::from));
    assert_unreachable(ep.flush_peer(peer, LIMIT).err());
    let (last, allowed, margin) = (cut_at.elapsed(), unreachable_after()?, Duration::from_secs(2));
    println!("rank {}: failed {first:.1?} to {last:.1?} after the cut", job.rank());
    assert!(first + margin >= allowed && last <= allowed + margin, "{allowed:?} were allowed");
    assert_unreachable(ep.put(b"late", there).err());

    ep.put(b"near", next_door)?;
    ep.flush_peer(job.peer(near)?, LIMIT)?;
    meet(job, &mut ep)?;
    assert_eq!(ep.reclaim(leased_nearby, LIMIT)?, b"near");
    let refused = ep.reclaim(leased_afar, margin).err().ok_or("quarantined memory came back")?;
    assert_eq!(refused.error.kind(), ErrorKind::TimedOut, "{}", refused.error);
    meet(job, &mut ep)?;
    let error = ep.close(margin / 4).err().ok_or("the endpoint closed with a lease out")?;
    assert!(error.to_string().contains("1 regions are leased"), "{error}");
    Ok(())
}

const SLEEPER: usize = 3;
const STOPPED_FOR: Duration = Duration::from_secs(20);
/// More than the rings, the credits and the sockets hold.
const MESSAGES: usize = 20_000;

/// Rank 3 is stopped for far longer than a host may be silent, with traffic in both directions.
pub fn stop(job: &mut Job) -> Outcome {
    assert!(unreachable_after()? <= STOPPED_FOR / 4);
    let mut ep = mixed_endpoint(job)?;
    let (table, queue) = (ep.table(Table::at(0))?, ep.queue(RANKS * MESSAGES)?);
    ep.append(table, Match::ANY, Lent::new(vec![0u8; 256]), Access::WRITE.notify(queue))?;
    let bulk = ep.expose(vec![0u8; RANKS * BULK], Access::WRITE)?;
    let count = ep.expose(vec![0u64], Access::READ_WRITE)?;
    let (bulks, counts) = (job.share(&mut ep, &bulk)?, job.share(&mut ep, &count)?);
    let me = job.rank();
    let partners = if me == SLEEPER { 0..SLEEPER } else { SLEEPER..RANKS };
    for rank in partners.clone() {
        ep.remote_len(bulks.rank(rank), LIMIT)?;
    }
    let pids = job.exchange_moving(&mut ep, &getpid().as_raw_nonzero().get().to_le_bytes())?;
    let sleeper = Pid::from_raw(bytemuck::pod_read_unaligned(&pids[SLEEPER])).ok_or("no pid")?;

    let source = Lent::new(pattern(me, BULK));
    let post_bulk = |ep: &mut Endpoint| {
        partners
            .clone()
            .try_for_each(|rank| ep.post(Put::new(&source, bulks.rank(rank).at(me * BULK))))
    };
    if me == SLEEPER {
        post_bulk(&mut ep)?;
        job.exchange(&[])?;
        kill_process(sleeper, Signal::STOP)?;
    } else {
        job.exchange(&[])?;
        wait_until_stopped(sleeper)?;
        post_bulk(&mut ep)?;
    }
    let started = Instant::now();
    let waker = (me == 2).then(|| {
        std::thread::spawn(move || {
            std::thread::sleep(STOPPED_FOR);
            kill_process(sleeper, Signal::CONT)
        })
    });
    for number in 0..MESSAGES as u64 {
        for rank in partners.clone() {
            ep.post(Put::new(&[me as u8; 256], job.peer(rank)?.table(0)).header(number))?;
            ep.post(Atomic::new(AtomicOp::Sum, Value(1u64), counts.rank(rank)))?;
        }
    }
    ep.flush(LIMIT)?;
    assert!(me == SLEEPER || started.elapsed() > STOPPED_FOR * 3 / 4, "nothing waited for it");
    waker.map(|waker| waker.join().expect("it does not panic")).transpose()?;
    job.barrier(&mut ep)?;

    let mut next = [0; RANKS];
    while let Some(event) = ep.next_event(queue)? {
        let sender = job.rank_of(event.peer).ok_or("the sender is no rank")?;
        assert_eq!((event.failure, event.header), (None, next[sender]));
        next[sender] += 1;
    }
    assert_eq!(count.load(0)?, (partners.len() * MESSAGES) as u64);
    for rank in partners {
        assert_eq!(next[rank], MESSAGES as u64);
        assert!(bulk.range(rank * BULK..(rank + 1) * BULK)?.to_vec() == pattern(rank, BULK));
    }
    Ok(job.close(ep)?)
}

fn wait_until_stopped(process: Pid) -> Outcome {
    let path = format!("/proc/{}/status", process.as_raw_nonzero());
    while !std::fs::read_to_string(&path)?.contains("State:\tT") {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
