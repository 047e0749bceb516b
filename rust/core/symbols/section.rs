// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TextSection`] holds the symbols of one stretch of code: the kernel's text, or a module's text
//! or init text.

use core::ops::Range;
use rftrace_format::{
    architecture::Architecture,
    demangle::{rust_path, PathBuffer},
    storage::{sort_by_key, List, NoMemory, Storage},
};

/// How far into a function its fentry site can lie: past an `endbr64`, or past a `bti` and the
/// instruction that saves the link register.
pub const MAX_SITE_OFFSET: u8 = match Architecture::NATIVE {
    Architecture::X86_64 => 4,
    Architecture::Arm64 => 8,
};

const NO_SITE: u8 = u8::MAX;
const NO_SYMBOL: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Symbol {
    offset: u32,
    /// The distance to the next symbol, as the kernel reckons sizes.
    size: u32,
    name_start: u32,
    name_length: u16,
    /// Where the function's fentry site lies, or [`NO_SITE`]. Only the first symbol at an address
    /// has one; the others are aliases.
    site_offset: u8,
    /// The next symbol in the same hash bucket, or [`NO_SYMBOL`].
    next: u32,
}

/// A traceable function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'a> {
    /// The function's index among its section's symbols, which are sorted by address.
    pub index: usize,
    /// The name that the kernel prints for the function's address, or its path if it is in Rust.
    pub name: &'a [u8],
    /// The address of the function's fentry site.
    pub site: u64,
}

/// What is known of an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Name<'a> {
    /// The symbol that holds the address.
    pub symbol: &'a [u8],
    /// The module that holds the address; empty for the kernel itself.
    pub module: &'a [u8],
    /// The address's offset in the symbol.
    pub offset: u32,
    /// The symbol's size; zero if unknown.
    pub size: u32,
}

/// The symbols of one stretch of code. They do not change once built.
pub struct TextSection<S: Storage> {
    module: S::List<u8>,
    build_id: S::List<u8>,
    range: Range<u64>,
    symbols: S::List<Symbol>,
    names: S::List<u8>,
    /// A hash table of the traceable symbols by [`stem`]: the first symbol of each chain.
    buckets: S::List<u32>,
    /// The indexes of the symbols that have a site.
    traceable: S::List<u32>,
}

/// Collects a [`TextSection`]'s symbols.
pub struct Builder<S: Storage> {
    section: TextSection<S>,
    path: PathBuffer,
}

impl<S: Storage> Builder<S> {
    /// A builder for the code in `range`. `module` is empty for the kernel itself.
    pub fn new(module: &[u8], range: Range<u64>) -> Result<Self, NoMemory> {
        let section = TextSection {
            module: List::try_collect(module.iter().copied())?,
            build_id: Default::default(),
            range,
            symbols: Default::default(),
            names: Default::default(),
            buckets: Default::default(),
            traceable: Default::default(),
        };
        let path = [0; size_of::<PathBuffer>()];
        Ok(Self { section, path })
    }

    /// Notes the build id of the module's file.
    pub fn set_build_id(&mut self, id: &[u8]) -> Result<(), NoMemory> {
        self.section.build_id = List::try_collect(id.iter().copied())?;
        Ok(())
    }

