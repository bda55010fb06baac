//! What a fabric provides to the engine: packets, and optionally native or shared-memory access.
//!
//! A transport holds no protocol logic. The engine decides what to send and how, checks keys and
//! bounds before they reach the fabric, and authenticates peers.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

pub use crate::atomic::{AtomicOp, AtomicSpec, Datatype};
pub use crate::error::{Error, Result};
pub use crate::kind::ErrorKind;
pub use crate::memory::block::Block;
pub use crate::memory::racy::copy as racy_copy;
pub use crate::raw::sleep::Sleep;
pub use crate::settings::unreachable_after;

/// The least that [`Capabilities::max_packet`] may be.
pub const MIN_PACKET: usize = 512;

/// The transport's number for a peer. Numbers are small, so that they can index a table, and one
/// is reused only after [`Transport::disconnect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Link(pub u32);

/// What a transport can do. It never changes.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// Labels this transport's part of an address. Only equal names can talk to each other.
    pub name: String,
    /// The longest packet, at least [`MIN_PACKET`].
    pub max_packet: usize,
    /// One-sided access by the fabric, if it has any.
    pub native: Option<Native>,
    /// Whether this is a test tool and not a real fabric.
    pub emulated: bool,
}

/// The limits of native access.
#[derive(Clone, Debug)]
pub struct Native {
    /// The longest read or write. The engine splits longer ones.
    pub max_transfer: usize,
    /// A write up to this long is done with its source when [`Transport::start`] returns.
    pub max_inject: usize,
    /// Keyed puts and gets shorter than this are faster as packets.
    pub min_transfer: usize,
    /// For each [`Datatype`] of up to 8 bytes, the set of native operations ([`AtomicOp::bit`]).
    pub atomics: [u32; Datatype::ALL.len()],
    /// Whether there is [`NativeOp::Signal`].
    pub signals: bool,
    /// Whether native access completes with no call at the target.
    pub passive_target: bool,
}

/// How peers name registered memory. `address` advances by one for each byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteMemory {
    /// A virtual address or an offset, as the fabric wishes.
    pub address: u64,
    /// The fabric's key.
    pub key: u64,
}

/// Memory that the fabric may access.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// What [`Transport::deregister`] needs.
    pub id: u64,
    /// What peers need.
    pub remote: RemoteMemory,
}

/// One native operation. Local memory is any valid memory: the transport registers or stages it
/// if the fabric needs that.
#[derive(Clone, Copy, Debug)]
pub enum NativeOp {
    /// Copies these local bytes to the peer. It is never empty.
    Write(NonNull<[u8]>),
    /// A `Write` that also gives the peer [`Notice::Signal`] with these 32 bits. It may need calls
    /// at the target to finish.
    Signal(NonNull<[u8]>, u32),
    /// Fills these local bytes from the peer. It is never empty.
    Read(NonNull<[u8]>),
    /// Applies an atomic to one aligned element. The value's bytes come first in the array.
    Atomic(AtomicSpec, [u8; 8]),
}

/// Something that a poll found.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// A packet has arrived.
    Packet {
        /// Its sender. An unknown sender gets a new link.
        link: Link,
        /// Aligned to 8 bytes, and valid and unchanged until the next `poll` or `arm`, or until
        /// its link is disconnected.
        bytes: NonNull<[u8]>,
    },
    /// A peer's [`NativeOp::Signal`] has made its bytes visible. This comes before any packet that
    /// the peer sends after its own `Finished`, and may be left out if the peer has no link.
    Signal {
        /// The peer.
        link: Link,
        /// As the peer gave it.
        data: u32,
    },
    /// A native write is done with its source. This notice is optional, and precedes `Finished`.
    SourceFree {
        /// As given to [`Transport::start`].
        context: u64,
    },
    /// A native operation has taken effect or failed, and is done with local memory. Each one
    /// that started finishes exactly once, even if its link goes down.
    Finished {
        /// As given to [`Transport::start`].
        context: u64,
        /// Why it failed.
        failure: Option<ErrorKind>,
        /// The element's bytes before an atomic.
        old: [u8; 8],
    },
    /// The link has ended. This comes once, after every packet that did arrive on it.
    Down {
        /// The link.
        link: Link,
        /// The kernel or the fabric says that the peer's transport no longer exists, so it will
        /// never touch our memory again. Otherwise the peer is only unreachable.
        gone: bool,
    },
}

