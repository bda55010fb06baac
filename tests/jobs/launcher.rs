//! The launcher, with ranks that know nothing of unirma.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use unirma::ErrorKind;
use unirma::launch::{Launch, MAX_RANKS, Outcome};

use crate::support::{LIMIT, assert_error, capture, play, rerun};

fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

fn run(ranks: usize, script: &str) -> (Outcome, String) {
    capture(Launch::new(ranks).limit(LIMIT), || shell(script))
}

fn sorted_lines(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_failure_ends_the_rest_and_gives_its_status() {
    let (outcome, _) = run(3, "[ $PMI_RANK = 1 ] && exit 7; exec sleep 600");
    assert_eq!(outcome.failure.unwrap().to_string(), "rank 1 exited with code 7");
    assert_eq!((outcome.code(), outcome.statuses[2].signal()), (7, Some(15)));

    let (outcome, _) = run(2, "[ $PMI_RANK = 0 ] && kill -KILL $$; exec sleep 600");
    assert_eq!(outcome.code(), 128 + 9);
}

#[test]
fn a_rank_that_ignores_sigterm_is_killed() {
    let barrier = "echo cmd=barrier_in >&$PMI_FD; read -u $PMI_FD";
    let script = format!("trap '' TERM; {barrier}; [ $PMI_RANK = 0 ] && exit 3; exec sleep 600");
    let (outcome, _) = run(2, &script);
    assert_eq!((outcome.code(), outcome.statuses[1].signal()), (3, Some(9)));
}

#[test]
fn the_limit_ends_a_job() {
    let launch = Launch::new(2).limit(Duration::from_millis(50));
    assert_eq!(launch.run(|_| shell("exec sleep 600")).unwrap().code(), 124);
}

#[test]
fn only_rank_0_reads_standard_input() {
    let (input, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"one\ntwo\nthree\n").unwrap();
    let (_, output) = capture(Launch::new(3).limit(LIMIT), || {
        let mut command = shell("read line; echo $PMI_RANK/$PMI_SIZE:$line");
        command.stdin(input.try_clone().unwrap());
        command
    });
    assert_eq!(sorted_lines(&output), ["0/3:one", "1/3:", "2/3:"]);
}

#[test]
fn mistakes_are_clear_errors() {
    let missing = Launch::new(2).run(|_| Command::new("no-such-program"));
    assert_error(missing, ErrorKind::Invalid, "cannot start \"no-such-program\"");
    for ranks in [0, MAX_RANKS + 1] {
        assert_error(Launch::new(ranks).run(|_| shell("")), ErrorKind::Invalid, "1 to 4096");
    }
}

#[test]
fn bad_commands_get_a_refusal_or_a_hang_up() {
    let script = r#"
        ask() { echo "$1" >&$PMI_FD; read -r -u $PMI_FD reply 2>&- || reply=closed; echo "$reply"; }
        trap '' PIPE
        ask 'cmd=get key=absent'; ask 'cmd=put'; ask ''; ask "$(printf %05000d 0)""#;
    let (outcome, output) = run(1, script);
    assert_eq!((outcome.code(), output.matches("rc=-1").count()), (0, 3), "{output}");
    assert!(output.ends_with("closed\n"), "{output}");
}

#[test]
fn ranks_die_with_the_launcher() {
    play(|| drop(Launch::new(2).run(|_| shell("echo started; exec sleep 120"))));
    let mut command = rerun("launcher::ranks_die_with_the_launcher");
    let mut launcher = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(launcher.stdout.take().unwrap());
    let started =
        output.by_ref().lines().filter(|line| line.as_ref().unwrap().ends_with("started"));
    assert_eq!(started.take(2).count(), 2);
    launcher.kill().unwrap();
    launcher.wait().unwrap();

    // The pipe ends when the last rank that holds it has.
    let (ended, end) = std::sync::mpsc::channel();
    std::thread::spawn(move || ended.send(output.read_to_end(&mut Vec::new()).is_ok()));
    assert_eq!(end.recv_timeout(LIMIT), Ok(true));
}
