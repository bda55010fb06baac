//! Workloads on match entries. A message that finds no entry is refused, so each entry is appended
//! before the message that lets the peer send to it.

use std::hint::black_box;
use std::mem::replace;
use std::ops::DerefMut;

use anyhow::Result;
use unirma::{LentSlice, Match, Matched, Owned, Receive, Reference, Sink, Source};

use super::WINDOW;
use super::data::{Messages, check, wipe, with_source};
use crate::bench::rank::{DATA_TABLE, LIMIT, Memory, Rank};

/// The match bits of the workloads that need only one value.
const TAG: u64 = 1;

/// Owned bytes: a `Buf` or a `Vec`.
trait Buffer: Owned + Sink<Item = u8> + DerefMut<Target = [u8]> + Sync {}
impl<M: Owned + Sink<Item = u8> + DerefMut<Target = [u8]> + Sync> Buffer for M {}

/// Calls `$rounds` with two buffers of the chosen memory.
macro_rules! with_two_buffers {
    ($rounds:ident($rank:ident, $size:ident)) => {
        match $rank.memory {
            Memory::Endpoint => {
                let buffers = vec![$rank.ep.alloc($size)?, $rank.ep.alloc($size)?];
                $rounds($rank, buffers)
            }
            Memory::Heap => $rounds($rank, vec![vec![0; $size]; 2]),
        }
    };
}

impl Rank<'_> {
    #[inline(always)]
    fn tagged(&self, tag: u64) -> Matched {
        self.peer.table(DATA_TABLE).bits(tag)
    }

    #[inline(always)]
    fn expect<M: Owned + Sink>(&mut self, tag: u64, memory: M) -> unirma::Result<Receive<M>> {
        Ok(self.ep.append_once(self.table, Match::bits(tag).from(self.peer), memory)?)
    }

    #[inline(always)]
    fn receive<M: Source>(&mut self, entry: Receive<M>) -> unirma::Result<M> {
        Ok(self.ep.wait(entry, LIMIT)?.0)
    }
}

pub fn latency(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    with_two_buffers!(latency_rounds(rank, size))
}

fn latency_rounds<M: Buffer>(rank: &mut Rank<'_>, mut buffers: Vec<M>) -> Result<f64> {
    let messages = Messages::new(rank, buffers[0].len())?;
    rank.median(|rank, trips| {
        buffers.iter_mut().for_each(|buffer| buffer.fill(0));
        let entries = [rank.expect(TAG, buffers.remove(0))?, rank.expect(TAG, buffers.remove(0))?];
        let (elapsed, entries) = with_source!(messages, |source| {
            rank.time_giving(|rank| ping_pong(rank, source, entries, trips))?
        });
        for entry in entries {
            buffers.push(rank.ep.cancel(entry)?);
        }
        // The newer entry has the buffer of the last message.
        messages.check(&buffers[1])?;
        Ok(elapsed)
    })
}

/// Two entries take turns, so that one is appended while a message is on its way to the other.
#[inline(never)]
fn ping_pong<M: Buffer>(
    rank: &mut Rank<'_>,
    source: impl Source + Reference + Copy,
    [mut next, mut after]: [Receive<M>; 2],
    trips: usize,
) -> unirma::Result<[Receive<M>; 2]> {
    let to = rank.tagged(TAG);
    if rank.leads {
        rank.ep.put(source, to)?;
    }
    for trips_left in (0..trips).rev() {
        let buffer = rank.receive(next)?;
        if trips_left > 0 || !rank.leads {
            rank.ep.put(source, to)?;
        }
        next = replace(&mut after, rank.expect(TAG, buffer)?);
    }
    Ok([next, after])
}

pub fn fresh(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    with_two_buffers!(fresh_rounds(rank, size))
}

