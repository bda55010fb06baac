//! What atomics should compute, worked out with none of the library's arithmetic.

use std::cmp::Ordering::{Equal, Greater, Less};

use unirma::core::{AtomicOp, Datatype};

/// An element, in a form wide enough for every type.
#[derive(Clone, Copy, PartialEq)]
enum Number {
    Integer(i128),
    Complex(f64, f64),
}

fn is_signed(datatype: Datatype) -> bool {
    matches!(datatype, Datatype::I8 | Datatype::I16 | Datatype::I32 | Datatype::I64)
}

/// The bytes in each part of a floating-point type.
fn part_size(datatype: Datatype) -> Option<usize> {
    match datatype {
        Datatype::F32 | Datatype::Complex32 => Some(4),
        Datatype::F64 | Datatype::Complex64 => Some(8),
        _ => None,
    }
}

/// Turns native byte order into little-endian, and back.
fn little_endian(bytes: &[u8]) -> Vec<u8> {
    if cfg!(target_endian = "little") {
        bytes.to_vec()
    } else {
        bytes.iter().rev().copied().collect()
    }
}

fn decode(datatype: Datatype, bytes: &[u8]) -> Number {
    let Some(size) = part_size(datatype) else {
        let mut wide = [0; 16];
        wide[16 - bytes.len()..].copy_from_slice(&little_endian(bytes));
        let (top, spare) = (i128::from_le_bytes(wide), 128 - 8 * bytes.len());
        let unsigned = (top as u128 >> spare) as i128;
        return Number::Integer(if is_signed(datatype) { top >> spare } else { unsigned });
    };
    let mut parts = bytes.chunks(size).map(|part| match size {
        4 => bytemuck::pod_read_unaligned::<f32>(part).into(),
        _ => bytemuck::pod_read_unaligned::<f64>(part),
    });
    Number::Complex(parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn encode(datatype: Datatype, number: Number) -> Vec<u8> {
    let mut bytes = match (number, part_size(datatype)) {
        (Number::Integer(n), _) => little_endian(&n.to_le_bytes()[..datatype.size()]),
        (Number::Complex(re, im), Some(4)) => bytemuck::bytes_of(&[re as f32, im as f32]).to_vec(),
        (Number::Complex(re, im), _) => bytemuck::bytes_of(&[re, im]).to_vec(),
    };
    bytes.truncate(datatype.size());
    bytes
}

/// Whether the table of operations by types has this pair.
pub(crate) fn is_defined(op: AtomicOp, datatype: Datatype) -> bool {
    use AtomicOp::*;
    let everywhere = [Sum, Product, Swap, SwapIfEqual, SwapIfNotEqual];
    let ordered = [Min, Max, SwapIfLess, SwapIfLessOrEqual, SwapIfGreater, SwapIfGreaterOrEqual];
    match datatype {
        Datatype::Complex32 | Datatype::Complex64 => everywhere.contains(&op),
        Datatype::F32 | Datatype::F64 => everywhere.contains(&op) || ordered.contains(&op),
        _ => true,
    }
}

/// Elements that tell the operations apart: zero, both signs, overflow, and mixed bits. Sums and
/// products of the floating-point ones are exact.
pub(crate) fn samples(datatype: Datatype) -> Vec<Vec<u8>> {
    let top = 1 << (8 * datatype.size().min(8) - 1);
    let numbers = match part_size(datatype) {
        None => [0, 6, -1, top, 0x5a3c_96e1_7788_a529].map(Number::Integer),
        Some(_) => [(0.0, 0.0), (-0.0, 0.0), (1.5, -2.0), (1.5, 3.0), (-640.25, 0.5)]
            .map(|(re, im)| Number::Complex(re, im)),
    };
    numbers.into_iter().map(|number| encode(datatype, number)).collect()
}

/// What the target's element becomes.
pub(crate) fn apply(
    op: AtomicOp,
    datatype: Datatype,
    [target, value, operand]: [&[u8]; 3],
) -> Vec<u8> {
    use AtomicOp::*;
    use Number::{Complex, Integer};
    let [t, v, o] = [target, value, operand].map(|bytes| decode(datatype, bytes));
    let against_target = |number| match (number, t) {
        (Integer(a), Integer(b)) => a.partial_cmp(&b),
        (Complex(a, _), Complex(b, _)) => a.partial_cmp(&b),
        _ => None,
    };
    let store_if = |condition| if condition { v } else { t };
    let is_real = matches!(datatype, Datatype::F32 | Datatype::F64);
    let result = match (op, t, v, o) {
        (Min, ..) => store_if(against_target(v) == Some(Less)),
        (Max, ..) => store_if(against_target(v) == Some(Greater)),
        (Swap, ..) => v,
        (SwapIfEqual, ..) => store_if(o == t),
        (SwapIfNotEqual, ..) => store_if(o != t),
        (SwapIfLess, ..) => store_if(against_target(o) == Some(Less)),
        (SwapIfGreater, ..) => store_if(against_target(o) == Some(Greater)),
        (SwapIfLessOrEqual, ..) => store_if(matches!(against_target(o), Some(Less | Equal))),
        (SwapIfGreaterOrEqual, ..) => store_if(matches!(against_target(o), Some(Greater | Equal))),
        (Sum, Complex(a, b), Complex(c, d), _) => Complex(a + c, b + d),
        (Product, Complex(a, _), Complex(c, _), _) if is_real => Complex(a * c, 0.0),
        (Product, Complex(a, b), Complex(c, d), _) => Complex(a * c - b * d, a * d + b * c),
        (Sum, Integer(a), Integer(b), _) => Integer(a + b),
        (Product, Integer(a), Integer(b), _) => Integer(a.wrapping_mul(b)),
        (LogicalOr, Integer(a), Integer(b), _) => Integer((a != 0 || b != 0).into()),
        (LogicalAnd, Integer(a), Integer(b), _) => Integer((a != 0 && b != 0).into()),
        (LogicalXor, Integer(a), Integer(b), _) => Integer(((a != 0) != (b != 0)).into()),
        (Or, Integer(a), Integer(b), _) => Integer(a | b),
        (And, Integer(a), Integer(b), _) => Integer(a & b),
        (Xor, Integer(a), Integer(b), _) => Integer(a ^ b),
        (SwapMasked, Integer(a), Integer(b), Integer(mask)) => Integer(a ^ ((a ^ b) & mask)),
        _ => unreachable!("{op:?} is not defined for {datatype:?}"),
    };
    encode(datatype, result)
}
