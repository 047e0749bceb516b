// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the loader's `dlsym`, which cannot be asked for itself once the runtime stands in for it.
//!
//! A sanitizer comes here before its string functions work, so none is used.

use core::{
    ffi::{c_int, c_void},
    iter, ptr,
};

const NAME: &[u8] = b"dlsym\0";
const GNU_HASH_OF_NAME: u32 = 0x0f4d_c4ae;

/// The public start of a `struct link_map`. Only the loader makes them.
#[repr(C)]
struct Library {
    base: usize,
    _name: usize,
    dynamic: *const [usize; 2],
    next: *const Library,
}

/// An `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    _kind: u32,
    value: usize,
    _size: usize,
}

extern "C" {
    fn dladdr1(
        at: *const u8,
        info: *mut [usize; 4],
        map: *mut *const Library,
        what: c_int,
    ) -> c_int;
}

/// The first definition after the runtime's.
pub fn next_dlsym() -> Option<*mut c_void> {
    const RTLD_DL_LINKMAP: c_int = 2;
    let mut library = ptr::null();
    // SAFETY: a `Dl_info` is four words. The search ends at the C library, and what was loaded
    // before that is never unloaded.
    unsafe {
        dladdr1(NAME.as_ptr(), &mut [0; 4], &mut library, RTLD_DL_LINKMAP);
        let later = iter::successors(library.as_ref(), |library| library.next.as_ref());
        later.skip(1).find_map(Library::dlsym)
    }
}

impl Library {
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // SAFETY: the entries are read no further than the one with tag 0, which is the last.
        let entries = (0..).map(|index| unsafe { self.dynamic.add(index).read() });
        let [_, address] = entries
            .take_while(|it| it[0] != 0)
            .find(|it| it[0] == tag)?;
        // The loader adds the base only where the section is writable.
        let base = if address < self.base { self.base } else { 0 };
        Some((base + address) as *const T)
    }

    fn dlsym(&self) -> Option<*mut c_void> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let names = self.table::<u8>(DT_STRTAB)?;
        let symbols = self.table::<Symbol>(DT_SYMTAB)?;
        let hashes = self.table::<u32>(DT_GNU_HASH)?;
        // SAFETY: these are the reads by which the loader itself looks the name up. A comparison
        // ends at the first difference, and so within the symbol's name.
        unsafe {
            let [bucket_count, first, filter_words] = hashes.cast::<[u32; 3]>().read();
            let buckets = hashes.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let bucket = GNU_HASH_OF_NAME.checked_rem(bucket_count)?;
            let mut index = buckets.add(bucket as usize).read();
            while index != 0 {
                let symbol = &*symbols.add(index as usize);
                let name = names.add(symbol.name as usize);
                let is_same = |(at, &byte)| name.add(at).read_volatile() == byte;
                if symbol.value != 0 && NAME.iter().enumerate().all(is_same) {
                    return Some((self.base + symbol.value) as *mut c_void);
                }
                let is_last = chains.add((index - first) as usize).read() & 1 != 0;
                index = if is_last { 0 } else { index + 1 };
            }
        }
        None
    }
}