/// For a [`Transport::send`] that is too large to inline: passes `fill` on as a trait object.
///
/// Call it from an `#[inline(always)]` method. The closure then goes to memory on that transport's
/// path alone, and not for every transport of an enum.
#[inline(always)]
pub fn out_of_line<R>(
    fill: impl FnOnce(&mut [u8]),
    send: impl FnOnce(&mut dyn FnMut(&mut [u8])) -> R,
) -> R {
    let mut fill = Some(fill);
    send(&mut |packet| fill.take().map_or((), |fill| fill(packet)))
}

exported_trait! { $ transport_methods;
/// A fabric, as the engine sees it.
///
/// Packets are reliable and in order on each link. Native operations are unordered, among
/// themselves and against packets. A transport can connect to its own address. Dropping it ends
/// all access by the fabric to local memory, and its peers then get [`Notice::Down`].
///
/// # Safety
/// An implementation keeps the promises on each method and [`Notice`], and touches only the memory
/// that it is given, for only as long as they say.
pub unsafe trait Transport {
    /// What this transport can do.
    fn capabilities(&self) -> Capabilities;

    /// This transport's part of the endpoint's address, at most 255 bytes.
    fn address(&self) -> Vec<u8>;

    /// Whether `address`, from a transport of the same name, is within reach. It does no I/O.
    fn reaches(&self, address: &[u8]) -> bool;

    /// The link to `address`, which is also the one that its packets arrive on, whichever side
    /// came first. It needs no help from the peer, and does not wait for it.
    ///
    /// It fails only for a bad address or a local reason. A peer that is gone still gets a link,
    /// and then [`Notice::Down`]. From now on the peer's death is noticed, even with no traffic.
    fn connect(&mut self, address: &[u8]) -> Result<Link>;

    /// Frees a link that has no native operation in flight. No notice names it afterwards, and
    /// whatever else its peer sends is discarded or arrives on a new link.
    fn disconnect(&mut self, link: Link);

    /// Sends a packet of `len` bytes (8 to `max_packet`), all of which `fill` writes. The buffer
    /// is aligned to 8 bytes. Returns false, without calling `fill`, if there is no room yet.
    /// A packet to a peer that is gone may be accepted and discarded.
    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool;

    /// Makes progress, and returns the next notice if there is one. It never blocks.
    fn poll(&mut self) -> Option<Notice>;

    /// Whether every packet sent to a live peer would arrive even if the transport were dropped.
    fn is_drained(&mut self) -> bool;

    /// Prepares to sleep: arms, and then looks again. Returns false if `poll` or a refused `send`
    /// or `start` may now succeed. Otherwise `sleep` will end when one may.
    ///
    /// `disarm` follows in either case. Other calls may come between the two.
    fn arm(&mut self, sleep: &mut Sleep) -> bool;

    /// Ends what `arm` began.
    fn disarm(&mut self);

    /// Zeroed memory on which this transport is fastest, or `None` if any memory will do.
    fn alloc(&mut self, len: usize) -> Result<Option<Block>> {
        let _ = len;
        Ok(None)
    }

    /// Opens `memory`, which is not empty, to native reads, and to writes and atomics if
    /// `writable`. The same bytes may be registered many times.
    ///
    /// # Safety
    /// The memory stays valid until it is deregistered or the transport is dropped.
    unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        let _ = (memory, writable);
        Err(Error::new(ErrorKind::Invalid, "this transport has no native access"))
    }

    /// Ends a registration. The fabric does not touch the memory through it again.
    fn deregister(&mut self, id: u64) {
        let _ = id;
    }

    /// Starts a native operation, which ends in [`Notice::Finished`] with `context`. Returns false
    /// if there is no room yet. After false or an error, no notice follows.
    ///
    /// # Safety
    /// Local memory stays valid until a notice frees it, and `remote` lies within a registration
    /// of the peer that allows the access.
    unsafe fn start(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        let _ = (link, op, remote, context);
        Err(Error::new(ErrorKind::Invalid, "this transport has no native access"))
    }

    /// As `start`, for a write of 1 to `max_inject` bytes, which a transport may have a shorter way
    /// for. It may return false for any reason, and the engine then calls `start`.
    ///
    /// # Safety
    /// As for `start`.
    unsafe fn start_short_write(
        &mut self,
        link: Link,
        source: NonNull<[u8]>,
        remote: RemoteMemory,
        context: u64,
    ) -> bool {
        // SAFETY: the caller's promise.
        matches!(unsafe { self.start(link, NativeOp::Write(source), remote, context) }, Ok(true))
    }

    /// Direct access to peers' memory, if they are all on this host.
    fn shared_memory(&mut self) -> Option<&mut dyn SharedMemory> {
        None
    }
}
}

