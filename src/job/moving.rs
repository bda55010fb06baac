//! Keeps an endpoint moving through a call that blocks.

use std::os::fd::AsFd;
use std::time::Duration;

use rma_core::{Driver, Error, ErrorKind, Port, Readable, Result};

/// Runs `block` on this thread, as MPI may require, while another one drives the endpoint.
pub fn while_moving<D: Driver, R>(
    port: &mut Port<D>,
    block: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let (ended, running) = std::io::pipe().map_err(|error| Error::system("make a pipe", error))?;
    let drive = || {
        // A full queue is the program's to drain, and it may never be what `block` waits for.
        let is_stall = |error: Error| error.kind() == ErrorKind::QueueFull;
        while port.wait(Readable(ended.as_fd()), Duration::MAX).is_err_and(is_stall) {}
    };
    std::thread::scope(|scope| {
        let driver = std::thread::Builder::new().name("unirma-job".into());
        driver
            .spawn_scoped(scope, drive)
            .map_err(|error| Error::system("start a thread", error))?;
        let _ends_the_wait = Signal(running);
        block()
    })
}

/// Writes when it is dropped. Closing alone would not do if a forked child held the pipe.
struct Signal(std::io::PipeWriter);

impl Drop for Signal {
    fn drop(&mut self) {
        // An empty pipe with a reader takes a byte.
        let _ = std::io::Write::write_all(&mut self.0, &[0]);
    }
}
