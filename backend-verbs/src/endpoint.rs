//! The state of a transport, and opening one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rma_core::transport::{Link, Notice, unreachable_after};
use rma_core::{Error, ErrorKind, Result};
use rma_lifeline::Lifelines;
use rustc_hash::FxHashMap;
use unirma_rdma_sys::{Functions, LIBRARY};

use crate::address::Address;
use crate::connection::Connections;
use crate::datagrams::Datagrams;
use crate::device::Device;
use crate::failure::Schedule;
use crate::ibv::Queues;
use crate::limits::{Limits, MAX_PACKET};
use crate::memory::{Registry, Slab, Staging};
use crate::options::VerbsOptions;
use crate::receives::{Receives, kind};

/// The transport over one port of an InfiniBand or RoCE device.
///
/// It belongs to the process that opened it: after `fork`, the child opens its own.
// Fields drop in order, and queues go before the memory that they use.
pub struct Verbs {
    pub(crate) connections: Connections,
    pub(crate) datagrams: Datagrams,
    pub(crate) queues: Arc<Queues>,
    pub(crate) receives: Receives,
    pub(crate) staging: Staging,
    pub(crate) registry: Registry,
    pub(crate) lifelines: Lifelines,
    pub(crate) device: Device,
    pub(crate) limits: Limits,
    pub(crate) address: Address,
    pub(crate) unreachable_after: Duration,
    pub(crate) by_address: FxHashMap<Address, Link>,
    pub(crate) by_queue_pair: FxHashMap<u32, Link>,
    pub(crate) last_session: u64,
    /// What is left of [`Limits::requests`]. Each connection may overdraw it by one.
    pub(crate) credit: i32,
    /// How many registrations last for one operation.
    pub(crate) pins: u32,
    /// Each notice, with the receive buffer that it uses.
    pub(crate) notices: VecDeque<(Notice, Option<u32>)>,
    /// The receive buffer of the last notice.
    pub(crate) lent: Option<u32>,
    /// The links whose doorbell the next poll rings.
    pub(crate) chained: Vec<Link>,
    /// The links that wait for room to send a datagram.
    pub(crate) greetings: VecDeque<Link>,
    pub(crate) failing: Vec<Link>,
    pub(crate) schedule: Schedule,
    pub(crate) polls: u64,
    /// A call has been refused, and nothing has ended since.
    pub(crate) has_refused: bool,
    /// A refused call may succeed now.
    pub(crate) retry_due: bool,
    pub(crate) sleepers: u32,
}

// SAFETY: the pointers name the transport's own buffers, and memory that is valid for any thread.
unsafe impl Send for Verbs {}

impl Verbs {
    /// Loads libibverbs, and opens the best port that `options` allow.
    pub fn open(options: &VerbsOptions) -> Result<Self> {
        let functions = unirma_rdma_sys::load().map_err(|reason| {
            Error::new(ErrorKind::Unavailable, format!("cannot load {LIBRARY} ({reason})")).remedy(
                "install the packages `libibverbs1` and `ibverbs-providers` \
                 (`libibverbs` on Red Hat), version 35 or later",
            )
        })?;
        // SAFETY: this is the library itself.
        unsafe { Self::open_with(functions, options) }
    }

    /// As [`Verbs::open`], on a stand-in for the library.
    ///
    /// # Safety
    /// The functions behave as the library's manual says.
    pub unsafe fn open_with(functions: &'static Functions, options: &VerbsOptions) -> Result<Self> {
        let unreachable_after = options.unreachable_after.map_or_else(unreachable_after, Ok)?;
        let device = Device::choose(functions, options)?;
        let (domain, mut limits) = (&device.domain, Limits::of(&device)?);
        let receives =
            Receives::new(Slab::new(domain, limits.receives, MAX_PACKET)?, kind::RECEIVE);
        let queues = Queues::new(domain.clone(), limits.completions, limits.receives)?;
        limits.find_inline(&queues)?;
        let datagrams = Datagrams::open(&device, &queues, limits.datagrams)?;
        let ip = options.listen.map_or_else(|| device.nearest_ip(), Ok)?;
        let lifelines = Lifelines::open((ip, 0).into(), unreachable_after)?;
        let address = Address {
            secret: random()?,
            beacon: bytemuck::pod_read_unaligned(&lifelines.beacon().to_bytes()),
            datagram_qp: datagrams.number().to_le_bytes(),
            ..Address::on(&device)
        };
        let mut verbs = Self {
            staging: Staging::new(domain.clone())?,
            registry: Registry::new(domain.clone(), limits.atomics),
            connections: Connections::default(),
            datagrams,
            queues,
            receives,
            lifelines,
            device,
            limits,
            address,
            unreachable_after,
            by_address: FxHashMap::default(),
            by_queue_pair: FxHashMap::default(),
            last_session: 0,
            credit: limits.requests,
            pins: 0,
            notices: VecDeque::new(),
            lent: None,
            chained: Vec::new(),
            greetings: VecDeque::new(),
            failing: Vec::new(),
            schedule: Schedule::new(),
            polls: 0,
            has_refused: false,
            retry_due: false,
            sleepers: 0,
        };
        verbs.repost().map(|()| verbs)
    }

    /// The options that name exactly the device, port and GID in use.
    pub fn choice(&self) -> VerbsOptions {
        VerbsOptions {
            device: Some(self.device.name.clone()),
            port: Some(self.device.port),
            gid: Some(self.device.gid.index),
            listen: None,
            unreachable_after: Some(self.unreachable_after),
        }
    }
}

impl std::fmt::Debug for Verbs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Verbs({})", self.choice())
    }
}

fn random() -> Result<[u8; 8]> {
    let failed = |e: getrandom::Error| std::io::Error::other(e.to_string());
    getrandom::u64().map(u64::to_le_bytes).map_err(|e| Error::system("get random bytes", failed(e)))
}
