//! The `unirma` command.

mod bench;
mod check;
mod info;
mod run;
mod size;

use std::io::{self, Write as _};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

/// Remote memory access with the same semantics on every fabric
#[derive(Parser)]
#[command(name = "unirma", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each backend: usable or why not, its limits, and what is native or emulated
    Info(info::Args),
    /// Start the ranks of a program on this host
    Run(run::Args),
    /// Run the conformance suite on each backend
    Check(check::Args),
    /// Measure latency, message rate and bandwidth between two ranks
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Info(args) => info::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Bench(args) => bench::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            return ExitCode::from(CLOSED_PIPE);
        }
        tell(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Writes to standard output. Unlike `print!`, it does not panic when the reader has gone.
fn print(text: &str) -> anyhow::Result<()> {
    use anyhow::Context as _;
    io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")
}

/// Writes a line to standard error, in one piece so that those of two ranks do not mix.
fn tell(message: impl std::fmt::Display) {
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(format!("unirma: {message}\n").as_bytes());
}

/// A bar that shows only on a terminal. It has no thread, which would disturb the timing.
fn progress(is_shown: bool, cases: usize) -> anyhow::Result<ProgressBar> {
    let bar = if is_shown { ProgressBar::new(cases as u64) } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}
