//! The library's objects, each destroyed when it is dropped and before what it depends on.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rma_core::{Error, Result};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use unirma_rdma_sys::*;

/// The failure of a call. The kernel charges queues and registrations to the locked-memory limit.
#[cold]
fn failed(what: &str, source: io::Error) -> Error {
    let starved = matches!(Errno::from_io_error(&source), Some(Errno::NOMEM | Errno::PERM));
    let error = Error::system(what, source);
    if !starved {
        return error;
    }
    error.remedy(match getrlimit(Resource::Memlock).current {
        Some(bytes) => format!("raise `ulimit -l` from {} KiB, best to `unlimited`", bytes >> 10),
        None => "use less memory or fewer peers, since `ulimit -l` is unlimited already".into(),
    })
}

fn check(what: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failed(what, io::Error::from_raw_os_error(code.abs()))) }
}

struct Owned<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: the library's calls may be made from any thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above, and the library locks what they share.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just returned, while `errno` is still that call's.
    fn new(
        what: &str,
        raw: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(|| failed(what, io::Error::last_os_error()))?;
        Ok(Self { raw, destroy })
    }

    #[inline(always)]
    fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: whatever depends on the object has held it alive, and is gone.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// The devices of this host.
pub struct DeviceList {
    functions: &'static Functions,
    raw: *mut *mut ibv_device,
    len: usize,
}

impl DeviceList {
    /// The list is empty if the kernel has no RDMA support.
    pub fn get(functions: &'static Functions) -> Result<Self> {
        let mut len = 0;
        // SAFETY: these calls take nothing but a place for the length.
        let raw = unsafe {
            if (functions.ibv_is_fork_initialized)() != IBV_FORK_UNNEEDED {
                check("make registered memory safe across `fork`", (functions.ibv_fork_init)())
                    .map_err(|error| error.remedy("set RDMAV_FORK_SAFE=1"))?;
            }
            (functions.ibv_get_device_list)(&mut len)
        };
        Ok(Self { functions, raw, len: if raw.is_null() { 0 } else { len as usize } })
    }

    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        // SAFETY: the list holds `len` devices, which last as long as it does.
        (0..self.len).map(|n| Listed(self.functions, unsafe { &**self.raw.add(n) }))
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: opened devices outlive the list, and no `Listed` does.
            unsafe { (self.functions.ibv_free_device_list)(self.raw) }
        }
    }
}

/// A device that is not open yet.
pub struct Listed<'a>(&'static Functions, &'a ibv_device);

fn text(chars: &[c_char]) -> String {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(chars)).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

impl Listed<'_> {
    pub fn name(&self) -> String {
        text(&self.1.name)
    }

    pub fn sysfs_path(&self) -> String {
        text(&self.1.ibdev_path)
    }

    /// Whether it speaks InfiniBand's transport protocol, as RoCE does and iWARP does not.
    pub fn speaks_infiniband(&self) -> bool {
        self.1.transport_type == IBV_TRANSPORT_IB
    }

    pub fn open(&self) -> Result<Arc<Domain>> {
        let f = self.0;
        // SAFETY: the device is in a live list, and the context is checked before it is used.
        unsafe {
            let context = (f.ibv_open_device)(std::ptr::from_ref(self.1).cast_mut());
            let context = Owned::new("open the device", context, f.ibv_close_device)?;
            let pd = (f.ibv_alloc_pd)(context.raw());
            let pd = Owned::new("make a protection domain", pd, f.ibv_dealloc_pd)?;
            Ok(Arc::new(Domain { functions: f, pd, context }))
        }
    }
}

/// An open device, with a protection domain.
pub struct Domain {
    functions: &'static Functions,
    pd: Owned<ibv_pd>,
    context: Owned<ibv_context>,
}

