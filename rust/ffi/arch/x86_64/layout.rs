// SPDX-License-Identifier: GPL-2.0-only

//! Holds `constants.h`, which `trampoline.S` is written against, to Rust's definitions.

use crate::{
    bindings::*,
    context::Task,
    hooks::trampoline::{SiteFilter, State},
    memory::VmallocBuf,
    per_cpu::PerCpuPair,
};
use core::mem::offset_of;
use rftrace_core::probe::{
    flags::TraceFlags,
    ring::{self, Ring},
};
use rftrace_format::{context::Context, page::PAGE_WORDS, record};

macro_rules! assert_equal {
    ($($constant:ident == $value:expr,)*) => {$(
        const _: () = assert!($constant as u64 == $value as u64, stringify!($constant));
    )*};
}

assert_equal! {
    RFTRACE_STATE_FLAGS == offset_of!(State, flags),
    RFTRACE_STATE_TASK_GENERATION == offset_of!(State, task_generation),
    RFTRACE_STATE_VAR_OUTSIDE_ROOTS == offset_of!(State, var_outside_roots),
    RFTRACE_STATE_LIVE_RINGS == offset_of!(State, rings) + PerCpuPair::<()>::LIVE_OFFSET,

    RFTRACE_FLAG_OFF == TraceFlags::OFF.bits(),
    RFTRACE_FLAG_TASK_FILTERS == TraceFlags::TASK_FILTERS.bits(),
    RFTRACE_FLAG_ROOTS == TraceFlags::GRAPH_ROOTS.bits(),
    RFTRACE_FLAG_MUTING == TraceFlags::MUTING.bits(),
    RFTRACE_FLAG_BACKFILL == TraceFlags::BACKFILL.bits(),
    RFTRACE_FLAG_FETCH == TraceFlags::FETCH.bits(),
    RFTRACE_FLAG_SLOW_FUNCTION == TraceFlags::FOR_FUNCTION.without(TraceFlags::TASK_FILTERS).bits(),
    RFTRACE_FLAG_SLOW_GRAPH == TraceFlags::FOR_ANY_GRAPH_ENTRY.bits(),

    RFTRACE_SITES_ROOTS == SiteFilter::Roots,
    RFTRACE_SITES_PROGRAMS == SiteFilter::Programs,

    RFTRACE_RING_HEAD == Ring::<VmallocBuf>::OFFSETS.head,
    RFTRACE_RING_COMMIT == Ring::<VmallocBuf>::OFFSETS.commit,
    RFTRACE_RING_SYNCED_WINDOW == Ring::<VmallocBuf>::OFFSETS.synced_window,
    RFTRACE_RING_SYNCED_TASK_HASH == Ring::<VmallocBuf>::OFFSETS.synced_task_hash,
    RFTRACE_RING_WORDS == Ring::<VmallocBuf>::OFFSETS.words + VmallocBuf::START_OFFSET,
    RFTRACE_HEAD_INDEX_BITS == (ring::MAX_SLOTS * PAGE_WORDS).ilog2(),
    RFTRACE_BLOCK_WORDS == PAGE_WORDS,

    RFTRACE_RECORD_TAG == record::TAG_FUNCTION,
    RFTRACE_RECORD_FUNCTION_MASK == record::FUNCTION_MASK,
    RFTRACE_RECORD_CALLER_MASK == record::CALLER_MASK,
    RFTRACE_RECORD_FLAGS_SHIFT == record::DEPTH_SHIFT,
    RFTRACE_RECORD_TIME_SHIFT == record::TIME_SHIFT,
    RFTRACE_RECORD_MIGRATION_MASK == Context::MIGRATION_DEPTH,
    RFTRACE_RECORD_NEED_RESCHED == Context::NEED_RESCHED,
    RFTRACE_RECORD_NEED_RESCHED == Context::NEED_RESCHED_LAZY / 2,
    RFTRACE_RECORD_IRQS_ON == Context::IRQS_ON,

    RFTRACE_TASK_HASH_FACTOR == Task::HASH_FACTOR,
}
