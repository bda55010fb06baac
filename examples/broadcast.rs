//! A broadcast down a binary tree, in which each rank's puts are triggered by the data's arrival.
//!
//! Run it alone with `cargo run --example broadcast`, or under a launcher.

use std::time::Duration;

use unirma::{Access, Put, Result};

const WORDS: usize = 1024;

fn main() -> Result<()> {
    let (mut job, mut ep) = unirma::init()?;
    let (rank, size, limit) = (job.rank(), job.size(), Duration::from_secs(10));
    let parent = job.peer(rank.saturating_sub(1) / 2)?;
    let children = (2 * rank + 1).min(size)..(2 * rank + 3).min(size);
    let payload: Vec<u64> = (1..=WORDS as u64).map(|word| word * word).collect();

    let (arrived, sent) = (ep.counter()?, ep.counter()?);
    let data = ep.expose(vec![0u64; WORDS], Access::WRITE.notify(arrived))?;
    let all = job.share(&mut ep, &data)?;
    for child in children.clone() {
        // The source is read when the trigger fires, so it has to be lent.
        ep.when(arrived.reaches(1), Put::new(&data, all.rank(child)).imm(0).on_remote(sent))?;
    }
    if rank == 0 {
        data.write(0, &payload)?;
        ep.post(arrived.add(1))?;
    }

    // The first wait fails if the parent dies, and the second if a child does.
    ep.wait(arrived.reaches(1).from(parent), limit)?;
    ep.wait(sent.reaches(children.len() as u64), limit)?;

    let data = ep.reclaim(data, limit)?;
    assert_eq!(data, payload);
    println!("rank {rank} of {size}: has {WORDS} words, sent to {} children", children.len());
    job.finish(ep)
}
