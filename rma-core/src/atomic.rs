//! Atomic operations and the types that they apply to.

use bytemuck::Pod;
use num_complex::{Complex32, Complex64};

/// What an atomic does to each element of the target. `value` is the initiator's element.
///
/// Integer arithmetic wraps. The `Swap*` forms also take an operand, and one element only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum AtomicOp {
    /// Stores `value` if it is less than the target.
    Min,
    /// Stores `value` if it is greater than the target.
    Max,
    /// Adds.
    Sum,
    /// Multiplies.
    Product,
    /// Stores 1 if either is non-zero, and otherwise 0.
    LogicalOr,
    /// Stores 1 if both are non-zero, and otherwise 0.
    LogicalAnd,
    /// Stores 1 if exactly one is non-zero, and otherwise 0.
    LogicalXor,
    /// Bitwise or.
    Or,
    /// Bitwise and.
    And,
    /// Bitwise exclusive or.
    Xor,
    /// Stores `value`.
    Swap,
    /// Stores `value` if `operand == target`.
    SwapIfEqual,
    /// Stores `value` if `operand != target`.
    SwapIfNotEqual,
    /// Stores `value` if `operand <= target`.
    SwapIfLessOrEqual,
    /// Stores `value` if `operand < target`.
    SwapIfLess,
    /// Stores `value` if `operand >= target`.
    SwapIfGreaterOrEqual,
    /// Stores `value` if `operand > target`.
    SwapIfGreater,
    /// Stores the bits of `value` where `operand` has ones.
    SwapMasked,
}

impl AtomicOp {
    /// Every operation, in the order of its wire code.
    pub const ALL: [Self; 18] = {
        use AtomicOp::*;
        [
            Min,
            Max,
            Sum,
            Product,
            LogicalOr,
            LogicalAnd,
            LogicalXor,
            Or,
            And,
            Xor,
            Swap,
            SwapIfEqual,
            SwapIfNotEqual,
            SwapIfLessOrEqual,
            SwapIfLess,
            SwapIfGreaterOrEqual,
            SwapIfGreater,
            SwapMasked,
        ]
    };

    /// Whether the operation is defined for `datatype`.
    #[inline(always)]
    pub fn applies_to(self, datatype: Datatype) -> bool {
        use AtomicOp::*;
        match self {
            Sum | Product | Swap | SwapIfEqual | SwapIfNotEqual => true,
            LogicalOr | LogicalAnd | LogicalXor | Or | And | Xor | SwapMasked => {
                datatype.is_integer()
            }
            _ => !matches!(datatype, Datatype::Complex32 | Datatype::Complex64),
        }
    }

    /// Whether the operation takes an operand, and so exactly one element.
    #[inline(always)]
    pub fn takes_operand(self) -> bool {
        self as u8 > Self::Swap as u8
    }

    /// The operation's bit in a set of operations.
    #[inline(always)]
    pub fn bit(self) -> u32 {
        1 << self as u8
    }
}

/// A Rust type that atomics apply to.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// Its name on the wire.
    const DATATYPE: Datatype;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! datatypes {
    ($($name:ident $type:ty),*) => {
        /// The type of an atomic's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Datatype {
            $(#[doc = concat!("`", stringify!($type), "`")] $name,)*
        }

        impl Datatype {
            /// Every type, in the order of its wire code.
            pub const ALL: [Self; 12] = [$(Self::$name),*];

            /// The size of an element, which is also the alignment that its target needs.
            #[inline(always)]
            pub fn size(self) -> usize {
                match self { $(Self::$name => size_of::<$type>(),)* }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DATATYPE: Datatype = Datatype::$name;
            }
        )*
    };
}

datatypes!(
    I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64,
    F32 f32, F64 f64, Complex32 Complex32, Complex64 Complex64
);

impl Datatype {
    /// Whether this is one of the integer types.
    #[inline(always)]
    pub fn is_integer(self) -> bool {
        self as u8 <= Self::U64 as u8
    }
}

/// An operation, with its type and operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicSpec {
    /// What to do.
    pub op: AtomicOp,
    /// The type of the elements.
    pub datatype: Datatype,
    /// The operand's bytes, then zeros.
    pub operand: [u8; 16],
}

impl AtomicSpec {
    /// `op` on elements of type `T`. Operations that take no operand ignore `operand`.
    #[inline(always)]
    pub fn new<T: Element>(op: AtomicOp, operand: T) -> Self {
        let mut bytes = [0; 16];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&operand));
        Self { op, datatype: T::DATATYPE, operand: bytes }
    }
}
