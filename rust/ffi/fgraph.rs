// SPDX-License-Identifier: GPL-2.0-only

//! Callbacks on entry and return, through the kernel's graph infrastructure.
//!
//! fgraph replaces a function's return address and keeps the real one on a stack of the task's,
//! where the unwinder finds it. A task that sleeps past our unload returns into the kernel's text.
//!
//! C header: `include/linux/ftrace.h`.

use crate::{
    bindings::{self, fgraph_ops, ftrace_graph_ent, ftrace_graph_ret, ftrace_regs},
    ftrace::{self, Sites},
    pinned::{self, Pinned},
    sched,
    symbols::Symbols,
};
use core::{
    arch::asm,
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering},
};
use kernel::{error::to_result, ffi::c_int, prelude::*, types::Opaque};

/// The word that fgraph keeps for us in the current task. It starts with whatever an earlier user
/// left there.
///
/// # Invariants
///
/// The pointer is into the current task's return stack, which only that task and its interrupts use.
#[derive(Clone, Copy)]
pub struct TaskWord<'a>(*mut u64, PhantomData<Pinned<'a>>);

impl TaskWord<'_> {
    /// Its value.
    #[inline(always)]
    pub fn get(self) -> u64 {
        // SAFETY: The pointer is valid by the invariant.
        unsafe { self.0.read_volatile() }
    }

    /// Adds a constant, atomically against interrupts.
    #[inline(always)]
    pub fn add<const AMOUNT: i32>(self) {
        // SAFETY: The pointer is valid by the invariant.
        unsafe { asm!("add qword ptr [{}], {}", in(reg) self.0, const AMOUNT, options(nostack)) };
    }

    /// Stores `new` if it holds `old`, atomically against interrupts.
    #[inline(always)]
    pub fn replace(self, old: u64, new: u64) -> bool {
        let found: u64;
        // SAFETY: The pointer is valid by the invariant.
        unsafe {
            asm!(
                "cmpxchg [{}], {}",
                in(reg) self.0,
                in(reg) new,
                inout("rax") old => found,
                options(nostack),
            );
        }
        found == old
    }
}

/// A call on the task's return stack.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The function's fentry site.
    pub site: u64,
    /// How many frames lie below it, those of other fgraph users included.
    pub below: u32,
}

/// Whether [`Leaving::value`] works on this kernel.
pub const HAS_RETURN_VALUES: bool = bindings::RFTRACE_HAS_RETURN_VALUES;

const NOTE_BYTES: c_int = 8;
const NO_REGISTERS: *mut ftrace_regs = ptr::null_mut();

/// Whether [`Handler::exit`] may also hear of frames that only other users asked for. Some kernels
/// mark every frame as wanted by the user with the first index.
#[inline(always)]
pub fn hears_foreign_exits() -> bool {
    INDEX.load(Ordering::Relaxed) == 0
}

/// The frame that an entry callback is about.
///
/// # Invariants
///
/// It exists only during an entry callback.
pub struct Entering<'a>(PhantomData<Pinned<'a>>);

impl Entering<'_> {
    /// Keeps a word with the frame. Returns `false` if the return stack has no room for it.
    #[inline(always)]
    pub fn note(self, note: u64) -> bool {
        // SAFETY: The call is bound and not traceable, and this is where it may be made. It returns
        // null or that many aligned bytes.
        unsafe {
            let place =
                bindings::rftrace_fgraph_reserve_data(INDEX.load(Ordering::Relaxed), NOTE_BYTES);
            place
                .cast::<u64>()
                .as_mut()
                .map(|place| *place = note)
                .is_some()
        }
    }
}

/// The frame that a return callback is about.
///
/// # Invariants
///
/// It holds the arguments of a return callback that is running.
pub struct Leaving<'a>(
    *mut ftrace_graph_ret,
    *mut ftrace_regs,
    PhantomData<Pinned<'a>>,
);

