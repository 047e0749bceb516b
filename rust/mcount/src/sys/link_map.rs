// SPDX-License-Identifier: MIT OR Apache-2.0

//! Looks symbols up in the loader's list of libraries, since `dlsym` cannot find itself once the
//! runtime interposes it.
//!
//! A library's ifunc resolver can come here before the runtime is relocated, and a sanitizer before
//! its string functions work. So this file uses no string function, and no static with an address.

use crate::sys::file::{Access, File};
use core::{
    ffi::{c_int, c_void, CStr},
    iter, ptr, slice,
};

/// The public start of a `struct link_map`. Only the loader makes them.
#[repr(C)]
pub struct Library {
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

/// The runtime's entry in the loader's list.
pub fn own_library() -> Option<&'static Library> {
    const RTLD_DL_LINKMAP: c_int = 2;
    static MARK: u8 = 1;
    static RELOCATED: &u8 = &MARK;
    let mark = &raw const MARK;
    // SAFETY: the static is one word.
    if unsafe { (&raw const RELOCATED).cast::<usize>().read_volatile() } != mark as usize {
        let is_own = |it: &&Library| (it.base..it.dynamic as usize).contains(&(mark as usize));
        // SAFETY: the search ends at the runtime, which the program started with.
        return unsafe { first_library()?.and_later() }.find(is_own);
    }
    let mut library = ptr::null();
    // SAFETY: a `Dl_info` is four words, and the runtime is never unloaded.
    unsafe {
        dladdr1(mark, &mut [0; 4], &mut library, RTLD_DL_LINKMAP);
        library.as_ref()
    }
}

/// Finds the list as a debugger does.
fn first_library() -> Option<&'static Library> {
    const AT_PHDR: usize = 3;
    const AT_PHNUM: usize = 5;
    const PT_DYNAMIC: u32 = 2;
    const PT_PHDR: u32 = 6;
    const DT_DEBUG: usize = 21;
    let (start, count) = (auxiliary_value(AT_PHDR)?, auxiliary_value(AT_PHNUM)?);
    // SAFETY: the kernel has mapped the program's headers there, and each is seven words.
    let headers = unsafe { slice::from_raw_parts(start as *const [usize; 7], count) };
    let address = |kind| Some(headers.iter().find(|it| it[0] as u32 == kind)?[2]);
    let dynamic = start - address(PT_PHDR)? + address(PT_DYNAMIC)?;
    // SAFETY: that is the program's dynamic section. The entry is null or points to the loader's
    // `r_debug`, whose second word is the list.
    unsafe {
        let debug = dynamic_entry(dynamic as *const _, DT_DEBUG)? as *const [*const Library; 2];
        debug.as_ref()?[1].as_ref()
    }
}

fn auxiliary_value(key: usize) -> Option<usize> {
    let file = File::open(c"/proc/self/auxv", Access::Read)?;
    let word = || {
        let mut bytes = [0; 8];
        (file.read(&mut bytes)? == bytes.len()).then_some(usize::from_ne_bytes(bytes))
    };
    iter::from_fn(|| word().zip(word())).find_map(|(it, value)| (it == key).then_some(value))
}

/// # Safety
///
/// `dynamic` must be a loaded dynamic section.
unsafe fn dynamic_entry(dynamic: *const [usize; 2], tag: usize) -> Option<usize> {
    // SAFETY: the entries are read no further than the one with tag 0, which is the last.
    let entries = (0..).map(|index| unsafe { dynamic.add(index).read() });
    Some(
        entries
            .take_while(|it| it[0] != 0)
            .find(|it| it[0] == tag)?[1],
    )
}

impl Library {
    /// The first definition after this library's.
    ///
    /// # Safety
    ///
    /// A later library that the program started with, such as the C library, must define `name`.
    pub unsafe fn next_definition(&self, name: &CStr) -> Option<*mut c_void> {
        let name = name.to_bytes_with_nul();
        // SAFETY: the search ends at that library.
        unsafe { self.and_later() }
            .skip(1)
            .find_map(|it| it.definition(name))
    }

    /// # Safety
    ///
    /// The iteration must end among the libraries that the program started with.
    unsafe fn and_later(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: those libraries are never unloaded.
        iter::successors(Some(self), |library| unsafe { library.next.as_ref() })
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // SAFETY: the library is loaded.
        let address = unsafe { dynamic_entry(self.dynamic, tag) }?;
        // The loader adds the base only where the section is writable.
        let base = if address < self.base { self.base } else { 0 };
        Some((base + address) as *const T)
    }

    fn definition(&self, wanted: &[u8]) -> Option<*mut c_void> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let names = self.table::<u8>(DT_STRTAB)?;
        let symbols = self.table::<Symbol>(DT_SYMTAB)?;
        let hashes = self.table::<u32>(DT_GNU_HASH)?;
        let mix = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = wanted.split_last()?.1.iter().fold(5381, mix);
        // SAFETY: these are the reads by which the loader itself looks the name up. A comparison
        // ends at the first difference, and so within the symbol's name.
        unsafe {
            let [bucket_count, first, filter_words] = hashes.cast::<[u32; 3]>().read();
            let buckets = hashes.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let bucket = hash.checked_rem(bucket_count)?;
            let mut index = buckets.add(bucket as usize).read();
            while index != 0 {
                let symbol = &*symbols.add(index as usize);
                let name = names.add(symbol.name as usize);
                let is_same = |(at, &byte)| name.add(at).read_volatile() == byte;
                if symbol.value != 0 && wanted.iter().enumerate().all(is_same) {
                    return Some((self.base + symbol.value) as *mut c_void);
                }
                let is_last = chains.add((index - first) as usize).read() & 1 != 0;
                index = if is_last { 0 } else { index + 1 };
            }
        }
        None
    }
}
