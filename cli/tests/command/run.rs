use std::process::Command;

use crate::{assert_fails, printed, unirma};

fn shell(options: &str, script: &str) -> Command {
    let mut command = unirma(&format!("run {options} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn every_rank_starts_and_learns_its_place() {
    let text =
        printed(&mut shell("-n 3 --backend LOOPBACK", "echo $PMI_RANK/$PMI_SIZE $UNIRMA_BACKEND"));
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    assert_eq!(lines, ["0/3 loopback", "1/3 loopback", "2/3 loopback"]);
}

#[test]
fn arguments_reach_the_program_as_typed() {
    let mut command = unirma("run -n 1 printf %s| -n --backend");
    assert_eq!(printed(command.args(["two words", "$HOME"])), "-n|--backend|two words|$HOME|");
}

#[test]
fn a_failed_rank_ends_the_rest_and_gives_its_status() {
    // The others would outlast any test run, and keep the pipes open.
    let others = "[ $PMI_RANK = 1 ] || exec sleep 100000";
    assert_fails(&mut shell("-n 3", &format!("{others}; exit 7")), 7, &["rank 1"]);
    assert_fails(&mut shell("-n 3", &format!("{others}; kill -9 $$")), 137, &["rank 1"]);
}

#[test]
fn mistakes_are_explained() {
    assert_fails(&mut unirma("run -n 2 -- /no/such/program"), 1, &["/no/such/program"]);
    assert_fails(&mut unirma("run -n 0 -- true"), 1, &["ranks"]);
    assert_fails(&mut unirma("run -n 100000000 -- true"), 1, &["ranks"]);
    assert_fails(&mut unirma("run -n 2"), 2, &["PROGRAM"]);
    assert_fails(&mut unirma("run -n 2 --backend pigeon -- true"), 2, &["pigeon", "loopback"]);
    assert_fails(&mut unirma("run -n 2 --backend sim -- true"), 1, &["threads"]);
}
