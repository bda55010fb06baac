//! What an endpoint holds of one peer: its header, its pipe, its process and its heap.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;

use rma_core::transport::Direction;
use rma_core::{Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{self, Errno};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::address::Address;
use crate::channel::{self, Outbound};
use crate::control::{self, Control, Profile};
use crate::files::{FileId, Mapping};
use crate::heap;

pub struct Remote {
    pub control: Control,
    control_file: FileId,
    profile: Profile,
    pid: Pid,
    /// Opened for reading too, so that a write never raises `SIGPIPE`.
    pipe: OwnedFd,
    /// Readable once the process has died. A peer in this process has none.
    pub process: Option<OwnedFd>,
    pub can_copy: bool,
    segments: [Option<Mapping>; heap::SEGMENTS],
}

/// Whether a process has given up its memory, which it does some time before it counts as dead.
fn is_exiting(pid: Pid, process: &OwnedFd) -> bool {
    let sizes = std::fs::read(format!("/proc/{}/statm", pid.as_raw_nonzero()));
    let mut process = [PollFd::new(process, PollFlags::IN)];
    sizes.is_ok_and(|sizes| sizes.starts_with(b"0 "))
        || rustix::event::poll(&mut process, Some(&Timespec::default())) == Ok(1)
}

/// Opens a file of a peer's, or returns `None` if the peer is gone.
fn open_file(file: FileId, pid: Pid, process: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
    match file.open(pid) {
        Ok(file) => Ok(Some(file)),
        Err(Errno::NOENT | Errno::SRCH) => Ok(None),
        // The kernel gives an exiting process's entries in /proc to root.
        Err(Errno::ACCESS | Errno::PERM) if process.is_some_and(|p| is_exiting(pid, p)) => Ok(None),
        Err(errno @ (Errno::ACCESS | Errno::PERM)) => Err(Error::system(
            &format!("open the files of process {}", pid.as_raw_nonzero()),
            errno,
        )
        .remedy("run all ranks as one user, without setuid bits or file capabilities")),
        Err(errno) => Err(Error::system("open a peer's shared memory", errno)),
    }
}

fn map_failed(errno: Errno) -> Error {
    Error::system("map a peer's shared memory", errno)
}

impl Remote {
    /// Returns `None` if the endpoint at `address` is gone.
    pub fn open(address: &Address) -> Result<Option<Box<Self>>> {
        let Some(pid) = address.pid() else { return Ok(None) };
        // The handle comes first: finding the files afterwards proves that it is the right one.
        let foreign = !address.is_in_this_process();
        let process = match foreign.then(|| pidfd_open(pid, PidfdFlags::empty())).transpose() {
            Ok(process) => process,
            // The last two mean that the number has passed to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            Err(errno) => return Err(Error::system("watch a peer's process (pidfd_open)", errno)),
        };
        let Some(file) = open_file(address.control, pid, process.as_ref())? else {
            return Ok(None);
        };
        let control = Control::map(file).map_err(map_failed)?;
        let profile = control.profile();
        if profile.nonce != address.nonce {
            return Ok(None);
        }
        let Some(pipe) = open_file(profile.pipe, pid, process.as_ref())? else { return Ok(None) };
        let mut remote = Box::new(Self {
            control,
            control_file: address.control,
            profile,
            pid,
            pipe,
            process,
            can_copy: false,
            segments: Default::default(),
        });
        let mut nonce = [0; 8];
        let known_word = profile.mapped_at as usize;
        // SAFETY: the local bytes are ours, and the peer's are only read.
        let probe = unsafe { remote.copy(Direction::Pull, NonNull::from(&mut nonce), known_word) };
        remote.can_copy = probe.is_ok() && nonce == address.nonce.to_ne_bytes();
        Ok(Some(remote))
    }

    pub fn is_registered(&self) -> bool {
        self.profile.registered != 0
    }

    /// Opens a channel to the peer, or returns `None` if it is gone.
    pub fn claim(&self, sender: Address, registered: bool) -> Result<Option<Outbound>> {
        let Some(file) = open_file(self.control_file, self.pid, self.process.as_ref())? else {
            return Ok(None);
        };
        let Some(slot) = self.control.reserve() else {
            let cause = format!("the peer already has {} peers on this host", control::SLOTS);
            return Err(Error::new(ErrorKind::Limit, cause).remedy("disconnect some of them"));
        };
        let mapping = Mapping::new(file, control::slot_offset(slot), channel::BYTES)
            .inspect_err(|_| self.control.free(slot))
            .map_err(map_failed)?;
        self.control.open(slot, sender);
        self.ring(slot);
        // SAFETY: a free slot is zero, and this one is now ours alone.
        Ok(Some(unsafe { Outbound::new(mapping, slot, registered && self.is_registered()) }))
    }

    pub fn ring(&self, slot: usize) {
        self.control.ring(slot);
        self.wake();
    }

    pub fn announce_departure(&self) {
        self.control.announce_departure();
        self.wake();
    }

    /// Ends the peer's sleep, if it is in one.
    #[cold]
    pub fn wake(&self) {
        let words = [&self.control.sleeping.0, &self.control.watching.0];
        let sleeps = words.map(|word| word.load(SeqCst));
        if sleeps == [0, 0] {
            return;
        }
        // A full pipe wakes it just as well. The words are cleared only afterwards, so that being
        // stopped or killed here keeps no other peer from waking it.
        let _ = io::write(&self.pipe, &[0]);
        for (word, sleep) in words.into_iter().zip(sleeps) {
            let _ = word.compare_exchange(sleep, 0, SeqCst, SeqCst);
        }
    }

    /// The `len` bytes at `place` in the peer's heap.
    #[inline]
    pub fn map(&mut self, place: u64, len: usize) -> Option<NonNull<u8>> {
        let (segment, offset) = heap::segment_of(place, len)?;
        match &self.segments[segment] {
            Some(mapping) => Some(mapping.at(offset)),
            None => Some(self.map_segment(segment)?.at(offset)),
        }
    }

    #[cold]
    fn map_segment(&mut self, segment: usize) -> Option<&Mapping> {
        let file = self.profile.heap.open(self.pid).ok()?;
        Some(self.segments[segment].insert(heap::map_segment(&file, segment).ok()?))
    }

    /// Has the kernel copy between `local` and `address` in the peer's process.
    ///
    /// # Safety
    /// `local` is valid, and the peer has lent its bytes for this access.
    pub unsafe fn copy(
        &self,
        direction: Direction,
        local: NonNull<[u8]>,
        address: usize,
    ) -> Result<(), ErrorKind> {
        let call = match direction {
            Direction::Pull => libc::process_vm_readv,
            Direction::Push => libc::process_vm_writev,
        };
        let mut done = 0;
        // One call moves at most 2 GiB.
        while done < local.len() {
            let rest = |start: *mut u8| libc::iovec {
                iov_base: start.wrapping_add(done).cast(),
                iov_len: local.len() - done,
            };
            let ours = rest(local.as_ptr().cast());
            let theirs = rest(std::ptr::with_exposed_provenance_mut(address));
            // SAFETY: the caller's promise covers both ranges.
            let moved = unsafe { call(self.pid.as_raw_nonzero().get(), &ours, 1, &theirs, 1, 0) };
            if moved <= 0 {
                let errno = Errno::from_io_error(&std::io::Error::last_os_error());
                let died = moved < 0 && errno == Some(Errno::SRCH);
                return Err(if died { ErrorKind::PeerGone } else { ErrorKind::System });
            }
            done += moved as usize;
        }
        Ok(())
    }
}
