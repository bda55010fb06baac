//! The harness reports each way in which a case can go wrong, and leaves no process behind.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use rma_conformance::prelude::*;
use rma_conformance::{Runner, Suite, Target, TimeScale, cases};
use rustix::io::Errno;
use rustix::process::{
    Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, setrlimit, wait,
};

cases! {
    passes: 4, "";
    survives_a_death: 3, "";
    hangs: 2, "", seconds(2);
    is_stopped: 1, "", seconds(1);
    crashes: 2, "";
    exits_early: 2, "";
    has_a_wrong_result: 2, "";
    writes_past_its_memory: 1, "";
    meets_an_error: 2, "";
    panics_on_another_thread: 1, "";
    misses_a_barrier: 2, "";
    leaves_a_failure_unflushed: 1, "";
}

/// What the report of each failing case has to say.
const FAILURES: [(&str, &[&str]); 10] = [
    ("hangs", &["deadline", "rank 0 waits for other ranks at", "rank 1 was last seen", "spinning"]),
    ("is_stopped", &["deadline"]),
    ("crashes", &["SIGABRT", "last words"]),
    ("exits_early", &["exited before the case had ended"]),
    ("has_a_wrong_result", &["rank 1: ", "tests/harness.rs:", "byte 2 of 3", "round 5"]),
    ("writes_past_its_memory", &["bytes after the memory"]),
    ("meets_an_error", &["tests/harness.rs:", "wait failed"]),
    ("panics_on_another_thread", &["far away"]),
    ("misses_a_barrier", &["rank 1 waits for rank 0, which has returned"]),
    ("leaves_a_failure_unflushed", &["after the case had returned", "no entry matched"]),
];

fn passes<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    (0..100).try_for_each(|step| me.tell(me.next(), [me.rank(), step]))?;
    for step in 0..100 {
        assert_eq!(me.hear::<[usize; 2]>(&mut Idle, me.previous())?, [me.previous(), step]);
    }
    assert_eq!(me.gather(ep, &vec![7u16; me.rank()])?, [0, 1, 2, 3].map(|len| vec![7; len]));
    Ok(())
}

fn survives_a_death<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 1 {
        return me.die(ep);
    }
    assert_eq!(me.exchange(ep, 5u8)?, [5, 0, 5]);
    Ok(())
}

fn hangs<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    context("spinning");
    while me.rank() == 1 {
        std::thread::sleep(moment());
    }
    me.barrier(ep)
}

fn is_stopped<B: Backend>(_: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    Ok(kill_process(getpid(), Signal::STOP)?)
}

fn crashes<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 1 {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        eprintln!("last words");
        std::process::abort();
    }
    Ok(())
}

fn exits_early<B: Backend>(_: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    std::process::exit(0)
}

fn has_a_wrong_result<B: Backend>(me: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    context("round 5");
    assert_bytes(&[1, 2, me.rank() as u8], &[1, 2, 0]);
    Ok(())
}

fn writes_past_its_memory<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let memory = Guarded::new(ep, Place::Heap, 4)?;
    // SAFETY: the byte is the first guard, which lies in the same allocation.
    unsafe { memory.as_ptr().add(4).write(0) };
    memory.check(&[]);
    Ok(())
}

fn meets_an_error<B: Backend>(_: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    let queue = ep.queue(1)?;
    ep.wait(queue, moment())?;
    Ok(())
}

fn panics_on_another_thread<B: Backend>(_: &Rank<B>, _: &mut Endpoint<B>) -> Outcome {
    let _ = std::thread::spawn(|| panic!("far away")).join();
    Ok(())
}

fn misses_a_barrier<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    if me.rank() == 1 { me.barrier(ep) } else { Ok(()) }
}

fn leaves_a_failure_unflushed<B: Backend>(me: &Rank<B>, ep: &mut Endpoint<B>) -> Outcome {
    Ok(ep.put(&[0u8], me.peer(0).table(0))?)
}

fn main() -> ExitCode {
    let suite = || Suite::of(cases(), |site| unirma::open_endpoint(&site.selector.parse()?));
    suite().serve_if_rank();
    let mut trials = Vec::new();
    for target in [Target::processes("loopback"), Target::threads("sim")] {
        for (name, words) in FAILURES {
            let target = target.clone();
            trials.push(Trial::test(format!("{}::{name}", target.name), move || {
                let (suite, mut runner) = (suite(), Runner::local(TimeScale::from_env()?)?);
                let mut run = |name| {
                    runner
                        .run(suite.specs().find(|case| case.name.ends_with(name)).unwrap(), &target)
                };
                let report = run(name).expect_err("the case should fail");
                words.iter().for_each(|word| assert!(report.contains(word), "{word:?}: {report}"));
                assert_eq!(
                    wait(WaitOptions::NOHANG).err(),
                    Some(Errno::CHILD),
                    "a process is left"
                );
                // The same runner goes on.
                Ok(run("passes").and_then(|()| run("survives_a_death"))?)
            }));
        }
    }
    // One at a time, so that any child of this process is one that was left behind.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
