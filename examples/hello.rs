//! Each rank puts a greeting into the next rank's memory, with a signal that says who sent it.
//!
//! Run it alone with `cargo run --example hello`, or under a launcher.

use std::time::Duration;

use unirma::{Access, Put, Result};

fn main() -> Result<()> {
    let (mut job, mut ep) = unirma::init()?;
    let (rank, size) = (job.rank(), job.size());
    let (events, limit) = (ep.queue(64)?, Duration::from_secs(10));

    let inbox = ep.alloc::<u8>(5)?;
    let inbox = ep.expose(inbox, Access::WRITE.notify(events))?;
    let inboxes = job.share(&mut ep, &inbox)?;

    let next = inboxes.rank((rank + 1) % size);
    ep.post(Put::new(b"hello", next).imm(rank as u64))?;
    let event = ep.wait(events, limit)?;

    // No peer can touch the memory after this, so it is a plain slice again.
    let inbox = ep.reclaim(inbox, limit)?;
    let sender = (rank + size - 1) % size;
    assert_eq!(&inbox[..], b"hello");
    assert_eq!((event.header, job.rank_of(event.peer)), (sender as u64, Some(sender)));
    println!("rank {rank} of {size}: {} from rank {sender}", String::from_utf8_lossy(&inbox));
    job.finish(ep)
}
