//! The C interface. Callers keep the promises that the library's manual asks of them.

use std::collections::VecDeque;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::ptr::{null_mut, with_exposed_provenance};

use rustix::event::{EventfdFlags, eventfd};
use unirma_rdma_sys::*;

use crate::device::{self, Device};
use crate::fabric::{Channel, Cq, FABRIC, Pair, Receives, Region, Request};

macro_rules! export {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? $body
    )*};
}

fn boxed<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

unsafe fn free<T>(object: *mut T) -> c_int {
    drop(Box::from_raw(object));
    0
}

unsafe fn refuse<T>(errno: c_int) -> *mut T {
    *libc::__errno_location() = errno;
    null_mut()
}

unsafe fn device_of(context: *mut ibv_context) -> &'static Device {
    &*(*context).device.cast()
}

fn check_path(device: &Device, path: &ibv_ah_attr) {
    let needs_header = device.spec.is_ethernet() || device.spec.grh_required;
    assert!(path.port_num == 1 && (path.is_global != 0 || !needs_header), "the path is incomplete");
}

/// The attributes that `ibv_modify_qp` needs for entering each of INIT, RTR and RTS.
fn required(qp_type: u32) -> [c_int; 3] {
    let port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    if qp_type == IBV_QPT_UD {
        return [port | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN];
    }
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let retries = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    [
        port | IBV_QP_ACCESS_FLAGS,
        path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
    ]
}