fn fresh_rounds<M: Buffer>(rank: &mut Rank<'_>, mut buffers: Vec<M>) -> Result<f64> {
    let mut outbox = buffers.remove(0);
    let mut expected = vec![0; outbox.len()];
    rank.median(|rank, trips| {
        buffers[0].fill(0);
        let entry = rank.expect(TAG, buffers.remove(0))?;
        let (elapsed, entry) =
            rank.time_giving(|rank| fresh_ping_pong(rank, &mut outbox, entry, trips))?;
        buffers.push(rank.ep.cancel(entry)?);
        write_all(&mut expected, 2 * trips - usize::from(!rank.leads));
        check(&buffers[0], &expected)?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn fresh_ping_pong<M: Buffer>(
    rank: &mut Rank<'_>,
    outbox: &mut [u8],
    mut entry: Receive<M>,
    trips: usize,
) -> unirma::Result<Receive<M>> {
    let to = rank.tagged(TAG);
    for step in 1..=2 * trips {
        if rank.leads == (step % 2 == 1) {
            write_all(outbox, step);
            rank.ep.put(&*outbox, to)?;
        } else {
            let inbox = rank.receive(entry)?;
            black_box(sum_all(&inbox));
            entry = rank.expect(TAG, inbox)?;
        }
    }
    Ok(entry)
}

#[inline(never)]
fn write_all(bytes: &mut [u8], step: usize) {
    let (words, rest) = bytes.as_chunks_mut();
    for (index, word) in words.iter_mut().enumerate() {
        *word = ((step + index) as u64).to_ne_bytes();
    }
    rest.fill(step as u8 | 1);
}

#[inline(never)]
fn sum_all(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).fold(0, u64::wrapping_add)
}

/// Entries on parts of one lent buffer, each with its tag.
struct Entries<F> {
    appended: Vec<Receive<LentSlice<u8>>>,
    tag: F,
}

impl<F: Fn(usize) -> u64> Entries<F> {
    fn append(rank: &mut Rank<'_>, parts: &[LentSlice<u8>], tag: F) -> unirma::Result<Self> {
        let appended =
            parts.iter().enumerate().map(|(index, part)| rank.expect(tag(index), part.clone()));
        Ok(Self { appended: appended.collect::<unirma::Result<_>>()?, tag })
    }

    /// Waits for each entry in turn, and appends the next one over its memory.
    #[inline(always)]
    fn receive_and_renew(&mut self, rank: &mut Rank<'_>) -> unirma::Result<()> {
        for (index, entry) in self.appended.iter_mut().enumerate() {
            let (memory, _) = rank.ep.wait(&mut *entry, LIMIT)?;
            *entry = rank.expect((self.tag)(index), memory)?;
        }
        Ok(())
    }

    fn cancel(self, rank: &mut Rank<'_>) -> unirma::Result<()> {
        for entry in self.appended {
            rank.ep.cancel(entry)?;
        }
        Ok(())
    }
}

/// Every message of a window is read from one buffer and lands in one buffer.
pub fn stream(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    let messages = Messages::new(rank, size)?;
    if rank.leads {
        return rank.median(|rank, windows| {
            with_source!(messages, |source| rank.time(|rank| send_windows(rank, source, windows)))
        });
    }
    let inbox = rank.lend(size)?;
    let parts = vec![inbox.clone(); WINDOW];
    rank.median(|rank, windows| {
        wipe(&inbox)?;
        let mut entries = Entries::append(rank, &parts, |_| TAG)?;
        let elapsed = rank.time(|rank| receive_rounds(rank, &mut entries, windows))?;
        entries.cancel(rank)?;
        messages.check(&inbox.to_vec())?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn send_windows(
    rank: &mut Rank<'_>,
    source: impl Source + Reference + Copy,
    windows: usize,
) -> unirma::Result<()> {
    let to = rank.tagged(TAG);
    for _ in 0..windows {
        for _ in 0..WINDOW {
            rank.ep.put(source, to)?;
        }
        rank.await_signal()?;
    }
    Ok(())
}

/// The peer sends the next round when it hears that this one has arrived.
#[inline(never)]
fn receive_rounds(
    rank: &mut Rank<'_>,
    entries: &mut Entries<impl Fn(usize) -> u64>,
    rounds: usize,
) -> unirma::Result<()> {
    for _ in 0..rounds {
        entries.receive_and_renew(rank)?;
        rank.signal()?;
    }
    Ok(())
}

/// Each message is its own tag, as a word. Tags count from 1.
pub fn deep(rank: &mut Rank<'_>, depth: usize) -> Result<f64> {
    const WORD: usize = size_of::<u64>();
    if rank.leads {
        return rank.median(|rank, lists| rank.time(|rank| send_in_reverse(rank, depth, lists)));
    }
    let inbox = rank.lend(depth * WORD)?;
    let words = (0..depth).map(|index| inbox.range(index * WORD..(index + 1) * WORD));
    let words = words.collect::<unirma::Result<Vec<_>>>()?;
    let expected: Vec<u8> = (1..=depth as u64).flat_map(u64::to_le_bytes).collect();
    rank.median(|rank, lists| {
        wipe(&inbox)?;
        let mut entries = Entries::append(rank, &words, |index| index as u64 + 1)?;
        let elapsed = rank.time(|rank| receive_rounds(rank, &mut entries, lists))?;
        entries.cancel(rank)?;
        check(&inbox.to_vec(), &expected)?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn send_in_reverse(rank: &mut Rank<'_>, depth: usize, lists: usize) -> unirma::Result<()> {
    for _ in 0..lists {
        for tag in (1..depth as u64 + 1).rev() {
            rank.ep.put(&tag.to_le_bytes(), rank.tagged(tag))?;
        }
        rank.await_signal()?;
    }
    Ok(())
}
