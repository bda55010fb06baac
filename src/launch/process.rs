//! The process of one rank.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rma_core::{Error, ErrorKind, Result};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, getppid, pidfd_open, pidfd_send_signal,
    set_parent_process_death_signal,
};

/// Dropping it kills the rank.
pub struct Process {
    child: Child,
    /// Readable once the process has ended.
    handle: Option<OwnedFd>,
    status: Option<ExitStatus>,
}

impl Process {
    /// Returns the launcher's end of the rank's PMI socket too.
    pub fn start(mut command: Command, rank: usize, size: usize) -> Result<(Self, UnixStream)> {
        let no_socket = |error| Error::system("make a socket for each rank", error);
        let (ours, theirs) = UnixStream::pair().map_err(no_socket)?;
        ours.set_nonblocking(true).map_err(no_socket)?;
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", size.to_string());
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        let launcher = getpid();
        let prepare = move || {
            fcntl_setfd(&theirs, FdFlags::empty())?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The launcher may have died before that call.
            if getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: between `fork` and `exec` it makes system calls, and neither locks nor allocates.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.map_err(|error| cannot_start(&command, error))?;
        let mut process = Self { child, handle: None, status: None };
        let handle = pidfd_open(Pid::from_child(&process.child), PidfdFlags::empty());
        process.handle = Some(handle.map_err(|errno| Error::system("watch a rank", errno))?);
        Ok((process, ours))
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// What to poll for the exit, until it has been reaped.
    pub fn exit(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(AsFd::as_fd)
    }

    pub fn reap(&mut self) -> Result<ExitStatus> {
        self.handle = None;
        let status = self.child.wait().map_err(|error| Error::system("wait for a rank", error))?;
        Ok(*self.status.insert(status))
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only for a process that has just ended.
        let _ = self.exit().map(|handle| pidfd_send_signal(handle, signal));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status.is_none() && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn cannot_start(command: &Command, error: io::Error) -> Error {
    let what = format!("start {:?}", command.get_program());
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "give the program's path, or a name that is in PATH",
        io::ErrorKind::PermissionDenied => "name a file that you may execute",
        _ => return Error::system(&what, error),
    };
    Error::new(ErrorKind::Invalid, format!("cannot {what}: {error}")).remedy(remedy)
}
