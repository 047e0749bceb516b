// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TextBase`] turns the ids in records back into the kernel's addresses.
//!
//! The kernel and all modules lie within 2 GiB, so the low 31 bits of an address identify it, and a
//! writer needs no base. On arm64 those 2 GiB start at a random page, so ids can wrap around, and a
//! function can have the id 0.

use crate::record::{CallerId, FunctionId};
use core::ops::Range;

const WINDOW_BYTES: u64 = 1 << 31;

/// The start of the 2 GiB that hold the kernel and all modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextBase(pub u64);

/// The base of a trace that states none.
impl Default for TextBase {
    fn default() -> Self {
        Self::X86_64
    }
}

impl TextBase {
    /// x86-64 uses the top 2 GiB.
    pub const X86_64: Self = Self(0xffff_ffff_8000_0000);

    /// An address inside the fentry site that `id` was made from.
    #[inline]
    pub fn function_address(self, id: FunctionId) -> u64 {
        self.address(id.bits() | 3)
    }

    /// The id of the code at `address`, if that lies in these 2 GiB.
    pub fn function_at(self, address: u64) -> Option<FunctionId> {
        (self.address(address as u32) == address).then(|| function_id(address))
    }

    /// The return address that `id` was made from, if there was one.
    #[inline]
    pub fn caller_address(self, id: CallerId) -> Option<u64> {
        (id.bits() != 0).then(|| self.address(id.bits()))
    }

    #[inline]
    fn address(self, low_bits: u32) -> u64 {
        let offset = u64::from(low_bits).wrapping_sub(self.0) % WINDOW_BYTES;
        self.0.wrapping_add(offset)
    }
}

/// The id of the function with an fentry site at `site`. An id drops the two low bits, which is
/// safe because a site is five bytes long, or four and aligned.
#[inline(always)]
pub fn function_id(site: u64) -> FunctionId {
    FunctionId::new(site as u32)
}

/// The id of a return address. One at a multiple of 2 GiB reads as none.
#[inline(always)]
pub fn caller_id(address: u64) -> CallerId {
    CallerId::new(address as u32)
}

/// Whether the function with this `id` lies in `code`, which is the kernel's or a module's.
pub fn lies_in(id: FunctionId, code: &Range<u64>) -> bool {
    code.contains(&TextBase(code.start).function_address(id))
}
