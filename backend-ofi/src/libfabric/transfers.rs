//! Posting operations.
//!
//! Each takes a `context`: room for an `fi_context2`, which is the provider's until the completion
//! that names it. So is the local memory.

use std::ffi::{c_uint, c_void};
use std::ptr::{self, NonNull};

use rma_core::transport::{AtomicOp, AtomicSpec, Datatype, RemoteMemory};
use unirma_libfabric_sys::*;

use super::fabric::Fabric;
use super::region::Descriptor;

/// A peer's entry in the address vector.
#[derive(Clone, Copy)]
pub struct Route(fi_addr_t);

/// Local memory, as a provider takes it.
#[derive(Clone, Copy)]
pub struct Local {
    pub bytes: NonNull<[u8]>,
    pub descriptor: Descriptor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Posted {
    Yes,
    /// The provider has no room, or is still connecting.
    Later,
    Failed,
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Read,
    Write,
    /// A write with this remote CQ data.
    Signal(u64),
}

impl Posted {
    #[inline]
    fn from_status(status: isize) -> Self {
        match -status as i32 {
            0 => Self::Yes,
            FI_EAGAIN => Self::Later,
            _ => Self::Failed,
        }
    }
}

impl Local {
    #[inline]
    fn iovec(&self) -> iovec {
        iovec { iov_base: self.bytes.as_ptr().cast(), iov_len: self.bytes.len() }
    }
}

/// Only delivery-complete means that an operation has taken effect at its target.
const DELIVERED: u64 = FI_COMPLETION | FI_DELIVERY_COMPLETE;

impl Fabric {
    pub fn add_route(&mut self, name: &[u8]) -> Option<Route> {
        // The provider decides how much it reads, and a string needs its end.
        let mut padded = [0u64; 64];
        bytemuck::bytes_of_mut(&mut padded).get_mut(..name.len())?.copy_from_slice(name);
        let mut route = FI_ADDR_UNSPEC;
        // SAFETY: the vector is open, and the buffer is longer than any address.
        let added = unsafe {
            ((*(*self.av).ops).insert)(
                self.av,
                padded.as_ptr().cast(),
                1,
                &mut route,
                0,
                ptr::null_mut(),
            )
        };
        (added == 1).then_some(Route(route))
    }

    /// # Safety
    /// No operation on the route is in flight, and none follows.
    pub unsafe fn remove_route(&mut self, mut route: Route) {
        if self.terms.is_shm() && !super::shm::is_alone() {
            // It may unmap the memory of a peer in this process.
            return;
        }
        // SAFETY: the vector is open, and holds the route.
        unsafe { ((*(*self.av).ops).remove)(self.av, &mut route.0, 1, 0) };
    }

    /// # Safety
    /// `into` and `context` are the provider's until the completion.
    #[inline]
    pub unsafe fn receive(&mut self, into: Local, context: *mut c_void) -> Posted {
        let iovec { iov_base, iov_len } = into.iovec();
        // SAFETY: the endpoint is enabled, and the caller vouches for the rest.
        Posted::from_status(unsafe {
            ((*(*self.ep).msg).recv)(
                self.ep,
                iov_base,
                iov_len,
                into.descriptor,
                FI_ADDR_UNSPEC,
                context,
            )
        })
    }

    /// Sends a message, whose completion says only that its buffer is free.
    ///
    /// # Safety
    /// As for [`Fabric::receive`].
    #[inline]
    pub unsafe fn send(&mut self, to: Route, mut from: Local, context: *mut c_void) -> Posted {
        let (iovec, desc) = (from.iovec(), &raw mut from.descriptor);
        let message = fi_msg { msg_iov: &iovec, desc, iov_count: 1, addr: to.0, context, data: 0 };
        // SAFETY: the endpoint is enabled, and the caller vouches for the rest.
        Posted::from_status(unsafe {
            ((*(*self.ep).msg).sendmsg)(self.ep, &message, FI_COMPLETION | FI_INJECT_COMPLETE)
        })
    }

    /// Writes `local` to the peer, or reads it from there.
    ///
    /// # Safety
    /// As for [`Fabric::receive`], and the provider has RMA.
    pub unsafe fn transfer(
        &mut self,
        transfer: Transfer,
        (to, remote): (Route, RemoteMemory),
        mut local: Local,
        context: *mut c_void,
    ) -> Posted {
        let iovec = local.iovec();
        let message = fi_msg_rma {
            msg_iov: &iovec,
            desc: &raw mut local.descriptor,
            iov_count: 1,
            addr: to.0,
            rma_iov: &fi_rma_iov { addr: remote.address, len: iovec.iov_len, key: remote.key },
            rma_iov_count: 1,
            context,
            data: 0,
        };
        // SAFETY: the endpoint is enabled, and the caller vouches for the rest.
        Posted::from_status(unsafe {
            let ops = &*(*self.ep).rma;
            match transfer {
                // A read completes when its data is here, at any level.
                Transfer::Read => (ops.readmsg)(self.ep, &message, FI_COMPLETION),
                Transfer::Write => (ops.writemsg)(self.ep, &message, DELIVERED),
                Transfer::Signal(data) => (ops.writemsg)(
                    self.ep,
                    &fi_msg_rma { data, ..message },
                    DELIVERED | FI_REMOTE_CQ_DATA,
                ),
            }
        })
    }

