//! Running cases, each in processes of its own.

mod host;
mod hosts;
mod meeting;
mod referee;

use std::io;
use std::time::Duration;

use self::hosts::Hosts;
use self::meeting::Role;
use self::referee::Referee;
use crate::case::Spec;
use crate::time::TimeScale;
use crate::wire::Assignment;

/// How long opening and closing an endpoint may take.
const PROBE: Duration = Duration::from_secs(20);

/// A backend to run cases on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its name in reports.
    pub name: String,
    /// What the suite's [`Open`](crate::Open) function is given. It includes any seed.
    pub selector: String,
    /// Whether ranks are threads of one process, for a backend that reaches no further.
    pub ranks_are_threads: bool,
}

impl Target {
    /// A backend on which each rank is a process.
    pub fn processes(selector: &str) -> Self {
        Self { name: selector.into(), selector: selector.into(), ranks_are_threads: false }
    }

    /// A backend on which the ranks are threads.
    pub fn threads(selector: &str) -> Self {
        Self { ranks_are_threads: true, ..Self::processes(selector) }
    }
}

/// Runs cases one at a time.
///
/// Ranks are copies of this program, with its arguments, so the program has to call
/// [`Suite::serve_if_rank`](crate::Suite::serve_if_rank) before it makes a runner.
pub struct Runner {
    hosts: Hosts,
    scale: TimeScale,
}

impl Runner {
    /// A runner that starts ranks on this host.
    pub fn local(scale: TimeScale) -> io::Result<Self> {
        Ok(Self { hosts: Hosts::new(Vec::new(), false)?, scale })
    }

    /// A runner that spreads ranks over the processes of a launched job. All of them call this.
    ///
    /// Rank 0 gets the runner. The others work for it until it is dropped, and then get `None`.
    pub fn launched(
        scale: TimeScale,
        rank: usize,
        mut all_gather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> io::Result<Option<Self>> {
        match meeting::meet(rank, &mut all_gather)? {
            Role::Referee { others, are_apart } => {
                Ok(Some(Self { hosts: Hosts::new(others, are_apart)?, scale }))
            }
            Role::Assistant(stream) => hosts::assist(stream).map(|()| None),
        }
    }

    /// Whether the ranks of a case may be on several hosts.
    pub fn spans_hosts(&self) -> bool {
        self.hosts.are_apart
    }

    /// Opens and closes an endpoint, and says why if that fails.
    pub fn probe(&mut self, target: &Target) -> Result<(), String> {
        let probed = self.judge(None, 1, PROBE, target);
        probed.map_err(|cause| cause.strip_prefix("rank 0: ").unwrap_or(&cause).to_owned())
    }

    /// Runs a case, and says why if it fails. A hang, a panic or a crash is a failure.
    pub fn run(&mut self, case: &Spec, target: &Target) -> Result<(), String> {
        self.judge(Some(case.name.clone()), case.ranks, case.deadline, target)
    }

    fn judge(
        &mut self,
        case: Option<String>,
        size: usize,
        deadline: Duration,
        target: &Target,
    ) -> Result<(), String> {
        let job = Assignment {
            case,
            selector: target.selector.clone(),
            size,
            ranks: 0..size,
            are_threads: target.ranks_are_threads,
            spans_hosts: self.hosts.are_apart,
            scale: self.scale,
        };
        Referee::run(&mut self.hosts, job, self.scale.of(deadline))
    }
}
