//! Where jobs come from: one rank, threads, a caller's all-gather and the environment.

use std::convert::Infallible;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use unirma::{ErrorKind, Job, open_endpoint};

use crate::collectives::{exercise, serve_through, write_to_all};
use crate::support::{assert_error, each_on_a_thread, on_threads, play, played, rerun, selectors};

/// Runs `body` on ranks that meet through a blocking all-gather of equal parts.
fn on_own_all_gather(size: usize, body: impl Fn(Job) + Sync) {
    let meeting = Arc::new((Mutex::new(vec![Vec::new(); size]), Barrier::new(size)));
    each_on_a_thread(0..size, |rank| {
        let (meeting, thread) = (meeting.clone(), std::thread::current().id());
        let all_gather = move |mine: &[u8], all: &mut [u8]| {
            assert_eq!(std::thread::current().id(), thread);
            let (parts, barrier) = &*meeting;
            parts.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&parts.lock().unwrap().concat());
            barrier.wait();
            Ok::<_, Infallible>(())
        };
        body(Job::from_all_gather(rank, size, all_gather).unwrap());
    });
}

#[test]
fn a_callers_all_gather_makes_a_job() {
    for selector in selectors() {
        on_own_all_gather(3, |mut job| {
            assert_eq!(job.local_ranks(), [0, 1, 2]);
            let all = job.exchange(&vec![9; job.rank()]).unwrap();
            assert_eq!(all, [&[][..], &[9], &[9, 9]]);
            let mut ep = job.endpoint_on(&selector).unwrap();
            write_to_all(&mut job, &mut ep);
            serve_through(&mut job, &mut ep, |job, ep| drop(job.exchange_moving(ep, &[]).unwrap()));
            job.finish(ep).unwrap();
        });
    }
}

#[test]
fn a_faulty_all_gather_is_an_error() {
    let idle = |_: &[u8], _: &mut [u8]| Ok::<_, Infallible>(());
    assert_error(Job::from_all_gather(0, 2, idle), ErrorKind::Invalid, "did not deliver");
    assert_error(Job::from_all_gather(2, 2, idle), ErrorKind::Invalid, "no rank 2");
    let failing = |_: &[u8], _: &mut [u8]| Err("no route");
    assert_error(Job::from_all_gather(0, 2, failing), ErrorKind::Invalid, "no route");
}

#[test]
fn calls_on_an_unconnected_endpoint_use_the_bootstrap() {
    on_threads(3, |mut job, selector| exercise(&mut job, &mut open_endpoint(selector).unwrap()));
}

#[test]
fn a_thread_that_leaves_fails_the_others() {
    each_on_a_thread(Job::threads(3).unwrap(), |mut job| {
        job.exchange(b"all here").unwrap();
        if job.rank() != 1 {
            assert_error(job.exchange(b""), ErrorKind::PeerGone, "rank 1 has left");
        }
    });
}

#[test]
fn limits_are_kept() {
    assert_error(Job::threads(0), ErrorKind::Invalid, "1 to 4096");
    assert_error(Job::threads(usize::MAX), ErrorKind::Invalid, "1 to 4096");
    assert_error(Job::single().exchange(&vec![0; (1 << 20) + 1]), ErrorKind::Limit, "1 MiB");
    let mut jobs = Job::threads(2).unwrap();
    jobs[0].set_limit(Duration::from_millis(10));
    assert_error(jobs[0].exchange(b""), ErrorKind::TimedOut, "10ms");
    assert_error(jobs[0].exchange(b""), ErrorKind::Stale, "out of step");
}

#[test]
fn the_environment_never_makes_a_false_job_of_one() {
    play(|| println!("{:?}", Job::from_env()));
    let pmi = |fd| [("PMI_FD", fd), ("PMI_RANK", "0"), ("PMI_SIZE", "2")];
    let cases: [(&[_], _); 8] = [
        (&[], "Job(rank 0 of 1)"),
        (&[("PMI_FD", ""), ("SLURM_NTASKS", "8")], "Job(rank 0 of 1)"),
        (&[("SLURM_STEP_NUM_TASKS", "1")], "Job(rank 0 of 1)"),
        (&[("SLURM_STEP_NUM_TASKS", "4")], "srun --mpi=pmi2"),
        (&[("OMPI_COMM_WORLD_SIZE", "2")], "OMPI_COMM_WORLD_SIZE shows a launcher"),
        (&pmi("x"), "PMI_FD is \"x\""),
        (&pmi("999"), "cannot talk to the launcher"),
        (&pmi("1"), "cannot talk to the launcher"),
    ];
    for (variables, words) in cases {
        let mut command = rerun("bootstraps::the_environment_never_makes_a_false_job_of_one");
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        assert!(output.contains(words) && played(&output) == 1, "{output}");
    }
}
