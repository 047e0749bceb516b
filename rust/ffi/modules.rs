// SPDX-License-Identifier: GPL-2.0-only

//! Other modules: their code and symbols, and when they come and go.
//!
//! C header: `include/linux/module.h`.

use crate::{
    bindings,
    symbols::{c_string, Kallsyms},
};
use core::{marker::PhantomData, ops::Range};
use kernel::{
    error::to_result,
    ffi::{c_int, c_ulong, c_void},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

type BuildId = [u8; bindings::RFTRACE_BUILD_ID_BYTES as usize];

/// A module, as far as it cannot go for `'a`.
///
/// # Invariants
///
/// `module`, and the table that `symbols` points to, are valid and fully formed for `'a`.
pub struct Module<'a> {
    module: *const bindings::module,
    symbols: *const bindings::mod_kallsyms,
    _held: PhantomData<&'a ()>,
}

impl Module<'_> {
    /// # Safety
    ///
    /// `module` is fully formed and stays in memory. If `with_init`, its init has not yet returned.
    unsafe fn new(module: *const bindings::module, with_init: bool) -> Self {
        // SAFETY: The module is valid. Its whole table lies in init memory, and `core_kallsyms`
        // describes the part that stays.
        let symbols = unsafe {
            if with_init {
                (*module).kallsyms.cast_const()
            } else {
                &raw const (*module).core_kallsyms
            }
        };
        Self {
            module,
            symbols,
            _held: PhantomData,
        }
    }

    /// Its name.
    pub fn name(&self) -> &[u8] {
        // SAFETY: The module is valid, and its name is a C string that never changes.
        unsafe { c_string((&raw const (*self.module).name).cast()) }
    }

    /// The build id of its file, if it has one.
    pub fn build_id(&self) -> Option<&BuildId> {
        // SAFETY: The module is valid, and so is its read-only data. The result is null, or points
        // at a whole id in there.
        unsafe {
            bindings::rftrace_module_build_id(self.module)
                .cast::<BuildId>()
                .as_ref()
        }
    }

    /// The code that stays until it is unloaded.
    pub fn text(&self) -> Range<u64> {
        self.memory(bindings::mod_mem_type_MOD_TEXT as usize)
    }

    /// The code that is freed after its init.
    pub fn init_text(&self) -> Range<u64> {
        self.memory(bindings::mod_mem_type_MOD_INIT_TEXT as usize)
    }

    fn memory(&self, kind: usize) -> Range<u64> {
        // SAFETY: The module is valid, and both fields are aligned integers.
        let (base, size) = unsafe {
            let memory = &raw const (*self.module).mem[kind];
            (
                (&raw const (*memory).base).read_volatile() as u64,
                (&raw const (*memory).size).read_volatile(),
            )
        };
        base..base.saturating_add(size.into())
    }

    /// The name and address of each symbol.
    pub fn symbols(&self) -> impl Iterator<Item = (&[u8], u64)> {
        // SAFETY: The table is valid, and does not change once the module is formed.
        let table = unsafe { &*self.symbols };
        (0..table.num_symtab as usize).map(|index| {
            // SAFETY: The index is in range, and the loader has checked the name's offset.
            unsafe {
                let symbol = &*table.symtab.add(index);
                let name = c_string(table.strtab.add(symbol.st_name as usize));
                (name, symbol.st_value)
            }
        })
    }
}

/// Visits every other module that has finished loading, until `visit` fails.
pub fn for_each_live(_: &Kallsyms, mut visit: impl FnMut(&Module<'_>) -> Result) -> Result {
    // SAFETY: This module is on the list while its code runs, and `Kallsyms` shows that the
    // unexported calls are bound.
    let mut module =
        unsafe { bindings::rftrace_next_live_module(&raw mut bindings::rftrace_this_module) };
    while !module.is_null() {
        // SAFETY: The module was live, and we hold a reference on it.
        let result = visit(&unsafe { Module::new(module, false) });
        let held = module;
        if result.is_ok() {
            // SAFETY: Our reference keeps it on the list.
            module = unsafe { bindings::rftrace_next_live_module(held) };
        }
        // SAFETY: The reference is ours to give up.
        unsafe { bindings::module_put(held) };
        result?;
    }
    Ok(())
}

/// A step in a module's life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Its fentry sites work, and none of its code has run.
    Coming,
    /// Its init has succeeded, and the init text is about to be freed.
    Live,
    /// Its exit has run or its init has failed. Its sites are about to be forgotten.
    Going,
}

/// Is told when modules come and go.
pub trait Watch: Send + Sync + 'static {
    /// Called by the task that loads or unloads `module`, which waits. It may sleep.
    fn changed(&self, change: Change, module: &Module<'_>);
}

#[repr(C)]
struct Block<H: 'static> {
    block: Opaque<bindings::notifier_block>,
    handler: Arc<H>,
}

/// A module notifier. Dropping it waits for a call in progress.
///
/// # Invariants
///
/// The block is registered.
pub struct Notifier<H: Watch>(KBox<Block<H>>);

// SAFETY: The kernel uses the block under its own lock, and any task can unregister it.
unsafe impl<H: Watch> Send for Notifier<H> {}
// SAFETY: A shared reference offers nothing.
unsafe impl<H: Watch> Sync for Notifier<H> {}

impl<H: Watch> Notifier<H> {
    /// Registers `handler`.
    pub fn register(handler: Arc<H>) -> Result<Self> {
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(notify::<H>),
            ..Default::default()
        });
        let block = KBox::new(Block { block, handler }, GFP_KERNEL)?;
        let pointer = (&raw const *block).cast_mut().cast();
        // SAFETY: The block is on the heap until `drop` unregisters it, inside the `Block<H>` that
        // `notify::<H>` expects.
        to_result(unsafe { bindings::register_module_notifier(pointer) })?;
        Ok(Self(block))
    }
}

impl<H: Watch> Drop for Notifier<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the block is registered.
        unsafe { bindings::unregister_module_notifier(self.0.block.get()) };
    }
}

/// # Safety
///
/// `block` starts a live `Block<H>`, and `module` is a module that has just entered `state`.
unsafe extern "C" fn notify<H: Watch>(
    block: *mut bindings::notifier_block,
    state: c_ulong,
    module: *mut c_void,
) -> c_int {
    const NOTIFY_DONE: c_int = 0;
    let change = match state as bindings::module_state {
        bindings::module_state_MODULE_STATE_COMING => Change::Coming,
        bindings::module_state_MODULE_STATE_LIVE => Change::Live,
        bindings::module_state_MODULE_STATE_GOING => Change::Going,
        _ => return NOTIFY_DONE,
    };
    // SAFETY: By the precondition the block is a live `Block<H>`. The loader frees nothing of the module
    // until we return, and has not run the init of one that is coming.
    let (block, module) = unsafe {
        let module = Module::new(module.cast(), change == Change::Coming);
        (&*block.cast::<Block<H>>(), module)
    };
    block.handler.changed(change, &module);
    NOTIFY_DONE
}

/// Takes a reference on this module, unless it is loading or unloading.
pub(crate) fn try_hold_self() -> bool {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::rftrace_try_hold_self() }
}

/// Keeps this module's code in memory for good. Once it is being unloaded, the only way to do that
/// is never to return.
pub(crate) fn hold_self_forever() {
    if !try_hold_self() {
        // SAFETY: The function has no preconditions but that it may sleep.
        unsafe { bindings::rftrace_sleep_forever() };
    }
}
