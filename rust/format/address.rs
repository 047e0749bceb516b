// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's addresses, shortened to the ids that records hold.

use crate::record::{CallerId, FunctionId};

/// x86-64 keeps the kernel and all modules in the top 2 GiB.
const TEXT_BASE: u64 = 0xffff_ffff_8000_0000;

/// The id of the function with an fentry site at `site`. An id drops the two low bits, which is
/// safe because sites are five bytes long.
#[inline(always)]
pub fn function_id(site: u64) -> FunctionId {
    FunctionId::new(site as u32)
}

/// An address inside the fentry site that `id` was made from.
pub fn function_address(id: FunctionId) -> u64 {
    TEXT_BASE | u64::from(id.bits()) | 3
}

/// The id of a return address.
#[inline(always)]
pub fn caller_id(address: u64) -> CallerId {
    CallerId::new(address as u32)
}

/// The return address that `id` was made from, if there was one.
pub fn caller_address(id: CallerId) -> Option<u64> {
    (id.bits() != 0).then(|| TEXT_BASE | u64::from(id.bits()))
}
