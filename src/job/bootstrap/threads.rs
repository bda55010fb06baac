//! Ranks that are threads of one process.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rma_core::Result;

use super::{Bootstrap, Seat, has_left, timed_out};

#[derive(Default)]
struct Round {
    number: u64,
    given: Vec<Vec<u8>>,
    arrived: usize,
    /// What the last round gathered. The next cannot end before every rank has read it.
    gathered: Arc<Vec<Vec<u8>>>,
    first_to_leave: Option<usize>,
}

pub struct Thread {
    seat: Seat,
    meeting: Arc<(Mutex<Round>, Condvar)>,
}

impl Thread {
    pub fn all(size: usize) -> impl Iterator<Item = Self> {
        let meeting = Arc::default();
        (0..size).map(move |rank| Self { seat: Seat { rank, size }, meeting: Arc::clone(&meeting) })
    }
}

impl Bootstrap for Thread {
    fn seat(&self) -> Seat {
        self.seat
    }

    fn all_gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        let (round, changed) = &*self.meeting;
        let mut round = round.lock();
        let number = round.number;
        round.given.resize(self.seat.size, Vec::new());
        round.given[self.seat.rank] = mine.to_vec();
        round.arrived += 1;
        if round.arrived == self.seat.size && round.first_to_leave.is_none() {
            round.gathered = Arc::new(std::mem::take(&mut round.given));
            (round.number, round.arrived) = (number + 1, 0);
            changed.notify_all();
        }
        let is_open = |round: &mut Round| round.number == number && round.first_to_leave.is_none();
        changed.wait_while_for(&mut round, is_open, limit);
        if round.number == number {
            return Err(round.first_to_leave.map_or_else(|| timed_out(limit), has_left));
        }
        let gathered = Arc::clone(&round.gathered);
        drop(round);
        Ok(gathered.to_vec())
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let (round, changed) = &*self.meeting;
        round.lock().first_to_leave.get_or_insert(self.seat.rank);
        changed.notify_all();
    }
}
