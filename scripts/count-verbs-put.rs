//! The puts that `count-verbs-put` counts: 8 bytes each, through the public API, to another endpoint.

use std::hint::black_box;
use std::time::Duration;

use unirma::{Access, Endpoint, Remote, Result, Selector};

const LIMIT: Duration = Duration::from_secs(60);

/// `put` is always inline, so calls of these mark where it begins and ends.
#[unsafe(no_mangle)]
#[inline(never)]
fn put_begins() {
    black_box(0);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn put_has_ended() {
    black_box(1);
}

#[inline(never)]
fn counted_put(ep: &mut Endpoint, value: &[u64; 1], to: Remote<u64>) -> Result<()> {
    let mut arguments = (ep, value, to);
    // The mark might now change them, so no part of the put can be worked out before it.
    black_box(&mut arguments);
    put_begins();
    let (ep, value, to) = arguments;
    ep.put(value, to)?;
    put_has_ended();
    Ok(())
}

fn main() -> Result<()> {
    let open = || unirma::open_endpoint(&Selector::Verbs(None));
    let (mut ep, mut target) = (open()?, open()?);
    let memory = target.expose(vec![0u64; 100], Access::WRITE)?;
    ep.connect(&target.address())?;
    let remote = ep.attach_lazily(memory.key()?)?;
    while ep.remote_len(remote, Duration::ZERO).is_err() {
        target.progress();
    }
    // The first run fills the queues' allocations, the next is of lone puts, and the last a burst.
    for run in [100, 1, 100] {
        for n in 0..100 {
            counted_put(&mut ep, &[(run + n) as u64], remote.at(n))?;
            if (n + 1) % run == 0 {
                ep.flush(LIMIT)?;
            }
        }
        assert!(memory.to_vec().into_iter().eq(run as u64..run as u64 + 100));
    }
    ep.abandon();
    target.abandon();
    Ok(())
}
