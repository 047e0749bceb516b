// SPDX-License-Identifier: GPL-2.0-only

//! [`Hooks`]: calls at a warning, at the start of an oops or a panic, and when ftrace would dump.
//!
//! The kernel has no notifier for the first two, and its report would fill the buffers before the
//! third. So there are kprobes on two functions that run before it prints, and at no other time.
//!
//! C headers: `include/linux/kdebug.h`, `include/linux/kprobes.h`, `include/linux/panic_notifier.h`.

mod arena;
mod dumping;

pub use arena::{Arena, ArenaList};
pub use dumping::{DumpCell, Dumping};

use crate::{bindings, context::PreemptDisabled, symbols::Kallsyms};
use core::{
    ffi::CStr,
    mem::offset_of,
    sync::atomic::{AtomicI32, AtomicU8, Ordering},
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_ulong, c_void},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// `MAX_TRACER_SIZE` in `kernel/trace/trace.h`.
pub const DUMP_SETTING_BYTES: usize = 100;

const NOTIFY_DONE: c_int = 0;

/// The kernel's two sysctls, which are also boot parameters.
#[derive(Clone, Copy)]
pub struct Settings {
    traceoff_on_warning: Option<&'static AtomicI32>,
    dump_on_oops: Option<&'static [AtomicU8; DUMP_SETTING_BYTES]>,
}

impl Settings {
    /// Without `CONFIG_KALLSYMS_ALL` both count as off, which this logs.
    pub fn find(symbols: &Kallsyms) -> Self {
        let find = |name| symbols.lookup().try_find(name);
        let (on_warning, on_oops) = (
            find(c"__disable_trace_on_warning"),
            find(c"ftrace_dump_on_oops"),
        );
        if on_warning.is_none() || on_oops.is_none() {
            pr_info!("traceoff_on_warning and ftrace_dump_on_oops need CONFIG_KALLSYMS_ALL\n");
        }
        // SAFETY: These are statics of the kernel's: an `int`, and since 6.9 an array of that many
        // `char`s. They are only read here, and any bytes are valid.
        unsafe {
            Self {
                traceoff_on_warning: on_warning.map(|at| &*(at as *const _)),
                dump_on_oops: on_oops.map(|at| &*(at as *const _)),
            }
        }
    }

    /// Whether `traceoff_on_warning` is set now.
    pub fn stops_at_warning(self) -> bool {
        (self.traceoff_on_warning).is_some_and(|it| it.load(Ordering::Relaxed) != 0)
    }

    /// The text of `ftrace_dump_on_oops` now.
    pub fn dump_on_oops(self, buffer: &mut [u8; DUMP_SETTING_BYTES]) -> &[u8] {
        let bytes = self.dump_on_oops.into_iter().flatten();
        let bytes = bytes.map(|byte| byte.load(Ordering::Relaxed));
        let pairs = buffer.iter_mut().zip(bytes.take_while(|&byte| byte != 0));
        let length = pairs.map(|(copy, byte)| *copy = byte).count();
        buffer.get(..length).unwrap_or_default()
    }
}

/// What the kernel dies of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    /// A task is about to be killed, and the kernel may go on.
    Oops,
    /// The other CPUs have been told to stop.
    Panic,
}

