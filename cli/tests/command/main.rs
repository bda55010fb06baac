//! The `unirma` command, as its users run it.

mod bench;
mod check;
mod info;
mod run;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Output};

use serde_json::Value;

const UNIRMA: &str = env!("CARGO_BIN_EXE_unirma");

/// The command with these arguments, which are split at spaces.
fn unirma(args: &str) -> Command {
    let mut command = Command::new(UNIRMA);
    command.args(args.split_whitespace()).env_remove("UNIRMA_BACKEND");
    command
}

/// The standard output of a command that succeeds.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    assert!(!stderr.contains(&0x1b), "progress was drawn on a pipe");
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    serde_json::from_str(&printed(command)).unwrap()
}

/// Asserts that a command ends with `code`, prints nothing, and complains with all of `words`.
#[track_caller]
fn assert_fails(command: &mut Command, code: i32, words: &[&str]) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&stderr);
    assert_eq!((status.code(), &*stdout), (Some(code), &b""[..]), "{complaint}");
    for word in words {
        assert!(complaint.contains(word), "{word:?} is not in: {complaint}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for args in
        ["info", "bench put-rate --iterations 1", "bench put-rate --iterations 1 --backend sim"]
    {
        // A pipe could be held open for a moment by a child that another test is starting.
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(Shutdown::Read).unwrap();
        let output = unirma(args).stdout(OwnedFd::from(writer)).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(141), "{args}: {complaint}");
        assert!(complaint.lines().all(|line| line.contains("one CPU")), "{args}: {complaint}");
    }
}
