// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Argument`] says how to print a part of what stands between a call's parentheses, from the
//! call's registers and the values that its fetch program has recorded.
//!
//! The names of the fields and variants are part of the format.

use crate::Type;
use rftrace_format::fetch::{Label, Value, Values};
use serde::{Deserialize, Serialize};

/// The labels of the command's programs start here. Lower ones are left to other authors.
pub const FIRST_OWN_LABEL: Label = 1 << 31;

/// Marks those of them whose value is the address of a function, for which a file has a symbol.
pub const CODE_LABEL: Label = 1 << 30;

/// The addresses in a call's values that want a name.
pub fn code_addresses(words: &[u64]) -> impl Iterator<Item = u64> + '_ {
    Values(words).filter_map(|(label, value)| match value {
        Value::Integer(address) if label >= FIRST_OWN_LABEL | CODE_LABEL => Some(address),
        _ => None,
    })
}

/// A parameter, or an expression of `--show`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Argument {
    /// As in the source, or as the user wrote it.
    pub name: String,
    /// What it is an argument of.
    pub role: Role,
    /// What `format` takes, in order. Without any, the argument was not recorded.
    pub inputs: Vec<Input>,
    /// How to print those.
    pub format: Format,
}

/// Where an [`Argument`] comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The function's own.
    Parameter,
    /// That of the system call whose entry the function is. These stand in for the function's own.
    Syscall,
    /// One that the user has asked for.
    #[default]
    #[serde(other)]
    Shown,
}

/// Something that was recorded with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The argument register with this number.
    Register(u8),
    /// The fetched value with this label.
    Label(Label),
}

/// How to print some inputs. Each variant names those that it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Format {
    /// A number.
    Typed {
        /// Its type.
        #[serde(rename = "type")]
        of: Type,
    },
    /// A number, in hexadecimal.
    Hex,
    /// A file's mode, in octal; and optionally a number that is zero if the call ignores the mode.
    Mode,
    /// A number.
    Flags {
        /// Of those that match the same bits, the first counts.
        flags: Vec<Flag>,
    },
    /// A file descriptor, and its file's path.
    Descriptor,
    /// The same, or `AT_FDCWD`.
    Directory,
    /// An address, the string there, and optionally its length.
    String,
    /// A program's string, or its address if that is null or unreadable.
    CString,
    /// The address of an object, and its path or name.
    Named,
    /// The address of a task, its name and its id.
    Task,
    /// The address of a function.
    Function,
    /// The address of a socket, its family, its own port and IP address, and those of its peer. The
    /// peer's port is big-endian.
    Socket,
    /// The address of a `struct sockaddr`, its family, its first bytes or its path, its abstract
    /// name, and optionally its length.
    SocketAddress,
    /// The registers or the bytes of a struct or an array.
    Struct {
        /// Its numbers and pointers.
        fields: Vec<Field>,
        /// Whether it has more.
        is_partial: bool,
    },
    /// The `...` of a variadic function, which takes no input.
    Rest,
    /// Any one value, as the kind that it was recorded as.
    #[default]
    #[serde(other)]
    Untyped,
}

/// A name for some bits of a number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flag {
    /// As in C.
    pub name: String,
    /// The bits.
    pub mask: u64,
    /// What they must be.
    pub value: u64,
}

/// A member of a struct, or an element of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Field {
    /// Empty for an element of the outermost array.
    pub name: String,
    /// Its first bit.
    pub offset: u32,
    /// Its type, with the width of a bit field.
    #[serde(rename = "type")]
    pub kind: Type,
    /// How many bits it has.
    pub bits: u8,
}
