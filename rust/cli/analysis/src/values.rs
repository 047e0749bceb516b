// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registers and fetched values as what a function's signature says they are.

mod arguments;
mod floats;
mod formats;
mod sockets;
mod text;

pub(crate) use arguments::{joined, Item, Recorded};

use crate::show::escaped;
use rftrace_file::{returns, Signature, Type};
use rftrace_format::errno::Errno;

/// Larger unsigned numbers are mostly flags or addresses, and read better in hexadecimal.
const LARGEST_DECIMAL: u64 = 1 << 24;

/// A return value, ready to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) text: String,
    pub(crate) is_error: bool,
}

/// What the function `name` returned; nothing if it is `void`.
pub(crate) fn result_of(name: &str, register: u64, signature: Option<&Signature>) -> Option<Value> {
    let kind = signature.map_or(&Type::Unknown, |signature| &signature.result);
    if *kind == Type::Void {
        return None;
    }
    let errno = Errno::returned(register, returns(name, signature));
    let text = match errno.map(Errno::name) {
        Some(Some(name)) if (register as i32) < 0 => format!("-{name}"),
        Some(Some(name)) => name.into(),
        Some(None) => (register as i32).to_string(),
        None => typed(register, kind),
    };
    Some(Value {
        text,
        is_error: errno.is_some(),
    })
}

/// What a program's function returned, in `register` or as the `fetched` words. A program has no one
/// way to say that it has failed.
pub(crate) fn result_in_program(
    register: u64,
    fetched: &[u64],
    signature: &Signature,
) -> Option<Value> {
    let recorded = Recorded {
        registers: &[],
        values: fetched,
    };
    let text = match &signature.fetched_result {
        Some(result) => recorded.item(result, &|_| None).text,
        None if signature.result == Type::Void => return None,
        None => typed(register, &signature.result),
    };
    Some(Value {
        text,
        is_error: false,
    })
}

/// A number of more than 64 bits.
fn wide(number: u128, kind: &Type) -> String {
    match kind {
        Type::Signed { .. } => (number as i128).to_string(),
        Type::Float { .. } => floats::text(floats::of_x87(number)),
        _ => u64::try_from(number).map_or_else(|_| format!("{number:#x}"), decimal_or_hex),
    }
}

fn typed(register: u64, kind: &Type) -> String {
    match kind {
        Type::Bool => (register as u8 != 0).to_string(),
        Type::Signed { bits } => signed(register, *bits).to_string(),
        Type::Pointer if register == 0 => "NULL".into(),
        Type::Pointer => format!("{register:#x}"),
        Type::Enum { bits, values } => {
            let number = signed(register, *bits);
            let named = values
                .iter()
                .find(|(_, value)| signed(*value as u64, *bits) == number);
            named.map_or_else(|| number.to_string(), |(name, _)| escaped(name).into())
        }
        Type::Unsigned { bits } => decimal_or_hex(register & (u64::MAX >> unused(*bits))),
        Type::Float { bits: 32 } => floats::text(f32::from_bits(register as u32)),
        Type::Float { .. } => floats::text(f64::from_bits(register)),
        Type::Void | Type::Struct | Type::Unknown => decimal_or_hex(register),
    }
}

fn decimal_or_hex(number: u64) -> String {
    match number {
        ..=LARGEST_DECIMAL => number.to_string(),
        _ => format!("{number:#x}"),
    }
}

fn signed(register: u64, bits: u8) -> i64 {
    (register << unused(bits)) as i64 >> unused(bits)
}

fn unused(bits: u8) -> u8 {
    64 - bits.clamp(1, 64)
}

#[test]
fn only_the_bits_of_the_type_count() {
    let colours = Type::Enum {
        bits: 32,
        values: vec![("RED".into(), -1)],
    };
    for (register, kind, expected) in [
        (7, Type::Void, None),
        (0x100, Type::Bool, Some("false")),
        (
            0xdead_0000_ffff_fffe,
            Type::Signed { bits: 32 },
            Some("-ENOENT"),
        ),
        (0xffff_fffe, Type::Signed { bits: 64 }, Some("4294967294")),
        (0xfe, Type::Signed { bits: 8 }, Some("-2")),
        (0xffff_fffe, Type::Unsigned { bits: 32 }, Some("0xfffffffe")),
        (0x1ff, Type::Unsigned { bits: 8 }, Some("255")),
        (-22_i64 as u64, Type::Pointer, Some("-EINVAL")),
        (0, Type::Pointer, Some("NULL")),
        (0xffff_ffff, colours, Some("RED")),
        (-2_i64 as u64, Type::Struct, Some("0xfffffffffffffffe")),
        (0xffff_fffe, Type::Unknown, Some("-ENOENT")),
    ] {
        let signature = Signature {
            result: kind,
            ..Signature::default()
        };
        let value = result_of("f", register, Some(&signature));
        assert_eq!(value.map(|value| value.text).as_deref(), expected);
    }
}
