// SPDX-License-Identifier: MIT OR Apache-2.0

//! What pointers to the kernel's well-known structs stand for: paths, names and addresses.

use super::{Capture, TEXT_BYTES};
use crate::{
    btf::CType,
    code::{Node, Step},
    operand::Operand,
};
use rftrace_file::arguments::Format;
use rftrace_format::fetch::Text;

const AF_UNIX: u64 = 1;
const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;
const UNIX_PATH_BYTES: u16 = 108;

/// The structs that have a name, and the member that holds it.
const NAMES: [(&str, &str); 7] = [
    ("filename", "name"),
    ("qstr", "name"),
    ("task_struct", "comm"),
    ("device", "kobj.name"),
    ("net_device", "name"),
    ("super_block", "s_id"),
    ("gendisk", "disk_name"),
];

const SOCKET_ADDRESSES: [&str; 5] = [
    "sockaddr",
    "sockaddr_unsized",
    "sockaddr_in",
    "sockaddr_in6",
    "__kernel_sockaddr_storage",
];

/// Whether functions often take a pointer to this type in order to fill it in.
pub(super) fn may_be_output(ctype: &CType<'_>) -> bool {
    let name = ctype.struct_name().unwrap_or_default();
    ["path", "qstr"].contains(&name) || SOCKET_ADDRESSES.contains(&name)
}

/// A pointer to a struct, and the struct's name. A struct in memory stands for its address.
fn as_object<'a>(operand: &Operand<'a>) -> Option<(Operand<'a>, &'a str)> {
    let pointer = match operand.ctype {
        CType::Pointer { .. } => operand.clone(),
        _ => Operand::value(CType::pointer_to(operand.ctype.clone()), operand.address()?),
    };
    let name = pointer.ctype.pointee()?.struct_name()?;
    Some((pointer, name))
}

fn path_text(name: &str) -> Option<Text> {
    match name {
        "file" => Some(Text::File),
        "path" => Some(Text::Path),
        "dentry" => Some(Text::Dentry),
        _ => None,
    }
}

fn name_of<'a>(pointer: &Operand<'a>, name: &str) -> Option<Operand<'a>> {
    pointer.follow(NAMES.iter().find(|(it, _)| *it == name)?.1)
}

/// The text that a glob is matched against: a string, or an object's path or name.
pub(crate) fn text_of(operand: &Operand<'_>) -> Option<(Node, Text)> {
    if operand.target().and_then(CType::size) == Some(1) {
        return Some((operand.read()?, Text::String));
    }
    let (pointer, name) = as_object(operand)?;
    match path_text(name) {
        Some(text) => Some((pointer.read()?, text)),
        None => Some((name_of(&pointer, name)?.read()?, Text::String)),
    }
}

impl Capture {
    /// `None` for any other type, and where this kernel's struct lacks a member.
    pub(super) fn object(
        mut self,
        operand: &Operand<'_>,
        length: Option<&Operand<'_>>,
    ) -> Option<Self> {
        let (pointer, name) = as_object(operand)?;
        self.number(&pointer)?;
        if let Some(text) = path_text(name) {
            self.text(pointer.read()?, text, TEXT_BYTES);
            return Some(self.with(Format::Named));
        }
        if SOCKET_ADDRESSES.contains(&name) {
            return Some(self.socket_address(pointer.read()?, length.and_then(Operand::read)));
        }
        match name {
            "sock" => return self.socket(&pointer.follow("__sk_common")?),
            "socket" => return self.socket(&pointer.follow("sk.__sk_common")?),
            _ => self.string_at(&name_of(&pointer, name)?)?,
        }
        let (format, further) = match name {
            "task_struct" => (Format::Task, Some("pid")),
            "qstr" => (Format::String, Some("len")),
            "filename" => (Format::String, None),
            _ => (Format::Named, None),
        };
        if let Some(member) = further {
            self.integer(pointer.follow(member)?.read()?);
        }
        Some(self.with(format))
    }

    /// Adds to the pointer what a `struct sock_common` says.
    fn socket(mut self, common: &Operand<'_>) -> Option<Self> {
        let family = common.follow("skc_family")?.read()?;
        self.integer(family.clone());
        let ends = [
            ("skc_num", "skc_rcv_saddr", "skc_v6_rcv_saddr"),
            ("skc_dport", "skc_daddr", "skc_v6_daddr"),
        ];
        for (port, v4, v6) in ends {
            self.integer(common.follow(port)?.read()?);
            let label = self.label();
            for (wanted, member, bytes) in [(AF_INET, v4, 4), (AF_INET6, v6, 16)] {
                // A kernel without IPv6 lacks its members.
                if let Some(address) = common.follow(member).and_then(|it| it.address()) {
                    let step = Step::Bytes(label, address, bytes);
                    (self.steps).push(Step::If(family.clone().equals(wanted), vec![step]));
                }
            }
        }
        Some(self.with(Format::Socket))
    }

    /// Adds to the pointer what the `struct sockaddr` at `address` says.
    pub(crate) fn socket_address(mut self, address: Node, length: Option<Node>) -> Self {
        let family = address.clone().load(2);
        self.integer(family.clone());
        let (start, hidden) = (self.label(), self.label());
        let path = |label, offset| {
            Step::Text(
                label,
                address.clone().plus(offset),
                Text::String,
                UNIX_PATH_BYTES,
            )
        };
        let is_abstract = address.clone().plus(2).load(1).equals(0);
        let unix = vec![path(start, 2), Step::If(is_abstract, vec![path(hidden, 3)])];
        let inet = |bytes| vec![Step::Bytes(start, address.clone(), bytes)];
        for (wanted, steps) in [(AF_UNIX, unix), (AF_INET, inet(8)), (AF_INET6, inet(24))] {
            (self.steps).push(Step::If(family.clone().equals(wanted), steps));
        }
        if let Some(length) = length {
            self.integer(length);
        }
        self.with(Format::SocketAddress)
    }
}
