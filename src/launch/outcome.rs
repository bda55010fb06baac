//! How a launch ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// The exit code at a deadline, as `timeout` gives it.
const TIMED_OUT: u8 = 124;

/// What became of the ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How each rank ended, including those that the launcher ended.
    pub statuses: Vec<ExitStatus>,
    /// The first thing that went wrong.
    pub failure: Option<Failure>,
}

impl Outcome {
    /// The launcher's exit code: 0, or the [code](Failure::code) of the failure.
    pub fn code(&self) -> u8 {
        self.failure.as_ref().map_or(0, Failure::code)
    }
}

/// Why a job did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A rank exited with a code other than 0, or a signal killed it.
    Exited {
        /// The rank.
        rank: usize,
        /// How it ended.
        status: ExitStatus,
    },
    /// A rank called [`Job::abort`](crate::Job::abort).
    Aborted {
        /// The rank.
        rank: usize,
        /// The code that it gave.
        code: u8,
    },
    /// The job ran past its [limit](super::Launch::limit).
    TimedOut {
        /// The limit.
        limit: Duration,
    },
}

impl Failure {
    /// The rank's own code, 128 plus the signal that killed it, or 124 for a time-out.
    pub fn code(&self) -> u8 {
        match *self {
            Self::Exited { status, .. } => {
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
            }
            Self::Aborted { code, .. } => code,
            Self::TimedOut { .. } => TIMED_OUT,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { rank, status } => match status.code() {
                Some(code) => write!(f, "rank {rank} exited with code {code}"),
                None => write!(f, "rank {rank} was killed by {status}"),
            },
            Self::Aborted { rank, code } => {
                write!(f, "rank {rank} aborted the job with code {code}")
            }
            Self::TimedOut { limit } => write!(f, "the job did not end within {limit:?}"),
        }
    }
}
