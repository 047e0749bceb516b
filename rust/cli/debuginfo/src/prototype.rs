// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Prototype`] is as much of a function's type as it takes to find and to print its values.

use rftrace_file::Type;

/// What a function takes and returns.
#[derive(Clone, Debug)]
pub struct Prototype {
    /// In the order of the source, `this` included.
    pub parameters: Vec<Parameter>,
    /// What it returns.
    pub result: DataType,
    /// Whether more arguments may follow.
    pub is_variadic: bool,
    /// How it is called.
    pub convention: Convention,
}

/// A way to pass values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// The platform's.
    Platform,
    /// rustc's, which passes numbers and pointers as the platform does.
    Rust,
    /// One that only the compiler knows.
    Custom,
}

/// One of a function's parameters.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    /// Its type.
    pub of: DataType,
    /// Where it is at the function's first instruction.
    pub location: Location,
}

/// What the compiler says of a parameter's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// Nothing that holds at the first instruction.
    Unstated,
    /// It has been optimised away.
    Nowhere,
    /// The register with this DWARF number.
    Register(u16),
    /// So many bytes above the canonical frame address.
    Frame(u32),
    /// It always has this value.
    Constant(u64),
}

/// A type without its names and qualifiers.
#[derive(Clone, Debug)]
pub struct DataType {
    /// What it is.
    pub kind: Kind,
    /// Its size.
    pub bytes: u64,
    /// Its alignment.
    pub alignment: u64,
}

/// The kinds of types that are passed or printed differently.
#[derive(Clone, Debug)]
pub enum Kind {
    /// No value.
    Void,
    /// A number, an enum or a pointer.
    Scalar(Type),
    /// A pointer to `char`.
    Text,
    /// A number or a vector that fills one vector register, and is not printed.
    Vector,
    /// A struct, a union, an array or a complex number.
    Aggregate {
        /// Its members and their offsets; of an array, only those that begin in the first 16 bytes.
        members: Vec<(u64, DataType)>,
        /// Whether C++ lets it be copied byte by byte.
        is_trivial: bool,
    },
    /// Anything else, whose size may be unknown too.
    Unknown,
}
