//! The worker processes of one host.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Signal;

use crate::wire::{self, Assignment, End, Order, Report, WORKER_VARIABLE};

/// How much of the end of a worker's output a failure shows.
const OUTPUT_KEPT: u64 = 8192;
/// How long a worker has to exit once its parent has hung up.
const GRACE: Duration = Duration::from_secs(2);

struct Worker {
    ranks: Range<usize>,
    socket: UnixStream,
    listener: JoinHandle<()>,
}

/// Carries out the referee's orders on this host.
pub struct Host {
    workers: Vec<Worker>,
    reports: Sender<Report>,
}

impl Host {
    pub fn new(reports: Sender<Report>) -> Self {
        Self { workers: Vec::new(), reports }
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Start(assignment) => match self.start(&assignment) {
                Ok(worker) => self.workers.push(worker),
                Err(error) => {
                    let end = End::Otherwise(format!("could not be started: {error}"));
                    self.report(Report::Exited { ranks: assignment.ranks, end, output: "".into() });
                }
            },
            Order::Deliver(rank, letter) => {
                for worker in self.workers.iter().filter(|worker| worker.ranks.contains(&rank)) {
                    // A worker that cannot be written to has ended, which its listener reports.
                    let _ = wire::send(&worker.socket, &(rank, &letter));
                }
            }
            Order::Stop => {
                self.stop();
                self.report(Report::Stopped);
            }
        }
    }

    fn report(&self, report: Report) {
        // With no referee left, there is nobody to tell.
        let _ = self.reports.send(report);
    }

    fn start(&self, assignment: &Assignment) -> io::Result<Worker> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(assignment.scale.of(GRACE)))?;
        wire::send(&socket, assignment)?;
        let incoming = socket.try_clone()?;
        let output = File::from(memfd_create("unirma-check-output", MemfdFlags::CLOEXEC)?);
        // With the same arguments, the program finds its way back to the suite.
        let child = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .env(WORKER_VARIABLE, "1")
            .stdin(OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()?;

        let (ranks, reports) = (assignment.ranks.clone(), self.reports.clone());
        let grace = assignment.scale.of(GRACE);
        let listener = std::thread::Builder::new().spawn(move || {
            while let Ok((rank, news)) = wire::receive(&incoming) {
                let _ = reports.send(Report::Rank(rank, news));
            }
            let end = reap(child, grace).unwrap_or_else(|error| End::Otherwise(error.to_string()));
            let output = tail(output).unwrap_or_default();
            let _ = reports.send(Report::Exited { ranks, end, output });
        })?;
        Ok(Worker { ranks: assignment.ranks.clone(), socket, listener })
    }

    /// A worker exits when its parent hangs up, and its listener kills it if it does not.
    fn stop(&mut self) {
        for worker in &self.workers {
            let _ = worker.socket.shutdown(Shutdown::Both);
        }
        for worker in self.workers.drain(..) {
            let _ = worker.listener.join();
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
    }
}

fn reap(mut child: Child, grace: Duration) -> io::Result<End> {
    let started = Instant::now();
    while child.try_wait()?.is_none() && started.elapsed() < grace {
        std::thread::sleep(Duration::from_micros(200) + started.elapsed() / 8);
    }
    child.kill()?;
    Ok(match child.wait()? {
        status if status.success() => End::Clean,
        status if status.signal() == Some(Signal::KILL.as_raw()) => End::Killed,
        status => End::Otherwise(format!("ended with {status}")),
    })
}

fn tail(mut output: File) -> io::Result<String> {
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(OUTPUT_KEPT)))?;
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}
