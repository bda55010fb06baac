//! Job calls over an endpoint, between threads.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use unirma::sim::{Sim, SimOptions};
use unirma::{Access, Driver, Engine, ErrorKind, Job, Lent, Match, Port, TABLES, Table};

use crate::support::{LIMIT, assert_error, on_threads, pattern};

/// Makes every job call, and checks its result.
pub fn exercise<D: Driver>(job: &mut Job, ep: &mut Port<D>) {
    let (rank, size) = (job.rank(), job.size());
    job.barrier(ep).unwrap();
    let part = |rank: usize| pattern(rank, [0, 1, 5000][rank % 3]);
    assert_eq!(job.all_gather(ep, &part(rank)).unwrap(), (0..size).map(part).collect::<Vec<_>>());
    for root in 0..size {
        let len = [70_000, 0, 9][root % 3];
        assert_eq!(job.broadcast(ep, root, &pattern(rank, len)).unwrap(), pattern(root, len));
    }
}

/// Each rank writes its number to every rank's region.
pub fn write_to_all<D: Driver>(job: &mut Job, ep: &mut Port<D>) {
    let slots = ep.expose(vec![u64::MAX; job.size()], Access::WRITE).unwrap();
    let all = job.share(ep, &slots).unwrap();
    for remote in all.iter() {
        ep.put(&[job.rank() as u64], remote.at(job.rank())).unwrap();
    }
    assert_eq!(ep.put(&[0], all.rank(job.size())).unwrap_err().kind(), ErrorKind::OutOfBounds);
    ep.flush(LIMIT).unwrap();
    let first = all.rank(0);
    all.detach(ep).unwrap();
    assert_eq!(ep.put(&[0], first).unwrap_err().kind(), ErrorKind::Stale);
    job.barrier(ep).unwrap();
    assert_eq!(ep.reclaim(slots, LIMIT).unwrap(), (0..job.size() as u64).collect::<Vec<_>>());
}

#[test]
fn every_call_works_at_every_size() {
    for size in [1, 2, 3, 4, 7, 9] {
        on_threads(size, |mut job, selector| {
            let mut ep = job.endpoint_on(selector).unwrap();
            assert_eq!(job.local_ranks(), (0..size).collect::<Vec<_>>());
            exercise(&mut job, &mut ep);
            write_to_all(&mut job, &mut ep);
            job.finish(ep).unwrap();
        });
    }
}

#[test]
fn no_rank_leaves_a_barrier_early() {
    let (size, arrivals) = (5, AtomicUsize::new(0));
    on_threads(size, |mut job, selector| {
        let before = arrivals.load(SeqCst);
        let mut ep = job.endpoint_on(selector).unwrap();
        for round in 1..=100 {
            arrivals.fetch_add(1, SeqCst);
            job.barrier(&mut ep).unwrap();
            assert!(arrivals.load(SeqCst) >= before + round * size);
        }
        job.finish(ep).unwrap();
    });
}

#[test]
fn a_rank_may_block_straight_after_a_call() {
    let elsewhere = Barrier::new(3);
    on_threads(3, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        for round in 0..100 {
            job.barrier(&mut ep).unwrap();
            elsewhere.wait();
            job.broadcast(&mut ep, round % 3, &[7; 3000]).unwrap();
            elsewhere.wait();
        }
        job.finish(ep).unwrap();
    });
}

#[test]
fn a_job_has_endpoints_of_any_backend_and_driver() {
    on_threads(3, |mut job, selector| {
        assert_error(job.peer(0), ErrorKind::Invalid, "not connected");
        let mut first = job.endpoint_on(selector).unwrap();
        let sim = Engine::new(vec![Sim::open(SimOptions::default()).unwrap()]).unwrap();
        let mut second = unirma::core::Endpoint::new(sim).into_shared().unwrap();
        let peers = job.connect(&mut second).unwrap();
        assert_error(job.connect(&mut first), ErrorKind::InUse, "connect an endpoint once");
        assert_error(job.peer(3), ErrorKind::Invalid, "no rank 3");

        assert_eq!(job.peer(job.rank()).unwrap(), first.itself());
        assert_eq!(job.peers(&mut second).unwrap()[job.rank()], second.itself());
        for rank in 0..3 {
            assert_eq!(job.rank_of(peers[rank]), Some(rank));
            assert_eq!(job.rank_of(job.peer(rank).unwrap()), Some(rank));
            assert_eq!(peers.rank_of(job.peer(rank).unwrap()), None);
        }
        exercise(&mut job, &mut second);
        exercise(&mut job, &mut first);
        job.close(first).unwrap();
        assert_eq!(job.peer(1).unwrap(), peers[1]);
        write_to_all(&mut job, &mut second);
        job.finish(second.into_exclusive().unwrap()).unwrap();
    });
}

