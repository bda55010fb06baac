//! An endpoint's state, and how it opens and closes.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rma_core::transport::{Capabilities, Error, ErrorKind, MIN_PACKET, Notice, Result};
use rma_lifeline::Lifelines;
use slab::Slab;

use crate::address::{Address, shm_tag};
use crate::libfabric::{self, Fabric, Region, Terms};
use crate::options::OfiOptions;
use crate::peers::Peers;
use crate::pool::{Pool, Size, Slot};
use crate::wire;

/// The most sends and native operations that the provider has at once.
pub const MAX_POSTED: usize = 2048;
const RECEIVES: usize = 48;
/// The most that rxm and tcp send without a rendezvous.
const MESSAGE_BYTES: usize = 16 << 10;

/// What the provider has a slot for.
pub enum Work {
    Receive,
    Message {
        peer: usize,
    },
    Native(NativeWork),
    /// Its peer has ended, and nobody waits for it.
    Abandoned,
}

pub struct NativeWork {
    /// `None` once the link is down.
    pub peer: Option<usize>,
    pub context: u64,
    /// The provider has the caller's memory, and not a copy in the slot.
    pub borrows: bool,
    /// The length of an atomic's old value, at the start of the slot.
    pub fetches: usize,
    pub region: Option<Region>,
    /// Stands in for a source that could not be registered.
    pub _copy: Option<Vec<u8>>,
}

/// The message whose packets are being handed out.
pub struct Current {
    pub peer: usize,
    pub records: NonNull<[u8]>,
    /// The receive that holds them. Otherwise `Ofi::late` does.
    pub slot: Option<Slot>,
}

/// A libfabric endpoint, as a [`Transport`](rma_core::transport::Transport).
pub struct Ofi {
    pub(crate) capabilities: Capabilities,
    pub(crate) address: Address,
    pub(crate) peers: Peers,
    pub(crate) notices: VecDeque<Notice>,
    pub(crate) current: Option<Current>,
    pub(crate) late: Vec<u64>,
    /// Receives that the provider has had no room for.
    pub(crate) unposted: Vec<Slot>,
    /// Peers that have something to send.
    pub(crate) outgoing: Vec<usize>,
    /// Peers whose health is about to change.
    pub(crate) unsettled: Vec<usize>,
    /// Counts the times that the provider has been asked for completions.
    pub(crate) round: u64,
    pub(crate) posted: usize,
    /// When the lifelines are next checked, on the coarse clock.
    pub(crate) next_check: Duration,
    pub(crate) rest: Rest,
    pub(crate) exposed: Slab<Region>,
    // In this order, regions close before their domain, and peers hear of the end last.
    pub(crate) pool: Pool<Work>,
    pub(crate) fabric: Fabric,
    pub(crate) lifelines: Lifelines,
}

/// What decides whether, and for how long, the endpoint may sleep.
pub struct Rest {
    /// The caller was told "not yet", and whether that may have changed since.
    pub refused: bool,
    pub may_retry: bool,
    /// The provider said "not yet", and no event need follow.
    pub stalled: bool,
    /// Something has been posted or completed since `idle_since`.
    pub was_active: bool,
    pub idle_since: Instant,
}

impl Rest {
    #[inline]
    pub fn made_room(&mut self) {
        self.may_retry |= self.refused;
        self.was_active = true;
    }
}

// SAFETY: the endpoint owns its domain, which `FI_THREAD_DOMAIN` lets any one thread use at a time,
// and all that its pointers and its one `Rc` refer to.
unsafe impl Send for Ofi {}

impl Ofi {
    /// Opens an endpoint, loading libfabric if this is the first.
    pub fn open(options: &OfiOptions) -> Result<Self> {
        let unreachable_after = rma_core::transport::unreachable_after()?;
        let lifeline_port = match options.listen.map_or(0, |at| at.port()) {
            0 => 0,
            port => port.checked_add(1).ok_or_else(|| {
                Error::new(ErrorKind::Invalid, "an endpoint also takes the port after its own")
                    .remedy("choose a port up to 65534")
            })?,
        };
        let id = libfabric::random()?;
        let fabric = libfabric::keeping_signals(|| {
            Fabric::open(libfabric::choose(options, shm_tag(id))?, 2 * MAX_POSTED)
        })?;
        let lifeline_ip = match (options.listen, fabric.terms.source) {
            (None, _) => Ipv4Addr::LOCALHOST.into(),
            _ if fabric.terms.is_shm() => Ipv4Addr::LOCALHOST.into(),
            (Some(at), _) if !at.ip().is_unspecified() => at.ip(),
            (Some(_), Some(source)) => source.ip(),
            (Some(_), None) => rma_lifeline::network_address()?,
        };
        let lifelines =
            Lifelines::open(SocketAddr::new(lifeline_ip, lifeline_port), unreachable_after)?;
        let address =
            Address { id, beacon: lifelines.beacon(), name: fabric.name(Address::MAX_NAME)? };
        let message = message_bytes(&fabric.terms)?;
        let mut new = Self {
            capabilities: Capabilities {
                name: format!("ofi:{}", fabric.terms.provider),
                max_packet: message - wire::OVERHEAD,
                native: crate::native::limits(&fabric, message - wire::OVERHEAD),
                emulated: false,
            },
            address,
            peers: Peers::default(),
            notices: VecDeque::new(),
            current: None,
            late: Vec::new(),
            unposted: Vec::new(),
            outgoing: Vec::new(),
            unsettled: Vec::new(),
            round: 1,
            posted: 0,
            next_check: Duration::ZERO,
            rest: Rest {
                refused: false,
                may_retry: false,
                stalled: false,
                was_active: false,
                idle_since: Instant::now(),
            },
            exposed: Slab::new(),
            pool: Pool::new(message),
            fabric,
            lifelines,
        };
        new.widen_sockets(&new.address.name);
        for _ in 0..RECEIVES.min(new.fabric.terms.receive_depth) {
            let slot = new.pool.take(Size::Message, &mut new.fabric)?;
            new.post_receive(slot);
        }
        Ok(new)
    }

    /// Keeps the sockets provider from stalling on connections to or from the endpoint `name`.
    #[cold]
    pub(crate) fn widen_sockets(&self, name: &[u8]) {
        if self.fabric.terms.core() == "sockets" {
            libfabric::socket_address(name).into_iter().for_each(crate::sockets::widen);
        }
    }
}

fn message_bytes(terms: &Terms) -> Result<usize> {
    // shm returns longer messages in order, so one stopped peer would hold up all the others.
    let limit = if terms.is_shm() { terms.max_inject } else { terms.max_message };
    let bytes = limit.min(MESSAGE_BYTES) & !7;
    if bytes < MIN_PACKET + wire::OVERHEAD {
        let cause = format!("the messages of {} hold only {limit} bytes", terms.provider);
        return Err(Error::new(ErrorKind::Unavailable, cause).remedy("use another provider"));
    }
    Ok(bytes)
}

impl Drop for Ofi {
    fn drop(&mut self) {
        if !self.fabric.binds_regions() {
            self.fabric.close_endpoint();
        }
        self.exposed.clear();
        for work in self.pool.all_work() {
            if let Work::Native(native) = work {
                native.region = None;
            }
        }
        self.pool.deregister();
        self.fabric.close_endpoint();
        if self.fabric.terms.is_shm() {
            libfabric::shm::unlink(shm_tag(self.address.id));
        }
    }
}
