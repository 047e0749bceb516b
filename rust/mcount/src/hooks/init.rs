// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's constructor and destructor.

use crate::{
    edges,
    hooks::{backfill, system_calls, variables},
    shared::{lock::exclusive, session},
    sys::environment,
    thread::{lifecycle, Thread},
};
use core::sync::atomic::Ordering::Relaxed;

#[used]
#[link_section = ".init_array.00001"]
static AT_START: extern "C" fn() = at_start;

/// A static program registers its unwind tables in a constructor that has no priority.
#[used]
#[link_section = ".init_array"]
static WITH_UNWIND_TABLES: extern "C" fn() = backfill::prepare;

#[used]
#[link_section = ".fini_array"]
static AT_EXIT: unsafe extern "C" fn() = at_exit;

/// Attaches before the program can change its environment, its root or its user.
extern "C" fn at_start() {
    exclusive(|lock| {
        let session = session::attach(lock)?;
        lifecycle::create_exit_key(lock);
        if system_calls::patch_wrappers(lock).is_some() {
            // SAFETY: constructors run before other threads would use the environment.
            unsafe { variables::hide() };
        }
        (session.traces_libraries.load(Relaxed) != 0)
            .then(|| edges::locate(session, lock, environment::entry_point()))
    });
}

/// # Safety
///
/// The process must be exiting.
unsafe extern "C" fn at_exit() {
    if let Some(thread) = Thread::current() {
        // SAFETY: `exit` does not return, to a hook or elsewhere.
        unsafe { thread.finish() };
    }
}
