// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's extensions of `%p`: symbols, network addresses, UUIDs, bytes and bitmaps.

use super::evaluate::Value;
use crate::{types::IntType, Kernel};
use rftrace_format::errno::Errno;
use std::net::{Ipv4Addr, Ipv6Addr};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
/// `%*ph` prints no more.
const MAX_HEX_BYTES: usize = 64;
/// What a function takes for its caller while a graph tracer has hooked its return.
const RETURN_TRAMPOLINE: &str = "return_to_handler";

/// Takes the `width` where that is the length of the data.
pub(super) fn print(
    extension: &str,
    value: &Value,
    width: &mut Option<usize>,
    kernel: &dyn Kernel,
) -> Option<String> {
    let Some(bytes) = value.bytes() else {
        return of_address(extension, value.int()?.bits, kernel);
    };
    let mut some_bytes = || bytes.get(..width.take().unwrap_or(1).min(MAX_HEX_BYTES));
    Some(match extension {
        "I4" => Ipv4Addr::from(*bytes.first_chunk::<4>()?).to_string(),
        "I6" => Vec::from_iter(bytes.get(..16)?.chunks(2).map(|it| hex(it, ""))).join(":"),
        "I6c" => ipv6(bytes)?,
        "IS" | "ISc" | "ISp" | "ISpc" | "IScp" => socket_address(extension, bytes)?,
        "M" => hex(bytes.get(..6)?, ":"),
        "m" => hex(bytes.get(..6)?, ""),
        "U" | "Ub" => uuid(*bytes.first_chunk()?, false),
        "UB" => uuid(*bytes.first_chunk()?, false).to_uppercase(),
        "Ul" => uuid(*bytes.first_chunk()?, true),
        "UL" => uuid(*bytes.first_chunk()?, true).to_uppercase(),
        "a" | "ap" | "ad" => format!("{:#018x}", IntType::ULONG.read(bytes)?.bits),
        "h" => hex(some_bytes()?, " "),
        "hC" => hex(some_bytes()?, ":"),
        "hD" => hex(some_bytes()?, "-"),
        "hN" => hex(some_bytes()?, ""),
        _ => return None,
    })
}

fn of_address(extension: &str, address: u64, kernel: &dyn Kernel) -> Option<String> {
    if extension == "e" {
        return Some(format!("-{}", Errno::new(address.wrapping_neg())?.name()?));
    }
    if !["S", "s"].contains(&extension) {
        return None;
    }
    let Some(symbol) = kernel.symbol(address) else {
        return Some(format!("{address:#x}"));
    };
    if symbol.name == RETURN_TRAMPOLINE {
        return Some("[the caller of a traced function]".into());
    }
    let mut text = symbol.name.to_owned();
    if extension == "S" {
        text += &format!(
            "+{:#x}/{:#x}",
            address.wrapping_sub(symbol.address),
            symbol.size
        );
    }
    if !symbol.module.is_empty() {
        text.extend([" [", symbol.module, "]"]);
    }
    Some(text)
}

pub(super) fn hex(bytes: &[u8], separator: &str) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(separator)
}

/// Groups of 32 bits, the highest first.
pub(super) fn bitmap(bytes: &[u8]) -> String {
    let group = |bytes: &[u8]| hex(&Vec::from_iter(bytes.iter().rev().copied()), "");
    Vec::from_iter(bytes.chunks(4).rev().map(group)).join(",")
}

/// Gives `None` for an ISATAP address, which the kernel shows with its IPv4 address inside.
fn ipv6(bytes: &[u8]) -> Option<String> {
    let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
    let is_isatap = matches!(address.segments(), [_, _, _, _, 0 | 0x200, 0x5efe, ..]);
    (!is_isatap).then(|| address.to_string())
}

/// In `extension`, `p` asks for the port and `c` for the short form.
fn socket_address(extension: &str, bytes: &[u8]) -> Option<String> {
    let &[family_low, family_high, port_high, port_low] = bytes.first_chunk()?;
    let has_port = extension.contains('p');
    let address = match u16::from_le_bytes([family_low, family_high]) {
        AF_INET => Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?).to_string(),
        AF_INET6 if !extension.contains('c') => return None,
        AF_INET6 if has_port => format!("[{}]", ipv6(bytes.get(8..)?)?),
        AF_INET6 => ipv6(bytes.get(8..)?)?,
        _ => return Some("(einval)".into()),
    };
    let port = has_port.then(|| format!(":{}", u16::from_be_bytes([port_high, port_low])));
    Some(address + &port.unwrap_or_default())
}

fn uuid(mut bytes: [u8; 16], is_little_endian: bool) -> String {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    if is_little_endian {
        (groups[..3].iter()).for_each(|group| bytes[group.clone()].reverse());
    }
    groups.map(|group| hex(&bytes[group], "")).join("-")
}