/// The size of an endpoint's directory, where the engine publishes its regions.
pub const DIRECTORY_BYTES: usize = 4 << 20;

/// The size of a board: words that one engine shares with one peer.
pub const BOARD_BYTES: usize = 4096;

/// Names bytes of a process to its peers on the host. It advances by one for each byte.
pub type Place = u64;

/// A peer's shared state. The pointers are valid until the link is disconnected.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    /// The peer's directory.
    pub directory: NonNull<u8>,
    /// Our board for this peer: [`BOARD_BYTES`], aligned like a [`Block`], and zero at first.
    pub board: NonNull<u8>,
    /// Non-zero while the peer sleeps with [`Sleep::watches_memory`]. Load it after writing to the
    /// peer's memory, and call [`SharedMemory::wake`] if it is set.
    pub watching: NonNull<AtomicU32>,
    /// The peer's [`SharedMemory::barrier`] reaches this thread, so a compiler fence is enough to
    /// order a store before a load. Otherwise that takes a full fence.
    pub light_fence: bool,
    /// The peer is in this process, so every place of its can be mapped.
    pub same_process: bool,
    /// [`SharedMemory::copy`] is allowed.
    pub can_copy: bool,
}

/// The direction of a [`SharedMemory::copy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer into local memory.
    Pull,
    /// From local memory to the peer.
    Push,
}

/// What a transport between processes of one host adds to packets.
///
/// # Safety
/// Pointers are valid for as long as each method says. A link is reported down only as `gone`,
/// once `neighbour` has answered for it.
pub unsafe trait SharedMemory {
    /// This endpoint's directory: [`DIRECTORY_BYTES`], aligned like a [`Block`], zero at first,
    /// and valid until the transport is dropped. Pages that nobody touches cost nothing.
    fn directory(&self) -> NonNull<u8>;

    /// The shared state of a peer, or `None` if it is gone. Once this has returned, the peer's
    /// `any_board` sees our board, with no need for a packet or a poll.
    fn neighbour(&mut self, link: Link) -> Option<Neighbour>;

    /// The board that the peer keeps for us, valid until the link is disconnected. A peer that
    /// has sent a packet has one.
    fn board_of(&mut self, link: Link) -> Option<NonNull<u8>>;

    /// Whether `test` holds for any board that a peer keeps for us, leaving out peers known to be
    /// gone. It errs towards true if it cannot look at one.
    fn any_board(&mut self, test: &mut dyn FnMut(NonNull<u8>) -> bool) -> bool;

    /// A full fence on this thread, and on every thread for which we are a `light_fence` peer.
    fn barrier(&mut self);

    /// Ends the peer's sleep, and clears its `watching` word.
    fn wake(&mut self, link: Link);

    /// Nanoseconds since some fixed time, by which the engine compares ways to copy.
    fn now(&self) -> u64;

    /// The place of local memory, and whether other processes can map all of it.
    fn locate(&self, memory: NonNull<[u8]>) -> (Place, bool);

    /// The peer's `len` bytes at `place`, if they can be mapped. The mapping lasts until the link
    /// is disconnected, though the peer decides for how long the bytes may be used.
    fn map(&mut self, link: Link, place: Place, len: usize) -> Option<NonNull<u8>>;

    /// Has the kernel copy between `local` and the peer's memory at a `place` that `locate` called
    /// unmappable. It fails with [`ErrorKind::PeerGone`] if the peer has died, and with another
    /// kind if the kernel refuses, in which case the engine sends packets instead.
    ///
    /// # Safety
    /// `local` is valid, and the peer has lent the bytes at `place` for this access.
    unsafe fn copy(
        &mut self,
        link: Link,
        direction: Direction,
        local: NonNull<[u8]>,
        place: Place,
    ) -> Result<(), ErrorKind>;
}
