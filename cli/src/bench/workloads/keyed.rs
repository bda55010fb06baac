//! Workloads on exposed regions.

use anyhow::Result;
use unirma::{Access, Counter, LentSlice, Put, Reference, Remote, Source};

use super::WINDOW;
use super::data::{Messages, check, wipe, with_source};
use crate::bench::rank::{LIMIT, Rank};

pub fn put_latency(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    let messages = Messages::new(rank, size)?;
    // The flag is the first word, so a small message shares its cache line.
    let inbox = rank.lend::<u64>(1 + size.div_ceil(size_of::<u64>()))?;
    let theirs = rank.share(&inbox, Access::WRITE)?;
    rank.median(|rank, trips| {
        wipe(&inbox)?;
        let elapsed = with_source!(messages, |source| {
            rank.time(|rank| flag_ping_pong(rank, source, &inbox, theirs, trips))?
        });
        messages.check(&bytemuck::cast_slice(&inbox.to_vec()[1..])[..size])?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn flag_ping_pong(
    rank: &mut Rank<'_>,
    source: impl Source<Item = u8> + Reference + Copy,
    inbox: &LentSlice<u64>,
    theirs: Remote<u64>,
    trips: usize,
) -> unirma::Result<()> {
    for step in 1..2 * trips as u64 + 1 {
        if rank.leads == (step % 2 == 1) {
            rank.ep.post(Put::new(source, theirs.at(1).cast::<u8>()).set_flag(theirs, step))?;
        } else {
            rank.ep.wait(inbox.until(0, |flag| flag == step).from(rank.peer), LIMIT)?;
        }
    }
    Ok(())
}

pub fn put_stream(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    let (messages, inbox) = (Messages::new(rank, size)?, rank.lend(size)?);
    let theirs = rank.share(&inbox, Access::WRITE)?;
    rank.median(|rank, windows| {
        if rank.leads {
            return with_source!(messages, |source| {
                rank.time(|rank| put_windows(rank, source, theirs, windows))
            });
        }
        wipe(&inbox)?;
        let elapsed = rank.serve()?;
        messages.check(&inbox.to_vec())?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn put_windows(
    rank: &mut Rank<'_>,
    source: impl Source<Item = u8> + Reference + Copy,
    to: Remote<u8>,
    windows: usize,
) -> unirma::Result<()> {
    for _ in 0..windows {
        for _ in 0..WINDOW {
            rank.ep.put(source, to)?;
        }
        rank.ep.flush_peer(rank.peer, LIMIT)?;
    }
    Ok(())
}

pub fn get_latency(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    let (messages, inbox) = (Messages::new(rank, size)?, rank.lend(size)?);
    let theirs = rank.share(&messages.lent, Access::READ)?;
    rank.median(|rank, gets| {
        if !rank.leads {
            return rank.serve();
        }
        wipe(&inbox)?;
        let elapsed = rank.time(|rank| get_each(rank, &inbox, theirs, gets))?;
        messages.check(&inbox.to_vec())?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn get_each(
    rank: &mut Rank<'_>,
    inbox: &LentSlice<u8>,
    from: Remote<u8>,
    gets: usize,
) -> unirma::Result<()> {
    for _ in 0..gets {
        rank.ep.get(inbox, from)?;
        rank.ep.flush_peer(rank.peer, LIMIT)?;
    }
    Ok(())
}

pub fn fetch_add(rank: &mut Rank<'_>, _size: usize) -> Result<f64> {
    let word = rank.lend::<u64>(1)?;
    let theirs = rank.share(&word, Access::READ_WRITE)?;
    let mut total = 0;
    rank.median(|rank, adds| {
        total += adds as u64;
        let (elapsed, reached) = if rank.leads {
            rank.time_giving(|rank| add_each(rank, theirs, adds))?
        } else {
            (rank.serve()?, word.load(0)?)
        };
        check(&[reached], &[total])?;
        Ok(elapsed)
    })
}

/// Returns the value that the last addition left.
#[inline(never)]
fn add_each(rank: &mut Rank<'_>, word: Remote<u64>, adds: usize) -> unirma::Result<u64> {
    let mut old = 0;
    for _ in 0..adds {
        old = rank.ep.fetch_add(word, 1)?;
    }
    Ok(old + 1)
}

pub fn trigger_latency(rank: &mut Rank<'_>, size: usize) -> Result<f64> {
    let (messages, inbox) = (Messages::new(rank, size)?, rank.lend(size)?);
    let arrived = rank.ep.counter()?;
    let theirs = rank.share(&inbox, Access::WRITE.notify(arrived))?;
    rank.median(|rank, trips| {
        wipe(&inbox)?;
        rank.ep.post(arrived.set(0, 0))?;
        let trips = trips as u64;
        let elapsed = if rank.leads {
            with_source!(messages, |source| {
                rank.time(|rank| ping(rank, source, theirs, arrived, trips))?
            })
        } else {
            let reply = Put::new(&messages.lent, theirs).imm(0);
            rank.ep.when(arrived.reaches(1), reply)?;
            rank.time(|rank| arm_replies(rank, reply, arrived, trips))?
        };
        messages.check(&inbox.to_vec())?;
        Ok(elapsed)
    })
}

#[inline(never)]
fn ping(
    rank: &mut Rank<'_>,
    source: impl Source<Item = u8> + Reference + Copy,
    to: Remote<u8>,
    arrived: Counter,
    trips: u64,
) -> unirma::Result<()> {
    for trip in 1..trips + 1 {
        rank.ep.post(Put::new(source, to).imm(0))?;
        rank.ep.wait(arrived.reaches(trip).from(rank.peer), LIMIT)?;
    }
    Ok(())
}

/// Stays one trigger ahead, so that each ping finds its reply armed. The first is armed already.
#[inline(never)]
fn arm_replies(
    rank: &mut Rank<'_>,
    reply: Put<&LentSlice<u8>, Remote<u8>>,
    arrived: Counter,
    trips: u64,
) -> unirma::Result<()> {
    for trip in 1..trips + 1 {
        if trip < trips {
            rank.ep.when(arrived.reaches(trip + 1), reply)?;
        }
        rank.ep.wait(arrived.reaches(trip).from(rank.peer), LIMIT)?;
    }
    Ok(())
}
