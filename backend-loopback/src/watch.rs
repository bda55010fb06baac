//! What the kernel tells an endpoint: that a peer woke it, that one died, and roughly the time.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rma_core::transport::Link;
use rustix::event::{Timespec, epoll};
use rustix::io;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::time::{ClockId, clock_gettime};

const PIPE: u64 = u64::MAX;

/// Nanoseconds, in steps of a few milliseconds. It takes no system call.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Watch {
    /// Readable when the pipe is, or when a watched process has died.
    pub epoll: OwnedFd,
    pub pipe: OwnedFd,
    writer: OwnedFd,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let (pipe, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &pipe, epoll::EventData::new_u64(PIPE), epoll::EventFlags::IN)?;
        Ok(Self { epoll, pipe, writer })
    }

    /// Has [`Watch::check`] report the death of `process`, once.
    pub fn add(&self, process: &OwnedFd, link: Link) -> io::Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.epoll, process, epoll::EventData::new_u64(link.0.into()), flags)
    }

    /// Closing the descriptor is not enough, since a forked child may hold a copy.
    pub fn remove(&self, process: &OwnedFd) {
        let _ = epoll::delete(&self.epoll, process);
    }

    /// The links whose processes have died, and whether the pipe holds anything.
    pub fn check(&self) -> (Vec<Link>, bool) {
        let (mut dead, mut woken) = (Vec::new(), false);
        let mut events = [MaybeUninit::uninit(); 64];
        while let Ok((ready, unused)) =
            epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        {
            for event in ready {
                match event.data.u64() {
                    PIPE => woken = true,
                    link => dead.push(Link(link as u32)),
                }
            }
            if !unused.is_empty() {
                break;
            }
        }
        (dead, woken)
    }

    pub fn wake(&self) {
        // A full pipe is ready already.
        let _ = io::write(&self.writer, &[0]);
    }

    pub fn drain(&self) {
        let mut bytes = [0; 256];
        while io::read(&self.pipe, &mut bytes) == Ok(bytes.len()) {}
    }
}
