// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where compilers put a function's return address, in the cases in which that is not obvious.

use core::ops::Range;

const WORD: usize = size_of::<usize>();

/// A stack may be a local array, and then its lowest address can be its owner's stack pointer.
pub fn is_on(stack: &Range<usize>, position: usize) -> bool {
    stack.start < position && position <= stack.end
}

/// The address of a return address on one of the program's stacks.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(*mut usize);

impl Slot {
    /// # Safety
    ///
    /// `address` must hold the return address of a function that is running while the slot is used,
    /// or the copy of it above that function's frame pointer.
    pub unsafe fn new(address: *mut usize) -> Self {
        Self(address)
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn get(self) -> usize {
        // SAFETY: the slot is on a live stack.
        unsafe { self.0.read_volatile() }
    }

    /// Makes the function return to `stub`, which must go on to the present return address.
    pub fn redirect(self, stub: usize) {
        // SAFETY: the slot is on a live stack.
        unsafe { self.0.write_volatile(stub) }
    }

    /// The real slot of a function of which [`realigns_stack`] holds. That has saved a pointer to
    /// just above it, among the registers below its frame pointer.
    pub fn original(self) -> Self {
        const SAVED_REGISTERS: usize = 7;
        const MAX_ALIGNMENT: usize = 4096;
        let is_saved = |value: usize| {
            // SAFETY: these words are in the function's frame, or in the hook's.
            (0..SAVED_REGISTERS).any(|index| unsafe { self.0.sub(2 + index).read() } == value)
        };
        (1..MAX_ALIGNMENT / WORD + 4)
            .map(|words| Self(self.0.wrapping_add(words)))
            .find(|slot| is_saved(slot.address() + WORD) && slot.get() == self.get())
            .unwrap_or(self)
    }
}

/// Whether the prologue that ends at `callee` has aligned the stack, and has then pushed a copy of
/// the return address, as gcc does when a frame has both aligned and variable parts.
///
/// # Safety
///
/// The `bytes_before` bytes before `callee` must be readable.
pub unsafe fn realigns_stack(callee: usize, bytes_before: usize) -> bool {
    const LONGEST_PROLOGUE: usize = 96;
    let length = bytes_before.min(LONGEST_PROLOGUE);
    // SAFETY: as the caller promises.
    let code = unsafe { core::slice::from_raw_parts((callee - length) as *const u8, length) };
    // push -8(%r10) or push -8(%r13); push %rbp
    (code.windows(5)).any(|bytes| matches!(bytes, [0x41, 0xff, 0x72 | 0x75, 0xf8, 0x55]))
}

/// Whether `pop %r10` follows the call of `__fentry__`. gcc's nested functions push their static
/// chain around it, between their return address and the hook's.
///
/// # Safety
///
/// `callee` must be the hook's return address, and readable.
pub unsafe fn has_pushed_chain(callee: usize) -> bool {
    let code = callee as *const u8;
    // SAFETY: an instruction starts there, and one with this prefix has a second byte.
    unsafe { code.read() == 0x41 && code.add(1).read() == 0x5a }
}

/// An address in the frame that starts at `bottom`, as near as can be found to its return address.
///
/// # Safety
///
/// `bottom` must be the stack pointer of a function that will return to `caller`.
pub unsafe fn top(bottom: *const usize, caller: usize) -> usize {
    const MAX_WORDS: usize = 256;
    // SAFETY: the search ends within the frame.
    let words = (0..MAX_WORDS).find(|&index| unsafe { bottom.add(index).read() } == caller);
    bottom as usize + words.unwrap_or(MAX_WORDS) * WORD
}
