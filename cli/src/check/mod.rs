//! `unirma check`: the conformance suite on each backend.

mod report;

use std::io;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::ValueEnum;
use indicatif::ProgressBar;
use rma_conformance::{Runner, Spec, Target, TimeScale};
use unirma::{Job, Selector};

use report::{Column, Run};

#[derive(clap::Args)]
pub struct Args {
    /// Run only this case, the cases of this group or rule (such as KEY-3), or else those whose
    /// names contain this
    filter: Option<String>,

    /// A backend to check; repeat it for more [default: UNIRMA_BACKEND, or else all of this build]
    #[arg(long, value_name = "B")]
    backend: Vec<Selector>,

    /// List the cases and their rules, and run none
    #[arg(long)]
    list: bool,

    /// Include the cases that move 4 GiB, which need about 5 GiB of memory
    #[arg(long)]
    slow: bool,

    /// Multiply every deadline by this, for a slow emulator [default: UNIRMA_TIME_SCALE, or else 1]
    #[arg(long, value_name = "FACTOR")]
    time_scale: Option<TimeScale>,

    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let suite = rma_conformance::builtin();
    suite.serve_if_rank();
    let cases = args.choose(&suite.specs().collect::<Vec<_>>())?;
    let named = args.named_backends()?;
    let scale = args.time_scale.map_or_else(TimeScale::from_env, Ok).map_err(|e| anyhow!(e))?;

    let mut job = Job::from_env()?;
    let mut code = ExitCode::SUCCESS;
    if args.list {
        if job.rank() == 0 {
            crate::print(&report::list(&cases, args.format)?)?;
        }
    } else if let Some(mut runner) = runner(&mut job, scale)? {
        let targets = if named.is_empty() { unnamed(&runner) } else { named.clone() };
        let bar = crate::progress(true, targets.len() * cases.len())?;
        let command = |case: &Spec, target: &Target| args.rerun_command(case, target, job.size());
        let check = |target| check(&mut runner, target, &cases, &bar, &command);
        let columns: Vec<_> = targets.iter().map(check).collect();
        drop(bar);
        crate::print(&report::results(&columns, args.format, !named.is_empty())?)?;
        let unavailable = columns.iter().filter(|column| column.runs.is_err()).count();
        let is_missing = unavailable == columns.len() || (unavailable > 0 && !named.is_empty());
        if is_missing || columns.iter().any(|column| column.failures().count() > 0) {
            code = ExitCode::FAILURE;
        }
    }
    job.leave()?;
    Ok(code)
}

/// Every backend of the build. Between hosts, loopback runs as a part of the automatic choice.
fn unnamed(runner: &Runner) -> Vec<Target> {
    let is_confined = |target: &Target| runner.spans_hosts() && target.name == "loopback";
    let widen = |target| if is_confined(&target) { (&Selector::Auto).into() } else { target };
    Target::compiled().into_iter().map(widen).collect()
}

/// The runner, on rank 0. Other ranks of a launcher work for it, and get none.
fn runner(job: &mut Job, scale: TimeScale) -> Result<Option<Runner>> {
    let runner = match job.size() {
        1 => Runner::local(scale).map(Some),
        _ => Runner::launched(scale, job.rank(), |own| job.exchange(own).map_err(io::Error::other)),
    };
    runner.context("cannot join the ranks that will run the cases")
}

fn check<'a>(
    runner: &mut Runner,
    target: &'a Target,
    cases: &[&'a Spec],
    bar: &ProgressBar,
    rerun_command: &dyn Fn(&Spec, &Target) -> String,
) -> Column<'a> {
    let probed = runner.probe(target).inspect_err(|_| bar.inc(cases.len() as u64));
    let run = |&case: &&'a Spec| {
        bar.set_message(format!("{} {}", target.name, case.name));
        let started = Instant::now();
        let failure = runner.run(case, target).err().map(|cause| {
            bar.println(format!("FAILED {} on {}", case.name, target.name));
            format!("{cause}\nto run it alone: {}", rerun_command(case, target))
        });
        bar.inc(1);
        Run { case, failure, time: started.elapsed() }
    };
    Column { backend: &target.name, runs: probed.map(|()| cases.iter().map(run).collect()) }
}

impl Args {
    fn choose<'a>(&self, all: &[&'a Spec]) -> Result<Vec<&'a Spec>> {
        let given = self.filter.as_deref().unwrap_or_default().trim();
        let is_named = |case: &&Spec| {
            let mut names = case.rules.iter().copied().chain([case.group(), &case.name]);
            names.any(|name| name.eq_ignore_ascii_case(given))
        };
        let mut cases: Vec<_> = all.iter().copied().filter(is_named).collect();
        if cases.is_empty() {
            let part = given.to_ascii_lowercase().replace(['-', ' '], "_");
            cases.extend(all.iter().filter(|case| case.name.contains(&part)));
        }
        ensure!(
            !cases.is_empty(),
            "no case matches {given:?}; `unirma check --list` shows them all"
        );
        cases.retain(|case| self.slow || !case.is_slow);
        ensure!(!cases.is_empty(), "only slow cases match {given:?}; add --slow to run them");
        Ok(cases)
    }

    /// The backends that the user has asked for, each once.
    fn named_backends(&self) -> Result<Vec<Target>> {
        let mut selectors = self.backend.clone();
        if selectors.is_empty() {
            selectors.extend(Some(Selector::from_env()?).filter(|named| *named != Selector::Auto));
        }
        let is_first = |&(index, selector): &(usize, _)| !selectors[..index].contains(selector);
        Ok(selectors.iter().enumerate().filter(is_first).map(|(_, named)| named.into()).collect())
    }

    fn rerun_command(&self, case: &Spec, target: &Target, launched: usize) -> String {
        let selector = shlex::try_quote(&target.selector).unwrap_or_default();
        let mut command = format!("unirma check {} --backend {selector}", case.name);
        command.extend(case.is_slow.then_some(" --slow"));
        command.extend(self.time_scale.map(|scale| format!(" --time-scale {scale}")));
        command
            .extend((launched > 1).then(|| format!("  # under a launcher, on {launched} ranks")));
        command
    }
}