#[test]
fn the_program_keeps_its_tables_and_its_failures() {
    on_threads(2, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        assert_eq!(ep.table(Table::any()).unwrap().index(), TABLES - 1);
        let other = 1 - job.rank();
        ep.put(&[1u8], job.peer(other).unwrap().table(0)).unwrap();
        exercise(&mut job, &mut ep);
        assert_error(ep.flush(LIMIT), ErrorKind::NoMatch, &format!("rank {other}"));
        job.finish(ep).unwrap();
    });
}

#[test]
fn a_rank_in_a_barrier_serves_its_peers() {
    on_threads(2, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        serve_through(&mut job, &mut ep, |job, ep| job.barrier(ep).unwrap());
        job.finish(ep).unwrap();
    });
}

/// Rank 0 enters `call` only once rank 1, which is inside it, has served a matched get.
pub fn serve_through<D: Driver>(job: &mut Job, ep: &mut Port<D>, call: fn(&mut Job, &mut Port<D>)) {
    let table = ep.table(Table::at(1)).unwrap();
    ep.append(table, Match::ANY, Lent::new(vec![42u8]), Access::READ).unwrap();
    job.exchange(&[]).unwrap();
    if job.rank() == 0 {
        let mut answer = [0u8];
        ep.get(&mut answer, job.peer(1).unwrap().table(1)).unwrap();
        assert_eq!(answer, [42]);
    }
    call(job, ep);
}

#[test]
fn every_rank_names_the_one_that_died() {
    on_threads(6, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        job.barrier(&mut ep).unwrap();
        if job.rank() == 4 {
            return ep.abandon();
        }
        assert_error(job.barrier(&mut ep), ErrorKind::PeerGone, "barrier failed: rank 4");
        assert_error(job.all_gather(&mut ep, b"part"), ErrorKind::PeerGone, "rank 4");
        assert_error(job.broadcast(&mut ep, 4, b""), ErrorKind::PeerGone, "rank 4");
        ep.flush(LIMIT).unwrap();
        assert_error(job.finish(ep), ErrorKind::PeerGone, "rank 4");
    });
}

#[test]
fn different_calls_are_an_error() {
    on_threads(2, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        assert_error(job.broadcast(&mut ep, 2, b""), ErrorKind::Invalid, "no rank 2");
        let result = match job.rank() {
            0 => job.barrier(&mut ep),
            _ => job.all_gather(&mut ep, b"part").map(drop),
        };
        assert_error(result, ErrorKind::Invalid, "different job call");
        job.exchange_moving(&mut ep, &[]).unwrap();
    });
}

#[test]
fn a_call_that_timed_out_is_not_paired_with_the_next() {
    on_threads(2, |mut job, selector| {
        let mut ep = job.endpoint_on(selector).unwrap();
        if job.rank() == 0 {
            job.set_limit(Duration::from_millis(20));
            assert_error(job.barrier(&mut ep), ErrorKind::TimedOut, "barrier");
            assert_error(job.barrier(&mut ep), ErrorKind::Stale, "out of step");
            job.set_limit(LIMIT);
        }
        job.exchange_moving(&mut ep, &[]).unwrap();
    });
}

#[test]
fn one_ranks_failure_to_open_or_share_fails_the_others() {
    on_threads(3, |mut job, selector| {
        if job.rank() == 1 {
            let absent = "tofu".parse().unwrap();
            assert_error(job.endpoint_on(&absent), ErrorKind::Unavailable, "tofu");
        } else {
            assert_error(job.endpoint_on(selector), ErrorKind::Unavailable, "rank 1 could not");
        }
        let mut ep = job.endpoint_on(selector).unwrap();
        if job.rank() == 2 {
            assert!(job.share(&mut ep, &Lent::new(vec![0u8])).is_err());
        } else {
            let exposed = ep.expose(vec![0u8], Access::READ).unwrap();
            assert_error(job.share(&mut ep, &exposed), ErrorKind::Unavailable, "rank 2 could not");
        }
        job.finish(ep).unwrap();
    });
}
