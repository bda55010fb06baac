//! Native access: registrations, and operations that land on them in pieces.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::dice::Dice;
use super::port::Port;
use crate::memory::racy;
use crate::transport::{
    AtomicOp, AtomicSpec, Datatype, ErrorKind, Link, Native, NativeOp, Registration, RemoteMemory,
};

const MAX_TRANSFER: usize = 16 << 10;
const MAX_INJECT: usize = 64;
const MAX_PIECES: usize = 4;
const WORD: usize = 8;

/// Native atomics exclude each other in the whole process, but not the CPU's.
static ATOMIC_UNIT: Mutex<()> = Mutex::new(());

pub(super) fn limits() -> Native {
    Native {
        max_transfer: MAX_TRANSFER,
        max_inject: MAX_INJECT,
        min_transfer: 0,
        atomics: Datatype::ALL.map(native_atomics),
        signals: true,
        passive_target: false,
    }
}

fn native_atomics(datatype: Datatype) -> u32 {
    use AtomicOp::*;
    match datatype {
        Datatype::U64 | Datatype::I64 | Datatype::U32 => {
            [Sum, Swap, SwapIfEqual, And, Or, Xor].map(AtomicOp::bit).iter().sum()
        }
        _ => 0,
    }
}

/// Whether `op` is within [`limits`].
pub(super) fn supports(op: NativeOp) -> bool {
    match op {
        NativeOp::Write(local) | NativeOp::Signal(local, _) | NativeOp::Read(local) => {
            (1..=MAX_TRANSFER).contains(&local.len())
        }
        NativeOp::Atomic(spec, _) => native_atomics(spec.datatype) & spec.op.bit() != 0,
    }
}

/// How an operation ended.
pub(super) struct Finish {
    pub link: Link,
    pub context: u64,
    pub outcome: Result<[u8; 8], ErrorKind>,
}

/// A native operation on its way.
pub(super) struct Transfer {
    pub initiator: Arc<Port>,
    pub link: Link,
    pub context: u64,
    pub op: NativeOp,
    remote: RemoteMemory,
    /// A write's bytes, once it is done with its source.
    staged: Option<Vec<u8>>,
    /// What has yet to land. It is empty until the target first looks.
    pieces: Vec<Range<usize>>,
}

// SAFETY: `Transport::start` has local memory stay valid, for any thread, until the notice.
unsafe impl Send for Transfer {}

