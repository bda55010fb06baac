//! Registered memory.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use rma_core::transport::{Error, ErrorKind, RemoteMemory, Result};
use unirma_libfabric_sys::*;

use super::fabric::{Fabric, close};
use super::library::check;

/// What a provider needs in order to use local memory. It is null where it needs nothing.
pub type Descriptor = *mut c_void;

/// What memory is registered for.
#[derive(Clone, Copy)]
pub enum Use {
    Buffers,
    WriteSource,
    ReadSink,
    Exposed { writable: bool },
}

/// A registration, which has to be dropped before its [`Fabric`].
pub struct Region {
    mr: *mut fid_mr,
    pub descriptor: Descriptor,
    pub remote: RemoteMemory,
}

impl Fabric {
    /// # Safety
    /// `memory` stays valid until the region is dropped.
    pub unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Use) -> Result<Region> {
        let access = match purpose {
            Use::Buffers => {
                FI_SEND | FI_RECV | if self.terms.has_rma { FI_READ | FI_WRITE } else { 0 }
            }
            Use::WriteSource => FI_WRITE,
            Use::ReadSink => FI_READ,
            Use::Exposed { writable: false } => FI_REMOTE_READ,
            Use::Exposed { writable: true } => FI_REMOTE_READ | FI_REMOTE_WRITE,
        };
        let (start, mut mr) = (memory.cast::<c_void>().as_ptr(), ptr::null_mut());
        // SAFETY: the domain is open, the caller vouches for the memory, and the region is used
        // only once it exists.
        unsafe {
            let register = (*(*self.domain).mr).reg;
            let status = loop {
                let (domain, key) = (self.domain.cast(), self.fresh_key()?);
                let status = register(
                    domain,
                    start,
                    memory.len(),
                    access,
                    0,
                    key,
                    0,
                    &mut mr,
                    ptr::null_mut(),
                );
                if status != -FI_ENOKEY || key == 0 {
                    break status;
                }
            };
            check(status, "register memory")?;
            let mut region =
                Region { mr, descriptor: ptr::null_mut(), remote: RemoteMemory::default() };
            if self.binds_regions() {
                let ops = &*(*mr).fid.ops;
                check((ops.bind)(mr.cast(), self.ep.cast(), 0), "bind memory to the endpoint")?;
                check((ops.control)(mr.cast(), FI_ENABLE, ptr::null_mut()), "enable memory")?;
            }
            (region.descriptor, region.remote.key) = ((*mr).mem_desc, (*mr).key);
            if self.terms.mr_mode & FI_MR_VIRT_ADDR != 0 {
                region.remote.address = start.addr() as u64;
            }
            Ok(region)
        }
    }

    /// A key that strangers cannot guess, or 0 if the provider chooses.
    fn fresh_key(&self) -> Result<u64> {
        if self.terms.mr_mode & FI_MR_PROV_KEY != 0 {
            return Ok(0);
        }
        // All ones is `FI_KEY_NOTAVAIL`, so the top bit stays clear.
        let bits = self.terms.key_bytes.clamp(1, 8) * 8 - 1;
        Ok(random()? >> (64 - bits) | 1)
    }
}

pub fn random() -> Result<u64> {
    getrandom::u64()
        .map_err(|error| Error::new(ErrorKind::System, format!("cannot get random bytes: {error}")))
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is open, and so is its domain.
        unsafe { close(self.mr.cast()) }
    }
}
