//! Tries each call of a job, which shows whether a launcher is set up well.
//!
//! With the argument `abort`, the last rank aborts with code 42 while the others wait for it.

use unirma::Result;

fn main() -> Result<()> {
    let (mut job, mut ep) = unirma::init()?;
    let (rank, size) = (job.rank(), job.size());
    if rank == size - 1 && std::env::args().nth(1).is_some_and(|word| word == "abort") {
        job.abort(42);
    }
    job.barrier(&mut ep)?;

    // Parts may differ in length, both over the endpoint and over the launcher.
    let parts: Vec<_> = (0..size).map(|rank| vec![rank as u8; rank % 4 * 1000]).collect();
    assert_eq!(job.all_gather(&mut ep, &parts[rank])?, parts);
    assert_eq!(job.exchange(&parts[rank])?, parts);
    assert_eq!(job.broadcast(&mut ep, size - 1, &parts[rank])?, parts[size - 1]);

    let backend = ep.info().name;
    println!("rank {rank} of {size}: on {backend}, on a host with ranks {:?}", job.local_ranks());
    job.finish(ep)
}
