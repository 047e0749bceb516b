// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Batcher`] turns raw pages into [`Batch`]es: compressed pages, and what their notes must cover.

use anyhow::Result;
use rftrace_analysis::tree::function_pointers;
use rftrace_file::{arguments::code_addresses, Packed, Packer, Stream};
use rftrace_format::{
    address::TextBase,
    page::{Decoder, Page},
    record::{Body, FunctionId},
    sched::SchedRecord,
    tree::Tree,
    wait,
};
use std::collections::HashSet;

const CACHE_SLOTS: usize = 1 << 16;

/// The input of [`super::PageWriter::write`].
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) pages: Option<Packed>,
    /// The losses that the pages' headers report.
    pub(crate) lost: u64,
    /// The code addresses that no earlier batch of this [`Batcher`] had.
    pub(crate) addresses: Vec<u64>,
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.pages.is_none() && self.lost == 0 && self.addresses.is_empty()
    }
}

/// The costly half of writing pages. Each reader thread has its own.
pub(crate) struct Batcher {
    text_base: TextBase,
    packer: Packer,
    seen: HashSet<u64>,
    /// A direct-mapped cache of `seen`, which spares most events the hashing.
    cache: Box<[u32; CACHE_SLOTS]>,
}

impl Batcher {
    pub(crate) fn new(text_base: TextBase) -> Result<Self> {
        Ok(Self {
            text_base,
            packer: Packer::new()?,
            seen: HashSet::new(),
            cache: bytemuck::zeroed_box(),
        })
    }

    /// Returns a batch with the losses and the new addresses in `pages`, but not the pages.
    pub(crate) fn scan(&mut self, pages: &[Page]) -> Result<Batch> {
        let mut batch = Batch::default();
        for page in pages {
            self.scan_page(page, &mut batch)?;
        }
        Ok(batch)
    }

    /// Compresses up to [`rftrace_file::CHUNK_PAGES`] pages, which must have been scanned.
    pub(crate) fn pack(&mut self, cpu: u16, pages: &[Page]) -> Result<Packed> {
        Ok(self.packer.pack(Stream::cpu(cpu.into()), pages)?)
    }

    fn scan_page(&mut self, page: &Page, batch: &mut Batch) -> Result<()> {
        let (mut decoder, base) = (Decoder::new(page)?, self.text_base);
        batch.lost += decoder.header().lost;
        while let Some(event) = decoder.next(page)? {
            let mut add = |address| self.add(address, batch);
            if let Some(from) = decoder.return_address(page) {
                add(from.call_address());
            }
            match event.body {
                Body::Entry(call)
                | Body::Open(call)
                | Body::Exit(call)
                | Body::Return(call, _)
                | Body::Sched(SchedRecord::Unreturned { call, .. }) => {
                    add(base.function_address(call.function))
                }
                Body::Function(call) => {
                    add(base.function_address(call.function));
                    base.caller_address(call.caller)
                        .map(call_site)
                        .into_iter()
                        .for_each(add);
                }
                Body::Sched(SchedRecord::Stack { .. }) => {
                    for &word in decoder.payload(page) {
                        add(base.function_address(FunctionId::new(word as u32)));
                    }
                }
                Body::Stack(_) | Body::Callers(_) => decoder
                    .payload(page)
                    .iter()
                    .copied()
                    .map(call_site)
                    .for_each(add),
                Body::Sched(SchedRecord::Wakeup { .. }) => {
                    for caller in wait::callers(decoder.payload(page)) {
                        add(base.function_address(caller.function()));
                    }
                }
                Body::TreePart(_) => {
                    for caller in wait::callers(decoder.payload(page)) {
                        add(base.function_address(caller.function()));
                    }
                    let callers = Tree::new(decoder.payload(page)).return_addresses();
                    callers.for_each(|from| add(from.call_address()));
                    for call in Tree::new(decoder.payload(page)).all_calls() {
                        add(base.function_address(call.function));
                    }
                    let pointers = function_pointers(&Tree::new(decoder.payload(page)), base);
                    pointers
                        .into_iter()
                        .for_each(|id| add(base.function_address(id)));
                }
                Body::Values(_) => {
                    let pointers = code_addresses(decoder.payload(page));
                    (pointers.filter_map(|address| base.function_at(address)))
                        .for_each(|id| add(base.function_address(id)));
                }
                _ => {}
            }
            self.scan_calls(decoder.skip_entries_and_exits(page), batch);
        }
        Ok(())
    }

    /// Adds the functions of entries and exits, which are nearly all of a recording.
    #[inline(always)]
    fn scan_calls(&mut self, mut words: &[u64], batch: &mut Batch) {
        while let Some(index) = self.first_uncached(words) {
            let function = FunctionId::new(words[index] as u32);
            self.add(self.text_base.function_address(function), batch);
            words = &words[index + 1..];
        }
    }

    #[inline(always)]
    fn first_uncached(&self, words: &[u64]) -> Option<usize> {
        // An exit's tag is the two low bits of its function's address, and an entry's has one of them.
        let is_uncached = |&word: &u64| {
            let key = cache_key(word | 1);
            self.cache[cache_slot(key)] != key
        };
        let has_none = |group: &&[u64]| !group.iter().any(is_uncached);
        let checked = 8 * words.chunks_exact(8).take_while(has_none).count();
        Some(checked + words[checked..].iter().position(is_uncached)?)
    }

    #[inline]
    fn add(&mut self, address: u64, batch: &mut Batch) {
        let key = cache_key(address);
        let cached = std::mem::replace(&mut self.cache[cache_slot(key)], key);
        if cached != key && self.seen.insert(address) {
            batch.addresses.push(address);
        }
    }
}

/// Kernel text lies in 2 GiB, so 31 bits identify an address. No key is 0, as an empty slot is.
#[inline(always)]
fn cache_key(address: u64) -> u32 {
    address as u32 | (1 << 31)
}

/// Functions lie at least 16 bytes apart, with few exceptions.
#[inline(always)]
fn cache_slot(key: u32) -> usize {
    (key >> 4) as usize % CACHE_SLOTS
}

/// An address in the call that returns to `return_address`, which itself can lie in the next function.
fn call_site(return_address: u64) -> u64 {
    return_address.saturating_sub(1)
}

#[test]
fn each_new_function_is_reported_once() {
    use rftrace_file::PageBuilder;
    use rftrace_format::record::{self, Call, Cause, Task};

    // The ids include 0, and many share a slot of the cache.
    let id = |index: u32| FunctionId::new((index % 7) * 4 + ((index % 3) << 20) + index / 50 * 64);
    let mut builder = PageBuilder::new(0);
    for index in 0..3000 {
        let call = Call {
            function: id(index),
            depth: index % 5,
        };
        let mut push = |record: &[u64]| builder.push(index.into(), Task::default(), record);
        push(&if index % 2 == 0 {
            record::entry(call)
        } else {
            record::exit(call)
        });
        if index % 41 == 0 {
            // Its second word looks like an exit.
            push(&record::overhead(0x7000_0003, Cause::HiddenCalls));
        }
    }
    let pages: Vec<Page> = bytemuck::pod_collect_to_vec(&builder.take_all());
    for base in [TextBase::X86_64, TextBase(0xffff_c3a1_1234_5000)] {
        let mut expected = Vec::from_iter((0..3000).map(|index| base.function_address(id(index))));
        let mut seen = HashSet::new();
        expected.retain(|&address| seen.insert(address));
        let mut batcher = Batcher::new(base).unwrap();
        assert_eq!(batcher.scan(&pages).unwrap().addresses, expected);
        assert!(batcher.scan(&pages).unwrap().is_empty());
    }
}
