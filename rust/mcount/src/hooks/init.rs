// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's constructor and destructor.

use crate::{
    hooks::backfill,
    shared::{
        lock::exclusive,
        session,
        tls::{self, Untraced},
    },
    thread::{lifecycle, Thread},
};

#[used]
#[link_section = ".init_array"]
static AT_START: extern "C" fn() = at_start;

#[used]
#[link_section = ".fini_array"]
static AT_EXIT: unsafe extern "C" fn() = at_exit;

/// Attaches before the program can change its environment, its root or its user.
extern "C" fn at_start() {
    exclusive(|lock| session::attach(lock).map(|_| lifecycle::create_exit_key(lock)));
    // A call from `.preinit_array` has found no environment, and so no recorder.
    if tls::is(Untraced::Off) {
        tls::set(Untraced::New);
    }
    backfill::prepare();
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
