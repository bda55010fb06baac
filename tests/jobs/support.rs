//! Ranks to run tests on.

use std::io::Read;
use std::process::Command;
use std::time::Duration;

use unirma::launch::{Launch, Outcome};
use unirma::{Error, ErrorKind, Job, Selector};

/// Only a hang takes this long.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Every way in which the threads of this build can talk without hardware.
pub fn selectors() -> Vec<Selector> {
    let names = ["loopback", "sim:seed=1", "sim:seed=2,packets"];
    names.iter().map(|name| name.parse().unwrap()).filter(Selector::is_compiled).collect()
}

/// Runs `body` on a thread for each of `ranks`.
pub fn each_on_a_thread<T: Send>(ranks: impl IntoIterator<Item = T>, body: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for rank in ranks {
            scope.spawn(|| body(rank));
        }
    });
}

/// Runs `body` as each rank of a job of threads, once for each selector.
pub fn on_threads(size: usize, body: impl Fn(Job, &Selector) + Sync) {
    for selector in selectors() {
        each_on_a_thread(Job::threads(size).unwrap(), |mut job| {
            job.set_limit(LIMIT);
            body(job, &selector);
        });
    }
}

/// Bytes that depend on the seed and on their position.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + at / 251 + 31 * seed) as u8).collect()
}

#[track_caller]
pub fn assert_error<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("it succeeded in place of {kind:?}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// Runs a launch, and returns all that its ranks printed, which has to fit in a pipe.
pub fn capture(launch: Launch, command: impl Fn() -> Command) -> (Outcome, String) {
    let (mut output, writer) = std::io::pipe().unwrap();
    let outcome = launch.run(|_| {
        let mut command = command();
        command.stdout(writer.try_clone().unwrap()).stderr(writer.try_clone().unwrap());
        command
    });
    drop(writer);
    let mut text = String::new();
    output.read_to_string(&mut text).unwrap();
    (outcome.unwrap(), text)
}

/// A command that runs one test of this program again, as the part that [`play`] gives it.
pub fn rerun(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env("PLAYS_PART", "1");
    command.env_remove(unirma::BACKEND_VARIABLE);
    command
}

/// In a process that [`rerun`] started, runs `part` and exits.
pub fn play(part: impl FnOnce()) {
    if std::env::var_os("PLAYS_PART").is_some() {
        part();
        println!("played");
        std::process::exit(0);
    }
}

/// How many processes have played their part to its end.
pub fn played(output: &str) -> usize {
    output.matches("played\n").count()
}
