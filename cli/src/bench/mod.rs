//! `unirma bench`: workloads between two ranks.

mod args;
mod cpus;
mod plot;
mod rank;
mod report;
mod workloads;

use std::fs::{self, File};
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Context as _, Result, ensure};
use indicatif::ProgressBar;
use unirma::Job;
use unirma::launch::{Failure, Launch};

pub use args::Args;
use rank::Rank;
use report::Row;
use workloads::Case;

/// Tells a rank that this command started which CPU to stay on.
const CPU_VARIABLE: &str = "UNIRMA_BENCH_CPU";

pub fn run(args: &Args) -> Result<ExitCode> {
    let cases = args.cases()?;
    // A path that cannot be written should not cost a whole run.
    if let Some(path) = &args.plot {
        let file = File::options().create(true).append(true).open(path);
        file.with_context(|| cannot_plot(path))?;
    }
    if Job::is_launched() {
        ensure!(
            args.backend.spans_processes(),
            "{} joins only threads of one process; run this without a launcher",
            args.backend
        );
        let cpu = env::var(CPU_VARIABLE).ok().and_then(|cpu| cpu.parse().ok());
        be_rank(Job::from_env()?, cpu, args, &cases)?;
    } else if args.backend.spans_processes() {
        // A backend that cannot open is reported once, not by both ranks.
        unirma::open_endpoint(&args.backend)?;
        return start_processes();
    } else {
        start_threads(args, &cases)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn cannot_plot(path: &std::path::Path) -> String {
    format!("cannot write the plot to {}", path.display())
}

fn start_processes() -> Result<ExitCode> {
    let program = env::current_exe().context("cannot find this program, to start its ranks")?;
    let cpus = cpus::choose_two()?;
    let outcome = Launch::new(2).run(|rank| {
        let mut command = Command::new(&program);
        command.args(env::args_os().skip(1)).env(CPU_VARIABLE, cpus[rank].to_string());
        command
    })?;
    match &outcome.failure {
        // A rank that chose its status has said why.
        Some(Failure::Exited { status, .. }) if status.code().is_some() => {}
        failure => failure.iter().for_each(crate::tell),
    }
    Ok(outcome.code().into())
}

fn start_threads(args: &Args, cases: &[Case]) -> Result<()> {
    let ranks = Job::threads(2)?.into_iter().zip(cpus::choose_two()?);
    let errors: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = ranks
            .map(|(job, cpu)| scope.spawn(move || be_rank(job, Some(cpu), args, cases)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .filter_map(|result| {
                result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).err()
            })
            .collect()
    });
    // When one rank fails, the other only learns that its peer is gone.
    let is_consequence = |error: &anyhow::Error| {
        error.downcast_ref().map(unirma::Error::kind) == Some(unirma::ErrorKind::PeerGone)
    };
    errors.into_iter().min_by_key(is_consequence).map_or(Ok(()), Err)
}

fn be_rank(mut job: Job, cpu: Option<usize>, args: &Args, cases: &[Case]) -> Result<()> {
    ensure!(job.size() == 2, "bench needs 2 ranks, but the launcher started {}", job.size());
    cpu.map_or(Ok(()), cpus::stay_on)?;
    let reports = job.rank() == 0;
    let rows = measure(&mut job, args, cases, &crate::progress(reports, cases.len())?)?;
    job.leave()?;
    if reports {
        if let Some(path) = &args.plot {
            fs::write(path, plot::draw(&rows, args.memory)?).with_context(|| cannot_plot(path))?;
        }
        crate::print(&args.format.render(&rows)?)?;
    }
    Ok(())
}

fn measure(job: &mut Job, args: &Args, cases: &[Case], bar: &ProgressBar) -> Result<Vec<Row>> {
    let mut row = |case: &Case| -> Result<Row> {
        bar.set_message(case.to_string());
        // An endpoint for each case keeps a figure from depending on those before it.
        let mut rank = Rank::open(job, &args.backend, args.memory, case.iterations)?;
        let seconds = (case.workload.run)(&mut rank, case.size)?;
        let backend = rank.ep.info().name;
        rank.close()?;
        bar.inc(1);
        Ok(Row::new(backend, case, seconds))
    };
    cases.iter().map(|case| row(case).with_context(|| case.to_string())).collect()
}
