//! Every copy that may race with a peer or a NIC.
//!
//! The compiler cannot see through these, so a race gives unspecified bytes and nothing worse.
//! Where both sides are aligned to 8 bytes, whole words move at once and do not tear.

/// Up to here a loop of words beats a call.
const SHORT: usize = 64;
/// A longer copy would only flush the caches, so it goes round them.
const CACHED_MAX: usize = 12 << 20;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
unsafe fn copy_one<T: Copy>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for both sides, and the wrapper needs no alignment.
    unsafe { to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile()) }
}

/// A volatile copy of an unaligned word goes through the stack, and that store would come between
/// those of a packet's cache line.
#[inline(always)]
unsafe fn copy_word(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for both sides.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "mov {word}, [{from}]",
            "mov [{to}], {word}",
            word = out(reg) _,
            from = in(reg) from,
            to = in(reg) to,
            options(nostack, preserves_flags),
        );
        #[cfg(not(target_arch = "x86_64"))]
        copy_one::<u64>(to, from);
    }
}

/// Copies `len` bytes. Overlapping ranges give unspecified bytes.
///
/// # Safety
/// `from` is valid for reads and `to` for writes of `len` bytes.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe { if len == 8 { copy_word(to, from) } else { copy_any(to, from, len) } }
}

/// As [`copy`], but the bytes go to memory and not to this core's cache, where the machine can.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn copy_uncached(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe { copy_with(to, from, len, true) }
}

unsafe fn copy_any(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe { copy_with(to, from, len, len > CACHED_MAX) }
}

#[inline(always)]
unsafe fn copy_with(to: *mut u8, from: *const u8, len: usize, is_uncached: bool) {
    let words = len & !7;
    // SAFETY: every access lies within the first `len` bytes.
    unsafe {
        if words > SHORT {
            copy_words(to, from, words, is_uncached);
        } else {
            (0..words).step_by(8).for_each(|at| copy_word(to.add(at), from.add(at)));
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

/// Copies more than [`SHORT`] bytes, a multiple of 8.
#[inline]
unsafe fn copy_words(to: *mut u8, from: *const u8, len: usize, _is_uncached: bool) {
    // SAFETY: as the caller vouches, and the instructions are present.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx") {
            return avx::copy(to, from, len, _is_uncached);
        }
        std::ptr::copy(std::hint::black_box(from), std::hint::black_box(to), len);
        std::hint::black_box(to);
    }
}

/// The C library's `rep movsb` promises nothing about words, and on AMD it runs 30 times slower
/// when the two sides lie a few bytes apart within their pages.
#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_stream_si256};

    use super::{Unaligned, copy_one};

    const VECTOR: usize = size_of::<__m256i>();
    const STEP: usize = 4 * VECTOR;

    /// Copies at least one vector. The first and the last overlap those between, which are aligned.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize, is_uncached: bool) {
        // SAFETY: every access lies within the first `len` bytes, and aligned ones are aligned.
        unsafe {
            let load = |at: usize| from.add(at).cast::<Unaligned<__m256i>>().read_volatile().0;
            let load_step = |at: usize| [0, 1, 2, 3].map(|index| load(at + index * VECTOR));
            let aligned = |at: usize| to.add(at).cast::<__m256i>();
            let mut at = to.addr().wrapping_neg() % VECTOR;
            if at != 0 {
                copy_one::<__m256i>(to, from);
            }
            if is_uncached {
                while at + STEP <= len {
                    for (index, vector) in load_step(at).into_iter().enumerate() {
                        _mm256_stream_si256(aligned(at).add(index), vector);
                    }
                    at += STEP;
                }
                _mm_sfence();
            }
            while at + STEP <= len {
                for (index, vector) in load_step(at).into_iter().enumerate() {
                    aligned(at).add(index).write_volatile(vector);
                }
                at += STEP;
            }
            while at + VECTOR <= len {
                aligned(at).write_volatile(load(at));
                at += VECTOR;
            }
            if at != len {
                copy_one::<__m256i>(to.add(len - VECTOR), from.add(len - VECTOR));
            }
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
            8 => blocks.for_each(|(to, from)| copy_word(to, from)),
            _ => blocks.for_each(|(to, from)| copy_any(to, from, block)),
        }
    }
}
