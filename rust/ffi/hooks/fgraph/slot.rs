// SPDX-License-Identifier: GPL-2.0-only

//! [`Slot`]: how a callback finds its instance's handler.
//!
//! The `fgraph_ops` that a callback is passed will not do: while another user comes or goes, fgraph
//! can pass that user's. So each slot has callbacks of its own, and they read the slot's *hook*: a
//! per-CPU pointer to the handler, which is null unless a registration is complete.

use super::TaskVar;
use crate::{
    arch, bindings,
    context::{PreemptDisabled, Task},
};
use core::{
    marker::PhantomData,
    sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering},
};
use kernel::{
    ffi::{c_int, c_void},
    prelude::*,
};

/// What fgraph has given a slot's registration. It changes only while the slot has no hook.
struct Binding {
    is_claimed: AtomicBool,
    /// Its index among fgraph's users.
    index: AtomicI32,
    /// Where its [`TaskVar`] lies in a return stack; zero unless the slot is bound.
    var_offset: AtomicUsize,
}

static BINDINGS: [Binding; Slot::COUNT] = [const {
    Binding {
        is_claimed: AtomicBool::new(false),
        index: AtomicI32::new(0),
        var_offset: AtomicUsize::new(0),
    }
}; Slot::COUNT];

/// The place for one instance's registration.
///
/// # Invariants
///
/// The number is below [`Self::COUNT`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(usize);

impl Slot {
    /// How many there are.
    pub const COUNT: usize = bindings::RFTRACE_SLOTS as usize;

    /// Every one, in the order of their numbers.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    #[inline(always)]
    pub(super) const fn numbered<const NUMBER: usize>() -> Self {
        const { assert!(NUMBER < Self::COUNT) };
        Self(NUMBER)
    }

    /// Its number.
    pub fn number(self) -> usize {
        self.0
    }

    /// A task's variable, while the slot has a registration.
    #[inline(always)]
    pub fn task_var<'a>(self, _: PreemptDisabled<'a>, task: Task<'a>) -> Option<TaskVar<'a>> {
        // SAFETY: By the invariant the number is in bounds, and the token shows that preemption is off.
        let hook = unsafe { arch::this_cpu_hook_at(self.0) };
        let has_var = !hook.is_null() && !task.return_stack().is_null();
        // SAFETY: A slot with a hook is bound, and stays so to the end of this RCU section. The task
        // has a return stack.
        has_var.then(|| unsafe { self.task_var_unchecked(task) })
    }

    /// Whether [`Handler::exit`](super::Handler::exit) may also be called for frames that only other
    /// users have hooked. Some kernels mark every frame as wanted by the user with the first index.
    #[inline(always)]
    pub fn gets_foreign_exits(self) -> bool {
        self.index() == 0
    }

    /// # Safety
    ///
    /// The slot is bound. `task` has a return stack, which it keeps while it is live.
    #[inline(always)]
    pub(super) unsafe fn task_var_unchecked(self, task: Task<'_>) -> TaskVar<'_> {
        // SAFETY: A static is valid, and nothing stores to the binding of a slot that is bound. A plain
        // load can be folded into the addition.
        let offset = unsafe { self.binding().var_offset.as_ptr().read() };
        // INVARIANT: All return stacks have one layout.
        TaskVar(
            arch::byte_add(task.return_stack(), offset).cast(),
            PhantomData,
        )
    }

    #[inline(always)]
    pub(super) fn index(self) -> c_int {
        self.binding().index.load(Ordering::Relaxed)
    }

    /// Where its task variable lies, if it is bound.
    pub(super) fn var_offset(self) -> Option<usize> {
        Some(self.binding().var_offset.load(Ordering::Relaxed)).filter(|&offset| offset != 0)
    }

    /// Makes the caller the slot's only user, so that its callbacks never see another type's hook.
    pub(super) fn claim(self) -> Result {
        let was_claimed = self.binding().is_claimed.swap(true, Ordering::Acquire);
        (!was_claimed).then_some(()).ok_or(EBUSY)
    }

    /// # Safety
    ///
    /// The caller has claimed the slot, which has no hook. The values are those of its registration.
    pub(super) unsafe fn bind(self, index: c_int, var_offset: usize) {
        self.binding().index.store(index, Ordering::Relaxed);
        self.binding()
            .var_offset
            .store(var_offset, Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// The caller has claimed the slot. Unless `hook` is null, the slot is bound, and `hook` points
    /// to a handler of the type that the slot's callbacks were made for, which stays valid until
    /// callbacks have been waited for after the next call.
    pub(super) unsafe fn set_hook(self, hook: *mut c_void) {
        // SAFETY: By the invariant the number is in bounds.
        unsafe { bindings::rftrace_set_hook(self.0 as u32, hook) };
    }

    /// # Safety
    ///
    /// The caller has claimed the slot, and none of its callbacks can run any more.
    pub(super) unsafe fn release(self) {
        self.binding().var_offset.store(0, Ordering::Relaxed);
        self.binding().is_claimed.store(false, Ordering::Release);
    }

    #[inline(always)]
    fn binding(self) -> &'static Binding {
        // SAFETY: By the invariant the number is in bounds.
        unsafe { BINDINGS.get_unchecked(self.0) }
    }
}
