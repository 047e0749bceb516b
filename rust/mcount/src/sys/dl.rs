// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`NextSymbol`]: the definition of a function that the runtime interposes.

use crate::sys::{link_map, maps};
use core::{
    ffi::{c_char, c_int, c_void, CStr},
    mem, ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*},
};

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub static DLOPEN: NextSymbol = NextSymbol::new(c"dlopen");
pub static DLMOPEN: NextSymbol = NextSymbol::new(c"dlmopen");
pub static DLSYM: NextSymbol = NextSymbol::new(c"dlsym");
pub static DLVSYM: NextSymbol = NextSymbol::new(c"dlvsym");

/// Resolves those four without `dlsym`. It works before the runtime has been relocated.
pub fn resolve_loader_functions() {
    if DLSYM.address.load(Acquire).is_null() {
        let own = link_map::own_library();
        // Each symbol's own `name` is an address, and so may not be relocated yet.
        let resolve = |symbol: &NextSymbol, name| {
            // SAFETY: the C library, which comes after the runtime, defines all four.
            let address = own.and_then(|own| unsafe { own.next_definition(name) });
            (symbol.address).store(address.unwrap_or(ptr::null_mut()), Release);
        };
        resolve(&DLOPEN, c"dlopen");
        resolve(&DLMOPEN, c"dlmopen");
        resolve(&DLVSYM, c"dlvsym");
        resolve(&DLSYM, c"dlsym");
    }
}

/// The definition that comes after the runtime's, looked up at its first use.
pub struct NextSymbol {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl NextSymbol {
    pub const fn new(name: &'static CStr) -> Self {
        let address = AtomicPtr::new(ptr::null_mut());
        Self { name, address }
    }

    /// Null if there is none.
    pub fn get(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name ends in a zero.
            let address = unsafe { dlsym(RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(address, Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// Also looks in a library that the program lacks, or that is loaded with `RTLD_LOCAL`.
    pub fn get_or_load(&self, library: &CStr) -> Option<*mut c_void> {
        const RTLD_LAZY: c_int = 1;
        type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
        // A reference to `dlopen` would make the linker warn about each static program.
        if self.get().is_null() && !DLOPEN.get().is_null() {
            // SAFETY: that is its type, both names end in a zero, and the handle is checked.
            unsafe {
                let dlopen = mem::transmute::<*mut c_void, Dlopen>(DLOPEN.get());
                let library = dlopen(library.as_ptr(), RTLD_LAZY);
                if !library.is_null() {
                    (self.address).store(dlsym(library, self.name.as_ptr()), Relaxed);
                }
            }
        }
        Some(self.address.load(Relaxed)).filter(|address| !address.is_null())
    }
}

/// A function of a library that the program may lack. Unlike `dlsym`, the search for it is safe in a
/// signal handler, and leaves `dlerror` alone.
pub struct LaterSymbol {
    name: &'static CStr,
    address: AtomicUsize,
    /// The start and the end of its mapping, once those are known.
    mapping: [AtomicUsize; 2],
}

impl LaterSymbol {
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            address: AtomicUsize::new(0),
            mapping: [const { AtomicUsize::new(0) }; 2],
        }
    }

    /// # Safety
    ///
    /// A library that stays loaded must define it, and `F` must be a pointer to such a function.
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the search ends at that library, and the address is of such a function.
        unsafe {
            if self.address.load(Relaxed) == 0 {
                let address = link_map::own_library()?.next_definition(self.name)?;
                self.address.store(address as usize, Relaxed);
            }
            Some(mem::transmute_copy(&self.address.load(Relaxed)))
        }
    }

    /// Whether `address` is in the same mapping as the function.
    pub fn shares_mapping_with(&self, address: usize) -> bool {
        let [start, end] = &self.mapping;
        if end.load(Acquire) == 0 {
            maps::find(self.address.load(Relaxed), |line| {
                start.store(line.addresses.start, Relaxed);
                end.store(line.addresses.end, Release);
            });
        }
        (start.load(Relaxed)..end.load(Relaxed)).contains(&address)
    }
}
