//! A program that already uses MPI counts its ranks with a remote atomic, and MPI checks the result.
//!
//! MPI owns the connection to the launcher, so the job meets through `MPI_Allgather`.

use std::convert::Infallible;
use std::time::Duration;

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use unirma::{Access, Job, Result};

fn main() -> Result<()> {
    // A job call may start a thread, but only the calling thread ever enters MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).expect("MPI starts");
    let world = universe.world();
    let (rank, size) = (world.rank() as usize, world.size() as usize);

    let mut job = Job::from_all_gather(rank, size, |mine, all| {
        SimpleCommunicator::world().all_gather_into(mine, all);
        Ok::<_, Infallible>(())
    })?;
    let mut ep = job.endpoint()?;

    let counter = ep.alloc::<u64>(1)?;
    let counter = ep.expose(counter, Access::READ_WRITE)?;
    let counters = job.share(&mut ep, &counter)?;
    let ticket = ep.fetch_add(counters.rank(0), 1)?;

    // The endpoint stands still inside MPI, so every rank is served before any goes back to it.
    job.barrier(&mut ep)?;
    let counter = ep.reclaim(counter, Duration::from_secs(10))?;
    job.finish(ep)?;

    let mut tickets = vec![0u64; size];
    world.all_gather_into(&ticket, &mut tickets[..]);
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..size as u64));
    assert_eq!(counter[0], if rank == 0 { size as u64 } else { 0 });
    println!("rank {rank} of {size}: drew ticket {ticket}");
    Ok(())
}