    /// Adds a symbol, unless it lies elsewhere or is only a label. Of several symbols at one
    /// address, the first added names the function. A Rust symbol is stored as its path.
    pub fn add(&mut self, name: &[u8], address: u64) -> Result<(), NoMemory> {
        let section = &mut self.section;
        if is_label(name) || !section.range.contains(&address) {
            return Ok(());
        }
        // The padding before a function names nothing, but it ends the function before it.
        let name = if name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_") {
            b""
        } else {
            rust_path(name, &mut self.path).unwrap_or(name)
        };
        let symbol = Symbol {
            offset: u32::try_from(address.wrapping_sub(section.range.start)).or(Err(NoMemory))?,
            size: 0,
            name_start: u32::try_from(section.names.len()).or(Err(NoMemory))?,
            name_length: u16::try_from(name.len()).unwrap_or(u16::MAX),
            site_offset: NO_SITE,
            next: NO_SYMBOL,
        };
        section.names.try_extend(name.iter().copied())?;
        section.symbols.try_push(symbol)
    }

    /// Sorts and indexes the symbols. `find_site` returns the fentry site within
    /// [`MAX_SITE_OFFSET`] of an address, if there is one.
    pub fn finish(
        self,
        find_site: impl Fn(u64) -> Option<u64>,
    ) -> Result<TextSection<S>, NoMemory> {
        let mut section = self.section;
        sort_by_key(&mut section.symbols, |s| (s.offset, s.name_start));
        let mut start = section.range.end.saturating_sub(section.range.start) as u32;
        let mut size = 0;
        for symbol in section.symbols.iter_mut().rev() {
            // Aliases share their size.
            if symbol.offset != start {
                size = start.saturating_sub(symbol.offset);
                start = symbol.offset;
            }
            symbol.size = size;
        }
        let named = section
            .symbols
            .iter()
            .filter(|symbol| symbol.name_length > 0);
        section.symbols = List::try_collect(named.copied())?;

        let bucket_count = (section.symbols.len() / 2).next_power_of_two();
        section.buckets = List::try_filled(NO_SYMBOL, bucket_count)?;
        let mut unindexed = section.symbols.len();
        while let Some(last) = unindexed.checked_sub(1) {
            let (first, address) = section.first_alias(last);
            let symbol = section.symbols.get_mut(first).ok_or(NoMemory)?;
            let site_offset = find_site(address)
                .and_then(|site| u8::try_from(site.checked_sub(address)?).ok())
                .filter(|&offset| offset <= MAX_SITE_OFFSET && u32::from(offset) < symbol.size);
            if let Some(offset) = site_offset {
                symbol.site_offset = offset;
                section.traceable.try_push(first as u32)?;
                (first..unindexed).for_each(|alias| section.index_name(alias));
            }
            unindexed = first;
        }
        section.traceable.reverse();
        Ok(section)
    }
}

impl<S: Storage> TextSection<S> {
    /// The module's name; empty for the kernel itself.
    pub fn module(&self) -> &[u8] {
        &self.module
    }

    /// The build id of the module's file; empty if it is unknown.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    /// The address and the name of each symbol that has no fentry site, without aliases.
    pub fn untraceable(&self) -> impl Iterator<Item = (u64, Name<'_>)> {
        let symbols = self.symbols.iter().enumerate();
        symbols.filter_map(|(index, symbol)| {
            let (first, address) = self.first_alias(index);
            let name = self.name_in(index, address)?;
            (first == index && symbol.site_offset == NO_SITE).then_some((address, name))
        })
    }

