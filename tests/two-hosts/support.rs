//! What the checks share: the layout of the hosts, and what the kernel says of them.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use unirma::{Endpoint, Job};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const RANKS: usize = 4;
/// Only a hang takes this long.
pub const LIMIT: Duration = Duration::from_secs(60);
/// Each host's end of the link.
pub const LINK: &str = "wire";

/// The other rank of this host.
pub fn near(job: &Job) -> usize {
    job.rank() ^ 1
}

/// This rank's partner on the other host.
pub fn far(job: &Job) -> usize {
    job.rank() ^ 2
}

/// The endpoint of a job that names no backend, which has to be a mixed one.
pub fn mixed_endpoint(job: &mut Job) -> Outcome<Endpoint> {
    let mut ep = job.endpoint()?;
    let name = ep.info().name;
    assert!(name.starts_with("loopback+ofi:tcp"), "the job chose {name}");
    Ok(ep)
}

/// A barrier that sends nothing on the endpoint, and keeps it moving.
pub fn meet(job: &mut Job, ep: &mut Endpoint) -> Outcome {
    Ok(job.exchange_moving(ep, &[]).map(drop)?)
}

/// Bytes that depend on the seed and on their position.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + at / 251 + 31 * seed) as u8).collect()
}

/// Runs a command, which has to succeed, and gives what it printed.
pub fn run(command: &mut Command) -> Outcome<String> {
    let output = command.stderr(std::process::Stdio::inherit()).output()?;
    assert!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The bytes that this host has sent over the link.
pub fn bytes_sent() -> Outcome<usize> {
    let path = format!("/sys/class/net/{LINK}/statistics/tx_bytes");
    Ok(std::fs::read_to_string(path)?.trim().parse()?)
}

/// Where this host's TCP and UDP sockets listen.
pub fn listeners() -> Outcome<Vec<SocketAddr>> {
    let listed = run(Command::new("ss").arg("-Hlntu"))?;
    listed.lines().map(|line| Ok(line.split_whitespace().nth(4).ok_or(line)?.parse()?)).collect()
}
