// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SyscallParameter`]s are the arguments that a program gives a system call. The call's entry
//! takes only the program's registers, so they come from a table, and need no BTF.

pub(crate) mod constants;

use crate::{
    btf::{CType, Integer},
    capture::{Capture, TEXT_BYTES},
    code::Node,
    operand::Operand,
};
use rftrace_file::arguments::{Format, Role};
use rftrace_format::{
    architecture::Architecture,
    fetch::{Operator, Source, Text},
    name::SYSCALL_PREFIXES,
};
use std::{collections::HashMap, sync::LazyLock};

const TABLE: &str = include_str!("syscalls/parameters.txt");

static ROWS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let rows = TABLE.lines().filter(|line| !line.starts_with('#'));
    HashMap::from_iter(rows.map(|row| row.split_once(' ').unwrap_or((row, ""))))
});

pub(crate) struct SyscallParameter {
    pub(crate) name: &'static str,
    kind: &'static str,
    /// Its register, or the first of its two.
    register: u64,
    architecture: Architecture,
    /// Whether a `long` has 32 bits.
    is_32_bit: bool,
}

/// `None` unless `function` is the entry of a system call that the table has.
pub(crate) fn parameters(
    function: &str,
    architecture: Architecture,
) -> Option<Vec<SyscallParameter>> {
    let mut prefixes = SYSCALL_PREFIXES.iter();
    let (prefix, name) = prefixes.find_map(|it| Some((it, function.strip_prefix(it)?)))?;
    let is_32_bit = prefix.starts_with("__ia32_") || *prefix == "__arm64_compat_sys_";
    let variant = match architecture {
        _ if is_32_bit => ROWS.get(&*format!("compat_{name}")),
        Architecture::Arm64 => ROWS.get(&*format!("arm64_{name}")),
        Architecture::X86_64 => None,
    };
    let row = variant.or(ROWS.get(name))?;
    // Where `__do_sys_NAME` has parameters, it is an ordinary function that the entry calls.
    if *prefix == "__do_sys_" && !row.is_empty() {
        return None;
    }
    let mut next = 0;
    let parameters = row.split_whitespace().filter_map(|word| {
        let ((name, kind), register) = (word.split_once(':')?, next);
        next += if kind == "pair" { 2 } else { 1 };
        (kind != "pad").then_some(SyscallParameter {
            name,
            kind,
            register,
            architecture,
            is_32_bit,
        })
    });
    Some(parameters.collect())
}

fn register(index: u64) -> Node {
    Node::Source(Source::SyscallArgument, index)
}

impl SyscallParameter {
    pub(crate) fn operand(&self) -> Operand<'static> {
        let word = register(self.register);
        let integer = match self.kind {
            "string" => {
                let character = CType::Char(Integer::new(1, false));
                return Operand::value(CType::pointer_to(character), word);
            }
            "ptr" | "sockaddr" => return Operand::value(CType::pointer_to(CType::Void), word),
            // A 64-bit number of a 32-bit program.
            "pair" => {
                let high =
                    register(self.register + 1).apply(Operator::ShiftLeft, Node::constant(32));
                return Operand::integer(Integer::LONG, word.apply(Operator::Or, high));
            }
            "long" if self.is_32_bit => Integer::INT,
            "long" => Integer::LONG,
            "ulong" | "hex" => Integer::UNSIGNED_LONG,
            "uint" | "hex32" => Integer::UNSIGNED,
            "short" | "mode" | "creation_mode" => Integer::new(2, false),
            _ => Integer::INT,
        };
        Operand::integer(integer, word.cast(integer))
    }

    /// What a glob is matched against: a string, or a descriptor's path.
    pub(crate) fn text(&self) -> Option<(Node, Text)> {
        let word = register(self.register);
        match self.kind {
            "string" => Some((word, Text::UserString)),
            "fd" | "dirfd" => Some((Node::FileOfDescriptor(Box::new(word)), Text::File)),
            _ => None,
        }
    }

    pub(crate) fn capture(&self, role: Role, index: usize) -> Capture {
        let (mut capture, operand) = (Capture::new(role, index, self.name), self.operand());
        let word = register(self.register);
        let named = constants::format(self.kind, self.architecture);
        capture.integer(match named {
            Some(_) => word.clone().cast(Integer::UNSIGNED),
            None => operand.read().expect("it is a number or a pointer"),
        });
        if let Some((address, text)) = self.text() {
            capture.text(address, text, TEXT_BYTES);
        }
        let format = match self.kind {
            "string" => Format::String,
            "fd" => Format::Descriptor,
            "dirfd" => Format::Directory,
            "hex" | "hex32" => Format::Hex,
            "mode" => Format::Mode,
            // It follows its flags.
            "creation_mode" => {
                let creates = Node::constant(constants::CREATES);
                capture.integer(register(self.register - 1).apply(Operator::And, creates));
                Format::Mode
            }
            // Its length follows it.
            "sockaddr" => {
                let length = register(self.register + 1).cast(Integer::UNSIGNED);
                return capture.socket_address(word, Some(length));
            }
            _ => named.unwrap_or(Format::Typed {
                of: operand.ctype.register_type(),
            }),
        };
        capture.with(format)
    }
}

#[test]
fn each_row_has_known_kinds_and_at_most_six_registers() {
    let kinds =
        "string ptr sockaddr pair long ulong hex uint hex32 short mode creation_mode int fd dirfd";
    for name in ROWS.keys() {
        let all = parameters(&format!("__x64_sys_{name}"), Architecture::X86_64).unwrap();
        for it in &all {
            let is_known = kinds.split(' ').any(|kind| kind == it.kind)
                || constants::format(it.kind, it.architecture).is_some();
            assert!(is_known && it.register < 6, "{name}: {}", it.name);
        }
        let captures = Vec::from_iter(all.iter().map(|it| it.capture(Role::Syscall, 0)));
        crate::code::assemble(captures.iter().flat_map(|it| &it.steps)).expect(name);
    }
}
