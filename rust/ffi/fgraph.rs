// SPDX-License-Identifier: GPL-2.0-only

//! Callbacks on entry and return, through the kernel's graph infrastructure.
//!
//! fgraph replaces a function's return address and keeps the real one on a stack of the task's,
//! where the unwinder finds it. A task that sleeps past our unload returns into the kernel's text.
//!
//! C header: `include/linux/ftrace.h`.

mod frame;
mod tasks;

pub use frame::{
    hears_foreign_exits, Entering, Frame, Leaving, TaskWord, HAS_ARGUMENTS, HAS_RETURN_VALUES,
};
pub use tasks::LockedTask;

use crate::{
    bindings::{self, fgraph_ops, ftrace_graph_ent, ftrace_graph_ret, ftrace_regs},
    calibration::Calls,
    cpu,
    ftrace::{self, Sites},
    pinned::{self, Pinned, Task},
    rcu, sched,
    symbols::Kallsyms,
};
use core::{
    arch::asm,
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering},
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_ulong, c_void},
    prelude::*,
    types::Opaque,
};

const NO_REGISTERS: *mut ftrace_regs = ptr::null_mut();

/// Whether to hear of a call's return, in the form that fgraph takes, so that an entry callback can
/// end in a jump.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Hooked(c_int);

impl Hooked {
    /// Makes one.
    #[inline(always)]
    pub fn new(is_hooked: bool) -> Self {
        Self(is_hooked.into())
    }

    /// Reads it.
    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

/// Hears of entries and returns.
pub trait Handler: Send + Sync + 'static {
    /// Hears of an entry.
    fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked;

    /// The call may also be one that an earlier registration asked for, even of an earlier load.
    fn exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, leaving: Leaving<'_>, frame: Frame);
}

/// Each CPU has a pointer to the one registration's, from when that is complete until it is dropped.
///
/// The callbacks' own argument will not do: while another user comes or goes, fgraph can pass that
/// user's ops to our functions.
#[repr(transparent)]
struct Hook<H>(H);

