//! Starts the ranks of a job on this host, and serves them PMI-1.
//!
//! ```
//! use std::process::Command;
//! use unirma::launch::Launch;
//!
//! let outcome = Launch::new(3).run(|_rank| {
//!     let mut command = Command::new("sh");
//!     command.args(["-c", "test $PMI_RANK != 1 || exit 7"]);
//!     command
//! })?;
//! assert_eq!(outcome.code(), 7);
//! # Ok::<(), unirma::Error>(())
//! ```

mod outcome;
mod process;
mod server;

use std::process::Command;
use std::time::{Duration, Instant};

use rma_core::{Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;

pub use self::outcome::{Failure, Outcome};
use self::process::Process;
use self::server::Server;

/// The most ranks of one launch.
pub const MAX_RANKS: usize = 4096;

/// After a rank fails, the time in which the others may end by themselves and say why.
const GRACE: Duration = Duration::from_millis(250);
/// The time between `SIGTERM` and `SIGKILL`.
const TERMINATION: Duration = Duration::from_secs(1);

/// The settings of a launch.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing starts until `run`"]
pub struct Launch {
    ranks: usize,
    keeps_going: bool,
    limit: Duration,
}

impl Launch {
    /// A launch of 1 to [`MAX_RANKS`] ranks.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, keeps_going: false, limit: Duration::MAX }
    }

    /// Lets the other ranks run on when one fails. An abort still ends them.
    pub fn keep_going(self) -> Self {
        Self { keeps_going: true, ..self }
    }

    /// Ends every rank after `limit`.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Starts `command(rank)` for each rank, and returns when all have ended. An error means that
    /// they could not be started or watched.
    ///
    /// When a rank fails, the others get `SIGTERM` after 250 ms and `SIGKILL` a second later. They
    /// are killed if the calling thread dies. Their own children get no signal. Only rank 0 keeps
    /// its standard input.
    pub fn run(self, command: impl FnMut(usize) -> Command) -> Result<Outcome> {
        self.start(command).and_then(Running::watch).map_err(|error| error.during("launch"))
    }

    fn start(self, mut command: impl FnMut(usize) -> Command) -> Result<Running> {
        let size = self.ranks;
        if !(1..=MAX_RANKS).contains(&size) {
            let error = Error::new(ErrorKind::Invalid, format!("a job cannot have {size} ranks"));
            return Err(error.remedy(format!("ask for 1 to {MAX_RANKS}")));
        }
        let alarm = Instant::now().checked_add(self.limit).map(|at| (at, Alarm::Deadline));
        let started = (0..size).map(|rank| Process::start(command(rank), rank, size));
        let (processes, sockets) = started.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        Ok(Running { launch: self, processes, server: Server::new(sockets), failure: None, alarm })
    }
}

#[derive(Clone, Copy)]
enum Alarm {
    Deadline,
    Terminate,
    Kill,
}

#[derive(Clone, Copy)]
enum Ready {
    Socket(usize),
    Exit(usize),
}

struct Running {
    launch: Launch,
    processes: Vec<Process>,
    server: Server,
    failure: Option<Failure>,
    alarm: Option<(Instant, Alarm)>,
}

impl Running {
    fn watch(mut self) -> Result<Outcome> {
        loop {
            if let Some(statuses) = self.processes.iter().map(Process::status).collect() {
                return Ok(Outcome { statuses, failure: self.failure });
            }
            let mut exits = Vec::new();
            for ready in self.sleep()? {
                let (Ready::Socket(rank) | Ready::Exit(rank)) = ready;
                // A rank's last words come before its exit.
                if let Some(code) = self.server.serve(rank) {
                    self.fail(Failure::Aborted { rank, code }, Some(Duration::ZERO));
                }
                if let Ready::Exit(_) = ready {
                    exits.push((rank, self.processes[rank].reap()?));
                    self.server.dismiss(rank);
                }
            }
            // Of ranks that end together, one that a signal killed is the likelier cause.
            exits.sort_by_key(|(_, status)| status.code().is_some());
            for (rank, status) in exits.into_iter().filter(|(_, status)| !status.success()) {
                let grace = (!self.launch.keeps_going).then_some(GRACE);
                self.fail(Failure::Exited { rank, status }, grace);
            }
            self.ring_alarm();
        }
    }

    /// Records a failure, and ends the job after `grace` if there is one.
    fn fail(&mut self, failure: Failure, grace: Option<Duration>) {
        self.failure.get_or_insert(failure);
        if let Some(grace) = grace
            && matches!(self.alarm, None | Some((_, Alarm::Deadline)))
        {
            self.alarm = Some((Instant::now() + grace, Alarm::Terminate));
        }
    }

    fn ring_alarm(&mut self) {
        let now = Instant::now();
        let signal = match self.alarm.take_if(|&mut (at, _)| at <= now) {
            None => return,
            Some((_, Alarm::Deadline)) => {
                return self
                    .fail(Failure::TimedOut { limit: self.launch.limit }, Some(Duration::ZERO));
            }
            Some((_, Alarm::Terminate)) => Signal::TERM,
            Some((_, Alarm::Kill)) => Signal::KILL,
        };
        self.processes.iter().for_each(|process| process.signal(signal));
        self.alarm = Some((now + TERMINATION, Alarm::Kill));
    }

    fn sleep(&self) -> Result<Vec<Ready>> {
        let sockets = self.server.sockets().map(|(rank, socket)| (Ready::Socket(rank), socket));
        let exits = (self.processes.iter().enumerate())
            .filter_map(|(rank, process)| Some((Ready::Exit(rank), process.exit()?)));
        let (sources, mut descriptors): (Vec<_>, Vec<_>) = (sockets.chain(exits))
            .map(|(source, descriptor)| {
                (source, PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            })
            .unzip();
        let left = self.alarm.map(|(at, _)| at.saturating_duration_since(Instant::now()));
        match poll(&mut descriptors, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(Error::system("watch the ranks", errno)),
        }
        let ready = sources.into_iter().zip(descriptors).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(source, _)| source).collect())
    }
}
