//! How a wait spends its time: it spins briefly, yields, and then sleeps.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::kind::ErrorKind;

/// Empty polls before the first yield: about 20 microseconds.
const SPINS: u32 = 256;
/// Empty polls before the first pause.
const EAGER_SPINS: u32 = 6;
/// Pauses between two later polls.
const PAUSES: u32 = 3;
/// Rounds between two looks at the clock.
const ROUNDS_PER_CLOCK: u32 = 64;
/// Yields before sleeping, on a core that has other work.
const YIELDS: u32 = 16;
/// How long yields go on, on a core that has no other work.
const YIELDING: Duration = Duration::from_micros(300);
/// A yield that takes this long ran another thread.
const SWITCHED: Duration = Duration::from_micros(3);
/// A yield that takes this long lost a time slice to a busy program.
const HOGGED: Duration = Duration::from_micros(700);
/// Sleeps that skip the yields after a busy program was seen.
const SLEEPS_WHEN_HOGGED: u32 = 32;
/// The longest sleep, which bounds how late a stall is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// What recent waits learnt about this thread's core.
#[derive(Clone, Copy, Default)]
pub(super) struct Crowding {
    /// Quick yields that must pass before spinning pays again.
    crowded: u32,
    /// Sleeps that must pass before yielding pays again.
    hogged: u32,
}

/// The course of one wait.
pub(super) struct Patience {
    limit: Duration,
    started: Option<Instant>,
    idle_since: Option<Instant>,
    rounds: u32,
    spins: u32,
    yields: u32,
}

impl Patience {
    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self { limit, started: None, idle_since: None, rounds: 0, spins: 0, yields: 0 }
    }

    /// Passes the time after a round that did not end the wait. Returns how long to sleep, if the
    /// time for that has come.
    #[inline]
    pub fn pause(&mut self, busy: bool, crowding: &mut Crowding) -> Result<Option<Duration>> {
        self.rounds = self.rounds.wrapping_add(1);
        if busy {
            (self.spins, self.yields, self.idle_since) = (0, 0, None);
        } else if self.spins < SPINS && crowding.crowded == 0 {
            self.spins += 1;
            // An answer from a near core comes within a few polls. One from a far core comes sooner
            // if polls are rare, because each takes the cache line back from its writer.
            if self.spins > EAGER_SPINS {
                (0..PAUSES).for_each(|_| std::hint::spin_loop());
            }
        } else {
            return self.give_way(crowding);
        }
        if self.rounds.is_multiple_of(ROUNDS_PER_CLOCK) || self.limit.is_zero() {
            self.left(Instant::now())?;
        }
        Ok(None)
    }

    #[cold]
    fn give_way(&mut self, crowding: &mut Crowding) -> Result<Option<Duration>> {
        let now = Instant::now();
        let left = self.left(now)?;
        let idle = now - *self.idle_since.get_or_insert(now);
        let yielded_enough = self.yields >= YIELDS && (crowding.crowded > 0 || idle > YIELDING);
        if yielded_enough || crowding.hogged > 0 {
            crowding.hogged = crowding.hogged.saturating_sub(1);
            return Ok(Some(left.min(LONGEST_SLEEP)));
        }
        self.yields += 1;
        std::thread::yield_now();
        match now.elapsed() {
            took if took > HOGGED && crowding.crowded > 0 => crowding.hogged = SLEEPS_WHEN_HOGGED,
            took if took > SWITCHED => crowding.crowded = 4,
            _ => crowding.crowded = crowding.crowded.saturating_sub(1),
        }
        Ok(None)
    }

    /// How long nothing has happened.
    pub fn idle(&self) -> Duration {
        self.idle_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn left(&mut self, now: Instant) -> Result<Duration> {
        let spent = now - *self.started.get_or_insert(now);
        self.limit.checked_sub(spent).filter(|left| !left.is_zero()).ok_or_else(|| {
            Error::new(ErrorKind::TimedOut, format!("it did not end within {:?}", self.limit))
        })
    }
}
