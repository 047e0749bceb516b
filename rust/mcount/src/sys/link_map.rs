// SPDX-License-Identifier: MIT OR Apache-2.0

//! Looks symbols up in the loader's list of libraries, since `dlsym` cannot find itself once the
//! runtime interposes it.
//!
//! A library's ifunc resolver can ask for a definition before the runtime is relocated. So that
//! search uses no string function, and no static with an address.

use crate::sys::{
    file::{Access, File},
    patch::Patcher,
};
use core::{
    ffi::{c_char, c_int, c_void, CStr},
    iter, ptr, slice,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// The public start of a `struct link_map`. Only the loader makes them.
#[repr(C)]
pub struct Library {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const Library,
    previous: *const Library,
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
    static MARK: u8 = 1;
    static RELOCATED: &u8 = &MARK;
    let mark = &raw const MARK;
    // SAFETY: the static is one word.
    if unsafe { (&raw const RELOCATED).cast::<usize>().read_volatile() } != mark as usize {
        let is_own = |it: &&Library| (it.base..it.dynamic as usize).contains(&(mark as usize));
        // SAFETY: the search ends at the runtime, which the program started with.
        return unsafe { first_library()?.and_later() }.find(is_own);
    }
    // `dladdr1` takes the loader's lock, which a signal handler must not.
    static OWN: AtomicPtr<Library> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the runtime is never unloaded.
    unsafe {
        if OWN.load(Relaxed).is_null() {
            OWN.store(
                ptr::from_ref(library_at(mark as usize)?).cast_mut(),
                Relaxed,
            );
        }
        OWN.load(Relaxed).as_ref()
    }
}

/// # Safety
///
/// The library must stay loaded for as long as the result is used.
pub unsafe fn library_at(address: usize) -> Option<&'static Library> {
    const RTLD_DL_LINKMAP: c_int = 2;
    let mut library = ptr::null();
    // SAFETY: a `Dl_info` is four words.
    unsafe {
        dladdr1(
            address as *const u8,
            &mut [0; 4],
            &mut library,
            RTLD_DL_LINKMAP,
        );
        library.as_ref()
    }
}

/// The C library that the program started with.
pub fn c_library() -> Option<&'static Library> {
    let is_it = |library: &&Library| library.definition(c"gnu_get_libc_version").is_some();
    // SAFETY: the runtime depends on that library, so the search ends there.
    unsafe { own_library()?.first().and_later() }.find(is_it)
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
    /// A later library must define `name`, and none up to that one may be unloaded meanwhile.
    pub unsafe fn next_definition(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the search ends at that library.
        unsafe { self.and_later() }
            .skip(1)
            .find_map(|it| it.definition(name))
    }

    /// The first library of this one's namespace.
    ///
    /// # Safety
    ///
    /// None before this one may be unloaded meanwhile.
    pub unsafe fn first(&self) -> &Self {
        // SAFETY: by the precondition, those are valid.
        let earlier = iter::successors(Some(self), |library| unsafe { library.previous.as_ref() });
        earlier.last().unwrap_or(self)
    }

    /// # Safety
    ///
    /// No library that the iteration reaches may be unloaded meanwhile.
    pub unsafe fn and_later(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: by the precondition, those are valid.
        iter::successors(Some(self), |library| unsafe { library.next.as_ref() })
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // SAFETY: the library is loaded.
        let address = unsafe { dynamic_entry(self.dynamic, tag) }?;
        // The loader adds the base only where the section is writable.
        let base = if address < self.base { self.base } else { 0 };
        Some((base + address) as *const T)
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: the loader gives each library a string.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// Whether it has constructors besides the one that the compiler's start file adds.
    pub fn has_constructors(&self) -> bool {
        const DT_INIT_ARRAYSZ: usize = 27;
        // SAFETY: the library is loaded.
        unsafe { dynamic_entry(self.dynamic, DT_INIT_ARRAYSZ) }.is_some_and(|bytes| bytes > 8)
    }

    /// The slots of its global offset table, each with the name of its symbol.
    pub fn slots(&self) -> impl Iterator<Item = (usize, &CStr)> {
        // The tags of the address and the size of each table of relocations.
        const TABLES: [[usize; 2]; 2] = [[7, 8], [23, 2]];
        const GLOB_DAT_AND_JUMP_SLOT: [u32; 2] = [6, 7];
        let tables = TABLES.into_iter().filter_map(|[start, bytes]| {
            // SAFETY: the library is loaded, and its dynamic section describes the table.
            unsafe {
                let count = dynamic_entry(self.dynamic, bytes)? / size_of::<[usize; 3]>();
                Some(slice::from_raw_parts(
                    self.table::<[usize; 3]>(start)?,
                    count,
                ))
            }
        });
        let slots = tables
            .flatten()
            .filter(|it| GLOB_DAT_AND_JUMP_SLOT.contains(&(it[1] as u32)));
        let (names, symbols) = (
            self.table::<c_char>(DT_STRTAB),
            self.table::<Symbol>(DT_SYMTAB),
        );
        slots.filter_map(move |&[offset, info, _]| {
            // SAFETY: the loader has read the same symbol and its name.
            let name =
                unsafe { CStr::from_ptr(names?.add((*symbols?.add(info >> 32)).name as usize)) };
            Some((self.base.wrapping_add(offset), name))
        })
    }

    pub fn definition(&self, name: &CStr) -> Option<*mut c_void> {
        Some(self.base.wrapping_add(self.symbol(name)?.value) as *mut c_void)
    }

    /// Makes the loader find `address` when it next looks `name` up in this library.
    ///
    /// # Safety
    ///
    /// The function there must be able to stand in for the library's.
    pub unsafe fn redefine(
        &self,
        name: &CStr,
        address: usize,
        patcher: &mut Patcher,
    ) -> Option<()> {
        let value = &raw const self.symbol(name)?.value;
        // SAFETY: the loader adds the base again, and the rest is the precondition.
        unsafe { patcher.write(value as usize, address.wrapping_sub(self.base)) }
    }

    fn symbol(&self, wanted: &CStr) -> Option<&Symbol> {
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let wanted = wanted.to_bytes_with_nul();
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
                    return Some(symbol);
                }
                let is_last = chains.add((index - first) as usize).read() & 1 != 0;
                index = if is_last { 0 } else { index + 1 };
            }
        }
        None
    }
}
