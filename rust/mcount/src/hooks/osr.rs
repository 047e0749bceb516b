// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shows an on-stack replacement in the trace. `rftrace_osr` makes it, and knows this side only as
//! a weak symbol.

use crate::{
    arch::frame::{EntryHook, ReturnSlot},
    edges::EntryKind,
    hooks::slow_path,
    tracker::HookEvent,
};

/// Ends the interpreter's call, marks the moment, and begins a call of `landing`. That stands for
/// the replacement, which may be code without hooks.
///
/// # Safety
///
/// `landing` must be the calling function, and `slot` its own: the one that was the interpreter's.
#[no_mangle]
unsafe extern "C" fn rftrace_trace_replacement(slot: ReturnSlot, landing: usize, iterations: u64) {
    // SAFETY: the slot is the calling function's.
    unsafe { slow_path::return_early(slot) };
    let kind = EntryKind::Call(EntryHook::Fentry);
    if let Some((thread, edge)) = slow_path::look_up(landing, slot.get(), kind) {
        // SAFETY: the thread is running at the slot, and the edge's stub leads where that does now.
        unsafe {
            thread.record(HookEvent::Replacement { iterations }, slot.position());
            if thread.record(HookEvent::Call(edge), slot.position()) && edge.needs_stub() {
                slot.set(edge.stub());
            }
        }
    }
}
