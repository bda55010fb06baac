//! Every copy that may race with a peer or a NIC.
//!
//! The compiler cannot see through these, so a race gives unspecified bytes and nothing worse.
//! Where both sides are aligned to 8 bytes, whole words move at once and do not tear.

use std::hint::black_box;

/// Up to here a loop of words beats a call.
const SHORT: usize = 32;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
unsafe fn copy_one<T: Copy>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for both sides, and the wrapper needs no alignment.
    unsafe { to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile()) }
}

/// Copies `len` bytes. Overlapping ranges give unspecified bytes.
///
/// # Safety
/// `from` is valid for reads and `to` for writes of `len` bytes.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe { if len == 8 { copy_one::<u64>(to, from) } else { copy_any(to, from, len) } }
}

unsafe fn copy_any(to: *mut u8, from: *const u8, len: usize) {
    let words = len & !7;
    // SAFETY: every access lies within the first `len` bytes.
    unsafe {
        if words > SHORT {
            std::ptr::copy(black_box(from), black_box(to), words);
            black_box(to);
        } else {
            (0..words).step_by(8).for_each(|at| copy_one::<u64>(to.add(at), from.add(at)));
        }
        // The tail goes apart, because an overlapping store would split the last word.
        if len & 4 != 0 {
            copy_one::<u32>(to.add(words), from.add(words));
        }
        if len & 2 != 0 {
            copy_one::<u16>(to.add(len & !3), from.add(len & !3));
        }
        if len & 1 != 0 {
            copy_one::<u8>(to.add(len - 1), from.add(len - 1));
        }
    }
}

/// Copies `count` blocks of `block` bytes, each side stepping by its own stride.
///
/// # Safety
/// As for [`copy`], for every block.
#[inline]
pub unsafe fn copy_blocks(
    (to, to_stride): (*mut u8, usize),
    (from, from_stride): (*const u8, usize),
    block: usize,
    count: usize,
) {
    let blocks =
        (0..count).map(|i| (to.wrapping_add(i * to_stride), from.wrapping_add(i * from_stride)));
    // SAFETY: as the caller vouches.
    unsafe {
        match block {
            4 => blocks.for_each(|(to, from)| copy_one::<u32>(to, from)),
            8 => blocks.for_each(|(to, from)| copy_one::<u64>(to, from)),
            _ => blocks.for_each(|(to, from)| copy_any(to, from, block)),
        }
    }
}
