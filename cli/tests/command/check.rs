//! `unirma check`. The cases themselves are the tests of `rma-conformance`.

use serde_json::Value;

use crate::{assert_fails, json, printed, unirma};

fn names(objects: &Value) -> Vec<&str> {
    objects.as_array().unwrap().iter().map(|object| object["name"].as_str().unwrap()).collect()
}

fn listed(args: &str) -> Value {
    json(&mut unirma(&format!("check --list --format json {args}")))["cases"].take()
}

#[test]
fn the_matrix_has_every_backend_of_the_build() {
    let text = printed(&mut unirma("check peers::an_endpoint_is_its_own_peer"));
    let row = |index| text.lines().nth(index).unwrap().split_whitespace().collect::<Vec<_>>();
    assert!(row(0).contains(&"sim") && row(0).contains(&"sim:packets"), "{text}");
    assert_eq!(row(0).contains(&"loopback"), cfg!(feature = "loopback"));
    assert_eq!((row(1)[0], row(1).pop()), ("peers", Some("1/1")));
}

#[test]
fn json_has_each_named_backend_once() {
    let args = "check peer-1 --backend sim:seed=7 --backend SIM --backend sim --format json";
    let report = json(&mut unirma(args));
    assert_eq!(names(&report["backends"]), ["sim:seed=7", "sim"]);
    let cases = &report["backends"][1]["cases"];
    assert_eq!(names(cases), names(&listed("PEER-1")));
    assert_eq!((&cases[0]["result"], &cases[0]["rules"][0]), (&"pass".into(), &"PEER-1".into()));
}

#[test]
fn junit_has_a_suite_for_the_backend_in_the_variable() {
    let xml = printed(unirma("check PEER-7 --format junit").env("UNIRMA_BACKEND", "sim"));
    assert_eq!(xml.matches("<testsuite ").count(), 1);
    assert!(
        xml.contains(r#"<testsuite name="sim" tests="1""#) && !xml.contains("<failure"),
        "{xml}"
    );
}

#[test]
fn a_filter_takes_a_name_before_a_part_of_one() {
    assert_eq!(names(&listed("keyed::put_at_every_size")), ["keyed::put_at_every_size"]);
    assert!(names(&listed("close")).iter().all(|name| name.starts_with("close::")));
    assert!(names(&listed("Every-Size")).contains(&"atomics::arrays_at_every_size"));
    assert!(names(&listed("--slow")).len() > names(&listed("")).len());
}

#[test]
fn mistakes_are_refused() {
    assert_fails(&mut unirma("check no_such_case"), 1, &["no case matches", "--list"]);
    assert_fails(&mut unirma("check huge"), 1, &["--slow"]);
    assert_fails(&mut unirma("check --backend smi"), 2, &["smi", "loopback"]);
    assert_fails(&mut unirma("check --time-scale 0"), 2, &["0.1 to 1000"]);
    assert_fails(unirma("check").env("UNIRMA_TIME_SCALE", "slow"), 1, &["UNIRMA_TIME_SCALE"]);
}

#[test]
fn a_named_backend_that_cannot_open_is_a_failure() {
    let args = "check PEER-7 --backend verbs:no_such_device --backend sim --format json";
    let output = unirma(args).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["backends"][0]["unavailable"].as_str().unwrap().contains("verbs"), "{report}");
    assert_eq!(report["backends"][1]["cases"][0]["result"], "pass");
}

#[cfg(feature = "loopback")]
#[test]
fn a_launchers_ranks_run_the_cases_and_outlive_those_that_die() {
    for ranks in [2, 4] {
        let mut command = unirma(&format!("run -n {ranks} --backend loopback --"));
        let report = json(command.args([crate::UNIRMA, "check", "FAIL-6", "--format", "json"]));
        assert_eq!(names(&report["backends"][0]["cases"]), names(&listed("FAIL-6")));
    }
}
