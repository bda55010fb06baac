//! Atomics with the CPU as their agent. None takes a lock, so processes can share the target.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytemuck::{Pod, must_cast, pod_read_unaligned};
use num_complex::{Complex32, Complex64};
use portable_atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicU128};

use crate::atomic::{AtomicOp, AtomicSpec, Datatype};

/// Whether atomics on `datatype` exclude those of other processes on this machine.
#[inline(always)]
pub(crate) fn is_lock_free(datatype: Datatype) -> bool {
    datatype.size() < 16 || AtomicU128::is_lock_free()
}

trait Number: Pod {
    /// What `op` stores in `target`, or `None` to leave it.
    fn combine(op: AtomicOp, target: Self, value: Self, operand: Self) -> Option<Self>;

    /// Applies `op` and returns the old element. `target` is valid and aligned to its size.
    unsafe fn update(target: *mut u8, op: AtomicOp, value: Self, operand: Self) -> Self;
}

#[inline(always)]
fn swap<T: PartialEq>(op: AtomicOp, target: T, value: T, operand: T) -> Option<T> {
    match op {
        AtomicOp::SwapIfEqual => operand == target,
        AtomicOp::SwapIfNotEqual => operand != target,
        _ => true,
    }
    .then_some(value)
}

#[inline(always)]
fn compare<T: PartialOrd>(op: AtomicOp, target: T, value: T, operand: T) -> Option<T> {
    match op {
        AtomicOp::Min => value < target,
        AtomicOp::Max => value > target,
        AtomicOp::SwapIfLessOrEqual => operand <= target,
        AtomicOp::SwapIfLess => operand < target,
        AtomicOp::SwapIfGreaterOrEqual => operand >= target,
        AtomicOp::SwapIfGreater => operand > target,
        _ => return swap(op, target, value, operand),
    }
    .then_some(value)
}

macro_rules! integer {
    ($op:ident, $target:ident, $value:ident, $operand:ident) => {
        Some(match $op {
            AtomicOp::Sum => $target.wrapping_add($value),
            AtomicOp::Product => $target.wrapping_mul($value),
            AtomicOp::LogicalOr => ($target != 0 || $value != 0).into(),
            AtomicOp::LogicalAnd => ($target != 0 && $value != 0).into(),
            AtomicOp::LogicalXor => (($target != 0) != ($value != 0)).into(),
            AtomicOp::Or => $target | $value,
            AtomicOp::And => $target & $value,
            AtomicOp::Xor => $target ^ $value,
            AtomicOp::SwapMasked => ($value & $operand) | ($target & !$operand),
            _ => return compare($op, $target, $value, $operand),
        })
    };
}

macro_rules! floating {
    ($op:ident, $target:ident, $value:ident, $operand:ident, $others:ident) => {
        match $op {
            AtomicOp::Sum => Some($target + $value),
            AtomicOp::Product => Some($target * $value),
            _ => $others($op, $target, $value, $operand),
        }
    };
}

macro_rules! numbers {
    ($($datatype:ident $type:ty: $cell:ty, $family:ident $($others:ident)?;)*) => {
        $(impl Number for $type {
            #[inline(always)]
            fn combine(op: AtomicOp, target: Self, value: Self, operand: Self) -> Option<Self> {
                $family!(op, target, value, operand $(, $others)?)
            }

            #[inline(always)]
            unsafe fn update(target: *mut u8, op: AtomicOp, value: Self, operand: Self) -> Self {
                // SAFETY: the caller vouches for the address and its alignment.
                let cell = unsafe { <$cell>::from_ptr(target.cast()) };
                must_cast(match op {
                    AtomicOp::Sum if Datatype::$datatype.is_integer() => {
                        cell.fetch_add(must_cast(value), SeqCst)
                    }
                    AtomicOp::Swap => cell.swap(must_cast(value), SeqCst),
                    _ => {
                        let mut old = cell.load(SeqCst);
                        while let Some(new) = Self::combine(op, must_cast(old), value, operand)
                            && let Err(seen) =
                                cell.compare_exchange_weak(old, must_cast(new), SeqCst, Relaxed)
                        {
                            old = seen;
                        }
                        old
                    }
                })
            }
        })*

        /// Applies `spec` to the elements at `target`, one for each in `values`, and leaves the old
        /// elements in `values`.
        ///
        /// # Safety
        /// `target` is valid for as many bytes as `values` has, and aligned to an element's size.
        #[inline(always)]
        pub(crate) unsafe fn exchange(spec: &AtomicSpec, target: *mut u8, values: &mut [u8]) {
            match spec.datatype {
                // SAFETY: as the caller vouches.
                $(Datatype::$datatype => unsafe { exchange_as::<$type>(spec, target, values) },)*
            }
        }
    };
}

numbers! {
    I8 i8: AtomicU8, integer;
    U8 u8: AtomicU8, integer;
    I16 i16: AtomicU16, integer;
    U16 u16: AtomicU16, integer;
    I32 i32: AtomicU32, integer;
    U32 u32: AtomicU32, integer;
    I64 i64: AtomicU64, integer;
    U64 u64: AtomicU64, integer;
    F32 f32: AtomicU32, floating compare;
    F64 f64: AtomicU64, floating compare;
    Complex32 Complex32: AtomicU64, floating swap;
    Complex64 Complex64: AtomicU128, floating swap;
}

#[inline(always)]
unsafe fn exchange_as<T: Number>(spec: &AtomicSpec, target: *mut u8, values: &mut [u8]) {
    let size = size_of::<T>();
    let operand: T = pod_read_unaligned(&spec.operand[..size]);
    for (index, value) in values.chunks_exact_mut(size).enumerate() {
        // SAFETY: the element lies in the aligned range that the caller vouches for.
        let old = unsafe {
            T::update(target.add(index * size), spec.op, pod_read_unaligned(value), operand)
        };
        value.copy_from_slice(bytemuck::bytes_of(&old));
    }
}