impl<H> Hook<H> {
    fn as_ptr(&self) -> *mut c_void {
        (&raw const *self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// The result is used as no other type than the registration's `Hook<H>`, or `Hook<()>`.
    #[inline(always)]
    unsafe fn here(_: Pinned<'_>) -> Option<&Self> {
        let hook: *const Self;
        // SAFETY: The load is of this CPU's pointer. It is null, or whoever takes the hook away
        // waits for this RCU section before freeing it.
        unsafe {
            asm!(
                "mov {hook}, gs:[rip + {symbol}]",
                hook = out(reg) hook,
                symbol = sym bindings::rftrace_hook_symbol,
                options(readonly, nostack, preserves_flags),
            );
            hook.as_ref()
        }
    }
}

/// Where the registration's [`TaskWord`] lies in a return stack. It is set before the hook is.
static WORD_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// # Safety
///
/// The registration is complete. `task` has a return stack, which it keeps while it is live.
#[inline(always)]
unsafe fn word_of(task: Task<'_>) -> TaskWord<'_> {
    // SAFETY: A static is valid. It changes only while there is no hook, and so no caller.
    let offset = unsafe { WORD_OFFSET.as_ptr().read() };
    // INVARIANT: All return stacks have one layout.
    TaskWord(task.return_stack().wrapping_add(offset).cast(), PhantomData)
}

/// A task's word, while there is a registration. Only the CPU that the task runs on, or is about to,
/// may store to it.
#[inline(always)]
pub fn task_word<'a>(cpu: Pinned<'a>, task: Task<'a>) -> Option<TaskWord<'a>> {
    // SAFETY: Nothing is read from it.
    unsafe { Hook::<()>::here(cpu) }.filter(|_| !task.return_stack().is_null())?;
    // SAFETY: A hook shows that the registration is complete, and the task has a return stack.
    Some(unsafe { word_of(task) })
}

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
    pub fn new(_: &Kallsyms, handler: H, sites: Sites<'_>) -> Result<Self> {
        let ops = Opaque::new(fgraph_ops {
            entryfunc: Some(Callback::for_handler::<H>()),
            retfunc: Some(Callback::for_handler::<H>()),
            ..Default::default()
        });
        let ops = KBox::new(ops, GFP_KERNEL)?;
        let hook = KBox::new(Hook(handler), GFP_KERNEL)?;
        if IS_TAKEN.swap(true, Ordering::Acquire) {
            return Err(EBUSY);
        }
        let mut this = Self {
            ops: ManuallyDrop::new(ops),
            hook,
            is_registered: false,
        };
        this.set_sites(sites)?;
        // SAFETY: `Kallsyms` shows that the call is bound. The ops are new, and on the heap until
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
        WORD_OFFSET.store(
            (word as usize).wrapping_sub(stack as usize),
            Ordering::Release,
        );
        // SAFETY: The ops are valid, and their index does not change while they are registered.
        INDEX.store(unsafe { (*this.ops.get()).idx }, Ordering::Relaxed);
        // SAFETY: The hook is kept until it has been taken away and callbacks have been waited for.
        unsafe { bindings::rftrace_set_hook(this.hook.as_ptr()) };
        Ok(this)
    }

    /// The handler that hears of calls.
    pub fn handler(&self) -> &H {
        &self.hook.0
    }

    /// Hands the callbacks to another handler without patching anything, or changes nothing.
    pub fn replace(&mut self, handler: H) -> Result {
        let hook = KBox::new(Hook(handler), GFP_KERNEL)?;
        // SAFETY: As in `new`.
        unsafe { bindings::rftrace_set_hook(hook.as_ptr()) };
        cpu::while_settled(rcu::wait_for_callbacks);
        self.hook = hook;
        Ok(())
    }

    /// The nanoseconds of a round of `calls` that `handler` hears instead. The
    /// task's word then starts as what `word` makes of the number of its frames.
    pub fn time_stand_in(
        &self,
        handler: H,
        word: impl FnOnce(u32) -> u64,
        calls: Calls,
    ) -> Result<u64> {
        let hook = Hook(handler);
        // SAFETY: The current task is live.
        let task = unsafe { Task::from_raw(pinned::current()) };
        if task.return_stack().is_null() {
            return Err(ENOMEM);
        }
        let value = word(task.frames()) as c_ulong;
        // SAFETY: The task has a return stack. Only this CPU sees the hook, and only during the call.
        Ok(unsafe {
            bindings::rftrace_time_empty_calls(
                calls.count,
                calls.is_nested,
                calls.is_stacked,
                hook.as_ptr(),
                word_of(task).0.cast(),
                value,
            )
        })
    }

    /// Changes the sites while it runs, or changes nothing. Calls in progress still return to us.
    pub fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        // SAFETY: The ops stay on the heap until `drop` has freed their filter.
        unsafe { sites.apply(&raw mut (*self.ops.get()).ops) }
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: Callbacks test for null.
        unsafe { bindings::rftrace_set_hook(ptr::null_mut()) };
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
    // SAFETY: By `IS_TAKEN` the hook is for `H`, and the caller vouches for the task.
    unsafe { Hook::<H>::here(cpu).map(|hook| (&hook.0, word_of(cpu.task()))) }
}

/// # Safety
///
/// Called by fgraph for an entry, under its recursion guard, which turns preemption off.
#[inline(always)]
unsafe fn on_entry<H: Handler>(entry: *mut ftrace_graph_ent, registers: *mut ftrace_regs) -> c_int {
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
        .entry(cpu, word, Entering(registers, PhantomData), frame)
        .0
}

/// # Safety
///
/// Called by fgraph for a return. Older kernels do that with preemption on.
#[inline(always)]
unsafe fn on_exit<H: Handler>(event: *mut ftrace_graph_ret, registers: *mut ftrace_regs) {
    let report = |cpu: Pinned<'_>| {
        // SAFETY: The caller says so, and the frame is still on the task's return stack.
        if let (exit, Some((handler, word))) = unsafe { (event.read(), hook_and_word::<H>(cpu)) } {
            let frame = Frame {
                site: exit.func as u64,
                below: exit.depth as u32,
            };
            // SAFETY: The caller says so.
            handler.exit(cpu, word, unsafe { Leaving::new(event, registers) }, frame);
        }
    };
    match bindings::RFTRACE_RETURNS_ARE_GUARDED {
        // SAFETY: The kernel's guard has turned preemption off.
        true => report(unsafe { Pinned::assume() }),
        false => Pinned::run(report),
    }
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