/// All three are called in any context, under any lock, and on several CPUs at once.
pub trait Handler: Send + Sync + 'static {
    /// A `WARN` or a `BUG` has been hit, whatever `traceoff_on_warning` says.
    fn warning(&self, cpu: PreemptDisabled<'_>);
    /// An oops or a panic is about to be printed, or has been. One inside a kprobe's handler makes
    /// no such call.
    fn dying(&self, cpu: PreemptDisabled<'_>);
    /// It is time to dump.
    fn crashed(&self, cpu: PreemptDisabled<'_>, crash: Crash);
}

/// What the kernel points to. Each callback finds the handler from its own field.
struct Blocks<H: 'static> {
    on_warning: Opaque<bindings::kprobe>,
    on_dying: Opaque<bindings::kprobe>,
    on_die: Opaque<bindings::notifier_block>,
    on_panic: Opaque<bindings::notifier_block>,
    handler: Arc<H>,
}

/// The registration. Dropping it waits for the calls in progress.
///
/// # Invariants
///
/// Both notifiers are registered, and so is each kprobe in `probes`.
pub struct Hooks<H: Handler> {
    blocks: KBox<Blocks<H>>,
    probes: [*mut bindings::kprobe; 2],
    probe_count: usize,
}

// SAFETY: The kernel uses the blocks under its own locks, and any task can unregister them.
unsafe impl<H: Handler> Send for Hooks<H> {}
// SAFETY: A shared reference offers nothing.
unsafe impl<H: Handler> Sync for Hooks<H> {}

impl<H: Handler> Hooks<H> {
    /// Registers `handler`. If the kernel refuses a kprobe, that is logged and the rest works.
    pub fn register(handler: Arc<H>) -> Result<Self> {
        const PROBED: [&CStr; 2] = [c"disable_trace_on_warning", c"bust_spinlocks"];
        let probe = |name: &CStr, pre_handler: bindings::kprobe_pre_handler_t| {
            Opaque::new(bindings::kprobe {
                symbol_name: name.to_bytes_with_nul().as_ptr().cast(),
                pre_handler,
                post_handler: Some(stay_unoptimized),
                ..Default::default()
            })
        };
        let notifier = |notifier_call: Option<unsafe extern "C" fn(_, _, _) -> _>| {
            Opaque::new(bindings::notifier_block {
                notifier_call,
                ..Default::default()
            })
        };
        let blocks = Blocks {
            on_warning: probe(PROBED[0], Some(on_warning::<H>)),
            on_dying: probe(PROBED[1], Some(on_dying::<H>)),
            on_die: notifier(Some(on_die::<H>)),
            on_panic: notifier(Some(on_panic::<H>)),
            handler,
        };
        let blocks = KBox::new(blocks, GFP_KERNEL)?;
        // SAFETY: Both are on the heap until `drop` unregisters them, inside the `Blocks<H>` that
        // their functions expect.
        unsafe { bindings::rftrace_crash_register(blocks.on_die.get(), blocks.on_panic.get()) };
        let probes = [blocks.on_warning.get(), blocks.on_dying.get()];
        let mut this = Self {
            blocks,
            probes,
            probe_count: 0,
        };
        for (probe, name) in probes.into_iter().zip(PROBED) {
            // SAFETY: As for the notifiers, and the name is a literal.
            match to_result(unsafe { bindings::register_kprobe(probe) }) {
                Ok(()) => {
                    this.probes[this.probe_count] = probe;
                    this.probe_count += 1;
                }
                Err(error) if error == ENOMEM => return Err(error),
                Err(error) => {
                    let name = name.to_str().unwrap_or_default();
                    pr_warn!(
                        "recording will not stop at {name}, which takes no kprobe: {error:?}\n"
                    );
                }
            }
        }
        Ok(this)
    }
}

impl<H: Handler> Drop for Hooks<H> {
    fn drop(&mut self) {
        let blocks = &*self.blocks;
        // SAFETY: By the invariant all these are registered. Both functions wait for running calls.
        unsafe {
            bindings::unregister_kprobes(self.probes.as_mut_ptr(), self.probe_count as c_int);
            bindings::rftrace_crash_unregister(blocks.on_die.get(), blocks.on_panic.get());
        }
    }
}

/// # Safety
///
/// `field` lies at `offset` in a live `Blocks<H>`.
unsafe fn with_handler<H: Handler>(
    field: *mut c_void,
    offset: usize,
    work: impl FnOnce(&H, PreemptDisabled<'_>),
) {
    // SAFETY: By the precondition this is the start of a live `Blocks<H>`.
    let blocks = unsafe { &*field.byte_sub(offset).cast::<Blocks<H>>() };
    PreemptDisabled::run(|cpu| work(&blocks.handler, cpu));
}

/// # Safety
///
/// `probe` is the field of this name in a live `Blocks<H>`.
unsafe extern "C" fn on_warning<H: Handler>(
    probe: *mut bindings::kprobe,
    _: *mut bindings::pt_regs,
) -> c_int {
    // SAFETY: By the precondition the field lies at this offset.
    unsafe { with_handler(probe.cast(), offset_of!(Blocks<H>, on_warning), H::warning) };
    0
}

/// # Safety
///
/// `probe` is the field of this name in a live `Blocks<H>`.
unsafe extern "C" fn on_dying<H: Handler>(
    probe: *mut bindings::kprobe,
    _: *mut bindings::pt_regs,
) -> c_int {
    // SAFETY: By the precondition the field lies at this offset.
    unsafe { with_handler(probe.cast(), offset_of!(Blocks<H>, on_dying), H::dying) };
    0
}

/// A kprobe with a post-handler stays a breakpoint. Turning it into a jump would hold up all
/// patching for a grace period of tasks RCU, after each load and each unload.
extern "C" fn stay_unoptimized(_: *mut bindings::kprobe, _: *mut bindings::pt_regs, _: c_ulong) {}

/// # Safety
///
/// `block` is the field of this name in a live `Blocks<H>`.
unsafe extern "C" fn on_die<H: Handler>(
    block: *mut bindings::notifier_block,
    event: c_ulong,
    _: *mut c_void,
) -> c_int {
    if event == bindings::RFTRACE_DIE_OOPS as c_ulong {
        let work = |handler: &H, cpu: PreemptDisabled<'_>| handler.crashed(cpu, Crash::Oops);
        // SAFETY: By the precondition the field lies at this offset.
        unsafe { with_handler(block.cast(), offset_of!(Blocks<H>, on_die), work) };
    }
    NOTIFY_DONE
}

/// # Safety
///
/// `block` is the field of this name in a live `Blocks<H>`.
unsafe extern "C" fn on_panic<H: Handler>(
    block: *mut bindings::notifier_block,
    _: c_ulong,
    _: *mut c_void,
) -> c_int {
    let work = |handler: &H, cpu: PreemptDisabled<'_>| handler.crashed(cpu, Crash::Panic);
    // SAFETY: By the precondition the field lies at this offset.
    unsafe { with_handler(block.cast(), offset_of!(Blocks<H>, on_panic), work) };
    NOTIFY_DONE
}
