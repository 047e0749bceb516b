// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lets a test run code of its own before each access to a word, as an interrupt would.

use std::{cell::RefCell, rc::Rc};

thread_local! {
    static HOOK: RefCell<Option<Rc<dyn Fn()>>> = const { RefCell::new(None) };
}

/// Runs `body`, and `hook` before each access that this thread makes meanwhile, the hook's own too.
pub(crate) fn with_hook(hook: impl Fn() + 'static, body: impl FnOnce()) {
    HOOK.set(Some(Rc::new(hook)));
    body();
    HOOK.set(None);
}

pub(crate) fn step() {
    if let Some(hook) = HOOK.with_borrow(Clone::clone) {
        hook();
    }
}
