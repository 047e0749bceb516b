// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Entry`] is one event as the kernel has stored it.

/// The size of the fields that every event starts with.
const COMMON_BYTES: usize = 8;

const FLAG_HARDIRQ: u8 = 0x08;
const FLAG_SOFTIRQ: u8 = 0x10;
const FLAG_NMI: u8 = 0x40;

/// An event's bytes. They begin with the kernel's `struct trace_entry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a>(&'a [u8]);

/// What an event fired in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Context {
    Task,
    Softirq,
    Hardirq,
    Nmi,
}

impl<'a> Entry<'a> {
    /// Gives `None` if `bytes` lack the common fields.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() >= COMMON_BYTES).then_some(Self(bytes))
    }

    /// All of it.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The id of its [`Format`](crate::Format).
    pub fn id(self) -> u16 {
        u16::from_le_bytes([self.0[0], self.0[1]])
    }

    /// The thread that was running, by its id in the initial pid namespace.
    pub fn pid(self) -> u32 {
        u32::from_le_bytes([self.0[4], self.0[5], self.0[6], self.0[7]])
    }

    /// The innermost context that its flags show.
    pub fn context(self) -> Context {
        match self.0[2] {
            flags if flags & FLAG_NMI != 0 => Context::Nmi,
            flags if flags & FLAG_HARDIRQ != 0 => Context::Hardirq,
            flags if flags & FLAG_SOFTIRQ != 0 => Context::Softirq,
            _ => Context::Task,
        }
    }
}
