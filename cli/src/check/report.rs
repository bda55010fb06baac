//! The results of `unirma check`, as text, JSON and JUnit XML.

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Result, bail};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use rma_conformance::Spec;
use serde_json::{Value, json};

use super::Format;

/// One case on one backend.
pub struct Run<'a> {
    pub case: &'a Spec,
    pub failure: Option<String>,
    pub time: Duration,
}

/// A backend's runs, or why it is unavailable.
pub struct Column<'a> {
    pub backend: &'a str,
    pub runs: Result<Vec<Run<'a>>, String>,
}

impl Column<'_> {
    fn runs(&self) -> impl Iterator<Item = &Run<'_>> + Clone {
        self.runs.iter().flatten()
    }

    pub fn failures(&self) -> impl Iterator<Item = (&Spec, &str)> {
        self.runs().filter_map(|run| Some((run.case, run.failure.as_deref()?)))
    }

    /// How many of a group's cases passed, or of all cases.
    fn score(&self, group: Option<&str>) -> String {
        let runs = self.runs().filter(|run| group.is_none_or(|group| run.case.group() == group));
        match (runs.clone().filter(|run| run.failure.is_none()).count(), runs.count()) {
            (_, 0) => "-".to_owned(),
            (passed, all) if passed == all => format!("{passed}/{all}"),
            (passed, all) => format!("FAILED {passed}/{all}"),
        }
    }
}

pub fn list(cases: &[&Spec], format: Format) -> Result<String> {
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or_default();
    let line = |case: &&Spec| format!("{:width$}  {}\n", case.name, case.rules.join(" "));
    let object = |case: &&Spec| json!({ "name": case.name, "rules": case.rules, "ranks": case.ranks, "slow": case.is_slow });
    match format {
        Format::Text => Ok(cases.iter().map(line).collect()),
        Format::Json => {
            Ok(format!("{:#}\n", json!({ "cases": cases.iter().map(object).collect::<Value>() })))
        }
        Format::Junit => bail!("JUnit holds results, and --list has none; use text or json"),
    }
}

/// A backend that cannot open counts as an error only if it `was_named`.
pub fn results(columns: &[Column<'_>], format: Format, was_named: bool) -> Result<String> {
    match format {
        Format::Text => text(columns),
        Format::Json => Ok(format!("{:#}\n", json(columns))),
        Format::Junit => Ok(junit(columns, was_named).to_string()?),
    }
}

fn text(columns: &[Column<'_>]) -> Result<String> {
    let mut groups: Vec<_> = (columns.iter().find(|column| column.runs.is_ok()).into_iter())
        .flat_map(|column| column.runs().map(|run| run.case.group()))
        .collect();
    groups.dedup();
    let mut text = String::new();
    let mut row = |label: &str, cell: &dyn Fn(&Column<'_>) -> String| {
        let pad = |column| format!("  {:>1$}", cell(column), column.backend.len().max(14));
        writeln!(text, "{label:12}{}", columns.iter().map(pad).collect::<String>())
    };
    row("", &|column| column.backend.to_owned())?;
    for group in groups {
        row(group, &|column| column.score(Some(group)))?;
    }
    row("passed", &|column| column.score(None))?;
    row("time", &|column| match &column.runs {
        Ok(runs) => format!("{:.1} s", runs.iter().map(|run| run.time.as_secs_f64()).sum::<f64>()),
        Err(_) => "unavailable".to_owned(),
    })?;
    for column in columns {
        if let Err(reason) = &column.runs {
            writeln!(text, "\n{} is unavailable: {reason}", column.backend)?;
        }
        for (case, detail) in column.failures() {
            let (rules, detail) = (case.rules.join(", "), detail.replace('\n', "\n  "));
            writeln!(text, "\nFAILED {} on {} ({rules})\n  {detail}", case.name, column.backend)?;
        }
    }
    Ok(text)
}

fn json(columns: &[Column<'_>]) -> Value {
    let case = |run: &Run<'_>| {
        json!({
            "name": run.case.name,
            "rules": run.case.rules,
            "result": if run.failure.is_some() { "fail" } else { "pass" },
            "detail": run.failure.as_deref().unwrap_or_default(),
            "seconds": run.time.as_secs_f64(),
        })
    };
    let backend = |column: &Column<'_>| {
        json!({
            "name": column.backend,
            "unavailable": column.runs.as_ref().err(),
            "cases": column.runs().map(case).collect::<Value>(),
        })
    };
    json!({ "backends": columns.iter().map(backend).collect::<Value>() })
}

fn junit(columns: &[Column<'_>], was_named: bool) -> Report {
    let explained = |mut status: TestCaseStatus, detail: &str| {
        status.set_message(detail.lines().next().unwrap_or_default()).set_description(detail);
        status
    };
    let mut report = Report::new("unirma check");
    for column in columns {
        let mut suite = TestSuite::new(column.backend);
        if let Err(reason) = &column.runs {
            let error = TestCaseStatus::non_success(NonSuccessKind::Error);
            let status = if was_named { error } else { TestCaseStatus::skipped() };
            suite.add_test_case(TestCase::new("open", explained(status, reason)));
        }
        for run in column.runs() {
            let status = run.failure.as_deref().map_or_else(TestCaseStatus::success, |detail| {
                explained(TestCaseStatus::non_success(NonSuccessKind::Failure), detail)
            });
            let mut case = TestCase::new(&run.case.name, status);
            case.set_classname(format!("{}.{}", column.backend, run.case.group()))
                .set_time(run.time);
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_in_every_format() {
        let case = &Spec {
            name: "keyed::put".into(),
            ranks: 2,
            rules: vec!["KEY-1"],
            deadline: Duration::ZERO,
            is_slow: false,
        };
        let detail = "rank 1: <\"a\" & b>\nto run it alone";
        let run = |failure| Run { case, failure, time: Duration::ZERO };
        let runs = Ok(vec![run(None), run(Some(detail.into()))]);
        let columns = [Column { backend: "sim", runs }];
        let text = text(&columns).unwrap();
        assert!(
            text.contains("FAILED 1/2") && text.contains("keyed::put on sim (KEY-1)"),
            "{text}"
        );
        let failed = &json(&columns)["backends"][0]["cases"][1];
        assert_eq!((&failed["result"], &failed["detail"]), (&json!("fail"), &json!(detail)));
        let xml = junit(&columns, false).to_string().unwrap();
        assert!(xml.contains(r#"failures="1""#) && xml.contains("&amp; b&gt;"), "{xml}");
    }
}
