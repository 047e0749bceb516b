// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Instruction`] is one step of a fetch program.
//!
//! ```text
//!  byte 0      1        2   3   4 ... 11
//! | opcode | register | a | b | number, little-endian |   then a pattern, for `Match`
//! ```
//!
//! A register holds 64 bits, or is *unreadable* or *missing*. All start as missing. What is computed
//! from a register without a number has none either.

use super::{Label, REGISTERS};

/// The length of an instruction, without its pattern.
pub const INSTRUCTION_BYTES: usize = 12;

/// One of a program's registers, from 0.
pub type Register = u8;

/// Declares an enum whose variants are numbered from 0 in a byte of an instruction.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// All of them, in the order of their numbers.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            #[inline(always)]
            fn new(number: u8) -> Option<Self> {
                Self::ALL.get(usize::from(number)).copied()
            }
        }
    };
}

numbered! {
    /// Where [`Instruction::Set`] finds a value. One that the call does not have is missing.
    Source {
        /// The instruction's number itself.
        Constant,
        /// The argument register with that number: x86-64 has six, and arm64 eight.
        Argument,
        /// The address so many bytes after the first argument on the stack.
        Stack,
        /// That one of the six arguments of the task's system call, 32-bit ones included.
        SyscallArgument,
        /// The address of the running `task_struct`.
        Task,
    }
}

numbered! {
    /// Whose memory an address is in.
    Memory {
        /// The kernel's.
        Kernel,
        /// The running task's.
        User,
        /// The one that the address lies in.
        Either,
    }
}

numbered! {
    /// What a register points to, as text.
    Text {
        /// A string in [`Memory::Kernel`].
        KernelString,
        /// A string in [`Memory::User`].
        UserString,
        /// A string in [`Memory::Either`].
        String,
        /// A `struct dentry`, as its path within its file system.
        Dentry,
        /// A `struct path`, as `/proc/PID/fd` shows one: `/a/b`, `/a (deleted)`, `pipe:[7]`.
        Path,
        /// A `struct file`, likewise.
        File,
    }
}

numbered! {
    /// An operation on 64 bits. Sums wrap, a comparison gives 0 or 1, a shift uses its count's low
    /// six bits, and a division by zero is unreadable.
    Operator {
        /// `+`
        Add,
        /// `-`
        Subtract,
        /// `*`
        Multiply,
        /// `/`
        Divide,
        /// `/`, with signs.
        DivideSigned,
        /// `%`
        Remainder,
        /// `%`, with signs.
        RemainderSigned,
        /// `&`
        And,
        /// `|`
        Or,
        /// `^`
        Xor,
        /// `<<`
        ShiftLeft,
        /// `>>`
        ShiftRight,
        /// `>>`, with a sign.
        ShiftRightSigned,
        /// `==`
        Equal,
        /// `!=`
        NotEqual,
        /// `<`
        Less,
        /// `<`, with signs.
        LessSigned,
        /// `<=`
        LessOrEqual,
        /// `<=`, with signs.
        LessOrEqualSigned,
        /// `>`
        Greater,
        /// `>`, with signs.
        GreaterSigned,
        /// `>=`
        GreaterOrEqual,
        /// `>=`, with signs.
        GreaterOrEqualSigned,
    }
}

/// What a step does with its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction<'a> {
    /// Gives it a value.
    Set(Source, u64),
    /// Gives it that of another.
    Copy(Register),
    /// Combines it, on the left, with another.
    Apply(Operator, Register),
    /// Combines it, on the left, with a constant.
    ApplyConstant(Operator, u64),
    /// Keeps some of its bits, as for a bit field or a cast.
    Extract {
        /// The lowest bit.
        shift: u8,
        /// How many, from 1.
        bits: u8,
        /// Whether the highest is a sign.
        is_signed: bool,
    },
    /// Replaces an address with the unsigned integer near it.
    Load {
        /// Where the address is.
        memory: Memory,
        /// 1, 2, 4 or 8.
        bytes: u8,
        /// What to add to the address.
        offset: i64,
    },
    /// Replaces one of the task's descriptors with the address of its `struct file`, or with 0 if it
    /// is not open.
    FileOfDescriptor,
    /// Replaces an address with whether its text matches a glob. A text that is too long is
    /// unreadable.
    Match(Text, &'a [u8]),
    /// Skips so many bytes of instructions, if it is zero or has no number.
    SkipIfZero(u16),
    /// Skips so many bytes of instructions, unless it is zero.
    SkipUnlessZero(u16),
    /// Skips so many bytes of instructions, whatever it holds.
    Skip(u16),
    /// Ends the run and leaves the call untraced, if it is zero or has no number.
    Require,
    /// Records it.
    EmitInteger(Label),
    /// Records its text, up to so many bytes.
    EmitText(Label, Text, u16),
    /// Records so many bytes at its address.
    EmitBytes(Label, Memory, u16),
}

