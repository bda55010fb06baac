//! Barrier, all-gather and broadcast over an endpoint, in logarithmic steps.

use rma_core::{Driver, Result};

use super::bootstrap::Seat;
use super::step::{Steps, out_of_step};

impl Seat {
    /// The powers of two below the job's size.
    fn distances(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.size.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
    }

    fn ahead(self, distance: usize) -> Option<usize> {
        Some((self.rank + distance) % self.size)
    }

    fn behind(self, distance: usize) -> Option<usize> {
        self.ahead(self.size - distance)
    }
}

/// A dissemination barrier.
pub fn barrier<D: Driver>(steps: &mut Steps<'_, D>, seat: Seat) -> Result<()> {
    seat.distances().try_for_each(|distance| {
        steps.step(seat.behind(distance), &[], seat.ahead(distance)).map(drop)
    })
}

/// Bruck's all-gather: each step doubles the run of parts that begins with this rank's.
pub fn all_gather<D: Driver>(
    steps: &mut Steps<'_, D>,
    seat: Seat,
    mine: &[u8],
) -> Result<Vec<Vec<u8>>> {
    let mut parts = vec![mine.to_vec()];
    for distance in seat.distances() {
        let count = distance.min(seat.size - distance);
        let packed = pack(parts.iter().take(count));
        let received = steps.step(seat.behind(distance), &packed, seat.ahead(distance))?;
        if steps.is_whole() {
            let received = unpack(&received).filter(|parts| parts.len() == count);
            parts.extend(received.ok_or_else(|| out_of_step("a rank sent the wrong parts"))?);
        }
    }
    if steps.is_whole() {
        parts.rotate_right(seat.rank);
    }
    Ok(parts)
}

/// A binomial tree.
pub fn broadcast<D: Driver>(
    steps: &mut Steps<'_, D>,
    seat: Seat,
    root: usize,
    data: &[u8],
) -> Result<Vec<u8>> {
    let place = (seat.rank + seat.size - root) % seat.size;
    // A place's lowest bit is the distance to its parent, and bounds those to its children.
    let (reach, data) = match place & place.wrapping_neg() {
        0 => (seat.size, data.to_vec()),
        reach => (reach, steps.step(None, &[], seat.behind(reach))?),
    };
    for distance in seat.distances().rev().filter(|&d| d < reach && place + d < seat.size) {
        steps.step(seat.ahead(distance), &data, None)?;
    }
    Ok(data)
}

fn pack<'a>(parts: impl Iterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in parts {
        packed.extend((part.len() as u64).to_le_bytes());
        packed.extend(part);
    }
    packed
}

fn unpack(mut packed: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut parts = Vec::new();
    while !packed.is_empty() {
        let (&len, rest) = packed.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(len).try_into().ok()?)?;
        parts.push(part.to_vec());
        packed = rest;
    }
    Some(parts)
}
