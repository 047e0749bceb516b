// SPDX-License-Identifier: MIT OR Apache-2.0

//! The addresses of sockets, as `ss` writes them.

use super::{
    formats::Inputs,
    text::{bracketed, quoted},
};
use rftrace_format::fetch::Cut;
use std::net::{IpAddr, SocketAddr};

/// The bytes of a `struct sockaddr` that hold its family.
const FAMILY_BYTES: u64 = 2;

fn family_name(family: u64) -> String {
    match family {
        0 => "AF_UNSPEC".into(),
        1 => "AF_UNIX".into(),
        2 => "AF_INET".into(),
        10 => "AF_INET6".into(),
        16 => "AF_NETLINK".into(),
        17 => "AF_PACKET".into(),
        _ => format!("family {family}"),
    }
}

fn endpoint(address: &[u8], port: u16) -> Option<SocketAddr> {
    let v4 = <[u8; 4]>::try_from(address).map(IpAddr::from);
    let address = v4.or(<[u8; 16]>::try_from(address).map(IpAddr::from));
    Some(SocketAddr::new(address.ok()?, port))
}

/// For `Format::Socket`: `<10.0.0.1:22->10.0.0.2:4711>`, or the family alone.
pub(super) fn socket(inputs: Inputs) -> Option<String> {
    let family = family_name(inputs.number(1)?);
    let own = || endpoint(&inputs.bytes(3)?.0, inputs.number(2)? as u16);
    let peer = || endpoint(&inputs.bytes(5)?.0, (inputs.number(4)? as u16).swap_bytes());
    let is_connected = |peer: &SocketAddr| peer.port() != 0 || !peer.ip().is_unspecified();
    Some(match (own(), peer().filter(is_connected)) {
        (Some(own), Some(peer)) => format!("<{own}->{peer}>"),
        (Some(own), None) => format!("<{own}>"),
        (None, _) => bracketed(family.as_bytes(), Cut::Nothing, ""),
    })
}

/// For `Format::SocketAddress`: `{10.0.0.1:22}`, `{"/run/a"}`, `{@"abstract"}`, or the family alone.
pub(super) fn address(inputs: Inputs) -> Option<String> {
    // What lies beyond the length is none of the address.
    let length = inputs.number(4).unwrap_or(u64::MAX);
    let (room, family) = (length.checked_sub(FAMILY_BYTES)?, inputs.number(1)?);
    let path = |index, room: u64| {
        let (mut bytes, _) = inputs.bytes(index)?;
        bytes.truncate(room.min(bytes.len() as u64) as usize);
        Some(quoted(&bytes, Cut::Nothing))
    };
    let ip = |range| {
        let (bytes, _) = inputs
            .bytes(2)
            .filter(|(all, _)| all.len() as u64 <= length)?;
        let port = u16::from_be_bytes(bytes.get(2..4)?.try_into().ok()?);
        Some(endpoint(bytes.get::<std::ops::Range<usize>>(range)?, port)?.to_string())
    };
    let text = match family {
        1 if room == 0 => None,
        1 => (path(3, room - 1).map(|name| format!("@{name}"))).or_else(|| path(2, room)),
        2 => ip(4..8),
        10 => ip(8..24),
        _ => None,
    };
    Some(format!(
        "{{{}}}",
        text.unwrap_or_else(|| family_name(family))
    ))
}
