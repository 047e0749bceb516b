// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Environment`]: an array of variables, as `environ` and `execve` have it.

use crate::arch::cpu::weak_symbol;
use core::{
    ffi::{c_char, c_ulong, CStr},
    iter,
};

extern "C" {
    static mut environ: Environment;
    static __libc_stack_end: *const usize;
    fn getauxval(key: c_ulong) -> c_ulong;
}

/// # Invariants
///
/// It is null, or points to strings up to a null pointer.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Environment(*const *const c_char);

impl Environment {
    /// # Safety
    ///
    /// The invariants must hold of `address` for as long as the result is used.
    pub unsafe fn new(address: usize) -> Self {
        Self(address as *const _)
    }

    /// The one that `getenv` reads.
    ///
    /// # Safety
    ///
    /// No thread may change it meanwhile.
    pub unsafe fn current() -> Self {
        // SAFETY: the C library keeps the invariants.
        unsafe { environ }
    }

    /// Puts this in the place of [`Self::current`].
    ///
    /// # Safety
    ///
    /// It must last for ever, and no other thread may be using the environment.
    pub unsafe fn install(self) {
        // SAFETY: a program may set the variable so.
        unsafe { environ = self };
    }

    /// The one that the program started with. The loader calls into a program before it has set
    /// `environ`, and the preloaded runtime changes that before a linked one looks.
    ///
    /// # Safety
    ///
    /// `main` must not have begun, since a program may overwrite it.
    pub unsafe fn initial() -> Self {
        // SAFETY: in a dynamic program the variable points to `argc`, which the arguments, a null
        // pointer and the environment follow.
        unsafe {
            if is_static() {
                Self::current()
            } else {
                Self(__libc_stack_end.add(__libc_stack_end.read() + 2).cast())
            }
        }
    }

    /// Each `NAME=value`.
    pub fn entries<'a>(mut self) -> impl Iterator<Item = &'a CStr> + Clone {
        // SAFETY: by the invariants, the array goes on until a null pointer.
        iter::from_fn(move || unsafe {
            let entry = self.0.as_ref()?.as_ref()?;
            self.0 = self.0.add(1);
            Some(CStr::from_ptr(entry))
        })
    }

    /// Of several values, the last, which the loader goes by.
    pub fn get<'a>(self, name: &str) -> Option<&'a CStr> {
        self.entries()
            .filter_map(|entry| value_of(entry, name))
            .last()
    }
}

/// The value in `entry`, if that is of the variable `name`.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a CStr> {
    let rest = entry.to_bytes_with_nul().strip_prefix(name.as_bytes())?;
    CStr::from_bytes_until_nul(rest.strip_prefix(b"=")?).ok()
}

/// Whether the program has its own copy of the C library.
pub fn is_static() -> bool {
    !weak_symbol!("_dl_non_dynamic_init").is_null()
}

/// Whether the program has gained rights, and must not trust its environment.
pub fn is_secure() -> bool {
    const AT_SECURE: c_ulong = 23;
    // SAFETY: the call takes no pointer.
    unsafe { getauxval(AT_SECURE) != 0 }
}

/// Where the executable's code begins to run.
pub fn entry_point() -> usize {
    const AT_ENTRY: c_ulong = 9;
    // SAFETY: the call takes no pointer.
    unsafe { getauxval(AT_ENTRY) as usize }
}

/// A position above every call on the first thread's stack.
pub fn first_stack_end() -> usize {
    // SAFETY: the variable is set before any code of the program runs.
    unsafe { __libc_stack_end as usize }
}
