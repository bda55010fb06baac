//! A list of cases, and the way to open the backend that they test.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use unirma::core::Backend;

use crate::case::{Case, Spec};
use crate::rank::Open;
use crate::run::{Runner, Target};
use crate::time::TimeScale;
use crate::wire::WORKER_VARIABLE;

/// Cases, compiled for backend `B`.
pub struct Suite<B: Backend> {
    cases: Vec<Case<B>>,
    open: Open<B>,
}

impl<B: Backend> Suite<B> {
    /// The whole conformance suite, on the endpoints that `open` gives.
    pub fn new(open: Open<B>) -> Self {
        Self::of(crate::cases::all(), open)
    }

    /// Other cases, under the same harness.
    pub fn of(cases: Vec<Case<B>>, open: Open<B>) -> Self {
        Self { cases, open }
    }

    /// The cases, in the order in which they run.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.cases.iter().map(|case| &case.spec)
    }

    /// If a [`Runner`] started this process, runs its ranks and exits. Call it before the program
    /// writes anything or joins a job.
    pub fn serve_if_rank(&self) {
        if std::env::var_os(WORKER_VARIABLE).is_some() {
            let served = crate::worker::serve(&self.cases, self.open);
            let served = served.inspect_err(|error| eprintln!("cannot run a rank: {error}"));
            std::process::exit(served.is_err().into());
        }
    }

    /// The `main` of a test with `harness = false`: one test, named `target::group::case`, for each
    /// case on each target. Slow cases count as ignored.
    pub fn test(&self, targets: &[Target]) -> ExitCode {
        self.serve_if_rank();
        let trials = targets.iter().flat_map(|target| self.specs().map(|case| trial(case, target)));
        libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
    }
}

fn trial(case: &Spec, target: &Target) -> Trial {
    let name = format!("{}::{}", target.name, case.name);
    let (case, target, is_slow) = (case.clone(), target.clone(), case.is_slow);
    let rerun = format!(
        "it ran on `{}`; to run it alone, give this test `--include-ignored --exact {name}`",
        target.selector
    );
    let run = move || {
        let ran = Runner::local(TimeScale::from_env()?)?.run(&case, &target);
        Ok(ran.map_err(|cause| format!("{cause}\n{rerun}"))?)
    };
    Trial::test(name, run).with_ignored_flag(is_slow)
}
