//! The objects behind one endpoint, and its completion queue.

use std::ffi::{c_int, c_void};
use std::mem;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rma_core::transport::{Result, Sleep};
use unirma_libfabric_sys::*;

use super::library::check;
use super::offer::{Offer, Terms};
use super::shm;

/// An operation has ended.
#[derive(Clone, Copy)]
pub struct Completion {
    /// As it was posted.
    pub context: *mut c_void,
    /// The length of a message that was received, or `None` if the operation failed.
    pub len: Option<usize>,
    /// The remote CQ data of a peer's write. Any receive that it used up holds no message.
    pub signal: Option<u64>,
}

const BATCH: usize = 32;

/// An open endpoint. Dropping it ends all of the provider's work.
pub struct Fabric {
    pub terms: Terms,
    fabric: *mut fid_fabric,
    pub(super) domain: *mut fid_domain,
    pub(super) av: *mut fid_av,
    cq: *mut fid_cq,
    pub(super) ep: *mut fid_ep,
    wait: Option<c_int>,
    entries: [fi_cq_data_entry; BATCH],
    unread: std::ops::Range<usize>,
    failed: Option<Completion>,
    /// Some providers keep pointers into the `fi_info`.
    offer: Offer,
}

impl Fabric {
    /// Opens an endpoint that has up to `operations` posted at once.
    pub fn open(offer: Offer, operations: usize) -> Result<Self> {
        let (info, library) = (offer.info.as_ptr(), offer.library());
        let none = ptr::null_mut();
        // SAFETY: zeros are valid in the C structures. Each object is used only once its call has
        // succeeded, and `drop` closes those that exist.
        unsafe {
            let mut new = Self {
                terms: offer.terms.clone(),
                fabric: ptr::null_mut(),
                domain: ptr::null_mut(),
                av: ptr::null_mut(),
                cq: ptr::null_mut(),
                ep: ptr::null_mut(),
                wait: None,
                entries: mem::zeroed(),
                unread: 0..0,
                failed: None,
                offer,
            };
            if new.terms.is_shm() {
                shm::enlist();
            }
            // Each operation names its own completion level, and messages need only the lowest.
            (*(*info).tx_attr).op_flags = 0;
            check((library.fabric)((*info).fabric_attr, &mut new.fabric, none), "open the fabric")?;
            let domain = (*(*new.fabric).ops).domain;
            check(domain(new.fabric, info, &mut new.domain, none), "open the domain")?;
            let ops = &*(*new.domain).ops;
            let mut av = fi_av_attr { type_: (*(*info).domain_attr).av_type, ..mem::zeroed() };
            check((ops.av_open)(new.domain, &mut av, &mut new.av, none), "open an address vector")?;
            new.open_queue(operations)?;
            check((ops.endpoint)(new.domain, info, &mut new.ep, none), "open an endpoint")?;
            let (ep, ops) = (new.ep.cast::<fid>(), &*(*new.ep).fid.ops);
            check((ops.bind)(ep, new.av.cast(), 0), "bind the address vector")?;
            check((ops.bind)(ep, new.cq.cast(), FI_SEND | FI_RECV), "bind the completion queue")?;
            check((ops.control)(ep, FI_ENABLE, none), "enable the endpoint")?;
            Ok(new)
        }
    }

    /// Opens the queue, with a descriptor to sleep on if the provider has one that works.
    fn open_queue(&mut self, size: usize) -> Result<()> {
        // With manual progress, that of sockets does not stir when data arrives.
        let can_wait = self.terms.core() != "sockets";
        // SAFETY: the domain is open, and `FI_GETWAIT` on `FI_WAIT_FD` writes one `int`.
        unsafe {
            let mut open = |wait_obj| {
                let mut attr =
                    fi_cq_attr { size, format: FI_CQ_FORMAT_DATA, wait_obj, ..mem::zeroed() };
                ((*(*self.domain).ops).cq_open)(
                    self.domain,
                    &mut attr,
                    &mut self.cq,
                    ptr::null_mut(),
                )
            };
            if !can_wait || open(FI_WAIT_FD) != 0 {
                return check(open(FI_WAIT_NONE), "open a completion queue");
            }
            let mut wait: c_int = -1;
            let status =
                ((*(*self.cq).fid.ops).control)(self.cq.cast(), FI_GETWAIT, (&raw mut wait).cast());
            self.wait = (status == 0 && wait >= 0).then_some(wait);
        }
        Ok(())
    }

