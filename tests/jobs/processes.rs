//! Jobs of processes, over PMI and shared memory.

use rustix::process::{Signal, getpid, kill_process};
use unirma::launch::{Failure, Launch};
use unirma::{ErrorKind, Job};

use crate::collectives::{exercise, write_to_all};
use crate::support::{LIMIT, assert_error, capture, pattern, play, played, rerun};

#[test]
fn ranks_meet_through_the_launcher() {
    play(|| {
        assert!(Job::is_launched());
        let (mut job, mut ep) = unirma::init().unwrap();
        assert_error(Job::from_env(), ErrorKind::InUse, "before");
        assert_eq!(job.local_ranks(), (0..job.size()).collect::<Vec<_>>());
        // These lengths end on both sides of the limit of one value.
        for len in (430..470).chain([0, 20_000]) {
            let all = job.exchange(&pattern(job.rank(), len)).unwrap();
            assert_eq!(all, (0..job.size()).map(|rank| pattern(rank, len)).collect::<Vec<_>>());
        }
        exercise(&mut job, &mut ep);
        write_to_all(&mut job, &mut ep);
        job.finish(ep).unwrap();
    });
    for size in [1, 2, 5] {
        let command = || rerun("processes::ranks_meet_through_the_launcher");
        let (outcome, output) = capture(Launch::new(size).limit(LIMIT), command);
        assert_eq!((outcome.failure, played(&output)), (None, size), "{output}");
    }
}

#[test]
fn the_others_name_a_killed_rank() {
    play(|| {
        let (mut job, mut ep) = unirma::init().unwrap();
        job.barrier(&mut ep).unwrap();
        if job.rank() == 2 {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        assert_error(job.barrier(&mut ep), ErrorKind::PeerGone, "rank 2");
        assert_error(job.exchange(b""), ErrorKind::PeerGone, "has left");
    });
    let command = || rerun("processes::the_others_name_a_killed_rank");
    let (outcome, output) = capture(Launch::new(4).keep_going().limit(LIMIT), command);
    assert_eq!((outcome.code(), played(&output)), (128 + 9, 3), "{output}");
}

#[test]
fn a_rank_that_never_joins_fails_the_others() {
    play(|| {
        if std::env::var("PMI_RANK").unwrap() != "1" {
            assert_error(Job::from_env(), ErrorKind::PeerGone, "rank 1 has left");
        }
    });
    let command = || rerun("processes::a_rank_that_never_joins_fails_the_others");
    let (outcome, output) = capture(Launch::new(3).limit(LIMIT), command);
    assert_eq!((outcome.failure, played(&output)), (None, 3), "{output}");
}

#[test]
fn abort_ends_every_rank() {
    play(|| {
        let mut job = Job::from_env().unwrap();
        if job.rank() == 1 {
            job.abort(42);
        }
        std::thread::sleep(2 * LIMIT);
    });
    let command = || rerun("processes::abort_ends_every_rank");
    let (outcome, output) = capture(Launch::new(3).keep_going().limit(LIMIT), command);
    assert_eq!(outcome.failure, Some(Failure::Aborted { rank: 1, code: 42 }), "{output}");
    assert_eq!((outcome.code(), played(&output)), (42, 0));
}