    /// The addresses that the section covers.
    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    /// One more than the greatest [`Function::index`] could be.
    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// The symbol that holds `address`.
    pub fn locate(&self, address: u64) -> Option<Name<'_>> {
        self.name_in(self.symbol_around(address)?.0, address)
    }

    /// Like [`Self::locate`], given the symbol's index.
    #[inline]
    pub fn name_in(&self, index: usize, address: u64) -> Option<Name<'_>> {
        let symbol = self.symbols.get(index)?;
        let start = self.address(symbol);
        Some(Name {
            symbol: self.name(symbol),
            module: &self.module,
            offset: address.wrapping_sub(start) as u32,
            size: symbol.size,
        })
    }

    /// The traceable function that holds `address`.
    pub fn function_around(&self, address: u64) -> Option<Function<'_>> {
        self.function(self.symbol_around(address)?.0)
    }

    /// The index and the start of the symbol that holds `address`.
    pub(crate) fn symbol_around(&self, address: u64) -> Option<(usize, u64)> {
        if !self.range.contains(&address) {
            return None;
        }
        let offset = address.wrapping_sub(self.range.start);
        // Callbacks call this, and the standard library's binary searches can panic on overflow.
        let (mut after, mut end) = (0, self.symbols.len());
        while after < end {
            let middle = after.wrapping_add(end) / 2;
            if u64::from(self.symbols.get(middle)?.offset) <= offset {
                after = middle.wrapping_add(1);
            } else {
                end = middle;
            }
        }
        Some(self.first_alias(after.checked_sub(1)?))
    }

    /// Whether any symbol has this name, traceable or not. This is a linear search.
    pub fn has_symbol(&self, name: &[u8]) -> bool {
        self.symbols.iter().any(|symbol| self.name(symbol) == name)
    }

    /// How many functions are traceable.
    pub fn function_count(&self) -> usize {
        self.traceable.len()
    }

    /// The traceable function that has `position` others before it.
    pub fn function_at(&self, position: usize) -> Option<Function<'_>> {
        self.function(*self.traceable.get(position)? as usize)
    }

    /// The traceable functions, by address.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        let mut position = 0;
        core::iter::from_fn(move || self.next_function(&mut position, |_| true))
    }

    /// The next traceable function from `position` on whose [`Function::index`] is wanted. Moves
    /// `position` past it.
    pub(crate) fn next_function(
        &self,
        position: &mut usize,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Option<Function<'_>> {
        loop {
            let index = *self.traceable.get(*position)? as usize;
            *position = position.saturating_add(1);
            if is_wanted(index) {
                return self.function(index);
            }
        }
    }

    /// The traceable functions with a name or an alias that equals `name` up to the first dot, such
    /// as its compiler clones. Yields each with that name.
    pub fn relatives<'a>(
        &'a self,
        name: &'a [u8],
    ) -> impl Iterator<Item = (&'a [u8], Function<'a>)> {
        let symbol_at = |index: u32| Some((index as usize, self.symbols.get(index as usize)?));
        let head = self.buckets.get(self.bucket(name)).copied();
        core::iter::successors(head.and_then(symbol_at), move |(_, symbol)| {
            symbol_at(symbol.next)
        })
        .filter(move |(_, symbol)| stem(self.name(symbol)) == stem(name))
        .filter_map(|(index, symbol)| {
            Some((self.name(symbol), self.function(self.first_alias(index).0)?))
        })
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let symbol = self.symbols.get(index)?;
        (symbol.site_offset != NO_SITE).then(|| Function {
            index,
            name: self.name(symbol),
            site: self.address(symbol).wrapping_add(symbol.site_offset.into()),
        })
    }

    fn address(&self, symbol: &Symbol) -> u64 {
        self.range.start.wrapping_add(symbol.offset.into())
    }

    fn name(&self, symbol: &Symbol) -> &[u8] {
        let rest = self.names.get(symbol.name_start as usize..);
        rest.and_then(|rest| rest.get(..symbol.name_length.into()))
            .unwrap_or_default()
    }

    /// The first symbol with the address of the one at `index`, and that address.
    fn first_alias(&self, index: usize) -> (usize, u64) {
        let Some([earlier @ .., symbol]) = self.symbols.get(..=index) else {
            return (index, self.range.end);
        };
        let (mut first, is_alias) = (index, |other: &Symbol| other.offset == symbol.offset);
        while earlier.get(first.wrapping_sub(1)).is_some_and(is_alias) {
            first = first.wrapping_sub(1);
        }
        (first, self.address(symbol))
    }

    fn bucket(&self, name: &[u8]) -> usize {
        let hash = stem(name).iter().fold(0_usize, |hash, &byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        hash & self.buckets.len().wrapping_sub(1)
    }

    fn index_name(&mut self, index: usize) {
        let bucket = self.symbols.get(index).map(|s| self.bucket(self.name(s)));
        let head = bucket.and_then(|bucket| self.buckets.get_mut(bucket));
        if let (Some(head), Some(symbol)) = (head, self.symbols.get_mut(index)) {
            symbol.next = core::mem::replace(head, index as u32);
        }
    }
}

/// Whether a symbol names no function: it is an assembler's label, or one of arm64's mapping symbols.
pub fn is_label(name: &[u8]) -> bool {
    matches!(name, [] | [b'$', ..] | [b'.', b'L', ..])
}

/// A name without what the compiler appends to a clone, such as `.isra.0`.
fn stem(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'.').next().unwrap_or(name)
}