    /// The endpoint's address, which may be up to `limit` bytes long.
    pub fn name(&self, limit: usize) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; limit], limit);
        // SAFETY: the endpoint is enabled, and the buffer has `len` bytes.
        let status = unsafe {
            ((*(*self.ep).cm).getname)(self.ep.cast(), name.as_mut_ptr().cast(), &mut len)
        };
        check(status, "name the endpoint")?;
        name.truncate(len);
        Ok(name)
    }

    /// The next completion that [`Fabric::progress`] has fetched.
    #[inline]
    pub fn take_completion(&mut self) -> Option<Completion> {
        match self.unread.next().map(|index| &self.entries[index]) {
            Some(entry) if entry.flags & (FI_REMOTE_CQ_DATA | FI_WRITE) == FI_REMOTE_CQ_DATA => {
                let context = if self.terms.signals_use_receives {
                    entry.op_context
                } else {
                    ptr::null_mut()
                };
                Some(Completion { context, len: None, signal: Some(entry.data) })
            }
            Some(entry) => {
                Some(Completion { context: entry.op_context, len: Some(entry.len), signal: None })
            }
            None => self.failed.take(),
        }
    }

    pub fn has_completions(&self) -> bool {
        !self.unread.is_empty() || self.failed.is_some()
    }

    /// Lets the provider work, once every completion has been taken. Returns whether there are more.
    #[inline]
    pub fn progress(&mut self) -> bool {
        // SAFETY: the queue is open, and its entries have the format that it was opened with.
        let count =
            unsafe { ((*(*self.cq).ops).read)(self.cq, self.entries.as_mut_ptr().cast(), BATCH) };
        self.unread = 0..count.max(0) as usize;
        if count == -(FI_EAVAIL as isize) {
            self.fetch_failure();
        }
        self.has_completions()
    }

    #[cold]
    fn fetch_failure(&mut self) {
        // SAFETY: zeros ask for no error data. Later versions have a longer entry, hence the second.
        unsafe {
            let mut entries: [fi_cq_err_entry; 2] = mem::zeroed();
            if ((*(*self.cq).ops).readerr)(self.cq, entries.as_mut_ptr(), 0) > 0 {
                self.failed =
                    Some(Completion { context: entries[0].op_context, len: None, signal: None });
            }
        }
    }

    /// Has `sleep` end when the provider has work. Returns whether it is safe to sleep, or `None`
    /// if the provider has to be polled.
    pub fn arm(&mut self, sleep: &mut Sleep) -> Option<bool> {
        let (wait, mut queue) = (self.wait?, self.cq.cast::<fid>());
        // SAFETY: the queue belongs to the fabric, and keeps its descriptor open.
        unsafe {
            let status = ((*(*self.fabric).ops).trywait)(self.fabric, &mut queue, 1);
            if status != 0 && status != -FI_EAGAIN {
                return None;
            }
            sleep.on(BorrowedFd::borrow_raw(wait));
            Some(status == 0)
        }
    }

    /// Ends every operation, with no completion. On shm, it is enough never to poll again.
    pub fn close_endpoint(&mut self) {
        if !self.terms.is_shm() {
            // SAFETY: it is null or open, and is not used again.
            unsafe { close(mem::replace(&mut self.ep, ptr::null_mut()).cast()) };
        }
    }

    /// Whether regions have to close before the endpoint. Otherwise they should outlast it.
    pub fn binds_regions(&self) -> bool {
        self.offer.terms.mr_mode & FI_MR_ENDPOINT != 0
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let objects = [
            self.ep.cast(),
            self.cq.cast(),
            self.av.cast(),
            self.domain.cast(),
            self.fabric.cast(),
        ];
        // SAFETY: each is null or open, and closes after those that refer to it.
        unsafe {
            match self.terms.is_shm() {
                true => shm::retire(shm::Objects(objects)),
                false => objects.into_iter().for_each(|object| close(object)),
            }
        }
    }
}

/// # Safety
/// `object` is null, or open and never used again.
pub(super) unsafe fn close(object: *mut fid) {
    if let Some(object) = NonNull::new(object) {
        // SAFETY: every object starts with a `fid`. A failure leaks it, and has no remedy.
        unsafe { ((*object.as_ref().ops).close)(object.as_ptr()) };
    }
}
