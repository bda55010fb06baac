use std::process::Command;

use crate::{UNIRMA, assert_fails, json, printed, unirma};

/// The workload, bytes and unit of each row. Any positive value will do.
#[track_caller]
fn rows(command: &mut Command, backend: &str) -> Vec<String> {
    let report = json(command.args(["--format", "json"]));
    let describe = |row: &serde_json::Value| {
        assert_eq!(row["backend"], backend);
        assert!(row["value"].as_f64().unwrap() > 0.0, "{row}");
        format!("{} {} {}", row["workload"], row["bytes"], row["unit"]).replace('"', "")
    };
    report["rows"].as_array().unwrap().iter().map(describe).collect()
}

fn assert_every_workload_runs(options: &str, backend: &str) {
    let sized =
        |name, unit| [5, 1000, 70 << 10].map(|size| format!("{name} {size} {unit}")).to_vec();
    let expected = [
        sized("match-lat", "ns"),
        sized("match-fresh", "ns"),
        sized("match-rate", "M/s"),
        sized("match-bw", "GB/s"),
        vec!["match-deep 4096 ns/msg".to_owned()],
        sized("put-lat", "ns"),
        sized("put-rate", "M/s"),
        sized("put-bw", "GB/s"),
        sized("get-lat", "ns"),
        vec!["fetch-add 8 ns".to_owned()],
        sized("trigger-lat", "ns"),
    ];
    let mut command = unirma(&format!("bench --size 5,1000,70k --iterations 3 {options}"));
    assert_eq!(rows(&mut command, backend), expected.concat());
}

#[test]
fn every_workload_runs_on_loopback() {
    assert_every_workload_runs("--backend loopback", "loopback");
}

#[test]
fn every_workload_runs_on_heap_memory() {
    assert_every_workload_runs("--backend loopback --memory heap", "loopback");
}

#[test]
fn every_workload_runs_on_sim() {
    assert_every_workload_runs("--backend sim", "sim");
}

#[test]
fn empty_messages_can_be_timed() {
    let text = printed(&mut unirma("bench --size 0 --iterations 1"));
    assert_eq!(text.matches(" 0 B ").count(), 9, "{text}");
}

#[test]
fn the_ranks_of_a_launcher_are_used() {
    let under = |ranks| {
        let mut command = unirma(&format!("run -n {ranks} --backend loopback --"));
        command.args([UNIRMA, "bench", "MATCH-DEEP", "--size", "16", "--iterations", "1"]);
        command
    };
    assert_eq!(rows(&mut under(2), "loopback"), ["match-deep 16 ns/msg"]);
    assert_fails(&mut under(3), 1, &["needs 2 ranks", "started 3"]);
    assert_fails(under(2).args(["--backend", "sim"]), 1, &["without a launcher"]);
}

#[test]
fn text_and_csv_have_a_heading_and_a_line_for_each_figure() {
    let bench = |format| {
        let args = "bench put-bw --backend loopback --size 4k,1MiB --iterations 1 --format";
        printed(unirma(args).arg(format))
    };
    let (text, csv) = (bench("text"), bench("csv"));
    let text: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let csv: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!((text.len(), csv.len()), (3, 3));
    assert_eq!(text[2][..4], ["loopback", "put-bw", "1", "MiB"]);
    assert_eq!(csv[0], ["backend", "workload", "bytes", "value", "unit"]);
    assert_eq!(csv[1][..3], ["loopback", "put-bw", "4096"]);
    assert!(csv[1][3].parse::<f64>().unwrap() > 0.0);
}

#[test]
fn the_plot_shows_each_figure() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my <plot>.svg");
    printed(unirma("bench match-lat,put-bw --iterations 1 --plot").arg(&path));
    let svg = std::fs::read_to_string(path).unwrap();
    for text in ["<svg", "match-lat, 8 B", "match-lat, 4 KiB", "put-bw, 1 MiB", "GB/s", "</svg>"] {
        assert!(svg.contains(text), "{text:?} is not in: {svg}");
    }
}

#[test]
fn mistakes_are_explained() {
    assert_fails(&mut unirma("bench latency"), 2, &["latency", "match-lat", "trigger-lat"]);
    assert_fails(&mut unirma("bench --backend pigeon"), 2, &["pigeon", "loopback", "sim"]);
    assert_fails(&mut unirma("bench --size 8,lots"), 2, &["lots", "64KiB"]);
    assert_fails(&mut unirma("bench --size 5T"), 2, &["5T", "1 GiB"]);
    assert_fails(&mut unirma("bench --iterations 0"), 2, &["--iterations"]);
    assert_fails(&mut unirma("bench --memory stack"), 2, &["endpoint", "heap"]);
    assert_fails(&mut unirma("bench match-deep --size 1G"), 1, &["entries", "1048576"]);
    assert_fails(&mut unirma("bench --plot /no/such/folder.svg"), 1, &["/no/such/folder.svg"]);
}