impl Leaving<'_> {
    /// The word that was kept with the frame, by whoever had our index then.
    #[inline(always)]
    pub fn note(&self) -> Option<u64> {
        // SAFETY: The call is bound and not traceable, and this is where it may be made. It returns
        // null or at least one word.
        unsafe {
            let place = bindings::rftrace_fgraph_retrieve_data(
                INDEX.load(Ordering::Relaxed),
                ptr::null_mut(),
            );
            place.cast::<u64>().as_ref().copied()
        }
    }

    /// The register in which functions return their results.
    #[inline(always)]
    pub fn value(&self) -> Option<u64> {
        // SAFETY: The pointers are the callback's, and the function reads the one this kernel fills.
        HAS_RETURN_VALUES.then(|| unsafe { bindings::rftrace_return_value(self.0, self.1) } as u64)
    }
}

/// Hears of entries and returns.
pub trait Handler: Send + Sync + 'static {
    /// Returns whether to hear of this call's return.
    fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Entering<'_>,
    ) -> bool;

    /// The call may also be one that an earlier registration asked for, even of an earlier load.
    fn exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame, leaving: Leaving<'_>);
}

struct Hook<H> {
    /// Where our [`TaskWord`] lies in a return stack.
    word_offset: usize,
    handler: H,
}

/// The `Hook<H>` of the one registration, from when it is complete until it is dropped.
///
/// The callbacks' own argument will not do: while another user comes or goes, fgraph can pass that
/// user's ops to our functions.
static HOOK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// The index that fgraph has given that registration.
static INDEX: AtomicI32 = AtomicI32::new(0);

/// Set while callbacks for some `H` can run, so that they never see the hook of another.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// An `fgraph_ops`; there can be one at a time. Dropping it waits for the callbacks that are running.
///
/// # Invariants
///
/// It has set `IS_TAKEN`. The ops are registered if `is_registered`.
pub struct Registration<H: Handler> {
    ops: ManuallyDrop<KBox<Opaque<fgraph_ops>>>,
    hook: KBox<Hook<H>>,
    is_registered: bool,
}

// SAFETY: ftrace uses the ops under its own locks, from any task, and `H` is `Send`.
unsafe impl<H: Handler> Send for Registration<H> {}

impl<H: Handler> Registration<H> {
    /// Patches `sites` to call `handler`.
    pub fn new(_: &Symbols, handler: H, sites: Sites<'_>) -> Result<Self> {
        let ops = Opaque::new(fgraph_ops {
            entryfunc: Some(Callback::for_handler::<H>()),
            retfunc: Some(Callback::for_handler::<H>()),
            ..Default::default()
        });
        let ops = KBox::new(ops, GFP_KERNEL)?;
        let hook = Hook {
            word_offset: 0,
            handler,
        };
        let hook = KBox::new(hook, GFP_KERNEL)?;
        if IS_TAKEN.swap(true, Ordering::Acquire) {
            return Err(EBUSY);
        }
        let mut this = Self {
            ops: ManuallyDrop::new(ops),
            hook,
            is_registered: false,
        };
        this.set_sites(sites)?;
        // SAFETY: `Symbols` shows that the call is bound. The ops are new, and on the heap until
        // `drop` unregisters them.
        to_result(unsafe { bindings::rftrace_register_ftrace_graph(this.ops.get()) })?;
        this.is_registered = true;

        // SAFETY: The current task is live, and nothing else frees or replaces a stack that it has.
        let stack = unsafe { (*pinned::current()).ret_stack };
        if stack.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The call is bound, the ops are registered, and this task has a return stack.
        let word = unsafe { bindings::rftrace_fgraph_get_task_var(this.ops.get()) };
        this.hook.word_offset = (word as usize).wrapping_sub(stack as usize);
        // SAFETY: The ops are valid, and their index does not change while they are registered.
        INDEX.store(unsafe { (*this.ops.get()).idx }, Ordering::Relaxed);
        HOOK.store((&raw const *this.hook).cast_mut().cast(), Ordering::Release);
        Ok(this)
    }