impl Domain {
    #[inline(always)]
    fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the table does not change while the device is open.
        unsafe { &(*self.context.raw()).ops }
    }

    pub fn device(&self) -> Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (self.functions.ibv_query_device)(self.context.raw(), &mut attr) };
        check("query the device", code).map(|()| attr)
    }

    pub fn port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (self.functions.ibv_query_port)(self.context.raw(), port, &mut attr) };
        check("query the port", code).map(|()| attr)
    }

    /// `None` stands for an empty entry.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let (mut entry, query) = (ibv_gid_entry::default(), self.functions._ibv_query_gid_ex);
        let size = size_of_val(&entry);
        // SAFETY: the context is open, and any bytes make a GID.
        unsafe {
            let code = query(self.context.raw(), port.into(), index.into(), &mut entry, 0, size);
            (code == 0).then_some(Gid { index, kind: entry.gid_type, bytes: entry.gid.raw })
        }
    }

    /// Registration reads no byte. Only requests do, and posting those is unsafe.
    pub fn register(self: &Arc<Self>, memory: NonNull<[u8]>, access: c_int) -> Result<Region> {
        let (f, start, len) = (self.functions, memory.as_ptr().cast(), memory.len());
        // SAFETY: the kernel checks the range.
        let mr = unsafe { (f.ibv_reg_mr)(self.pd.raw(), start, len, access) };
        let Some(raw) = NonNull::new(mr) else {
            let source = io::Error::last_os_error();
            return Err(failed(&format!("register {len} bytes"), source));
        };
        // SAFETY: the region is live.
        let (lkey, rkey) = unsafe { ((*mr).lkey, (*mr).rkey) };
        let (start, writable) = (start.addr(), access & IBV_ACCESS_LOCAL_WRITE != 0);
        let _mr = Owned { raw, destroy: f.ibv_dereg_mr };
        Ok(Region { _mr, _domain: self.clone(), start, len, writable, lkey, rkey })
    }

    pub fn route(self: &Arc<Self>, mut attr: ibv_ah_attr) -> Result<Route> {
        // SAFETY: the domain is live.
        let ah = unsafe { (self.functions.ibv_create_ah)(self.pd.raw(), &mut attr) };
        let ah = Owned::new("find a route to the peer", ah, self.functions.ibv_destroy_ah)?;
        Ok(Route { ah, _domain: self.clone() })
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy)]
pub struct Gid {
    pub index: u8,
    pub kind: u32,
    pub bytes: [u8; 16],
}

/// A memory registration.
pub struct Region {
    _mr: Owned<ibv_mr>,
    _domain: Arc<Domain>,
    pub start: usize,
    len: usize,
    writable: bool,
    pub lkey: u32,
    pub rkey: u32,
}

impl Region {
    pub fn covers(&self, memory: NonNull<[u8]>, for_writing: bool) -> bool {
        let offset = memory.addr().get().wrapping_sub(self.start);
        offset < self.len && memory.len() <= self.len - offset && (self.writable || !for_writing)
    }
}

/// An address handle.
pub struct Route {
    ah: Owned<ibv_ah>,
    _domain: Arc<Domain>,
}

impl Route {
    pub fn raw(&self) -> *mut ibv_ah {
        self.ah.raw()
    }
}

/// The completion queue, its channel and the shared receive queue, which all queue pairs use.
pub struct Queues {
    srq: Owned<ibv_srq>,
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    domain: Arc<Domain>,
}

impl Queues {
    pub fn new(domain: Arc<Domain>, completions: u32, receives: u32) -> Result<Arc<Self>> {
        let (f, context) = (domain.functions, domain.context.raw());
        let attr = ibv_srq_attr { max_wr: receives, max_sge: 1, srq_limit: 0 };
        // SAFETY: each object is checked before the next uses it.
        let queues = unsafe {
            let channel = (f.ibv_create_comp_channel)(context);
            let channel =
                Owned::new("make a completion channel", channel, f.ibv_destroy_comp_channel)?;
            let cq = (f.ibv_create_cq)(context, completions as c_int, null_mut(), channel.raw(), 0);
            let cq = Owned::new("make a completion queue", cq, f.ibv_destroy_cq)?;
            let mut init = ibv_srq_init_attr { attr, ..Default::default() };
            let srq = (f.ibv_create_srq)(domain.pd.raw(), &mut init);
            let srq = Owned::new("make a shared receive queue", srq, f.ibv_destroy_srq)?;
            Self { srq, cq, channel, domain }
        };
        rustix::io::ioctl_fionbio(queues.channel(), true)
            .map_err(|errno| Error::system("set up a completion channel", errno))?;
        Ok(Arc::new(queues))
    }

