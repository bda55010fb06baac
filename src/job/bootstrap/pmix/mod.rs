//! The client of PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` serve.

mod sys;

use std::ffi::{CStr, CString, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use rma_core::{Error, ErrorKind, Result};

use self::sys::{ByteObject, Data, Functions, Info, Proc, Status, Value};
use super::{Bootstrap, Seat, timed_out};

pub struct Pmix {
    functions: Functions,
    process: Proc,
    seat: Seat,
    round: u64,
}

/// A value that PMIx has allocated.
struct Fetched(NonNull<Value>);

impl Fetched {
    fn data(&self, kind: u16) -> Option<&Data> {
        // SAFETY: PMIx has filled it in, and it lives until `drop`.
        Some(unsafe { self.0.as_ref() }).filter(|value| value.kind == kind).map(|value| &value.data)
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        self.data(sys::UINT32).map(|data| unsafe { data.uint32 })
    }

    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the kind says which member is set.
        let ByteObject { bytes, size } = unsafe { self.data(sys::BYTE_OBJECT)?.bo };
        // SAFETY: the value owns that many bytes.
        unsafe { std::ptr::slice_from_raw_parts(bytes, size).as_ref() }
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: both came from `malloc`, and nothing borrows them any more.
        unsafe {
            sys::free(self.data(sys::BYTE_OBJECT).map_or(null_mut(), |data| data.bo.bytes.cast()));
            sys::free(self.0.as_ptr().cast());
        }
    }
}

/// What a fence needs until it ends, which may be after its wait has timed out.
struct Fence {
    collect: Info,
    ended: SyncSender<Status>,
}

unsafe extern "C" fn end_fence(status: Status, fence: *mut c_void) {
    // SAFETY: `fence` made it from a box, and it gets here once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    // Nobody listens after a time-out.
    let _ = fence.ended.send(status);
}

fn broken(cause: String) -> Error {
    Error::new(ErrorKind::System, cause)
        .remedy("see the output of the launcher and the other ranks")
}

impl Pmix {
    pub fn join() -> Result<Self> {
        let functions = Functions::load().map_err(|error| {
            let detail = std::error::Error::source(&error).unwrap_or(&error);
            let cause =
                format!("the launcher speaks PMIx, and its library does not load: {detail}");
            Error::new(ErrorKind::Unavailable, cause)
                .remedy("install libpmix2, or add the launcher's libraries to LD_LIBRARY_PATH")
        })?;
        let process = Proc { nspace: [0; _], rank: 0 };
        let mut pmix = Self { functions, process, seat: Seat { rank: 0, size: 1 }, round: 0 };
        // SAFETY: it fills in the process, and takes no directives.
        let status = unsafe { (pmix.functions.init)(&raw mut pmix.process, null_mut(), 0) };
        pmix.check("reach the launcher", status)?;
        let size = pmix.get(sys::RANK_WILDCARD, sys::JOB_SIZE)?.number();
        let size = size.ok_or_else(|| broken("PMIx gives a job size that is no number".into()))?;
        pmix.seat = Seat::new(pmix.process.rank as usize, size as usize)?;
        Ok(pmix)
    }

    fn check(&self, what: &str, status: Status) -> Result<()> {
        if status == sys::SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.functions.describe)(status)) };
        Err(broken(format!("PMIx cannot {what}: {}", name.to_string_lossy())))
    }

    fn get(&self, rank: u32, key: &CStr) -> Result<Fetched> {
        let (process, mut value) = (Proc { rank, ..self.process }, null_mut());
        // SAFETY: every pointer outlives the call, which blocks.
        let status = unsafe { (self.functions.get)(&process, key.as_ptr(), null(), 0, &mut value) };
        let what = match rank {
            sys::RANK_WILDCARD => format!("get {key:?}"),
            rank => format!("get the bytes of rank {rank}"),
        };
        self.check(&what, status)?;
        NonNull::new(value).map(Fetched).ok_or_else(|| broken(format!("PMIx cannot {what}")))
    }

    fn publish(&self, key: &CStr, bytes: &mut [u8]) -> Result<()> {
        let bo = ByteObject { bytes: bytes.as_mut_ptr(), size: bytes.len() };
        let mut value = Value { kind: sys::BYTE_OBJECT, data: Data { bo } };
        // SAFETY: PMIx copies the key and the value before it returns.
        self.check("put", unsafe { (self.functions.put)(sys::GLOBAL, key.as_ptr(), &mut value) })?;
        // SAFETY: PMIx is initialised.
        self.check("commit", unsafe { (self.functions.commit)() })
    }

    /// Launchers may ignore PMIx's own time-out, so this waits for a callback instead.
    fn fence(&self, limit: Duration) -> Result<()> {
        let mut key = [0; _];
        key[..sys::COLLECT_DATA.count_bytes()].copy_from_slice(sys::COLLECT_DATA.to_bytes());
        let value = Value { kind: sys::BOOL, data: Data { flag: true } };
        let (ended, end) = sync_channel(1);
        let fence =
            Box::into_raw(Box::new(Fence { collect: Info { key, flags: 0, value }, ended }));
        // SAFETY: the box lives until `end_fence`, which PMIx calls only if it answers `SUCCESS`.
        unsafe {
            let collect = &raw const (*fence).collect;
            match (self.functions.fence)(null(), 0, collect, 1, end_fence, fence.cast()) {
                sys::SUCCESS => {}
                sys::OPERATION_SUCCEEDED => end_fence(sys::SUCCESS, fence.cast()),
                failure => end_fence(failure, fence.cast()),
            }
        }
        self.check("meet every rank", end.recv_timeout(limit).map_err(|_| timed_out(limit))?)
    }
}

impl Bootstrap for Pmix {
    fn seat(&self) -> Seat {
        self.seat
    }

    fn all_gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        let key = CString::new(format!("unirma.{}", self.round)).expect("digits hold no zero byte");
        // One more byte keeps the value from being empty, which PMIx gives back as a null pointer.
        self.publish(&key, &mut [mine, &[0]].concat())?;
        self.fence(limit)?;
        let part = |rank: usize| match self.get(rank as u32, &key)?.bytes() {
            Some([part @ .., 0]) => Ok(part.to_vec()),
            _ => Err(broken(format!("PMIx has garbled the bytes of rank {rank}"))),
        };
        (0..self.seat.size).map(part).collect()
    }

    fn leave(&mut self) -> Result<()> {
        // SAFETY: PMIx is initialised, and the job makes no call after this one.
        self.check("finalize", unsafe { (self.functions.finalize)(null(), 0) })
    }

    fn abort(&mut self, code: u8) {
        let message = c"a rank aborted the job";
        // SAFETY: PMIx is initialised, and no list of processes means all of the job's.
        unsafe { (self.functions.abort)(code.into(), message.as_ptr(), null_mut(), 0) };
    }
}