    /// Changes the sites while it runs, or changes nothing. Calls in progress still return to us.
    pub fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        // SAFETY: The ops stay on the heap until `drop` has freed their filter.
        unsafe { sites.apply(&raw mut (*self.ops.get()).ops) }
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        HOOK.store(ptr::null_mut(), Ordering::Release);
        if self.is_registered {
            // SAFETY: The call is bound, and the ops are registered.
            unsafe { bindings::rftrace_unregister_ftrace_graph(self.ops.get()) };
        }
        // SAFETY: The call is bound, and the ops are valid and not registered.
        let abandon = || unsafe { bindings::rftrace_fgraph_abandon(self.ops.get()) };
        let is_abandoned = !self.is_registered && abandon();
        // Unregistering does not wait for callbacks, and a failed attempt can have started some.
        sched::wait_for_tasks();
        // SAFETY: Neither the ops nor the box are used again. They are left to the kernel if it had
        // no memory to unlist them, or still points at them; it no longer calls through them.
        unsafe {
            let ops = self.ops.get();
            if ftrace::release(&raw mut (*ops).ops) && !is_abandoned {
                ManuallyDrop::drop(&mut self.ops);
            }
        }
        IS_TAKEN.store(false, Ordering::Release);
    }
}

/// # Safety
///
/// The caller is a callback that was registered for `H`, and runs in a task with a return stack.
#[inline(always)]
unsafe fn hook_and_word<'a, H>(cpu: Pinned<'a>) -> Option<(&'a H, TaskWord<'a>)> {
    // SAFETY: By `IS_TAKEN` the hook is for `H`, and `drop` waits for this callback to free it.
    let hook = unsafe { HOOK.load(Ordering::Acquire).cast::<Hook<H>>().as_ref() }?;
    // INVARIANT: All return stacks have one layout.
    let word = cpu.task().return_stack().wrapping_add(hook.word_offset);
    Some((&hook.handler, TaskWord(word.cast(), PhantomData)))
}

/// # Safety
///
/// Called by fgraph for an entry, under its recursion guard, which turns preemption off.
#[inline(always)]
unsafe fn on_entry<H: Handler>(entry: *mut ftrace_graph_ent, _: *mut ftrace_regs) -> c_int {
    // SAFETY: The caller says so, and fgraph has just pushed a frame on the task's return stack.
    let (cpu, entry, Some((handler, word))) = (unsafe {
        let cpu = Pinned::assume();
        (cpu, entry.read(), hook_and_word::<H>(cpu))
    }) else {
        return 0;
    };
    let frame = Frame {
        site: entry.func as u64,
        below: entry.depth as u32,
    };
    handler
        .entry(cpu, word, frame, Entering(PhantomData))
        .into()
}

/// # Safety
///
/// Called by fgraph for a return. Older kernels do that with preemption on.
#[inline(always)]
unsafe fn on_exit<H: Handler>(event: *mut ftrace_graph_ret, registers: *mut ftrace_regs) {
    Pinned::run(|cpu| {
        // SAFETY: The caller says so, and the frame is still on the task's return stack.
        if let (exit, Some((handler, word))) = unsafe { (event.read(), hook_and_word::<H>(cpu)) } {
            let frame = Frame {
                site: exit.func as u64,
                below: exit.depth as u32,
            };
            handler.exit(cpu, word, frame, Leaving(event, registers, PhantomData));
        }
    });
}

/// The type of a callback. Newer kernels pass the registers too; the headers' type picks the impl.
trait Callback {
    fn for_handler<H: Handler>() -> Self;
}

macro_rules! callback {
    ($body:ident($event:ty $(, $name:ident: $registers:ty)?) -> $result:ty, $passed:expr) => {
        impl Callback for unsafe extern "C" fn($event, *mut fgraph_ops $(, $registers)?) -> $result {
            fn for_handler<H: Handler>() -> Self {
                /// # Safety
                ///
                /// Only fgraph calls this.
                unsafe extern "C" fn $body<H: Handler>(
                    event: $event,
                    _: *mut fgraph_ops,
                    $($name: $registers)?
                ) -> $result {
                    // SAFETY: fgraph is the caller.
                    unsafe { self::$body::<H>(event, $passed) }
                }
                $body::<H>
            }
        }
    };
}

callback!(on_entry(*mut ftrace_graph_ent) -> c_int, NO_REGISTERS);
callback!(on_entry(*mut ftrace_graph_ent, registers: *mut ftrace_regs) -> c_int, registers);
callback!(on_exit(*mut ftrace_graph_ret) -> (), NO_REGISTERS);
callback!(on_exit(*mut ftrace_graph_ret, registers: *mut ftrace_regs) -> (), registers);
