// SPDX-License-Identifier: GPL-2.0-only

//! The kernel's symbols: finding the functions that it does not export, and listing its code.
//!
//! C headers: `include/linux/kallsyms.h`, `include/linux/kprobes.h`.

use crate::{
    arch::{self, LANDING_PAD_BYTES},
    bindings,
};
use core::{ffi::CStr, ops::Range};
use kernel::{
    error::to_result,
    ffi::{c_char, c_int, c_ulong, c_void},
    prelude::*,
};

/// Room for any symbol's description.
pub type SymbolBuffer = [u8; bindings::RFTRACE_SYMBOL_LENGTH];

/// # Safety
///
/// `text` is a C string that does not change for `'a`.
pub(crate) unsafe fn c_string<'a>(text: *const c_char) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: Every byte of a C string up to its terminator can be read, and we stop there.
    unsafe {
        while *text.add(length) != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(text.cast(), length)
    }
}

/// Finds any of the kernel's symbols by its name.
///
/// # Invariants
///
/// `kallsyms_lookup_name` is bound.
#[derive(Clone, Copy)]
pub(crate) struct Lookup(());

impl Lookup {
    pub(crate) fn try_find(self, name: &CStr) -> Option<c_ulong> {
        let terminated = name.to_bytes_with_nul().as_ptr().cast();
        // SAFETY: By the invariant the call is bound, and the name is a C string.
        Some(unsafe { bindings::rftrace_kallsyms_lookup_name(terminated) }).filter(|&it| it != 0)
    }

    /// Logs the name if this kernel lacks it.
    pub(crate) fn find(self, name: &CStr) -> Result<c_ulong> {
        self.try_find(name).ok_or_else(|| lacks(name.to_bytes()))
    }
}

/// Proof that the functions in `shim/unexported.c` have been found and can be called.
#[derive(Clone, Copy)]
pub struct Kallsyms {
    text: (u64, u64),
    entry_text: (u64, u64),
    text_base: u64,
    pub(crate) return_to_handler: c_ulong,
    /// Zero unless an fentry site can find it as its return address.
    pub(crate) kretprobe_trampoline: c_ulong,
}

impl Kallsyms {
    /// Finds the functions, or logs which one this kernel lacks.
    pub fn bind() -> Result<Self> {
        let lookup_address = find_lookup_function()?;
        // SAFETY: The address is that of `kallsyms_lookup_name`.
        let missing = unsafe { bindings::rftrace_bind_unexported(lookup_address) };
        if !missing.is_null() {
            // SAFETY: It is a string literal.
            return Err(lacks(unsafe { c_string(missing) }));
        }
        // INVARIANT: The call has just been bound.
        let lookup = Lookup(());
        arch::choose_tsc(lookup);
        arch::find_syscall_entries(lookup);
        let find = |name| lookup.find(name);
        Ok(Self {
            text: (find(c"_stext")? as u64, find(c"_etext")? as u64),
            entry_text: (
                find(c"__entry_text_start")? as u64,
                find(c"__entry_text_end")? as u64,
            ),
            text_base: arch::text_base(lookup)?,
            return_to_handler: find(c"return_to_handler")?,
            kretprobe_trampoline: if bindings::RFTRACE_KRETPROBES_PRECEDE_SITES {
                find(c"__kretprobe_trampoline")?
            } else {
                0
            },
        })
    }

    pub(crate) fn lookup(&self) -> Lookup {
        // INVARIANT: `bind` has bound the call.
        Lookup(())
    }

    /// The start of the 2 GiB that hold the code of the kernel and of all modules.
    pub fn text_base(&self) -> u64 {
        self.text_base
    }

    /// Where the kernel's own code lies.
    pub fn kernel_text(&self) -> Range<u64> {
        self.text.0..self.text.1
    }

    /// Where the code lies by which system calls, interrupts and exceptions enter the kernel.
    pub fn entry_text(&self) -> Range<u64> {
        self.entry_text.0..self.entry_text.1
    }

    /// The address of fgraph's return trampoline.
    pub fn return_to_handler(&self) -> u64 {
        self.return_to_handler as u64
    }

