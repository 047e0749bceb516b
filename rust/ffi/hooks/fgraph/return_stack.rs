// SPDX-License-Identifier: GPL-2.0-only

//! [`ReturnStack`]: pushing fgraph's frames without fgraph, which still pops them.
//!
//! ```text
//!            63     29   28   27        12 11    10 9         0
//! top word  |    0    | seen | users' bits | BITMAP | FRAME_WORDS |   <- length - 1
//! frame     | struct ftrace_ret_stack: ret, func, retp, and more on 6.12 |
//! ```
//!
//! A user's data may lie above that, and its top word leads to the frame in the same way. The words
//! are private to `kernel/trace/fgraph.c`; `frame_proof` compares ours with the kernel's.

use crate::{
    arch,
    bindings::{
        self, task_struct, RFTRACE_FRAME_FUNC as FUNC, RFTRACE_FRAME_RET as RET,
        RFTRACE_FRAME_RETP as RETP, RFTRACE_FRAME_WORDS as FRAME_WORDS,
    },
    context::{PreemptDisabled, Task},
};
use kernel::ffi::c_int;

const OFFSET_MASK: u64 = (1 << 10) - 1;
const BITMAP: u64 = 1 << 10;
const USERS_SHIFT: u32 = 12;
const USERS: usize = 16;
/// A bit that fgraph ignores. It tells a frame that rftrace has judged from one that fgraph has just
/// pushed, when tail calls have given both the same function and the same place.
pub(super) const SEEN: u64 = 1 << 28;
/// The first user's bit, which 6.12 sets in every frame.
pub(super) const FIRST_USER: u64 = 1 << USERS_SHIFT;

/// A frame with its top word.
pub(super) const WORDS_PER_CALL: usize = FRAME_WORDS + 1;
/// fgraph pushes nothing at this length. It keeps room for one more frame and the task variables.
const FULL: usize = bindings::RFTRACE_RETURN_STACK_BYTES / 8 - USERS - 2 * WORDS_PER_CALL;

/// The top word of a frame whose return the user with this `index` wants.
pub(super) fn top_word_for(index: c_int) -> u64 {
    SEEN | (FIRST_USER << index) | BITMAP | FRAME_WORDS as u64
}

/// # Safety
///
/// The trampoline has a hook, or had in this RCU section, or the caller is about to give it one.
#[inline(always)]
unsafe fn fgraph() -> bindings::rftrace_fgraph {
    // SAFETY: A static is valid, and nothing stores to this one meanwhile.
    unsafe { (&raw const bindings::rftrace_fgraph).read() }
}

/// The running task's return stack. Interrupts use it too, but leave it as they found it.
///
/// # Invariants
///
/// `words` is the return stack of `task`, which is running. `rftrace_fgraph` is filled in for a
/// user that is registered, or was at some time in this RCU section.
#[derive(Clone, Copy)]
pub(super) struct ReturnStack<'a> {
    task: Task<'a>,
    words: *mut u64,
}

impl<'a> ReturnStack<'a> {
    /// The stack, unless fgraph would hook no call whose return address is at `place`: because it is
    /// paused or dead, or the CPU is starting up on a physical stack.
    ///
    /// # Safety
    ///
    /// `rftrace_fgraph` is as the invariant says.
    #[inline(always)]
    pub(super) unsafe fn for_call(cpu: PreemptDisabled<'a>, place: *mut u64) -> Option<Self> {
        let task = cpu.task();
        // SAFETY: The task is live. `rftrace_fgraph` is filled in, and points to a static of the kernel's.
        let obstacles = unsafe {
            (&raw const (*task.as_raw()).tracing_graph_pause.counter).read_volatile()
                | fgraph().is_dead.read_volatile()
        };
        if obstacles != 0 {
            return None;
        }
        let words = task.return_stack().cast::<u64>();
        // The kernel's virtual addresses are negative.
        ((words as isize & place as isize) < 0).then_some(Self { task, words })
    }

    /// The stack that [`Self::push`] has just been used on.
    ///
    /// # Safety
    ///
    /// That is so, in this RCU section.
    #[inline(always)]
    pub(super) unsafe fn after_push(cpu: PreemptDisabled<'a>) -> Self {
        let task = cpu.task();
        let words = task.return_stack().cast();
        Self { task, words }
    }

    /// Whether another context holds ftrace's recursion lock too, or a recursion guard does.
    #[inline(always)]
    pub(super) fn may_be_recursing(self) -> bool {
        // SAFETY: The task is live.
        let bits = unsafe { (&raw const (*self.raw()).trace_recursion).read_volatile() };
        bits & bindings::RFTRACE_RECURSION_TRANSITION != 0
    }

    /// Our user's task variable.
    #[inline(always)]
    pub(super) fn task_var(self) -> *mut u64 {
        // SAFETY: By the invariant the static is filled in.
        arch::byte_add(self.words, unsafe { fgraph() }.var_offset as usize)
    }

    /// How many words are in use.
    #[inline(always)]
    pub(super) fn length(self) -> usize {
        // SAFETY: The task is live.
        unsafe { (&raw const (*self.raw()).curr_ret_stack).read_volatile() as u32 as usize }
    }

