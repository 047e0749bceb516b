// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives the fast path, which is assembly, the layouts and the functions that it uses.

use crate::{
    arch::{entry::define_hooks, stubs},
    edges::{self, Edge},
    hooks::slow_path,
    shadow_stack::{ShadowFrame, ShadowStack},
    shared::{
        lock::WIPE_ON_FORK,
        session::{EARLY_CALLS, SESSION},
        tls::{self, Untraced},
    },
    thread::Thread,
    tracker::Tracker,
    writer::Writer,
};
use core::mem::offset_of;
use rftrace_format::{
    cost::FRACTION_BITS,
    record::{self, Cause, DEPTH_SHIFT, MAX_DEPTH, TIME_SHIFT, TIME_SPAN},
};
use rftrace_session::{Session, Verdict};

const WRITER: usize = Thread::TRACKER + Tracker::WRITER;
const SHADOW_STACK: usize = Thread::TRACKER + Tracker::SHADOW_STACK;

define_hooks!(
    OFF = const Untraced::Off as usize,
    SHARED = const tls::SHARED,
    DORMANT = const Untraced::Dormant as usize,
    IS_DORMANT = const offset_of!(Session, is_dormant),
    // Offsets in a `Thread`.
    OWNER = const Thread::OWNER,
    BACKLOG_LENGTH = const Thread::BACKLOG_LENGTH,
    FAST_PATH_EPOCH = const Thread::TRACKER + Tracker::FAST_PATH_EPOCH,
    FLOOR = const Thread::TRACKER + Tracker::FLOOR,
    UNRECORDED_COST = const Thread::UNRECORDED_COST,
    IGNORED_COST = const Thread::IGNORED_COST,
    EVENTS_LESS_WORDS = const WRITER + Writer::EVENTS_LESS_WORDS,
    CURSOR = const WRITER + Writer::CURSOR,
    LIMIT = const WRITER + Writer::LIMIT,
    LAST_SYNC = const WRITER + Writer::LAST_SYNC,
    LAST_TIME = const WRITER + Writer::LAST_TIME,
    TOP = const SHADOW_STACK + ShadowStack::TOP,
    TOP_LIMIT = const SHADOW_STACK + ShadowStack::TOP_LIMIT,
    // A shadow frame.
    FRAME = const size_of::<ShadowFrame>(),
    CEILING = const offset_of!(ShadowFrame, ceiling),
    EXIT = const offset_of!(ShadowFrame, exit),
    EDGE = const offset_of!(ShadowFrame, edge),
    // Edges.
    CALLEE = const offset_of!(Edge, callee),
    CALLER = const offset_of!(Edge, caller),
    KEY = const offset_of!(Edge, key),
    NEXT = const offset_of!(Edge, next),
    ID = const offset_of!(Edge, id),
    VERDICT = const offset_of!(Edge, verdict),
    IS_TRIGGER = const offset_of!(Edge, is_trigger),
    QUIRKS = const offset_of!(Edge, quirks),
    IGNORED = const Verdict::Ignored as u8,
    STUB_DISTANCE = const stubs::DISTANCE,
    HASH_FACTOR = const edges::HASH_FACTOR,
    HASH_SHIFT = const edges::HASH_SHIFT,
    // Records.
    TIME_SPAN = const TIME_SPAN,
    TIME_SHIFT = const TIME_SHIFT,
    DEPTH_SHIFT = const DEPTH_SHIFT,
    MAX_DEPTH = const MAX_DEPTH,
    FRACTION_BITS = const FRACTION_BITS,
    NANOSECOND = const 1 << FRACTION_BITS,
    OVERHEAD_HEADER = const record::overhead(0, Cause::HiddenCalls)[0],
    early_calls = sym EARLY_CALLS,
    buckets = sym edges::BUCKETS,
    session = sym SESSION,
    epoch = sym WIPE_ON_FORK,
    on_call = sym slow_path::on_call,
    on_return = sym slow_path::on_return,
    flush_backlog = sym slow_path::flush_backlog,
    on_func_enter = sym slow_path::on_func_enter,
    on_func_exit = sym slow_path::on_func_exit,
);
