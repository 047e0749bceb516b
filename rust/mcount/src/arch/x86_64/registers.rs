// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SavedRegisters`]: the program's registers, as the slow path of `hooks.S` has saved them.

use core::arch::asm;

const WORD: usize = size_of::<u64>();

// The general registers, by how many words below the hook's return address they are.
const ARGUMENTS: [usize; 6] = [2, 1, 5, 4, 6, 7];
const RESULTS: [usize; 2] = [3, 5];
const STATIC_CHAIN: usize = 8;
const GENERAL_WORDS: usize = 10;
const VECTORS: usize = 16;

/// # Invariants
///
/// It holds the position of the return address of a hook that is on its slow path.
#[derive(Clone, Copy)]
pub struct SavedRegisters(usize);

impl SavedRegisters {
    /// # Safety
    ///
    /// The invariants must hold of `position` for as long as the result is used.
    pub unsafe fn below(position: usize) -> Self {
        Self(position)
    }

    fn general(self, words_below: usize) -> u64 {
        // SAFETY: the hook has pushed that many words.
        unsafe { ((self.0 - words_below * WORD) as *const u64).read() }
    }

    pub fn argument(self, index: usize) -> Option<u64> {
        ARGUMENTS.get(index).map(|&it| self.general(it))
    }

    pub fn result(self, index: usize) -> Option<u64> {
        RESULTS.get(index).map(|&it| self.general(it))
    }

    pub fn static_chain(self) -> usize {
        self.general(STATIC_CHAIN) as usize
    }

    pub fn vector(self, index: usize) -> Option<[u64; 2]> {
        let first = (self.0 - GENERAL_WORDS * WORD - VECTORS * 16) & !15;
        // SAFETY: the hook has stored that many there.
        (index < VECTORS).then(|| unsafe { (first as *const [u64; 2]).add(index).read() })
    }
}

/// The 80 bits at the top of the x87 stack, which the runtime itself never uses.
pub fn x87_top() -> [u64; 2] {
    #[repr(align(16))]
    struct Area([u64; 64]);
    let mut area = Area([0; 64]);
    // SAFETY: the area has the instruction's size and alignment, and no register changes.
    unsafe { asm!("fxsave64 [{}]", in(reg) &raw mut area, options(nostack)) };
    [area.0[4], area.0[5]]
}
