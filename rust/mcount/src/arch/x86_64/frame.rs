// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a function's return address is, as seen from the hook that the function calls.
//!
//! ```text
//!   -pg: mcount              -pg -mfentry: __fentry__     -finstrument-functions
//!
//!   | return address | slot  | return address | slot      | return address | top, found by a search
//!   | saved rbp      |       | hook's return  |           | locals         | position
//!   | locals         |                                    | hook's return  |
//!   | hook's return  |
//! ```
//!
//! A *position* is an address on one of the program's stacks. Deeper calls have lower positions.

use crate::arch::registers::SavedRegisters;
use core::ops::Range;

const WORD: usize = size_of::<usize>();

/// The lowest address is left out: a stack may be a local array, and then that address can be its
/// owner's stack pointer.
pub fn is_on(stack: &Range<usize>, position: usize) -> bool {
    stack.start < position && position <= stack.end
}

/// The position of the return address of a call that is made with this stack pointer.
pub fn return_position(stack_pointer: usize) -> usize {
    stack_pointer.wrapping_sub(WORD)
}

/// The word of a stack that holds a return address.
///
/// # Invariants
///
/// It belongs to a call that the thread is in. It may be the copy that [`realigns_stack`] tells of.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ReturnSlot(*mut usize);

impl ReturnSlot {
    /// # Safety
    ///
    /// The invariants must hold of `position` for as long as the slot is used.
    pub unsafe fn new(position: usize) -> Self {
        Self(position as *mut usize)
    }

    pub fn position(self) -> usize {
        self.0 as usize
    }

    pub fn get(self) -> usize {
        // SAFETY: by the invariants, the word is on a live stack.
        unsafe { self.0.read_volatile() }
    }

    /// The word of the caller's frame at `offset`, where the arguments without a register are.
    ///
    /// # Safety
    ///
    /// The function must have an argument there.
    pub unsafe fn argument(self, offset: usize) -> u64 {
        // SAFETY: the caller's frame is live, and by the precondition it has that word.
        unsafe {
            self.0
                .add(1)
                .byte_add(offset)
                .cast::<u64>()
                .read_unaligned()
        }
    }

    /// Makes the function return to `address`.
    ///
    /// # Safety
    ///
    /// `address` must be the function's real return address, or a stub that leads there.
    pub unsafe fn set(self, address: usize) {
        // SAFETY: the word is on a live stack, and by the precondition the program goes on as before.
        unsafe { self.0.write_volatile(address) }
    }

    /// The slot that this is a copy of. The function has saved a pointer to just above that slot,
    /// among the registers below its frame pointer.
    ///
    /// # Safety
    ///
    /// [`realigns_stack`] must hold of the function, and the function must be calling `mcount`.
    pub unsafe fn original(self) -> Self {
        const SAVED_REGISTERS: usize = 7;
        const MAX_ALIGNMENT: usize = 4096;
        let is_saved = |value: usize| {
            // SAFETY: these words are in the function's frame, or in that of `mcount` below it.
            (0..SAVED_REGISTERS).any(|index| unsafe { self.0.sub(2 + index).read() } == value)
        };
        (1..MAX_ALIGNMENT / WORD + 4)
            .map(|words| Self(self.0.wrapping_add(words)))
            .find(|slot| is_saved(slot.position() + WORD) && slot.get() == self.get())
            .unwrap_or(self)
    }
}

/// The hook that `-pg` has a function call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryHook {
    /// After the prologue.
    Mcount,
    /// Before the prologue.
    Fentry,
}

/// The frame of a hook that is running. Only `hooks.S` makes one.
///
/// # Invariants
///
/// It points to the hook's return address.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct HookFrame(*const usize);

impl HookFrame {
    /// In the instrumented function, unless that has made a tail call to the hook.
    pub fn return_address(self) -> usize {
        // SAFETY: by the invariants.
        unsafe { self.0.read() }
    }

    /// The instrumented function's stack pointer.
    pub fn position(self) -> usize {
        self.0 as usize + WORD
    }

    /// Tells which hook of `-pg` this is, and finds the instrumented function's slot.
    ///
    /// # Safety
    ///
    /// This must be the frame of a hook of `-pg` on its slow path. `guess` must be the word above
    /// the saved frame pointer for `mcount`, and the word above this frame for `__fentry__`.
    /// `read` gives the code at an address, if that is readable.
    pub unsafe fn entry(
        self,
        guess: usize,
        read: impl FnOnce(usize) -> Option<[u8; 2]>,
    ) -> (EntryHook, ReturnSlot) {
        const POP_R10: [u8; 2] = [0x41, 0x5a];
        let slot = ReturnSlot(guess as *mut usize);
        if guess != self.position() {
            return (EntryHook::Mcount, slot);
        }
        // gcc's nested functions push their static chain around the call.
        // SAFETY: the hook is on its slow path.
        let has_chain = slot.get() == unsafe { self.registers() }.static_chain()
            && read(self.return_address()).is_none_or(|code| code == POP_R10);
        (
            EntryHook::Fentry,
            ReturnSlot(slot.0.wrapping_add(has_chain.into())),
        )
    }

    /// # Safety
    ///
    /// This must be the frame of a hook of `-pg` on its slow path.
    pub unsafe fn registers(self) -> SavedRegisters {
        // SAFETY: the frame is that hook's return address.
        unsafe { SavedRegisters::below(self.0 as usize) }
    }

    /// A position in the instrumented function's frame, as near as can be found to its top.
    ///
    /// # Safety
    ///
    /// `caller` must be the return address that the function has on its stack.
    pub unsafe fn top(self, caller: usize) -> usize {
        const MAX_WORDS: usize = 256;
        // SAFETY: the frame ends with `caller`, so the search ends within it.
        let words = (0..MAX_WORDS).find(|&index| unsafe { self.0.add(1 + index).read() } == caller);
        self.position() + words.unwrap_or(MAX_WORDS) * WORD
    }
}

/// The most bytes before the call of `mcount` that [`realigns_stack`] needs.
pub const LONGEST_PROLOGUE: usize = 96;

/// Whether a `prologue` has aligned the stack, and has then pushed a copy of the return address, as
/// gcc does when a frame has both aligned and variable parts.
pub fn realigns_stack(prologue: &[u8]) -> bool {
    // push -8(%r10) or push -8(%r13); push %rbp
    (prologue.windows(5)).any(|bytes| matches!(bytes, [0x41, 0xff, 0x72 | 0x75, 0xf8, 0x55]))
}

/// The code that a signal handler returns to: `mov $15, %rax; syscall`.
pub const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The word of the kernel's signal frame that has the selectors of the code and stack segments.
pub const SIGNAL_SEGMENTS: u64 = 0x002b_0000_0000_0033;

/// The bytes of a call through memory, without prefixes.
pub const LONGEST_CALL: usize = 7;

/// Whether the last instruction of `code` may be a call, direct or indirect.
pub fn ends_with_call(code: [u8; LONGEST_CALL]) -> bool {
    let is_indirect = |bytes: &[u8]| matches!(bytes, [0xff, operand] if operand & 0x38 == 0x10);
    matches!(code, [.., 0xe8, _, _, _, _]) || code.windows(2).any(is_indirect)
}
