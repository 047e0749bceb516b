// SPDX-License-Identifier: MIT OR Apache-2.0

//! The macros and functions that a `print fmt` can call, such as `__print_flags`.

use super::{
    evaluate::{Evaluator, Value},
    parser::{Expression, Table},
    pointer::{bitmap, hex},
};
use crate::types::IntType;

pub(super) fn call<'a>(
    evaluator: Evaluator<'a>,
    name: &str,
    arguments: &'a [Expression],
    table: &'a Table,
) -> Option<Value<'a>> {
    // The branches that this chooses between have the same value.
    if name == "__builtin_constant_p" {
        return Some(Value::Int(false.into()));
    }
    let values: Option<Vec<_>> = arguments.iter().map(|it| evaluator.value(it)).collect();
    let name = name.replace("__get_rel_", "__get_");
    let bits = |value: &Value| Some(value.int()?.bits);
    let int = |kind: IntType, bits| Some(Value::Int(kind.of(bits)));
    let text = match (&*name, &values?[..]) {
        ("__get_str", [Value::Memory(bytes, _)]) => return Some(Value::text(bytes.clone())),
        ("__get_dynamic_array" | "__get_sockaddr", [Value::Memory(bytes, _)]) => {
            return Some(Value::Memory(bytes.clone(), None))
        }
        ("__get_dynamic_array_len", [array]) => {
            return int(IntType::unsigned(4), array.bytes()?.len() as u64)
        }
        ("__builtin_expect", [value, _]) => return int(IntType::LONG, bits(value)?),
        ("__fswab16" | "__builtin_bswap16", [value]) => {
            return int(IntType::unsigned(2), bits(value)?.swap_bytes() >> 48)
        }
        ("__fswab32" | "__builtin_bswap32", [value]) => {
            return int(IntType::unsigned(4), bits(value)?.swap_bytes() >> 32)
        }
        ("__fswab64" | "__builtin_bswap64", [value]) => {
            return int(IntType::ULONG, bits(value)?.swap_bytes())
        }
        ("__print_symbolic" | "__print_symbolic_u64", [value]) => {
            return symbolic(bits(value)?, table)
        }
        ("__print_flags" | "__print_flags_u64", [value, delimiter]) => {
            flags(bits(value)?, delimiter.bytes()?, table)?
        }
        ("__get_bitmask" | "__get_cpumask", [mask]) => bitmap(mask.bytes()?).into(),
        ("__print_hex", [array, length]) => hex(start(array, bits(length)?)?, " ").into(),
        ("__print_hex_str", [array, length]) => hex(start(array, bits(length)?)?, "").into(),
        ("__print_array", [array, count, size]) => {
            let size = bits(size)?;
            elements(start(array, bits(count)?.checked_mul(size)?)?, size)?
        }
        ("__print_dynamic_array", [array, size]) => elements(array.bytes()?, bits(size)?)?,
        _ => return None,
    };
    Some(Value::text(text))
}

fn start<'a>(array: &'a Value, length: u64) -> Option<&'a [u8]> {
    array.bytes()?.get(..length.try_into().ok()?)
}

fn symbolic(value: u64, table: &Table) -> Option<Value<'_>> {
    for (key, name) in table {
        match ((*key)? == value, name.is_empty()) {
            (true, false) => return Some(Value::text(name)),
            (true, true) => break,
            (false, _) => {}
        }
    }
    Some(Value::text(format!("{value:#x}").into_bytes()))
}

fn flags(mut value: u64, delimiter: &[u8], table: &Table) -> Option<Vec<u8>> {
    let mut names = Vec::new();
    for (mask, name) in table {
        if value != 0 && value & (*mask)? == (*mask)? {
            value &= !(*mask)?;
            names.push(&name[..]);
        }
    }
    let rest = format!("{value:#x}");
    names.extend((value != 0).then_some(rest.as_bytes()));
    // A table can have any number of rows whose mask is zero.
    let length = names.len().checked_mul(delimiter.len())?;
    (length <= super::MAX_TEXT_BYTES).then(|| names.join(delimiter))
}

fn elements(bytes: &[u8], size: u64) -> Option<Vec<u8>> {
    let kind = IntType::sized(size.try_into().ok()?, false)?;
    let elements = bytes.chunks(kind.bytes.into());
    let elements = elements.filter_map(|it| Some(format!("{:#x}", kind.read(it)?.bits)));
    Some(format!("{{{}}}", Vec::from_iter(elements).join(",")).into())
}
