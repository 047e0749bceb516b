// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shows an on-stack replacement in the trace. `rftrace_osr` makes it, and knows this side only as
//! a weak symbol.

use crate::{edges::Via, frames::Slot, hooks, tracker::Step, writer::Writer};
use core::fmt::{self, Write};
use rftrace_format::{context::Context, record};

/// Ends the interpreter's call, marks the moment, and begins a call of `landing`. That stands for
/// the replacement, which may be code without hooks.
///
/// # Safety
///
/// `slot` must hold the address that the interpreter was to return to, and `landing` now will.
#[no_mangle]
unsafe extern "C" fn rftrace_trace_replacement(slot: *mut usize, landing: usize, count: u64) {
    // SAFETY: as the caller promises.
    let slot = unsafe { Slot::new(slot) };
    hooks::return_early(slot);
    if let Some((thread, edge)) = hooks::admit(landing, slot.get(), Via::BareCall) {
        thread.record(Step::Replace(count), slot.address());
        if thread.record(Step::Call(edge), slot.address()) {
            slot.redirect(edge.stub());
        }
    }
}

const PREFIX_WORDS: usize = 2;

/// A marker's record, and the length of its text.
struct Marker([u64; PREFIX_WORDS + 7], usize);

impl Write for Marker {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            let word = self
                .0
                .get_mut(PREFIX_WORDS + self.1 / 8)
                .ok_or(fmt::Error)?;
            *word |= u64::from(byte) << (self.1 % 8 * 8);
            self.1 += 1;
        }
        Ok(())
    }
}

#[cold]
pub fn write_marker(writer: &mut Writer, count: u64, ticks: u64) {
    let mut marker = Marker([0; PREFIX_WORDS + 7], 0);
    let _ = write!(marker, "on-stack replacement at iteration {count}");
    let Marker(mut words, length) = marker;
    [words[0], words[1]] = record::marker_prefix(Context::default(), length as u16);
    if let Some(words) = words.get(..PREFIX_WORDS + length.div_ceil(8)) {
        writer.write(ticks, words, true, || ());
    }
}
