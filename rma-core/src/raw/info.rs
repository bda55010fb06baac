//! What a backend says about itself.

/// A backend's limits, and what it does natively. Results never depend on these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// The backend's name, such as `loopback`.
    pub name: String,
    /// Whether it is a test tool and not a real fabric.
    pub emulated: bool,
    /// The longest matched message.
    pub max_message: usize,
    /// The most objects of each kind: peers, regions, attached keys, entries, queues, counters
    /// and triggers.
    pub max_objects: usize,
    /// The lengths at which the backend changes protocol, in rising order.
    pub boundaries: Vec<usize>,
    /// Who carries out keyed puts and gets.
    pub keyed: Agent,
    /// Who can carry out keyed atomics.
    pub atomics: Agent,
    /// Who matches messages and fires triggers.
    pub matching: Agent,
    /// Whether keyed access to memory from `alloc`, attaching and flags included, completes with
    /// no call at the target.
    pub passive_target: bool,
}

/// Who does a piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// The fabric.
    Native,
    /// The initiator's CPU, in mapped memory.
    SharedMemory,
    /// The software engine, with packets.
    Engine,
}

impl std::fmt::Display for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::SharedMemory => "shared memory",
            Self::Engine => "emulated",
        })
    }
}

/// What keeps an endpoint from closing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remaining {
    /// Peers that have not completed this endpoint's operations.
    pub unflushed_peers: usize,
    /// Peers' transfers that are under way.
    pub transfers: usize,
    /// Regions whose leases are not back.
    pub regions: usize,
    /// Whether the last packets have yet to leave.
    pub unsent: bool,
}

impl Remaining {
    /// Whether nothing remains.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a peer may still touch this endpoint's memory.
    pub fn holds_memory(&self) -> bool {
        !Self { unsent: false, ..*self }.is_empty()
    }
}