    /// Its length, unless it has no room for another frame.
    #[inline(always)]
    pub(super) fn length_with_room(self) -> Option<usize> {
        Some(self.length()).filter(|&length| length < FULL)
    }

    /// How many frames lie below the top one.
    #[inline(always)]
    pub(super) fn depth(self) -> u32 {
        self.task.frames().wrapping_sub(1)
    }

    /// The word at `index`, which is below the length.
    pub(super) fn word(self, index: usize) -> Option<u64> {
        // SAFETY: The words in use lie in the stack.
        (index < self.length()).then(|| unsafe { self.words.add(index).read_volatile() })
    }

    /// Pushes a frame for our user, and has the call return through it. Returns the new depth.
    ///
    /// # Safety
    ///
    /// `length` is from [`Self::length_with_room`]. `place` holds the return address of a call that
    /// returns before all that have frames, or else the frame is popped before `place` ends.
    #[inline(always)]
    pub(super) unsafe fn push(self, length: usize, site: u64, place: *mut u64) -> u32 {
        let depth = self.task.frames();
        // SAFETY: The task is live, and the frame and its top word fit above `length`. `place` is
        // valid. Volatile stores stay in this order, which is all that an interrupt needs.
        unsafe {
            let (frame, address) = (self.words.add(length), place.read());
            let top_word = fgraph().frame_word as u64;
            let store_what_unwinders_read = || {
                frame.add(FRAME_WORDS).write_volatile(top_word);
                frame.add(RET).write_volatile(address);
                frame.add(RETP).write_volatile(place as u64);
            };
            self.set_depth(depth);
            // Before the frame is visible, since an interrupt may unwind at once. And again after,
            // since one that came earlier has pushed its own frames here.
            store_what_unwinders_read();
            self.set_length(self.length().wrapping_add(WORDS_PER_CALL));
            store_what_unwinders_read();
            frame.add(FUNC).write_volatile(site);
            place.write_volatile(fgraph().return_to_handler as u64);
        }
        depth
    }

    /// Takes back the top frame, with the data on it.
    ///
    /// # Safety
    ///
    /// The caller has pushed that frame, and its call has not begun.
    #[inline(always)]
    pub(super) unsafe fn pop(self) {
        let Some(start) = self.top_frame() else {
            return;
        };
        // SAFETY: The frame is whole, and its `retp` is valid. The return address is back before
        // the frame that explains `return_to_handler` goes.
        unsafe {
            let frame = self.words.add(start);
            let place = frame.add(RETP).read_volatile() as *mut u64;
            place.write_volatile(frame.add(RET).read_volatile());
            self.truncate(start, self.depth().wrapping_sub(1));
        }
    }

    /// If fgraph has just pushed a frame for this very call, has `offer` decide whether our user
    /// wants its return too, and returns `true`.
    #[inline(always)]
    pub(super) fn join(self, site: u64, place: *mut u64, offer: impl FnOnce() -> bool) -> bool {
        let (Some(start), length) = (self.top_frame(), self.length()) else {
            return false;
        };
        // SAFETY: A frame and its top word lie below the length. Only this callback changes the
        // top word now, and going back to `length` drops only what `offer` has stored.
        unsafe {
            let frame = self.words.add(start);
            let top_word = frame.add(FRAME_WORDS);
            let is_fresh = top_word.read_volatile() & SEEN == 0
                && frame.add(FUNC).read_volatile() == site
                && frame.add(RETP).read_volatile() == place as u64;
            if !is_fresh {
                return false;
            }
            let bits = if offer() {
                fgraph().frame_word as u64
            } else {
                self.set_length(length);
                SEEN
            };
            top_word.write_volatile(top_word.read_volatile() | bits);
        }
        true
    }

    /// Goes back to an earlier `length` and `depth`.
    ///
    /// # Safety
    ///
    /// The stack has had those, and nothing returns through a frame that has been pushed since.
    #[inline(always)]
    pub(super) unsafe fn truncate(self, length: usize, depth: u32) {
        // SAFETY: A frame or its data ended there.
        unsafe { self.set_length(length) };
        self.set_depth(depth);
    }

    /// Where the top frame begins.
    #[inline(always)]
    fn top_frame(self) -> Option<usize> {
        let top = self.length().checked_sub(1)?;
        // SAFETY: The words in use lie in the stack.
        let offset = (unsafe { self.words.add(top).read_volatile() } & OFFSET_MASK) as usize;
        top.checked_sub(offset).filter(|_| offset >= FRAME_WORDS)
    }

    /// # Safety
    ///
    /// A frame or its data ends there.
    #[inline(always)]
    unsafe fn set_length(self, length: usize) {
        // SAFETY: The task is live, and only its own CPU stores to the field.
        unsafe { (&raw mut (*self.raw()).curr_ret_stack).write_volatile(length as c_int) };
    }

    #[inline(always)]
    fn set_depth(self, depth: u32) {
        // SAFETY: The task is live, and only its own CPU stores to the field. fgraph only reports it.
        unsafe { (&raw mut (*self.raw()).curr_ret_depth).write_volatile(depth as c_int) };
    }

    #[inline(always)]
    fn raw(self) -> *mut task_struct {
        self.task.as_raw()
    }
}
