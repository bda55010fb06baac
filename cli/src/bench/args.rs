//! The command line of `unirma bench`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use unirma::{BACKEND_VARIABLE, Selector};

use super::rank::Memory;
use super::report::Format;
use super::workloads::{Case, Sizes, WORKLOADS, Workload};
use crate::size;

const MAX_SIZE: u64 = 1 << 30;
const MAX_DEPTH: usize = 1 << 20;
const MAX_ITERATIONS: i64 = 1_000_000_000;

#[derive(clap::Args)]
#[command(after_help = "\
It starts two processes, each pinned to a CPU of its own (two threads on sim), or uses the two ranks
of the launcher that started it. Each figure is the median of 7 rounds after a warm-up. A round ends
when its data has arrived, and that data is then checked.

Examples:
  unirma bench
  unirma bench match-lat put-lat --size 8,4k,64KiB,1M --plot latency.svg
  unirma bench match-bw --memory heap --format json")]
pub struct Args {
    /// What to measure; everything if none is named
    #[arg(value_name = "WORKLOAD", value_parser = workload(), ignore_case = true, value_delimiter = ',')]
    workloads: Vec<&'static Workload>,

    /// The backend, such as loopback or sim; `unirma info` lists them
    #[arg(long, value_name = "B", env = BACKEND_VARIABLE, default_value = "auto")]
    pub(super) backend: Selector,

    /// Bytes in a message, up to 1 GiB, instead of each workload's own; k, M and G are powers of
    /// 1,024. It is the depth of match-deep if that is named. fetch-add always takes 8 bytes
    #[arg(long = "size", value_name = "N,...", value_parser = message_size, value_delimiter = ',')]
    sizes: Vec<usize>,

    /// Where the buffers come from
    #[arg(long, value_enum, ignore_case = true, default_value = "endpoint")]
    pub(super) memory: Memory,

    /// Iterations in each round, instead of a number that suits the workload and the size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_ITERATIONS))]
    iterations: Option<u32>,

    /// How to print the figures
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    pub(super) format: Format,

    /// Also draw the figures, as an SVG picture
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,
}

fn workload() -> impl TypedValueParser<Value = &'static Workload> {
    let names =
        WORKLOADS.iter().map(|workload| PossibleValue::new(workload.name).help(workload.about));
    PossibleValuesParser::new(names).try_map(|name| {
        let found = WORKLOADS.iter().find(|workload| workload.name.eq_ignore_ascii_case(&name));
        found.ok_or("there is no such workload")
    })
}

fn message_size(text: &str) -> Result<usize, String> {
    match size::parse(text)? {
        bytes @ 0..=MAX_SIZE => Ok(bytes as usize),
        _ => Err(format!("the largest size is {}", size::show(MAX_SIZE as usize))),
    }
}

impl Args {
    /// The rows to measure, in order.
    pub(super) fn cases(&self) -> Result<Vec<Case>> {
        let are_named = !self.workloads.is_empty();
        let workloads = if are_named { self.workloads.clone() } else { WORKLOADS.iter().collect() };
        let mut cases = Vec::new();
        for workload in workloads {
            let sizes = match workload.sizes {
                Sizes::Bytes(_) if !self.sizes.is_empty() => &self.sizes[..],
                Sizes::Depths(_) if !self.sizes.is_empty() && are_named => {
                    ensure!(
                        self.sizes.iter().all(|depth| (1..=MAX_DEPTH).contains(depth)),
                        "the size of {} is its number of entries; choose from 1 to {MAX_DEPTH}",
                        workload.name
                    );
                    &self.sizes[..]
                }
                Sizes::Bytes(sizes) | Sizes::Depths(sizes) | Sizes::Fixed(sizes) => sizes,
            };
            cases.extend(sizes.iter().map(|&size| {
                let suitable = || (workload.iterations)(size.max(1)).max(1);
                let iterations = self.iterations.map_or_else(suitable, |given| given as usize);
                Case { workload, size, iterations }
            }));
        }
        Ok(cases)
    }
}
