//! The software engine: the five traits over any [`Transport`].
//!
//! It does no I/O and reads no clock, so it behaves the same on a simulated fabric.
//!
//! | Side | Modules |
//! |---|---|
//! | links | `peers`, `outbox`, `progress`, `close` |
//! | initiator | `post`, `direct`, `short_writes`, `outgoing`, `attachments`, `flush` |
//! | target | `plain`, `serve`, `landing`, `shared_copy`, `regions`, `tables`, `entries`, `unexpected` |
//! | both | `native`, `signals`, `triggers`, `reports` |

mod attachments;
mod backend;
mod boards;
mod chains;
mod close;
mod direct;
mod entries;
mod entry;
mod flush;
mod landing;
mod native;
mod outbox;
mod outgoing;
mod peers;
mod plain;
mod post;
mod progress;
mod regions;
mod reports;
mod serve;
mod shared_copy;
mod short_writes;
mod signals;
mod slab;
mod tables;
mod triggers;
mod unexpected;
mod wire;

use rustc_hash::FxHashMap;

use self::slab::Slab;
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::{Address, Id, Notify};
use crate::transport::{Capabilities, MIN_PACKET, Transport};

/// Matching, counters, triggers, credits, long-message protocols, leases and emulated atomics, over
/// one or more transports.
pub struct Engine<T: Transport> {
    // The transports go first, so that the fabric has stopped before any memory is freed.
    rails: Box<[Rail<T>]>,
    address: Address,
    peers: Slab<peers::PeerState>,
    peers_by_id: FxHashMap<u64, u32>,
    peer_events: Notify,
    /// Peers with packets to send or requests to serve.
    chores: Vec<u32>,
    /// Peers that a flush has to look at.
    unsettled: Vec<u32>,
    reports: reports::Reports,
    operations: Slab<outgoing::Outgoing>,
    attachments: Slab<attachments::AttachmentState>,
    regions: regions::Regions,
    tables: tables::Tables,
    unexpected: unexpected::Unexpected,
    landings: Slab<landing::Landing>,
    /// Landings whose second half nobody may have claimed yet.
    offered: Vec<Id>,
    native: native::Jobs,
    triggers: triggers::Triggers,
    spare_bytes: Vec<Vec<u8>>,
    /// Counts down to the next piece of work that only has to happen now and then.
    ticks: u32,
    /// The last round had no notice.
    was_idle: bool,
    phase: close::Phase,
}

/// A transport, and what the engine keeps for it.
struct Rail<T> {
    transport: T,
    capabilities: Capabilities,
    /// The most data that one packet carries.
    eager_limit: usize,
    directory: Option<boards::Directory>,
    /// The peer of each link.
    peers: Vec<Option<u32>>,
}

impl<T: Transport> Engine<T> {
    /// An engine over `transports`. Each peer uses the first one that reaches it.
    pub fn new(transports: Vec<T>) -> Result<Self> {
        let rails: Box<[Rail<T>]> = transports.into_iter().map(Rail::new).collect::<Result<_>>()?;
        let parts =
            rails.iter().map(|rail| (rail.capabilities.name.as_str(), rail.transport.address()));
        let address = Address::generate(parts)?;
        let mut engine = Self {
            rails,
            address: address.clone(),
            peers: Slab::new("peer"),
            peers_by_id: FxHashMap::default(),
            peer_events: Notify::NONE,
            chores: Vec::new(),
            unsettled: Vec::new(),
            reports: reports::Reports::new(),
            operations: Slab::new("operation"),
            attachments: Slab::new("attached key"),
            regions: regions::Regions::new(),
            tables: tables::Tables::new(),
            unexpected: unexpected::Unexpected::new(),
            landings: Slab::new("transfer"),
            offered: Vec::new(),
            native: native::Jobs::new(),
            triggers: triggers::Triggers::new(),
            spare_bytes: Vec::new(),
            ticks: 0,
            was_idle: false,
            phase: close::Phase::Open,
        };
        engine.add_peer(&address)?;
        Ok(engine)
    }
}

impl<T: Transport> Rail<T> {
    fn new(mut transport: T) -> Result<Self> {
        let capabilities = transport.capabilities();
        if capabilities.max_packet < MIN_PACKET {
            let cause =
                format!("the packets of {} are shorter than {MIN_PACKET} bytes", capabilities.name);
            return Err(Error::new(ErrorKind::Invalid, cause));
        }
        // A multiple of the largest element, so that no packet splits one.
        let eager_limit = (capabilities.max_packet - wire::MAX_HEADER) & !15;
        let directory =
            transport.shared_memory().map(|shared| boards::Directory::new(shared.directory()));
        Ok(Self { transport, capabilities, eager_limit, directory, peers: Vec::new() })
    }
}
