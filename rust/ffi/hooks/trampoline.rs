// SPDX-License-Identifier: GPL-2.0-only

//! rftrace's own trampolines, which fentry sites call in place of ftrace's.
//!
//! An `ftrace_ops` may bring a trampoline. ftrace patches a site to call that while the ops are the
//! site's only user, and otherwise calls their function as usual, so nobody is locked out. Ours
//! (`arch/x86_64/trampoline.S`) turn unwanted calls away before they save a register.
//!
//! There is one for [`function`], and one for the [graph tracers](super::fgraph). Each serves one
//! instance at a time, which holds a [`Claim`]; the others meet an [`Obstacle`] and use ftrace's.

pub mod function;
pub(super) mod site_filters;

pub use site_filters::SiteFilter;

use crate::{
    arch, bindings, context::PreemptDisabled, memory::VmallocBuf, per_cpu::PerCpuPair,
    symbols::Kallsyms,
};
use core::{
    fmt,
    ops::Deref,
    ptr,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};
use kernel::{ffi::c_ulong, sync::Arc};
use rftrace_core::probe::{flags::AtomicFlags, ring::Ring};

/// One of the two trampolines.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// For `function`.
    Function = bindings::RFTRACE_TRAMPOLINE_FUNCTION,
    /// For the three graph tracers.
    Graph = bindings::RFTRACE_TRAMPOLINE_GRAPH,
}

/// Why a tracer is called through ftrace's trampoline.
#[derive(Clone, Copy)]
pub struct Obstacle(pub(super) &'static str);

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

const IS_TAKEN: Obstacle = Obstacle("another instance was first");

static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
static HAS_FGRAPH_DATA: AtomicBool = AtomicBool::new(false);
static ARE_CLAIMED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Looks up what the trampolines need, once, at load. They are used only if that `is_allowed`.
pub fn init(_: &Kallsyms, is_allowed: bool) {
    // SAFETY: `Kallsyms` shows that the lookup is bound, and no trampoline has been claimed yet.
    let has_data = unsafe { bindings::rftrace_find_fgraph_data() };
    HAS_FGRAPH_DATA.store(has_data, Ordering::Release);
    IS_ALLOWED.store(is_allowed, Ordering::Release);
}

pub(super) fn has_fgraph_data() -> bool {
    HAS_FGRAPH_DATA.load(Ordering::Acquire)
}

impl Kind {
    /// What would keep an instance from claiming it now.
    pub(super) fn obstacle(self) -> Option<Obstacle> {
        if !arch::HAS_TRAMPOLINES {
            Some(Obstacle("only x86-64 has a trampoline of rftrace's"))
        } else if !IS_ALLOWED.load(Ordering::Acquire) {
            Some(Obstacle("hook=ftrace was given"))
        } else {
            let is_claimed = ARE_CLAIMED[self as usize].load(Ordering::Relaxed);
            is_claimed.then_some(IS_TAKEN)
        }
    }
}

/// The part of an instance's recorder that the assembly reads.
#[repr(C)]
pub struct State {
    /// The settings that concern a call.
    pub flags: AtomicFlags,
    /// Each CPU caches the task filters' verdicts under a task's ids xor this.
    pub(crate) task_generation: AtomicU64,
    /// The task variable of a task that is known to be in no root.
    pub(crate) var_outside_roots: AtomicU64,
    /// The live rings and the snapshot's.
    pub rings: PerCpuPair<Ring<VmallocBuf>>,
}

impl State {
    /// Has no flag set.
    pub fn new(rings: PerCpuPair<Ring<VmallocBuf>>) -> Self {
        Self {
            flags: AtomicFlags::default(),
            task_generation: AtomicU64::new(new_task_generation()),
            var_outside_roots: AtomicU64::new(u64::MAX),
            rings,
        }
    }

    /// Has every task judged again. It must follow each change of what the task filters select.
    #[inline(always)]
    pub fn forget_verdicts(&self) {
        // Pairs with the load in `judge_task`.
        self.task_generation
            .store(new_task_generation(), Ordering::Release);
    }
}

/// A number that no state has had, and that differs from the others in far more than a pid's bits.
#[inline(always)]
fn new_task_generation() -> u64 {
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
    static NEXT: AtomicU64 = AtomicU64::new(STEP);
    NEXT.fetch_add(STEP, Ordering::AcqRel)
}

/// An instance's recorder. It must begin with its [`State`].
pub trait Recorder: Deref<Target = State> + Send + Sync + 'static {
    /// Whether the task filters choose the running task. That must depend only on the task's ids
    /// until [`State::forget_verdicts`].
    fn selects_running_task(&self, cpu: PreemptDisabled<'_>) -> bool;
}

/// A handler that a trampoline calls.
///
/// # Safety
///
/// [`link_trampolines`](crate::link_trampolines) has made the trampoline's callees for these types.
pub unsafe trait Linked {
    /// The recorder of the handler's instance.
    type Recorder: Recorder;
    /// The trampoline.
    const KIND: Kind;
}

/// The right to have sites call a trampoline. It keeps the recorder that the trampoline reads, and
/// so must be kept for as long as any site may do that.
pub(super) struct Claim<H: Linked>(Arc<H::Recorder>);

impl<H: Linked> Claim<H> {
    pub(super) fn new(recorder: &Arc<H::Recorder>) -> Result<Self, Obstacle> {
        H::KIND.obstacle().map_or(Ok(()), Err)?;
        let state = state_of(&**recorder)?;
        if ARE_CLAIMED[H::KIND as usize].swap(true, Ordering::Acquire) {
            return Err(IS_TAKEN);
        }
        // SAFETY: No site calls a trampoline that has just been claimed, and the claim keeps the state.
        unsafe { bindings::rftrace_set_trampoline_state(H::KIND as u32, state.cast()) };
        Ok(Self(recorder.clone()))
    }

    pub(super) fn state(&self) -> &State {
        &self.0
    }

    /// What `ftrace_ops::trampoline` is to be.
    pub(super) fn address(&self) -> c_ulong {
        // SAFETY: The function only tests a feature of the CPU.
        unsafe { bindings::rftrace_trampoline_address(H::KIND as u32) }
    }
}

impl<H: Linked> Drop for Claim<H> {
    fn drop(&mut self) {
        ARE_CLAIMED[H::KIND as usize].store(false, Ordering::Release);
    }
}

/// A recorder's state, as a pointer that [`judge_task`] can turn back.
pub(super) fn state_of<R: Recorder>(recorder: &R) -> Result<*const State, Obstacle> {
    let state = ptr::from_ref(recorder).cast::<State>();
    let is_first = ptr::eq(state, &**recorder);
    is_first
        .then_some(state)
        .ok_or(Obstacle("the recorder is laid out wrongly"))
}

/// The site that has called a trampoline.
///
/// # Safety
///
/// `place` is where that trampoline has found the traced function's return address, and it still runs.
#[inline(always)]
pub(super) unsafe fn site_below(place: *mut u64) -> u64 {
    // SAFETY: The trampoline's own return address lies below, and is the end of the site.
    unsafe { place.sub(1).read() }.wrapping_sub(arch::SITE_BYTES)
}

/// Whether the task filters choose the running task. Caches that for the trampoline.
///
/// # Safety
///
/// The trampoline of this `kind` is the caller, with a pointer that [`state_of`] has made of an `R`.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn judge_task<R: Recorder>(state: *const State, kind: Kind) -> bool {
    // SAFETY: The pointer is to the recorder, which a claim or a calibration keeps during the call.
    let recorder = unsafe { &*state.cast::<R>() };
    let mut is_selected = false;
    PreemptDisabled::run(|cpu| {
        // Read first, so that a verdict which is overtaken by a change is cached under a stale key.
        let key = cpu.task().ids() ^ recorder.task_generation.load(Ordering::Acquire);
        is_selected = recorder.selects_running_task(cpu);
        // SAFETY: The kind is in bounds, and the function stores one word of this CPU's.
        unsafe { bindings::rftrace_cache_task(kind as u32, key, is_selected) };
    });
    is_selected
}