impl Transfer {
    /// # Safety
    /// The local memory of `op` stays valid until the transfer is staged or dropped.
    pub unsafe fn new(
        initiator: Arc<Port>,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Self {
        let mut transfer =
            Self { initiator, link, context, op, remote, staged: None, pieces: Vec::new() };
        if transfer.len() <= MAX_INJECT {
            transfer.stage();
        }
        transfer
    }

    fn len(&self) -> usize {
        match self.op {
            NativeOp::Write(local) | NativeOp::Signal(local, _) | NativeOp::Read(local) => {
                local.len()
            }
            NativeOp::Atomic(spec, _) => spec.datatype.size(),
        }
    }

    /// Reads a write's source now, if that is still to do. Returns whether this is a write.
    pub fn stage(&mut self) -> bool {
        let (NativeOp::Write(source) | NativeOp::Signal(source, _)) = self.op else { return false };
        self.staged.get_or_insert_with(|| {
            let mut bytes = vec![0; source.len()];
            // SAFETY: the source is valid until it is staged.
            unsafe { racy::copy(bytes.as_mut_ptr(), source.as_ptr().cast(), bytes.len()) };
            bytes
        });
        true
    }

    pub fn finish(&self, outcome: Result<[u8; 8], ErrorKind>) -> Finish {
        Finish { link: self.link, context: self.context, outcome }
    }

    /// Lands one more piece. Returns the outcome if that was the last.
    pub fn advance(&mut self, nic: &Nic, dice: &mut Dice) -> Option<Result<[u8; 8], ErrorKind>> {
        let writes = !matches!(self.op, NativeOp::Read(_));
        let Some(target) = nic.resolve(self.remote, self.len(), writes) else {
            return Some(Err(ErrorKind::Fabric));
        };
        let (from, to) = match (self.op, &self.staged) {
            (NativeOp::Write(_) | NativeOp::Signal(..), Some(staged)) => (staged.as_ptr(), target),
            (NativeOp::Write(source) | NativeOp::Signal(source, _), None) => {
                (source.as_ptr().cast_const().cast(), target)
            }
            (NativeOp::Read(local), _) => (target.cast_const(), local.as_ptr().cast()),
            (NativeOp::Atomic(..), _) if !target.addr().is_multiple_of(self.len()) => {
                return Some(Err(ErrorKind::Fabric));
            }
            (NativeOp::Atomic(spec, value), _) => {
                // SAFETY: `resolve` found the element in a live, writable registration.
                return Some(Ok(unsafe { apply(spec, value, target) }));
            }
        };
        if self.pieces.is_empty() {
            self.pieces = cut(target.addr(), self.len(), &mut dice.rng);
        }
        if let Some(piece) = self.pieces.pop() {
            // SAFETY: the piece lies within the registration and within valid local memory.
            unsafe { racy::copy(to.add(piece.start), from.add(piece.start), piece.len()) };
        }
        self.pieces.is_empty().then_some(Ok([0; 8]))
    }
}

/// Splits `0..len` into shuffled pieces, leaving the aligned words of memory at `address` whole.
fn cut(address: usize, len: usize, rng: &mut Rng) -> Vec<Range<usize>> {
    let mut cuts = vec![0, len];
    for _ in 0..rng.usize(..MAX_PIECES) {
        let at = rng.usize(..len);
        cuts.push(at.saturating_sub((address + at) % WORD));
    }
    cuts.sort_unstable();
    cuts.dedup();
    let mut pieces: Vec<_> = cuts.windows(2).map(|ends| ends[0]..ends[1]).collect();
    rng.shuffle(&mut pieces);
    pieces
}

/// Reads, modifies and writes an element in separate steps, and returns its old bytes.
///
/// # Safety
/// `target` is valid for one element.
unsafe fn apply(spec: AtomicSpec, value: [u8; 8], target: *mut u8) -> [u8; 8] {
    let size = spec.datatype.size();
    // An element's bytes come first in the array, so big-endian ones fill the high end.
    let shift = if cfg!(target_endian = "big") { 64 - 8 * size } else { 0 };
    let number = |bytes: &[u8]| {
        let mut word = [0; 8];
        word[..size].copy_from_slice(&bytes[..size]);
        u64::from_ne_bytes(word) >> shift
    };
    let _unit = ATOMIC_UNIT.lock();
    let mut old_bytes = [0; 8];
    // SAFETY: the caller's promise, and native elements have at most 8 bytes.
    unsafe { racy::copy(old_bytes.as_mut_ptr(), target, size) };
    let (old, value) = (number(&old_bytes), number(&value));
    let new = match spec.op {
        AtomicOp::Sum => old.wrapping_add(value),
        AtomicOp::And => old & value,
        AtomicOp::Or => old | value,
        AtomicOp::Xor => old ^ value,
        AtomicOp::SwapIfEqual if old != number(&spec.operand) => return old_bytes,
        _ => value,
    };
    // SAFETY: as above.
    unsafe { racy::copy(target, (new << shift).to_ne_bytes().as_ptr(), size) };
    old_bytes
}

struct Region {
    memory: NonNull<[u8]>,
    address: u64,
    writable: bool,
}

// SAFETY: `Transport::register` has the memory stay valid for any thread.
unsafe impl Send for Region {}

/// One sim's registrations.
pub(super) struct Nic {
    regions: FxHashMap<u64, Region>,
    /// Apart from the seed, so that sims with the same seed do not accept each other's keys.
    names: Rng,
}

impl Nic {
    pub fn new(id: u64) -> Self {
        Self { regions: FxHashMap::default(), names: Rng::with_seed(id) }
    }

    /// # Safety
    /// The memory stays valid until it is deregistered or this is dropped.
    pub unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Registration {
        let key = self.names.u64(..);
        // Like any fabric's, the address is aligned as the memory is.
        let address = (self.names.u64(..1 << 50) << 12) | (memory.addr().get() as u64 & 0xfff);
        self.regions.insert(key, Region { memory, address, writable });
        Registration { id: !key, remote: RemoteMemory { address, key } }
    }

    pub fn deregister(&mut self, id: u64) {
        self.regions.remove(&!id);
    }

    fn resolve(&self, remote: RemoteMemory, len: usize, writes: bool) -> Option<*mut u8> {
        let region = self.regions.get(&remote.key)?;
        let offset = usize::try_from(remote.address.checked_sub(region.address)?).ok()?;
        let allowed =
            offset.checked_add(len)? <= region.memory.len() && (region.writable || !writes);
        allowed.then(|| region.memory.as_ptr().cast::<u8>().wrapping_add(offset))
    }
}