    pub fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel exists.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }

    /// A queue that fails looks empty: only an overrun does that, and the limits rule it out.
    #[inline]
    pub fn poll<'a>(&self, into: &'a mut [MaybeUninit<ibv_wc>]) -> &'a [MaybeUninit<ibv_wc>] {
        let (poll, room) = (self.domain.ops().poll_cq, into.len() as c_int);
        // SAFETY: the slice has room for that many.
        let found = unsafe { poll(self.cq.raw(), room, into.as_mut_ptr().cast()) };
        &into[..found.max(0) as usize]
    }

    /// Empties the channel. Each event is acknowledged, or the queue could not be destroyed.
    pub fn clear_events(&self) {
        let (f, mut cq, mut context) = (self.domain.functions, null_mut(), null_mut());
        // SAFETY: the channel is live, and names only our queue.
        unsafe {
            while (f.ibv_get_cq_event)(self.channel.raw(), &mut cq, &mut context) == 0 {
                (f.ibv_ack_cq_events)(cq, 1);
            }
        }
    }

    /// Asks for one event at the next completion, and returns whether the device agreed.
    pub fn request_event(&self) -> bool {
        // SAFETY: the queue is live.
        unsafe { (self.domain.ops().req_notify_cq)(self.cq.raw(), 0) == 0 }
    }

    /// # Safety
    /// The chain is valid, and its memory is the device's until each request completes.
    pub unsafe fn post_receives(&self, first: *mut ibv_recv_wr) -> Result<()> {
        let post = self.domain.ops().post_srq_recv;
        // SAFETY: the caller's promise.
        check("post receives", unsafe { post(self.srq.raw(), first, &mut null_mut()) })
    }

    /// A queue pair in the reset state. A reliable one receives from the shared queue.
    pub fn pair(self: &Arc<Self>, qp_type: u32, cap: ibv_qp_cap) -> Result<QueuePair> {
        let (f, send_cq, recv_cq) = (self.domain.functions, self.cq.raw(), self.cq.raw());
        let srq = if qp_type == IBV_QPT_RC { self.srq.raw() } else { null_mut() };
        let mut init =
            ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: everything that it names is live, and stays so through `queues`.
        let qp = unsafe { (f.ibv_create_qp)(self.domain.pd.raw(), &mut init) };
        let qp = Owned::new("make a queue pair", qp, f.ibv_destroy_qp)?;
        Ok(QueuePair { qp, post_send: self.domain.ops().post_send, queues: self.clone() })
    }
}

/// A queue pair. Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    qp: Owned<ibv_qp>,
    post_send: PostSend,
    queues: Arc<Queues>,
}

impl QueuePair {
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.qp.raw()).qp_num }
    }

    /// Moves to `state`, with the attributes in `mask`.
    pub fn enter(&self, state: u32, mut attr: ibv_qp_attr, mask: c_int) -> Result<()> {
        attr.qp_state = state;
        let modify = self.queues.domain.functions.ibv_modify_qp;
        // SAFETY: the queue pair is live.
        let code = unsafe { modify(self.qp.raw(), &mut attr, mask | IBV_QP_STATE) };
        check("set up a queue pair", code)
    }

    /// Rings the doorbell once for a chain of requests, and returns whether all were taken.
    ///
    /// # Safety
    /// The chain is valid, and what it names stays so until each request completes or this is
    /// dropped. Inline data need only outlast the call.
    #[inline(always)]
    pub unsafe fn post(&self, first: *mut ibv_send_wr) -> bool {
        let mut bad = MaybeUninit::uninit();
        // SAFETY: the caller's promise.
        unsafe { (self.post_send)(self.qp.raw(), first, bad.as_mut_ptr()) == 0 }
    }

    /// # Safety
    /// As for [`Queues::post_receives`].
    pub unsafe fn post_receives(&self, first: *mut ibv_recv_wr) -> Result<()> {
        let post = self.queues.domain.ops().post_recv;
        // SAFETY: the caller's promise.
        check("post receives", unsafe { post(self.qp.raw(), first, &mut null_mut()) })
    }
}