/// Defines the functions that the trampolines call. A second use would define them twice, and so
/// cannot be linked.
#[macro_export]
macro_rules! link_trampolines {
    (recorder: $recorder:ty, function: $function:ty, graph: $graph:ty) => {
        const _: () = {
            use $crate::hooks::{
                fgraph::entry,
                trampoline::{self, function, Kind, Linked, State},
            };

            // SAFETY: The function trampoline's callees are made for these types below.
            unsafe impl Linked for $function {
                type Recorder = $recorder;
                const KIND: Kind = Kind::Function;
            }

            // SAFETY: So are the graph trampoline's.
            unsafe impl Linked for $graph {
                type Recorder = $recorder;
                const KIND: Kind = Kind::Graph;
            }

            $crate::link_trampolines! {
                rftrace_trampoline_judge_task(state: *const State, kind: Kind) -> bool
                    = trampoline::judge_task::<$recorder>;
                rftrace_trampoline_function_entry(place: *mut u64, registers: *mut ())
                    -> () = function::on_entry::<$function>;
                rftrace_trampoline_graph_entry(place: *mut u64, registers: *mut ())
                    -> () = entry::on_entry::<$graph>;
                rftrace_trampoline_graph_fast_entry(place: *mut u64) -> ()
                    = entry::on_fast_entry::<$graph, false>;
                rftrace_trampoline_graph_rooted_entry(place: *mut u64) -> ()
                    = entry::on_fast_entry::<$graph, true>;
                rftrace_trampoline_graph_muting_entry(place: *mut u64) -> ()
                    = entry::on_muting_entry::<$graph>;
            }
        };
    };
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:path;)*) => {$(
        #[cfg_attr(target_arch = "x86_64", no_mangle)]
        #[allow(dead_code)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: Only the trampoline calls this, with what the function expects of it.
            unsafe { $body($($argument),*) }
        }
    )*};
}
