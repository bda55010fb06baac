//! Ranks that meet through the program's own all-gather.

use std::fmt::Display;
use std::time::Duration;

use rma_core::{Error, ErrorKind, Result};

use super::{Bootstrap, MAX_EXCHANGE, Seat};

pub struct Caller<F> {
    pub seat: Seat,
    pub all_gather: F,
}

impl<E: Display, F: FnMut(&[u8], &mut [u8]) -> Result<(), E>> Caller<F> {
    fn gather_equal(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let total = mine.len().saturating_mul(self.seat.size);
        let mut all = bytemuck::try_zeroed_vec(total).map_err(|()| {
            Error::new(ErrorKind::Limit, format!("there is no memory for {total} bytes"))
        })?;
        (self.all_gather)(mine, &mut all).map_err(|error| faulty(&format!("failed: {error}")))?;
        Ok(all)
    }
}

fn faulty(how: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("the program's all-gather {how}")).remedy(
        "have it fill its second argument with every rank's first, in the order of the ranks",
    )
}

impl<E: Display, F: FnMut(&[u8], &mut [u8]) -> Result<(), E> + Send> Bootstrap for Caller<F> {
    fn seat(&self) -> Seat {
        self.seat
    }

    fn all_gather(&mut self, mine: &[u8], _: Duration) -> Result<Vec<Vec<u8>>> {
        // Each rank labels its length, which shows up an all-gather that misplaces its parts.
        let label = |rank: usize, len: usize| [rank as u32, len as u32].map(u32::to_le_bytes);
        let labels = self.gather_equal(label(self.seat.rank, mine.len() + 1).as_flattened())?;
        let mut lens = Vec::new();
        for (rank, &[from, len]) in labels.as_chunks::<4>().0.as_chunks().0.iter().enumerate() {
            let len = (u32::from_le_bytes(len) as usize).wrapping_sub(1);
            if u32::from_le_bytes(from) as usize != rank || len > MAX_EXCHANGE {
                return Err(faulty(&format!("did not deliver the bytes of rank {rank}")));
            }
            lens.push(len);
        }
        let mut padded = mine.to_vec();
        padded.resize(lens.iter().fold(1, |longest, &len| len.max(longest)), 0);
        let all = self.gather_equal(&padded)?;
        Ok(all.chunks(padded.len()).zip(lens).map(|(part, len)| part[..len].to_vec()).collect())
    }
}