export! {
    fn ibv_is_fork_initialized() -> c_uint {
        IBV_FORK_UNNEEDED
    }

    fn ibv_fork_init() -> c_int {
        0
    }

    fn ibv_get_device_list(len: *mut c_int) -> *mut *mut ibv_device {
        let devices = device::listed();
        *len = devices.len() as c_int;
        let list: *mut &Device = libc::calloc(devices.len() + 1, size_of::<&Device>()).cast();
        list.copy_from(devices.as_ptr(), devices.len());
        list.cast()
    }

    fn ibv_free_device_list(list: *mut *mut ibv_device) {
        libc::free(list.cast());
    }

    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        let ops = ibv_context_ops {
            poll_cq,
            req_notify_cq,
            post_srq_recv: post_receives,
            post_send: stub_post_send,
            post_recv: post_receives,
            _before_poll_cq: zeroed(),
            _before_post_srq_recv: zeroed(),
            _before_post_send: zeroed(),
            _after_post_recv: zeroed(),
        };
        let (cmd_fd, async_fd, mutex, abi_compat) = (-1, -1, zeroed(), null_mut());
        let context = ibv_context { device, ops, cmd_fd, async_fd, num_comp_vectors: 1, mutex, abi_compat };
        let context = boxed(context);
        device_of(context).controls.lock().counts.contexts += 1;
        context
    }

    fn ibv_close_device(context: *mut ibv_context) -> c_int {
        device_of(context).controls.lock().counts.contexts -= 1;
        free(context)
    }

    fn ibv_query_device(context: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int {
        let spec = &device_of(context).spec;
        *attr = ibv_device_attr {
            vendor_id: spec.vendor_id,
            max_qp_wr: spec.max_qp_wr as c_int,
            max_cqe: spec.max_cqe as c_int,
            max_srq: 1 << 16,
            max_srq_wr: spec.max_srq_wr as c_int,
            max_qp_rd_atom: spec.max_rd_atom.into(),
            max_qp_init_rd_atom: spec.max_rd_atom.into(),
            atomic_cap: if spec.atomics { IBV_ATOMIC_HCA } else { IBV_ATOMIC_NONE },
            phys_port_cnt: 1,
            ..Default::default()
        };
        0
    }

    fn ibv_query_port(context: *mut ibv_context, _port: u8, attr: *mut ibv_port_attr) -> c_int {
        let Device { spec, lid, .. } = device_of(context);
        let (link_layer, lid) = match spec.is_ethernet() {
            true => (IBV_LINK_LAYER_ETHERNET, 0),
            false => (IBV_LINK_LAYER_INFINIBAND, *lid),
        };
        *attr = ibv_port_attr {
            state: if spec.is_active { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
            active_mtu: spec.mtu,
            gid_tbl_len: spec.gids.len() as c_int,
            max_msg_sz: spec.max_msg_sz,
            flags: if spec.grh_required { IBV_QPF_GRH_REQUIRED } else { 0 },
            lid,
            link_layer,
            ..Default::default()
        };
        0
    }

    fn _ibv_query_gid_ex(
        context: *mut ibv_context, _port: u32, index: u32, entry: *mut ibv_gid_entry, _flags: u32,
        _size: usize
    ) -> c_int {
        let Some((kind, gid)) = device_of(context).spec.gids[index as usize] else {
            return libc::ENODATA;
        };
        ((*entry).gid_type, (*entry).gid.raw) = (kind, gid.octets());
        0
    }

    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        boxed(ibv_pd { context, handle: 0 })
    }

    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
        let fabric = FABRIC.lock();
        let mut users = fabric.regions.values().map(|r| r.pd).chain(fabric.pairs.values().map(|p| p.pd));
        assert!(users.all(|used| used != pd.addr()), "the protection domain is in use");
        free(pd)
    }

    fn ibv_reg_mr(pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_int) -> *mut ibv_mr {
        let (context, mut fabric) = ((*pd).context, FABRIC.lock());
        let Device { spec, controls, .. } = device_of(context);
        let writes = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0;
        assert!(!writes || access & IBV_ACCESS_LOCAL_WRITE != 0, "remote writes need local ones");
        assert!(spec.atomics || access & IBV_ACCESS_REMOTE_ATOMIC == 0, "there are no atomics");
        let mut controls = controls.lock();
        if length > spec.memlock - controls.counts.locked {
            drop((controls, fabric));
            return refuse(libc::ENOMEM);
        }
        controls.counts.locked += length;
        controls.counts.registrations += 1;
        let (lkey, start) = (fabric.number(), addr.expose_provenance() as u64);
        fabric.regions.insert(lkey, Region { pd: pd.addr(), start, len: length as u64, access });
        boxed(ibv_mr { context, pd, addr, length, handle: 0, lkey, rkey: !lkey })
    }

    fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
        FABRIC.lock().regions.remove(&(*mr).lkey);
        device_of((*mr).context).controls.lock().counts.locked -= (*mr).length;
        free(mr)
    }

    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
        let bell = match eventfd(0, EventfdFlags::SEMAPHORE | EventfdFlags::CLOEXEC) {
            Ok(bell) => bell,
            Err(errno) => return refuse(errno.raw_os_error()),
        };
        let channel = boxed(ibv_comp_channel { context, fd: bell.as_raw_fd(), refcnt: 0 });
        FABRIC.lock().channels.insert(channel.addr(), Channel { bell, events: VecDeque::new() });
        channel
    }

    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
        let mut fabric = FABRIC.lock();
        assert!(fabric.cqs.values().all(|cq| cq.channel != channel.addr()), "the channel is in use");
        fabric.channels.remove(&channel.addr());
        free(channel)
    }

    fn ibv_create_cq(
        context: *mut ibv_context, cqe: c_int, _tag: *mut c_void, channel: *mut ibv_comp_channel,
        _vector: c_int
    ) -> *mut ibv_cq {
        assert!(cqe as u32 <= device_of(context).spec.max_cqe, "the completion queue is too long");
        let cq = boxed(ibv_cq { context, channel, cqe, ..zeroed() });
        let state = Cq { size: cqe as usize, channel: channel.addr(), ..Default::default() };
        FABRIC.lock().cqs.insert(cq.expose_provenance(), state);
        cq
    }

    fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
        let mut fabric = FABRIC.lock();
        assert!(fabric.pairs.values().all(|pair| pair.cq != cq.addr()), "the queue is in use");
        assert_eq!(fabric.cq(cq.addr()).unacknowledged, 0, "destroying the queue would hang");
        fabric.cqs.remove(&cq.addr());
        free(cq)
    }

    fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, _tag: *mut *mut c_void
    ) -> c_int {
        if libc::read((*channel).fd, [0u64].as_mut_ptr().cast(), 8) != 8 {
            return -1;
        }
        let mut fabric = FABRIC.lock();
        let event = fabric.channels.get_mut(&channel.addr()).and_then(|c| c.events.pop_front());
        let address = event.expect("the bell counts the events");
        fabric.cq(address).unacknowledged += 1;
        *cq = with_exposed_provenance::<ibv_cq>(address).cast_mut();
        0
    }

    fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint) {
        FABRIC.lock().cq(cq.addr()).unacknowledged -= count;
    }

    fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        let (context, size) = ((*pd).context, (*init).attr.max_wr);
        assert!(size <= device_of(context).spec.max_srq_wr, "the receive queue is too long");
        let srq = boxed(ibv_srq { context, pd, ..zeroed() });
        let receives = Receives { size: size as usize, posted: VecDeque::new() };
        FABRIC.lock().receives.insert(srq.addr(), receives);
        srq
    }

    fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
        let mut fabric = FABRIC.lock();
        assert!(fabric.pairs.values().all(|p| p.receives != srq.addr()), "the queue is in use");
        fabric.receives.remove(&srq.addr());
        free(srq)
    }

    fn ibv_create_qp(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        let ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, .. } = *init;
        let (context, device) = ((*pd).context, device_of((*pd).context));
        assert!(cap.max_send_wr.max(cap.max_recv_wr) <= device.spec.max_qp_wr, "a queue is too long");
        assert!(send_cq == recv_cq && srq.is_null() == (qp_type == IBV_QPT_UD), "not in the stub");
        if cap.max_inline_data > device.spec.max_inline {
            return refuse(libc::EINVAL);
        }
        let mut fabric = FABRIC.lock();
        let qp_num = fabric.number();
        let qp = boxed(ibv_qp { context, pd, srq, qp_num, qp_type, ..zeroed() });
        let receives = if srq.is_null() { qp.addr() } else { srq.addr() };
        let own = Receives { size: cap.max_recv_wr as usize, posted: VecDeque::new() };
        fabric.receives.insert(qp.addr(), own);
        let pair = Pair {
            device,
            pd: pd.addr(),
            cq: send_cq.addr(),
            receives,
            cap,
            attrs: Default::default(),
            state: IBV_QPS_RESET,
            requests: VecDeque::new(),
            slots_in_use: 0,
            unreported: 0,
            unanswered_since: None,
        };
        fabric.pairs.insert(qp_num, pair);
        device.controls.lock().counts.queue_pairs += 1;
        qp
    }

    fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
        let (attr, mut fabric) = (*attr, FABRIC.lock());
        let pair = fabric.pair((*qp).qp_num);
        if attr.qp_state != IBV_QPS_ERR {
            assert_eq!(attr.qp_state, pair.state + 1, "a state is skipped");
            assert_eq!(mask, IBV_QP_STATE | required((*qp).qp_type)[pair.state as usize]);
        }
        let spec = &pair.device.spec;
        assert!(attr.max_rd_atomic.max(attr.max_dest_rd_atomic) <= spec.max_rd_atom);
        assert!(attr.path_mtu <= spec.mtu && attr.sq_psn.max(attr.rq_psn) < 1 << 24);
        if mask & IBV_QP_AV != 0 {
            check_path(pair.device, &attr.ah_attr);
        }
        (pair.state, pair.attrs[attr.qp_state as usize]) = (attr.qp_state, attr);
        fabric.run();
        0
    }

    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
        let (number, mut fabric) = ((*qp).qp_num, FABRIC.lock());
        let pair = fabric.pairs.remove(&number).expect("the queue pair was destroyed");
        fabric.cq(pair.cq).entries.retain(|(wc, _)| wc.qp_num != number);
        fabric.receives.remove(&qp.addr());
        pair.device.controls.lock().counts.queue_pairs -= 1;
        free(qp)
    }

    fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
        check_path(device_of((*pd).context), &*attr);
        let ah = boxed(ibv_ah { context: (*pd).context, pd, handle: 0 });
        FABRIC.lock().routes.insert(ah.addr(), *attr);
        ah
    }

    fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
        FABRIC.lock().routes.remove(&ah.addr());
        free(ah)
    }

    // It is exported so that a profile can name it.
    fn stub_post_send(qp: *mut ibv_qp, first: *mut ibv_send_wr, _bad: *mut *mut ibv_send_wr) -> c_int {
        let (number, mut fabric) = ((*qp).qp_num, FABRIC.lock());
        let pair = fabric.pair(number);
        assert!(pair.state >= IBV_QPS_RTS, "the queue pair cannot send yet");
        let (mut controls, mut uncounted) = (pair.device.controls.lock(), Default::default());
        let counts = if (*qp).qp_type == IBV_QPT_RC { &mut controls.counts } else { &mut uncounted };
        counts.doorbells += 1;
        for wr in std::iter::successors(first.as_ref(), |wr| wr.next.as_ref()) {
            pair.slots_in_use += 1;
            assert!(pair.slots_in_use <= pair.cap.max_send_wr, "the send queue has overflowed");
            assert!(wr.num_sge as u32 <= pair.cap.max_send_sge, "there are too many entries");
            let entry = if wr.num_sge == 0 { ibv_sge::default() } else { *wr.sg_list };
            assert!(wr.num_sge == 0 || entry.length > 0, "an empty entry means 2 GiB to some NICs");
            assert!(entry.length <= pair.device.spec.max_msg_sz, "the message is too long");
            let inline = (wr.send_flags & IBV_SEND_INLINE != 0).then(|| {
                assert!(entry.length <= pair.cap.max_inline_data, "too much data is inline");
                assert!(wr.opcode <= IBV_WR_SEND, "only sends and writes can be inline");
                let start = with_exposed_provenance(entry.addr as usize);
                std::slice::from_raw_parts(start, entry.length as usize).to_vec()
            });
            counts.requests += 1;
            counts.signalled += usize::from(wr.send_flags & IBV_SEND_SIGNALED != 0);
            counts.inline += usize::from(inline.is_some());
            pair.requests.push_back(Request { wr: *wr, entry, inline });
        }
        drop(controls);
        fabric.waiting.insert(number);
        fabric.run();
        0
    }
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    let mut fabric = FABRIC.lock();
    fabric.run();
    for found in 0..room {
        let Some((wc, slots)) = fabric.cq(cq.addr()).entries.pop_front() else { return found };
        fabric.pair(wc.qp_num).slots_in_use -= slots;
        into.add(found as usize).write(wc);
    }
    room
}

unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, _solicited_only: c_int) -> c_int {
    FABRIC.lock().cq(cq.addr()).is_armed = true;
    0
}

unsafe extern "C" fn post_receives<T>(
    queue: *mut T,
    first: *mut ibv_recv_wr,
    _bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let mut fabric = FABRIC.lock();
    let queue = fabric.receives.get_mut(&queue.addr()).expect("the queue was destroyed");
    for wr in std::iter::successors(first.as_ref(), |wr| wr.next.as_ref()) {
        assert!(queue.posted.len() < queue.size, "the receive queue has overflowed");
        queue.posted.push_back((wr.wr_id, *wr.sg_list));
    }
    fabric.run();
    0
}
