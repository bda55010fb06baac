//! The words that engines on one host share, and the protocols on them.
//!
//! **Revocation.** An owner publishes each region in its directory. A holder marks its board,
//! checks that the region is live, copies, and clears the mark. The owner kills the record, issues a
//! barrier, and waits until no board marks the region. So either the holder sees the record dead,
//! or the owner sees the mark.
//!
//! **Claims.** The target of a long copy opens a cell of its board for the second half, and
//! whichever side swaps the cell first copies that half.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};

use super::wire::Terms;
use crate::transport::{BOARD_BYTES, DIRECTORY_BYTES, Neighbour};

/// The number of copies that can be shared with one peer at a time.
pub const CELLS: usize = 128;
/// The number of one peer's regions that can be mapped for the program at a time.
pub const HOLDS: usize = BOARD_BYTES / 8 - 32 - CELLS;

#[repr(C)]
struct BoardWords {
    /// One more than the slot of the region that is being accessed, on a line of its own.
    mark: [AtomicU64; 32],
    cells: [AtomicU64; CELLS],
    /// Marks that last.
    holds: [AtomicU64; HOLDS],
}

#[repr(C, align(64))]
struct Record {
    /// The generation, or zero.
    live: AtomicU64,
    terms: [AtomicU64; 4],
}

/// Regions in later slots are leased by packets instead.
const RECORDS: usize = DIRECTORY_BYTES / size_of::<Record>();

/// Memory that a transport shares. The engine drops each one before it disconnects the link.
struct Shared<T>(NonNull<T>);

// SAFETY: only atomics are shared this way.
unsafe impl<T> Send for Shared<T> {}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `SharedMemory` keeps it valid and aligned while the link lasts, and any bytes
        // are valid atomics.
        unsafe { self.0.as_ref() }
    }
}

#[derive(Clone, Copy)]
pub struct Board(Shared<BoardWords>);

impl Board {
    /// `board` comes from `SharedMemory`.
    pub fn new(board: NonNull<u8>) -> Self {
        Self(Shared(board.cast()))
    }

    pub fn marks(self, region: u32) -> bool {
        self.0.mark[..1]
            .iter()
            .chain(&self.0.holds)
            .any(|word| word.load(Acquire) == u64::from(region) + 1)
    }

    /// `claim` is not zero, and is never used twice.
    pub fn open(self, cell: u8, claim: u64) {
        self.0.cells[usize::from(cell)].store(claim, Release);
    }

    pub fn claim(self, cell: u8, claim: u64) -> bool {
        let cell = self.0.cells.get(usize::from(cell));
        cell.is_some_and(|cell| cell.compare_exchange(claim, 0, AcqRel, Relaxed).is_ok())
    }
}

#[derive(Clone, Copy)]
pub struct Directory(Shared<[Record; RECORDS]>);

impl Directory {
    /// `directory` comes from `SharedMemory`.
    pub fn new(directory: NonNull<u8>) -> Self {
        Self(Shared(directory.cast()))
    }

    pub fn lists(region: u32) -> bool {
        (region as usize) < RECORDS
    }

    pub fn publish(self, region: u32, generation: u64, terms: Terms) {
        let record = &self.0[region as usize];
        fence(Release);
        for (word, value) in record.terms.iter().zip(bytemuck::must_cast::<_, [u64; 4]>(terms)) {
            word.store(value, Relaxed);
        }
        record.live.store(generation, Release);
    }

    pub fn kill(self, region: u32) {
        self.0[region as usize].live.store(0, SeqCst);
    }
}

/// A peer on this host.
#[derive(Clone, Copy)]
pub struct Near {
    directory: Directory,
    pub board: Board,
    watching: Shared<AtomicU32>,
    light_fence: bool,
    pub same_process: bool,
    pub can_copy: bool,
}

impl Near {
    pub fn new(neighbour: Neighbour) -> Self {
        let Neighbour { directory, board, watching, light_fence, same_process, can_copy } =
            neighbour;
        let (directory, board) = (Directory::new(directory), Board::new(board));
        Self { directory, board, watching: Shared(watching), light_fence, same_process, can_copy }
    }

    /// The terms of a region that the directory lists, if it is live.
    pub fn look_up(&self, region: u32, generation: u64) -> Option<(Terms, Gate)> {
        let record = &self.directory.0[region as usize];
        let gate = Gate {
            live: Shared(NonNull::from(&record.live)),
            generation,
            token: u64::from(region) + 1,
            board: self.board,
            watching: self.watching,
            light_fence: self.light_fence,
        };
        let was_live = generation != 0 && gate.is_live();
        let terms = bytemuck::must_cast(record.terms.each_ref().map(|word| word.load(Relaxed)));
        fence(Acquire);
        (was_live && gate.is_live()).then_some((terms, gate))
    }
}

/// The way into one region of a peer on this host.
#[derive(Clone, Copy)]
pub struct Gate {
    live: Shared<AtomicU64>,
    generation: u64,
    token: u64,
    board: Board,
    watching: Shared<AtomicU32>,
    light_fence: bool,
}

impl Gate {
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.live.load(Acquire) == self.generation
    }

    #[inline(always)]
    fn store_then_load(&self) {
        if self.light_fence { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }

    /// Runs `access` unless the region is revoked. The owner cannot reclaim it meanwhile.
    #[inline(always)]
    pub fn enter<R>(&self, access: impl FnOnce() -> R) -> Option<R> {
        let mark = &self.board.0.mark[0];
        mark.store(self.token, Relaxed);
        self.store_then_load();
        let result = if self.is_live() { Some(access()) } else { None };
        mark.store(0, Release);
        result
    }

    /// Whether the owner sleeps on its memory, and so may have missed the last write.
    #[inline(always)]
    pub fn needs_wake(&self) -> bool {
        self.store_then_load();
        self.watching.load(Relaxed) != 0
    }

    /// Marks the region until `release`. Check `is_live` afterwards.
    pub fn hold(&self) -> Option<usize> {
        let hold = self.board.0.holds.iter().position(|word| word.load(Relaxed) == 0)?;
        self.board.0.holds[hold].store(self.token, Relaxed);
        self.store_then_load();
        Some(hold)
    }

    pub fn release(&self, hold: usize) {
        self.board.0.holds[hold].store(0, Release);
    }
}
