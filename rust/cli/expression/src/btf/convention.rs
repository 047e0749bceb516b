// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Registers`] assigns a function's parameters to its argument registers and its stack, as the
//! kernel's calling convention does: System V's on x86-64, and AAPCS64 on arm64.

use super::ctype::CType;
use rftrace_file::{Parameter, Type};
use rftrace_format::architecture::Architecture;

/// The most that is passed or returned by value in registers.
const MAX_VALUE_BYTES: u64 = 16;

/// How many levels of a small struct are searched, since a damaged one can hold itself.
const MAX_NESTING: usize = 4;

/// Where a parameter is at its function's entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// In this argument register, and in the next if it is larger than a word.
    Register(u8),
    /// From this word of the arguments on the stack.
    Stack(u32),
    /// In a copy, whose address is passed.
    Indirect(Box<Location>),
    Unknown,
}

#[derive(PartialEq)]
pub(super) struct Registers {
    architecture: Architecture,
    used: Vec<Parameter>,
    free: usize,
    /// The next word on the stack, for as long as that is certain.
    stack: Option<u32>,
}

impl Registers {
    pub(super) fn new(architecture: Architecture, result: &CType<'_>) -> Self {
        let free = match architecture {
            Architecture::X86_64 => 6,
            Architecture::Arm64 => 8,
        };
        let mut registers = Self {
            architecture,
            used: Vec::new(),
            free,
            stack: Some(0),
        };
        // arm64 passes the address for a large result in x8, which is no argument register.
        if architecture == Architecture::X86_64 && is_x86_memory(result) {
            registers.fill(1, "result", Type::Pointer);
        }
        registers
    }

    /// Adds the next parameter.
    pub(super) fn pass(&mut self, name: &str, ctype: &CType<'_>) -> Location {
        let size = match ctype {
            CType::Float(_) => return Location::Unknown,
            _ => ctype.size().unwrap_or(0),
        };
        let is_aligned_to_16 = size == 16 && holds(ctype, 0, MAX_NESTING, &is_int128);
        let words = size.div_ceil(8) as usize;
        match self.architecture {
            Architecture::X86_64 => {
                let registers = (!is_x86_memory(ctype))
                    .then(|| self.fill(words, name, ctype.register_type()))
                    .flatten();
                // The kernel aligns its stack to 8 bytes, and compilers differ on padding there.
                self.stack = (self.stack).filter(|_| registers.is_some() || !is_aligned_to_16);
                registers.unwrap_or_else(|| self.push(words))
            }
            Architecture::Arm64 if size > MAX_VALUE_BYTES => {
                let address = self.fill(1, name, Type::Pointer);
                Location::Indirect(Box::new(address.unwrap_or_else(|| self.push(1))))
            }
            Architecture::Arm64 => {
                if is_aligned_to_16 {
                    self.fill(self.free % 2, "", Type::Void);
                }
                let registers = self.fill(words, name, ctype.register_type());
                registers.unwrap_or_else(|| {
                    // Once a parameter is on the stack, so are all later ones.
                    self.free = 0;
                    if is_aligned_to_16 {
                        self.stack = self.stack.and_then(|it| it.checked_next_multiple_of(2));
                    }
                    self.push(words)
                })
            }
        }
    }

    pub(super) fn parameters(&self) -> &[Parameter] {
        &self.used
    }

    /// Takes `count` registers, if so many are free.
    fn fill(&mut self, count: usize, name: &str, kind: Type) -> Option<Location> {
        self.free = self.free.checked_sub(count)?;
        let (first, name) = (self.used.len() as u8, name.into());
        self.used
            .extend(std::iter::repeat_n(Parameter { name, kind }, count));
        Some(Location::Register(first))
    }

    fn push(&mut self, words: usize) -> Location {
        let first = self.stack;
        self.stack = first.and_then(|first| first.checked_add(words.try_into().ok()?));
        first.map_or(Location::Unknown, Location::Stack)
    }
}

/// Whether x86-64 keeps a value out of registers: it is large, or packed so that a member is misaligned.
fn is_x86_memory(ctype: &CType<'_>) -> bool {
    let is_misaligned = |ctype: &CType<'_>, bit_offset: u64| {
        (ctype.scalar()).is_some_and(|it| bit_offset % u64::from(it.bits()) != 0)
    };
    ctype.size().is_some_and(|size| size > MAX_VALUE_BYTES)
        || holds(ctype, 0, MAX_NESTING, &is_misaligned)
}

fn is_int128(ctype: &CType<'_>, _: u64) -> bool {
    *ctype == CType::Int128
}

/// Whether `ctype`, or a member of it that is no bit field, passes `test` with its offset in bits.
fn holds(
    ctype: &CType<'_>,
    bit_offset: u64,
    nesting: usize,
    test: &dyn Fn(&CType<'_>, u64) -> bool,
) -> bool {
    match (ctype, nesting.checked_sub(1)) {
        (CType::Aggregate(aggregate), Some(nesting)) => aggregate.members().iter().any(|it| {
            it.bits.is_none() && holds(&it.ctype, bit_offset + it.bit_offset, nesting, test)
        }),
        (CType::Array(element, 1..), Some(nesting)) => holds(element, bit_offset, nesting, test),
        _ => test(ctype, bit_offset),
    }
}
