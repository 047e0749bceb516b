// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tables that describe a program's code: its files, the rules for their functions, and its calls.

use crate::PATH_BYTES;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicU8, Ordering::Relaxed};

/// Some of [`Session::words`](crate::Session::words).
#[repr(C)]
pub struct Span {
    /// The index of the first.
    pub first: AtomicU32,
    /// How many there are.
    pub count: AtomicU32,
}

/// A file of code. The runtime describes it and waits until the recorder has read it.
#[repr(C)]
pub struct Object {
    /// 0, [`Self::ASKED`] or [`Self::ANSWERED`]; a futex.
    pub state: AtomicU32,
    /// The process that asked.
    pub pid: AtomicU32,
    /// The file's inode.
    pub inode: AtomicU64,
    /// When it was last written, in nanoseconds.
    pub modified: AtomicU64,
    /// Set if it is its process's executable.
    pub is_program: AtomicU32,
    /// What to add to the file offset of its code to get the address that the file gives that.
    pub text_shift: AtomicU64,
    /// Its [`Boundary`]s.
    pub boundaries: Span,
    /// The [`Import`]s to trace.
    pub imports: Span,
    /// Its path, up to a zero.
    pub path: [AtomicU8; PATH_BYTES],
}

impl Object {
    /// The runtime has filled in its part.
    pub const ASKED: u32 = 1;
    /// The recorder has filled in the rest.
    pub const ANSWERED: u32 = 2;

    /// The bytes of the path.
    pub fn path(&self) -> impl Iterator<Item = u8> + '_ {
        let bytes = self.path.iter().map(|byte| byte.load(Relaxed));
        bytes.take_while(|&byte| byte != 0)
    }
}

/// What the filters say of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Verdict {
    /// It is traced, if it is inside a root or there are none.
    Traced,
    /// It is not traced, though what it calls may be.
    Ignored,
    /// It is traced, and so is what it calls.
    Root,
}

impl Verdict {
    /// The inverse of `as u8`.
    pub fn from_bits(bits: u8) -> Self {
        match bits {
            1 => Self::Ignored,
            2 => Self::Root,
            _ => Self::Traced,
        }
    }
}

/// Which return addresses a function looks at. No stub may stand in for those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReturnAddressUse {
    /// None.
    None,
    /// Its own, as `__builtin_return_address(0)` does.
    Own,
    /// Its callers' too, by their frame pointers.
    Callers,
}

/// What a function's code does with its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameUse {
    /// Which return addresses it reads.
    pub reads: ReturnAddressUse,
    /// Its least size in [`Self::UNIT`]s if it has room for a fiber's stack, and otherwise 0.
    pub units: u16,
}

impl FrameUse {
    /// That of nearly every function.
    pub const USUAL: Self = Self {
        reads: ReturnAddressUse::None,
        units: 0,
    };
    /// In bytes.
    pub const UNIT: usize = 4096;
    /// How many bits [`Self::units`] can have.
    pub const UNIT_BITS: u32 = 11;
    /// `SIGSTKSZ`, which is about the least that a fiber gets.
    const SMALLEST_STACK: usize = 8192;

    /// The same, of a frame that has at least `bytes` for as long as the function runs.
    pub fn with_bytes(self, bytes: usize) -> Self {
        let units = (bytes / Self::UNIT).min((1 << Self::UNIT_BITS) - 1) as u16;
        Self {
            units: units * u16::from(bytes >= Self::SMALLEST_STACK),
            ..self
        }
    }
}

/// All that the recorder says of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Whether it is traced.
    pub verdict: Verdict,
    /// Whether a call of it starts the recording.
    pub is_trigger: bool,
    /// What its code does with its frame.
    pub frame: FrameUse,
}

/// The offset in a file from which a rule holds, up to the next boundary.
#[derive(Clone, Copy)]
pub struct Boundary(pub u64);

impl Boundary {
    const UNITS_SHIFT: u32 = 5;
    const OFFSET_SHIFT: u32 = Self::UNITS_SHIFT + FrameUse::UNIT_BITS;

