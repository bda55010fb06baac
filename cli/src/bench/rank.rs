//! One side of a measurement: its endpoint, its memory and its clock.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use unirma::{
    Access, Counter, Endpoint, Job, Lent, LentSlice, Match, Peer, Pod, Remote, Selector, Table,
};

/// How long any one wait may take. A gigabyte window on a slow network fits.
pub const LIMIT: Duration = Duration::from_secs(600);
/// The timed rounds of which a figure is the median.
const ROUNDS: usize = 7;
/// The table for the workloads' messages, and the one for [`Rank::signal`].
pub const DATA_TABLE: u16 = 0;
const SIGNAL_TABLE: u16 = 1;

/// Where buffers come from.
#[derive(Clone, Copy, ValueEnum)]
pub enum Memory {
    /// The endpoint's allocator, on which it is fastest
    Endpoint,
    /// Ordinary heap memory, as in a Vec
    Heap,
}

/// One of the two ranks, with an endpoint that is connected to the other.
pub struct Rank<'a> {
    job: &'a mut Job,
    pub ep: Endpoint,
    pub peer: Peer,
    /// This endpoint's [`DATA_TABLE`].
    pub table: Table,
    /// Whether this rank begins each exchange. Its clock is the one that counts.
    pub leads: bool,
    pub memory: Memory,
    iterations: usize,
    signals: Counter,
    signals_awaited: u64,
}

impl<'a> Rank<'a> {
    /// Collective. `iterations` is the length of a round.
    pub fn open(
        job: &'a mut Job,
        backend: &Selector,
        memory: Memory,
        iterations: usize,
    ) -> Result<Self> {
        let mut ep = job.endpoint_on(backend)?;
        let peer = job.peers(&mut ep)?[1 - job.rank()];
        let table = ep.table(Table::at(DATA_TABLE))?;
        let (signal_table, signals) = (ep.table(Table::at(SIGNAL_TABLE))?, ep.counter()?);
        let nothing = Lent::new(Vec::<u8>::new());
        ep.append(signal_table, Match::ANY, nothing, Access::WRITE.notify(signals))?;
        job.barrier(&mut ep)?;
        let leads = job.rank() == 0;
        Ok(Self { job, ep, peer, table, leads, memory, iterations, signals, signals_awaited: 0 })
    }

    /// Collective.
    pub fn close(self) -> Result<()> {
        Ok(self.job.close(self.ep)?)
    }

    /// Sends the peer an empty message.
    #[inline]
    pub fn signal(&mut self) -> unirma::Result<()> {
        self.ep.put(&[0u8; 0], self.peer.table(SIGNAL_TABLE))
    }

    /// Waits for the peer's next [`signal`](Self::signal).
    #[inline]
    pub fn await_signal(&mut self) -> unirma::Result<()> {
        self.signals_awaited += 1;
        self.ep.wait(self.signals.reaches(self.signals_awaited).from(self.peer), LIMIT).map(drop)
    }

    fn meet(&mut self) -> unirma::Result<()> {
        self.signal()?;
        self.await_signal()
    }

    /// Collective. Times `work`, which starts when both ranks are ready. On return, all that
    /// either rank posted has completed.
    pub fn time(&mut self, work: impl FnOnce(&mut Self) -> unirma::Result<()>) -> Result<Duration> {
        Ok(self.time_giving(work)?.0)
    }

    /// Does nothing but make progress while the peer [times](Self::time) its work.
    pub fn serve(&mut self) -> Result<Duration> {
        self.time(|_| Ok(()))
    }

    /// As [`time`](Self::time), for work that has a result.
    pub fn time_giving<R>(
        &mut self,
        work: impl FnOnce(&mut Self) -> unirma::Result<R>,
    ) -> Result<(Duration, R)> {
        // The first meeting may find a rank asleep, and its waking is no part of the work.
        self.meet()?;
        self.meet()?;
        let start = Instant::now();
        let result = work(self)?;
        let elapsed = start.elapsed();
        self.ep.flush(LIMIT)?;
        self.meet()?;
        Ok((elapsed, result))
    }

    /// The median seconds for one iteration. `round` prepares, [times](Self::time) the given number
    /// of iterations, and checks what arrived.
    pub fn median(
        &mut self,
        mut round: impl FnMut(&mut Self, usize) -> Result<Duration>,
    ) -> Result<f64> {
        let iterations = self.iterations;
        round(self, iterations / 4 + 1)?;
        let mut times = [Duration::ZERO; ROUNDS];
        for time in &mut times {
            *time = round(self, iterations)?;
        }
        times.sort();
        Ok(times[ROUNDS / 2].as_secs_f64() / iterations as f64)
    }

    /// `len` zeroed elements of the chosen memory, lent to the fabric.
    pub fn lend<T: Pod + Send>(&mut self, len: usize) -> Result<LentSlice<T>> {
        Ok(match self.memory {
            Memory::Endpoint => Lent::new(self.ep.alloc(len)?).range(..)?,
            Memory::Heap => Lent::new(vec![T::zeroed(); len]).range(..)?,
        })
    }

    /// Collective. Exposes `memory`, and returns what the peer exposed.
    pub fn share<T: Pod>(&mut self, memory: &LentSlice<T>, access: Access) -> Result<Remote<T>> {
        let exposed = self.ep.expose(memory.clone(), access)?;
        Ok(self.job.share(&mut self.ep, &exposed)?.rank(1 - self.job.rank()))
    }
}
