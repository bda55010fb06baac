//! Anonymous files: making them, opening another process's, and mapping them.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use bytemuck::{Pod, Zeroable};
use rma_core::{Error, Result};
use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::Pid;

/// Mapped offsets are multiples of this, the largest page size of any supported machine.
pub const MAP_ALIGN: usize = 64 << 10;

/// A sparse file in memory, for this user alone.
pub fn create(name: &str, len: u64) -> Result<OwnedFd> {
    let create = || -> io::Result<_> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC)?;
        fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        fs::ftruncate(&file, len)?;
        Ok(file)
    };
    create().map_err(|errno| Error::system("create shared memory", errno))
}

/// Zeroes part of a file, and gives its pages back to the system.
pub fn punch(file: impl AsFd, offset: u64, len: u64) -> io::Result<()> {
    let flags = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
    io::retry_on_intr(|| fs::fallocate(&file, flags, offset, len))
}

/// Names a descriptor of some process, and the file that it must still stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct FileId {
    descriptor: i64,
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let stat = fs::fstat(&file)?;
        let descriptor = file.as_fd().as_raw_fd().into();
        Ok(Self { descriptor, device: stat.st_dev as _, inode: stat.st_ino as _ })
    }

    /// Opens the file for reading and writing. `NOENT` means that `owner` no longer has it.
    pub fn open(self, owner: Pid) -> io::Result<OwnedFd> {
        // The numbers may have passed to another file, which merely opening could disturb.
        let path = format!("/proc/{}/fd/{}", owner.as_raw_nonzero(), self.descriptor);
        let handle = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let found = Self::of(&handle)?;
        if (found.device, found.inode) != (self.device, self.inode) {
            return Err(Errno::NOENT);
        }
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::open(format!("/proc/thread-self/fd/{}", found.descriptor), flags, Mode::empty())
    }
}

/// Part of a file, mapped until this is dropped.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and gives out only its address.
unsafe impl Send for Mapping {}

impl Mapping {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    /// Fails if the file is too short, where an access would raise `SIGBUS`.
    pub fn new(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        if (fs::fstat(&file)?.st_size as u64) < offset + len as u64 {
            return Err(Errno::RANGE);
        }
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, Self::ACCESS, MapFlags::SHARED, file, offset) };
        Ok(Self { start: NonNull::new(start?.cast()).ok_or(Errno::NOMEM)?, len })
    }

    /// Zeroed memory that no file backs.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, Self::ACCESS, MapFlags::PRIVATE) };
        Ok(Self { start: NonNull::new(start?.cast()).ok_or(Errno::NOMEM)?, len })
    }

    /// Moves this mapping to the address of `old`, which it replaces in one step.
    pub fn replace(self, old: &mut Self) -> io::Result<()> {
        assert_eq!(self.len, old.len);
        let (from, to) = (self.start.as_ptr().cast(), old.start.as_ptr().cast());
        // SAFETY: both ranges are ours. The old address stays mapped, and this one is forgotten.
        unsafe { mm::mremap_fixed(from, self.len, self.len, mm::MremapFlags::MAYMOVE, to) }?;
        std::mem::forget(self);
        Ok(())
    }

    /// The byte at `offset`.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.len);
        // SAFETY: the offset is within the mapping.
        unsafe { self.start.add(offset) }
    }

    #[inline(always)]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever was given the address was told that it lasts as long as this does.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
