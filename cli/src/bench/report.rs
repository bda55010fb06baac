//! Figures, as text, JSON and CSV.

use std::fmt::Write as _;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::workloads::Case;

/// One figure.
#[derive(Serialize)]
pub struct Row {
    pub backend: String,
    pub workload: &'static str,
    pub bytes: usize,
    pub value: f64,
    pub unit: &'static str,
    /// `bytes`, for people.
    #[serde(skip)]
    pub size: String,
}

impl Row {
    /// The figure of a case of which one iteration took `seconds`.
    pub fn new(backend: String, case: &Case, seconds: f64) -> Self {
        let metric = case.workload.metric;
        Self {
            backend,
            workload: case.workload.name,
            bytes: case.size,
            value: metric.value(case.size, seconds),
            unit: metric.unit(),
            size: case.show_size(),
        }
    }

    /// The value with at least three significant digits.
    pub fn rounded(&self) -> String {
        let decimals = if self.value > 0.0 { 2.0 - self.value.log10().floor() } else { 0.0 };
        format!("{:.*}", decimals.max(0.0) as usize, self.value)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
}

impl Format {
    pub fn render(self, rows: &[Row]) -> Result<String> {
        match self {
            Self::Text => text(rows),
            Self::Json => Ok(format!("{:#}\n", serde_json::json!({ "rows": rows }))),
            Self::Csv => {
                let mut csv = csv::Writer::from_writer(Vec::new());
                rows.iter().try_for_each(|row| csv.serialize(row))?;
                Ok(String::from_utf8(csv.into_inner()?)?)
            }
        }
    }
}

fn text(rows: &[Row]) -> Result<String> {
    let width = rows.iter().map(|row| row.backend.len()).fold("backend".len(), usize::max);
    let mut text = String::new();
    let mut line = |[backend, workload, size, value, unit]: [&str; 5]| {
        writeln!(text, "{backend:<width$}  {workload:<12} {size:>12} {value:>10} {unit}")
    };
    line(["backend", "workload", "size", "value", "unit"])?;
    for row in rows {
        line([&row.backend, row.workload, &row.size, &row.rounded(), row.unit])?;
    }
    Ok(text)
}
