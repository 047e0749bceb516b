// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lets a test run code of its own before each access to a word, as an interrupt would.

use std::cell::Cell;

thread_local! {
    static HOOK: Cell<Option<&'static dyn Fn()>> = const { Cell::new(None) };
}

/// Runs `body`, and `hook` before each access that this thread makes meanwhile, the hook's own too.
pub(crate) fn with_hook(hook: &dyn Fn(), body: impl FnOnce()) {
    struct Unhook;
    impl Drop for Unhook {
        fn drop(&mut self) {
            HOOK.set(None);
        }
    }
    let _unhook = Unhook;
    // SAFETY: Only the lifetime changes. `_unhook` withdraws the reference before this function
    // returns or unwinds, and `step` keeps no copy.
    HOOK.set(Some(unsafe {
        core::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(hook)
    }));
    body();
}

/// Runs `body`, which `interrupt` stops before its access number `step`. Returns whether it did.
pub(crate) fn interrupt_at(step: usize, interrupt: impl Fn(), body: impl FnOnce()) -> bool {
    let steps = Cell::new(0);
    let hook = || {
        if steps.replace(steps.get() + 1) == step {
            interrupt();
        }
    };
    with_hook(&hook, body);
    steps.get() > step
}

pub(super) fn step() {
    if let Some(hook) = HOOK.get() {
        hook();
    }
}