    /// Visits the name and address of each symbol up to the end of [`Self::kernel_text`], in the
    /// order of the kernel's table, until `visit` fails.
    pub fn for_each_kernel_symbol<V: FnMut(&[u8], u64) -> Result>(&self, visit: V) -> Result {
        struct Walk<V> {
            visit: V,
            text: Range<u64>,
            result: Result,
        }

        /// # Safety
        ///
        /// `walk` is an unshared `Walk<V>`, and `name` a C string.
        unsafe extern "C" fn step<V: FnMut(&[u8], u64) -> Result>(
            walk: *mut c_void,
            name: *const c_char,
            at: c_ulong,
        ) -> c_int {
            // SAFETY: By the precondition `walk` is valid and unshared, and `name` is terminated.
            let (walk, name) = unsafe { (&mut *walk.cast::<Walk<V>>(), c_string(name)) };
            if at as u64 >= walk.text.end {
                return 1;
            }
            walk.result = (walk.visit)(name, at as u64);
            walk.result.is_err().into()
        }

        let mut walk = Walk {
            visit,
            text: self.kernel_text(),
            result: Ok(()),
        };
        // SAFETY: The call is bound. It passes `step` our pointer and a name, and keeps neither.
        unsafe {
            bindings::rftrace_kallsyms_on_each_symbol(Some(step::<V>), (&raw mut walk).cast())
        };
        walk.result
    }

    /// An fentry site that overlaps the bytes from `first` to `last`.
    pub fn site_between(&self, first: u64, last: u64) -> Option<u64> {
        // SAFETY: The call is bound, and only compares the addresses.
        match unsafe { bindings::rftrace_ftrace_location_range(first as c_ulong, last as c_ulong) }
        {
            0 => None,
            site => Some(site as u64),
        }
    }
}

/// What the kernel calls an address now: `name+0x1/0x2`, with ` [module]` if it has one; or else
/// its [`number`].
pub fn describe(address: u64, buffer: &mut SymbolBuffer) -> &[u8] {
    // SAFETY: The buffer has the size that the function asks for.
    let length = unsafe { bindings::sprint_symbol(buffer.as_mut_ptr().cast(), address as c_ulong) };
    if buffer.starts_with(b"0x") {
        return number(address, buffer);
    }
    buffer.get(..length as usize).unwrap_or_default()
}

/// As much of an address as `kptr_restrict` lets this task see.
pub fn number(address: u64, buffer: &mut SymbolBuffer) -> &[u8] {
    let (text, size) = (buffer.as_mut_ptr().cast(), buffer.len());
    // SAFETY: The size is the buffer's.
    let length = unsafe { bindings::rftrace_print_pointer(text, size, address as c_ulong) };
    buffer.get(..length as usize).unwrap_or_default()
}

/// Learns where `kallsyms_lookup_name` is from a kprobe on it that is never armed.
fn find_lookup_function() -> Result<c_ulong> {
    const NAME: &[u8] = b"kallsyms_lookup_name\0";
    let mut probe = bindings::kprobe {
        symbol_name: NAME.as_ptr().cast(),
        flags: bindings::KPROBE_FLAG_DISABLED,
        ..Default::default()
    };
    // SAFETY: The probe has a name and no handlers, and is unregistered before it moves.
    to_result(unsafe { bindings::register_kprobe(&mut probe) }).inspect_err(|error| {
        pr_err!("cannot find kallsyms_lookup_name with a kprobe: {error:?}\n");
    })?;
    // SAFETY: It is registered.
    unsafe { bindings::unregister_kprobe(&mut probe) };

    let mut buffer: SymbolBuffer = [0; bindings::RFTRACE_SYMBOL_LENGTH];
    let probed = probe.addr as c_ulong;
    let start = [probed, probed.wrapping_sub(LANDING_PAD_BYTES)]
        .into_iter()
        .find(|&address| {
            // SAFETY: The buffer has the size that the function asks for.
            unsafe { bindings::sprint_symbol(buffer.as_mut_ptr().cast(), address) };
            buffer.starts_with(b"kallsyms_lookup_name+0x0/")
        });
    start.ok_or_else(|| lacks(b"kallsyms_lookup_name"))
}

fn lacks(name: &[u8]) -> Error {
    let name = core::str::from_utf8(name).unwrap_or("?");
    pr_err!("this kernel has no symbol {name}, which rftrace needs\n");
    ENOENT
}

/// What `uname -r` prints.
pub fn kernel_release() -> &'static [u8] {
    // SAFETY: The function has no preconditions. It returns a C string that never changes.
    unsafe { c_string(bindings::rftrace_kernel_release()) }
}