impl<'a> Instruction<'a> {
    /// The instruction's bytes, which a `Match`'s pattern must follow.
    pub fn encode(self, register: Register) -> [u8; INSTRUCTION_BYTES] {
        let sized = |label: Label, bytes: u16| (u64::from(bytes) << 32) | u64::from(label);
        let (opcode, a, b, number) = match self {
            Self::Set(source, number) => (1, source as u8, 0, number),
            Self::Copy(other) => (2, 0, other, 0),
            Self::Apply(operator, other) => (3, operator as u8, other, 0),
            Self::ApplyConstant(operator, number) => (4, operator as u8, 0, number),
            Self::Extract {
                shift,
                bits,
                is_signed,
            } => (5, shift, bits, is_signed.into()),
            Self::Load {
                memory,
                bytes,
                offset,
            } => (6, memory as u8, bytes, offset as u64),
            Self::FileOfDescriptor => (7, 0, 0, 0),
            Self::Match(text, pattern) => (8, text as u8, 0, pattern.len() as u64),
            Self::SkipIfZero(bytes) => (9, 0, 0, bytes.into()),
            Self::SkipUnlessZero(bytes) => (10, 0, 0, bytes.into()),
            Self::Skip(bytes) => (11, 0, 0, bytes.into()),
            Self::Require => (12, 0, 0, 0),
            Self::EmitInteger(label) => (13, 0, 0, label.into()),
            Self::EmitText(label, text, bytes) => (14, text as u8, 0, sized(label, bytes)),
            Self::EmitBytes(label, memory, bytes) => (15, memory as u8, 0, sized(label, bytes)),
        };
        let [n0, n1, n2, n3, n4, n5, n6, n7] = u64::to_le_bytes(number);
        [opcode, register, a, b, n0, n1, n2, n3, n4, n5, n6, n7]
    }

    /// Takes the first instruction and its register off `code`.
    #[inline(always)]
    pub fn decode(code: &mut &'a [u8]) -> Option<(Self, Register)> {
        let (&[opcode, register, a, b, number @ ..], rest) =
            code.split_first_chunk::<INSTRUCTION_BYTES>()?;
        *code = rest;
        let number = u64::from_le_bytes(number);
        let (label, bytes) = (number as Label, (number >> 32) as u16);
        let instruction = match opcode {
            1 => Self::Set(Source::new(a)?, number),
            2 => Self::Copy(b),
            3 => Self::Apply(Operator::new(a)?, b),
            4 => Self::ApplyConstant(Operator::new(a)?, number),
            5 => Self::Extract {
                shift: a,
                bits: b,
                is_signed: number != 0,
            },
            6 => Self::Load {
                memory: Memory::new(a)?,
                bytes: b,
                offset: number as i64,
            },
            7 => Self::FileOfDescriptor,
            8 => {
                let pattern;
                (pattern, *code) = rest.split_at_checked(number as usize)?;
                Self::Match(Text::new(a)?, pattern)
            }
            9 => Self::SkipIfZero(number as u16),
            10 => Self::SkipUnlessZero(number as u16),
            11 => Self::Skip(number as u16),
            12 => Self::Require,
            13 => Self::EmitInteger(label),
            14 => Self::EmitText(label, Text::new(a)?, bytes),
            15 => Self::EmitBytes(label, Memory::new(a)?, bytes),
            _ => return None,
        };
        (usize::from(register) < REGISTERS).then_some((instruction, register))
    }
}