    /// Packs an offset and a rule into a word.
    pub fn new(offset: u64, rule: Rule) -> Self {
        let frame =
            (u64::from(rule.frame.units) << Self::UNITS_SHIFT) | ((rule.frame.reads as u64) << 3);
        let filter = (u64::from(rule.is_trigger) << 2) | rule.verdict as u64;
        Self((offset << Self::OFFSET_SHIFT) | frame | filter)
    }

    /// The offset in the file.
    pub fn offset(self) -> u64 {
        self.0 >> Self::OFFSET_SHIFT
    }

    /// The rule from that offset on.
    pub fn rule(self) -> Rule {
        Rule {
            verdict: Verdict::from_bits(self.0 as u8 & 3),
            is_trigger: self.0 & 4 != 0,
            frame: FrameUse {
                reads: match (self.0 >> 3) & 3 {
                    0 => ReturnAddressUse::None,
                    1 => ReturnAddressUse::Own,
                    _ => ReturnAddressUse::Callers,
                },
                units: (self.0 >> Self::UNITS_SHIFT) as u16 % (1 << FrameUse::UNIT_BITS),
            },
        }
    }
}

/// An address that means the same in every process: an object and an offset in it. Code that has no
/// file has its plain address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress(pub u64);

impl CodeAddress {
    const OFFSET_BITS: u32 = 48;
    const OFFSET_MASK: u64 = (1 << Self::OFFSET_BITS) - 1;

    /// Packs an index into [`Session::objects`](crate::Session::objects) and an offset.
    pub fn new(object: Option<usize>, offset: u64) -> Self {
        let object = object.map_or(0, |index| index as u64 + 1);
        Self((object << Self::OFFSET_BITS) | (offset & Self::OFFSET_MASK))
    }

    /// The object's index.
    pub fn object(self) -> Option<usize> {
        ((self.0 >> Self::OFFSET_BITS) as usize).checked_sub(1)
    }

    /// The offset or the address.
    pub fn offset(self) -> u64 {
        self.0 & Self::OFFSET_MASK
    }
}

/// A function as called from one place. Each address is a [`CodeAddress`].
#[repr(C)]
pub struct Site {
    /// In the function, near its start. Written last, and never zero.
    pub function: AtomicU64,
    /// The return address.
    pub caller: AtomicU64,
    /// After a tail call, an address in the function that made it; otherwise zero.
    pub tail_caller: AtomicU64,
    /// With `-finstrument-functions`, the return address of the hook, which lies in another
    /// function if this one was inlined; otherwise zero.
    pub hook: AtomicU64,
    /// Set by the recorder once it wants no more of these calls.
    pub is_muted: AtomicU32,
    /// 0, [`Self::PLAN_ASKED`], or the index of the function's [`Plan`](crate::plan::Plan); a futex.
    pub plan: AtomicU32,
}

impl Site {
    /// The runtime waits for the function's plan.
    pub const PLAN_ASKED: u32 = u32::MAX;
}

/// A library function that an object calls through its global offset table. All addresses are the
/// file's own. In [`Session::words`](crate::Session::words), its `calls` follow it.
#[derive(Clone, Copy)]
pub struct Import {
    /// The address of its slot in that table.
    pub slot: u64,
    /// The slot's offset in the file, which stands for the function in a [`Site`].
    pub offset: u64,
    /// The address of the slot's relocation if that is bound lazily, or else 0.
    pub relocation: u64,
    /// If the object also takes the function's address from the slot, which must then stay: how many
    /// instructions call through it. A word for each has the address of its displacement.
    pub calls: u64,
}

impl Import {
    /// Its words.
    pub fn encode(self) -> [u64; 4] {
        [self.slot, self.offset, self.relocation, self.calls]
    }

    /// The imports in `words`, each with its calls.
    pub fn all(mut words: &[AtomicU64]) -> impl Iterator<Item = (Self, &[AtomicU64])> + Clone {
        core::iter::from_fn(move || {
            let (own, rest) = words.split_first_chunk()?;
            let [slot, offset, relocation, calls] = own.each_ref().map(|it| it.load(Relaxed));
            let sites;
            (sites, words) = rest.split_at_checked(calls as usize)?;
            Some((
                Self {
                    slot,
                    offset,
                    relocation,
                    calls,
                },
                sites,
            ))
        })
    }
}
