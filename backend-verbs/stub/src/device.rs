//! Devices, and the controls that tests have over them.

use std::cell::RefCell;
use std::ffi::c_char;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use unirma_rdma_sys::*;

use crate::fabric::FABRIC;

/// What a device with one port is like. The fields are named after the device's attributes.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "`ibv_query_device` and `ibv_query_port` describe them")]
pub struct Spec {
    pub name: &'static str,
    /// Where the device claims to be in sysfs.
    pub path: String,
    pub vendor_id: u32,
    pub is_active: bool,
    /// Each entry's type and value. The first type decides the link layer.
    pub gids: Vec<Option<(u32, Ipv6Addr)>>,
    pub grh_required: bool,
    pub mtu: u32,
    pub max_qp_wr: u32,
    pub max_srq_wr: u32,
    pub max_cqe: u32,
    pub max_inline: u32,
    pub max_msg_sz: u32,
    pub max_rd_atom: u8,
    pub atomics: bool,
    /// How many bytes may be registered at once.
    pub memlock: usize,
}

impl Default for Spec {
    /// RoCE on the loopback address, with the limits of a current NIC.
    fn default() -> Self {
        Self {
            name: "stub0",
            path: String::new(),
            vendor_id: 0x02c9,
            is_active: true,
            gids: vec![Some((IBV_GID_TYPE_ROCE_V2, Ipv4Addr::LOCALHOST.to_ipv6_mapped()))],
            grh_required: false,
            mtu: IBV_MTU_4096,
            max_qp_wr: 1 << 15,
            max_srq_wr: (1 << 15) - 1,
            max_cqe: (1 << 22) - 1,
            max_inline: 828,
            max_msg_sz: 1 << 30,
            max_rd_atom: 16,
            atomics: true,
            memlock: usize::MAX,
        }
    }
}

impl Spec {
    pub(crate) fn is_ethernet(&self) -> bool {
        self.gids.iter().flatten().all(|&(kind, _)| kind != IBV_GID_TYPE_IB)
    }
}

/// What a device has been asked to do on its reliable queue pairs, and what it holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Calls of `ibv_post_send`.
    pub doorbells: usize,
    /// Work requests.
    pub requests: usize,
    /// Those that were signalled.
    pub signalled: usize,
    /// Those that were inline.
    pub inline: usize,
    /// Calls of `ibv_reg_mr` that succeeded.
    pub registrations: usize,
    /// Bytes that are registered now.
    pub locked: usize,
    /// Queue pairs that exist now.
    pub queue_pairs: usize,
    /// Times that the device is open now.
    pub contexts: usize,
}

#[derive(Default)]
pub(crate) struct Controls {
    pub counts: Counts,
    pub is_cut: bool,
    pub datagrams_to_lose: usize,
}

/// A device.
#[repr(C)]
pub struct Device {
    raw: ibv_device,
    pub(crate) spec: Spec,
    pub(crate) lid: u16,
    pub(crate) controls: Mutex<Controls>,
}

// SAFETY: the pointers in `raw` are null.
unsafe impl Sync for Device {}

thread_local! {
    static PLUGGED: RefCell<Option<Vec<&'static Device>>> = const { RefCell::new(None) };
}

/// Leaves the calling thread with no device.
pub fn unplug_all() {
    PLUGGED.set(Some(Vec::new()));
}

pub(crate) fn listed() -> Vec<&'static Device> {
    static DEFAULT: OnceLock<&Device> = OnceLock::new();
    let default = || vec![*DEFAULT.get_or_init(|| Device::new(Spec::default()))];
    PLUGGED.with_borrow(Clone::clone).unwrap_or_else(default)
}

impl Device {
    fn new(spec: Spec) -> &'static Self {
        static NEXT_LID: AtomicU16 = AtomicU16::new(1);
        let copy = |to: &mut [c_char], text: &str| {
            to.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        };
        let mut raw = ibv_device::default();
        copy(&mut raw.name, spec.name);
        copy(&mut raw.ibdev_path, &spec.path);
        let (lid, controls) = (NEXT_LID.fetch_add(1, Relaxed), Mutex::default());
        Box::leak(Box::new(Self { raw, spec, lid, controls }))
    }

    /// Adds a device to those that the calling thread sees, which then lack the default one.
    pub fn plug(spec: Spec) -> &'static Self {
        let device = Self::new(spec);
        PLUGGED.with_borrow_mut(|plugged| plugged.get_or_insert_default().push(device));
        device
    }

    /// What has happened so far.
    pub fn counts(&self) -> Counts {
        self.controls.lock().counts
    }

    /// Cuts or mends the cable. Requests are retried as their queue pair's attributes say.
    pub fn cut(&self, is_cut: bool) {
        self.controls.lock().is_cut = is_cut;
        FABRIC.lock().run();
    }

    /// Loses the next `count` datagrams that the device sends.
    pub fn lose_datagrams(&self, count: usize) {
        self.controls.lock().datagrams_to_lose = count;
    }
}