    /// A fetching atomic on one element. `words` holds the old value, the value and the operand.
    ///
    /// # Safety
    /// As for [`Fabric::receive`], `words` is three aligned words, and the provider has the atomic.
    pub unsafe fn atomic(
        &mut self,
        spec: AtomicSpec,
        (to, remote): (Route, RemoteMemory),
        mut words: Local,
        context: *mut c_void,
    ) -> Posted {
        let Some((datatype, op)) = atomic_codes(spec.datatype, spec.op) else {
            return Posted::Failed;
        };
        let word = |index| fi_ioc {
            addr: words.bytes.cast::<u64>().as_ptr().wrapping_add(index).cast(),
            count: 1,
        };
        let [mut old, value, operand] = [0, 1, 2].map(word);
        let desc = &raw mut words.descriptor;
        let message = fi_msg_atomic {
            msg_iov: &value,
            desc,
            iov_count: 1,
            addr: to.0,
            rma_iov: &fi_rma_ioc { addr: remote.address, count: 1, key: remote.key },
            rma_iov_count: 1,
            datatype,
            op,
            context,
            data: 0,
        };
        // SAFETY: the endpoint is enabled, and the caller vouches for the rest.
        Posted::from_status(unsafe {
            let ops = &*(*self.ep).atomic;
            match spec.op.takes_operand() {
                true => (ops.compwritemsg)(
                    self.ep, &message, &operand, desc, 1, &mut old, desc, 1, DELIVERED,
                ),
                false => (ops.readwritemsg)(self.ep, &message, &mut old, desc, 1, DELIVERED),
            }
        })
    }

    pub fn has_atomic(&self, datatype: Datatype, op: AtomicOp) -> bool {
        let codes = atomic_codes(datatype, op).filter(|_| self.terms.has_atomics);
        codes.is_some_and(|(datatype, code)| {
            let mut count = 0;
            // SAFETY: the endpoint is enabled, and was granted atomics.
            let status = unsafe {
                let ops = &*(*self.ep).atomic;
                let is_valid =
                    if op.takes_operand() { ops.compwritevalid } else { ops.readwritevalid };
                is_valid(self.ep, datatype, code, &mut count)
            };
            status == 0 && count > 0
        })
    }
}

/// libfabric's names for an atomic, if its result is the same on every provider. That leaves out
/// floating-point comparisons, whose treatment of NaN and of signed zero is not specified.
fn atomic_codes(datatype: Datatype, op: AtomicOp) -> Option<(c_uint, c_uint)> {
    let is_exact =
        datatype.is_integer() || matches!(op, AtomicOp::Sum | AtomicOp::Product | AtomicOp::Swap);
    let datatype = match datatype {
        Datatype::I8 => FI_INT8,
        Datatype::U8 => FI_UINT8,
        Datatype::I16 => FI_INT16,
        Datatype::U16 => FI_UINT16,
        Datatype::I32 => FI_INT32,
        Datatype::U32 => FI_UINT32,
        Datatype::I64 => FI_INT64,
        Datatype::U64 => FI_UINT64,
        Datatype::F32 => FI_FLOAT,
        Datatype::F64 => FI_DOUBLE,
        Datatype::Complex32 | Datatype::Complex64 => return None,
    };
    let op = match op {
        AtomicOp::Min => FI_MIN,
        AtomicOp::Max => FI_MAX,
        AtomicOp::Sum => FI_SUM,
        AtomicOp::Product => FI_PROD,
        AtomicOp::LogicalOr => FI_LOR,
        AtomicOp::LogicalAnd => FI_LAND,
        AtomicOp::LogicalXor => FI_LXOR,
        AtomicOp::Or => FI_BOR,
        AtomicOp::And => FI_BAND,
        AtomicOp::Xor => FI_BXOR,
        AtomicOp::Swap => FI_ATOMIC_WRITE,
        AtomicOp::SwapIfEqual => FI_CSWAP,
        AtomicOp::SwapIfNotEqual => FI_CSWAP_NE,
        AtomicOp::SwapIfLessOrEqual => FI_CSWAP_LE,
        AtomicOp::SwapIfLess => FI_CSWAP_LT,
        AtomicOp::SwapIfGreaterOrEqual => FI_CSWAP_GE,
        AtomicOp::SwapIfGreater => FI_CSWAP_GT,
        AtomicOp::SwapMasked => FI_MSWAP,
    };
    is_exact.then_some((datatype, op))
}
