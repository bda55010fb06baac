//! Jobs: who the ranks are, and the calls that they all make together.

mod bootstrap;
mod collectives;
mod endpoints;
mod host;
mod moving;
mod ranks;
mod step;

use std::fmt::{self, Display};
use std::io::Write;
use std::time::Duration;

use rma_core::{Driver, Error, ErrorKind, Port, Result};

use self::bootstrap::{Bootstrap, Caller, MAX_EXCHANGE, Seat, Thread};
use self::endpoints::Channel;
pub use self::ranks::{Peers, Remotes};
pub use self::step::JOB_TABLE;

/// The most ranks of a job of threads.
const MAX_THREADS: usize = 4096;

/// One rank's part in a job.
///
/// A call that is *collective* has to be made by every rank, in the same order. The job's
/// *bootstrap* is its launcher, or whatever stands in for one; it carries addresses, and the other
/// collective calls go over an endpoint.
///
/// End with [`finish`](Self::finish) or [`leave`](Self::leave). An MPI launcher takes a rank that
/// exits without them to have failed, and ends the others.
pub struct Job {
    bootstrap: Box<dyn Bootstrap>,
    seat: Seat,
    local_ranks: Vec<usize>,
    limit: Duration,
    /// An exchange has timed out, so the next would be paired with the wrong one.
    is_out_of_step: bool,
    channels: Vec<Channel>,
}

impl Job {
    fn on_one_host(bootstrap: Box<dyn Bootstrap>) -> Self {
        let seat = bootstrap.seat();
        let (local_ranks, channels) = ((0..seat.size).collect(), Vec::new());
        Self { bootstrap, seat, local_ranks, limit: Duration::MAX, is_out_of_step: false, channels }
    }

    fn on_any_hosts(bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        let (seat, host) = (bootstrap.seat(), host::identity()?);
        let mut job = Self { bootstrap, seat, local_ranks: Vec::new(), ..Self::single() };
        let hosts = job.exchange(&host)?;
        job.local_ranks = (0..seat.size).filter(|&rank| hosts[rank] == host).collect();
        Ok(job)
    }

    /// Joins the job of the launcher that started this process, or makes a job of one rank if there
    /// is none. It is collective, and a process joins a launcher's job once.
    ///
    /// A launcher that it recognises and cannot talk to is [`ErrorKind::Unavailable`].
    pub fn from_env() -> Result<Self> {
        let joined = bootstrap::from_env()
            .and_then(|launcher| launcher.map_or_else(|| Ok(Self::single()), Self::on_any_hosts));
        joined.map_err(|error| error.during("join job"))
    }

    /// Whether the environment shows that a launcher started this process.
    pub fn is_launched() -> bool {
        bootstrap::is_launched()
    }

    /// A job of one rank, whatever started this process.
    pub fn single() -> Self {
        Self::on_one_host(Box::new(Thread::all(1).next().expect("there is one")))
    }

    /// The ranks of a job of 1 to 4,096 threads. Give each to a thread of its own.
    ///
    /// ```
    /// let jobs = unirma::Job::threads(3)?;
    /// let ranks = jobs.into_iter().map(|mut job| {
    ///     std::thread::spawn(move || {
    ///         let mut ep = job.endpoint_on(&"sim".parse()?)?;
    ///         let all = job.all_gather(&mut ep, &[job.rank() as u8])?;
    ///         assert_eq!(all, [[0], [1], [2]]);
    ///         job.finish(ep)
    ///     })
    /// });
    /// for rank in ranks.collect::<Vec<_>>() {
    ///     rank.join().unwrap()?;
    /// }
    /// # Ok::<(), unirma::Error>(())
    /// ```
    pub fn threads(size: usize) -> Result<Vec<Self>> {
        if !(1..=MAX_THREADS).contains(&size) {
            let error = Error::new(ErrorKind::Invalid, format!("a job cannot have {size} threads"));
            return Err(error.remedy(format!("ask for 1 to {MAX_THREADS}")).during("make job"));
        }
        Ok(Thread::all(size).map(|thread| Self::on_one_host(Box::new(thread))).collect())
    }

    /// Makes a job of ranks that can already talk, such as those of an MPI communicator. It is
    /// collective.
    ///
    /// `all_gather(mine, all)` does what `MPI_Allgather` does: `mine` is equally long on every rank,
    /// and `all` takes each rank's in order. It runs on the thread that makes the job call.
    pub fn from_all_gather<E: Display>(
        rank: usize,
        size: usize,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E> + Send + 'static,
    ) -> Result<Self> {
        Seat::new(rank, size)
            .and_then(|seat| Self::on_any_hosts(Box::new(Caller { seat, all_gather })))
            .map_err(|error| error.during("make job"))
    }

    /// This rank, counting from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.seat.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.seat.size
    }

    /// The ranks that can share memory with this one, itself included, in rising order: the same
    /// user's, on this host. A container with a PID or network namespace of its own counts as a host.
    pub fn local_ranks(&self) -> &[usize] {
        &self.local_ranks
    }

    /// Limits each wait of a job call, except those inside a caller's all-gather. There is no limit
    /// at first. After a time-out, later calls that would take the same path fail.
    pub fn set_limit(&mut self, limit: Duration) {
        self.limit = limit;
    }

    /// Gives up to 1 MiB to every rank over the bootstrap, and returns the bytes of each. It is
    /// collective and slow, needs no endpoint, and moves none.
    pub fn exchange(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let all = if self.is_out_of_step {
            Err(timed_out_before())
        } else if mine.len() > MAX_EXCHANGE {
            let cause = format!("{} bytes are more than the bootstrap's 1 MiB", mine.len());
            Err(Error::new(ErrorKind::Limit, cause).remedy("all-gather them over an endpoint"))
        } else {
            self.bootstrap.all_gather(mine, self.limit)
        };
        self.is_out_of_step |= all.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut);
        all.map_err(|error| error.during("exchange"))
    }

    /// As [`exchange`](Self::exchange), while another thread keeps `endpoint` moving and runs its
    /// layers. It sends nothing on the endpoint.
    pub fn exchange_moving<D: Driver>(
        &mut self,
        endpoint: &mut Port<D>,
        mine: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        if self.size() == 1 {
            return self.exchange(mine);
        }
        moving::while_moving(endpoint, || self.exchange(mine))
    }

    /// Tells the launcher that this rank has ended in order. It waits for no other rank, unless
    /// the launcher does.
    pub fn leave(mut self) -> Result<()> {
        // The reply to the exchange that timed out would be taken for this one's.
        let left =
            if self.is_out_of_step { Err(timed_out_before()) } else { self.bootstrap.leave() };
        left.map_err(|error| error.during("leave job"))
    }

    /// Ends this process with `code`, and has the launcher end every other rank.
    ///
    /// With a caller's all-gather there is no launcher to ask, and the other ranks find this one
    /// gone.
    pub fn abort(&mut self, code: u8) -> ! {
        // There is nowhere left to report a failure.
        let _ = std::io::stdout().flush();
        self.bootstrap.abort(code);
        std::process::exit(code.into())
    }
}

fn timed_out_before() -> Error {
    Error::new(ErrorKind::Stale, "an earlier job call broke off, so the ranks are out of step")
        .remedy("abort the job")
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank(), self.size())
    }
}
