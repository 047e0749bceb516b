// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`HookEvent`]: what a hook tells the tracker.

use crate::edges::Edge;

/// What the program did. Each comes with a position on the stack, and a time.
#[derive(Clone, Copy)]
pub enum HookEvent {
    /// It called a function, whose return slot is at the position.
    Call(&'static Edge),
    /// It jumped to one.
    TailCall(&'static Edge),
    /// It is in a call from before the recording started, whose return slot is at the position.
    Backfill(&'static Edge),
    /// A function returned through its stub, from the slot at the position.
    Return,
    /// Under `-finstrument-functions`: a function began, in a frame from the position up to `top`.
    FuncEnter { edge: &'static Edge, top: usize },
    /// The function at this address ended. If it jumped to the hook, its frame is gone already.
    FuncExit { function: usize, is_tail_call: bool },
    /// On-stack replacement: the frame at the position goes on in other code.
    Replacement { iterations: u64 },
    /// The unwinder passed a stub, and may need the real return address in its slot.
    Unwind { needs_slot: bool },
    /// It is about to go on at the position, by `longjmp` or `setcontext`.
    Jump,
    /// It has given the thread a name.
    Rename,
    /// It is entering a sandbox, where tracing ends.
    Sandbox,
    /// The thread or the process is ending.
    Exit,
}

impl HookEvent {
    pub fn is_call(self) -> bool {
        self.edge().is_some()
    }

    /// The edge of a call that begins.
    pub fn edge(self) -> Option<&'static Edge> {
        match self {
            Self::Call(edge) | Self::TailCall(edge) | Self::FuncEnter { edge, .. } => Some(edge),
            _ => None,
        }
    }
}
