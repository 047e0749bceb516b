// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `capture` tracer: each strand holds its [`tree`] in a chain of chunks, and at a root's return
//! the tree is written out or forgotten.

use crate::{
    follow::{Field, Frame, Level, Pool, Scene, Sink, Strand, CHUNK_WORDS},
    record::{Call, FunctionId, PREFIX_WORDS},
    ring::MAX_RECORD_WORDS,
    tree::{self, Part, CELL_WORDS, HAS_VALUE},
    word::{Access, Steady, Word},
};

/// A chunk's cells become one record, and two of those fit a block of the ring.
const CHUNK_CELLS: usize = (MAX_RECORD_WORDS / 2 - PREFIX_WORDS) / CELL_WORDS;
const FIRST_CELL: usize = CHUNK_WORDS - CHUNK_CELLS * CELL_WORDS;

/// The handle of the chain's first chunk, and the index of the word after its last cell.
const HEAD: Field = Field::First;
const TAIL: Field = Field::Second;
const CELLS: Field = Field::Third;
/// Zero once a call has found no room: a later one would land under the wrong parent.
const LIMIT: Field = Field::Fourth;
/// The index of the innermost call's cell.
const CURRENT: Field = Field::Fifth;

/// How many cells a ring with so many slots can hold at once.
#[inline(always)]
pub fn cells_in_ring(slots: usize) -> usize {
    let halves = slots.wrapping_mul(2).saturating_sub(3);
    halves.wrapping_mul(CHUNK_CELLS)
}

/// Decides on trees, and stores them.
pub trait Keeper: Scene {
    /// The most cells that a tree may have.
    fn cell_limit(&self) -> u32;

    /// Whether a root's call is wanted.
    fn wants(&self, duration: u64, value: Option<u64>) -> bool;

    /// Stores part of a tree.
    fn store(&self, part: Part, cells: &[Word]);

    /// A tree has been stored.
    fn has_kept(&self);
}

/// What has become of the calls of roots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Those that have returned and been judged.
    pub calls: u64,
    /// Those of them that were kept.
    pub kept: u64,
    /// Those of these that lack some calls.
    pub incomplete: u64,
    /// Those that found no room at all, and were not judged.
    pub no_room: u64,
}

#[derive(Clone, Copy)]
enum Counter {
    Calls,
    Kept,
    Incomplete,
    NoRoom,
}

/// Each CPU's [`Counts`], followed by what they were at the last reset.
pub struct Tally<W>(W);

impl<W: Steady> Tally<W> {
    /// How many words each CPU takes.
    pub const WORDS_PER_CPU: usize = 8;

    /// `words` are zeros.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The sum for one CPU, or for all.
    pub fn counts(&self, cpu: Option<u32>) -> Counts {
        let sum = |counter: Counter| {
            let since_reset = |words: &[Word]| {
                let (now, then) = words.split_at_checked(4)?;
                let then = then.get(counter as usize)?.get();
                Some(now.get(counter as usize)?.get().wrapping_sub(then))
            };
            self.of(cpu)
                .filter_map(since_reset)
                .fold(0, u64::wrapping_add)
        };
        Counts {
            calls: sum(Counter::Calls),
            kept: sum(Counter::Kept),
            incomplete: sum(Counter::Incomplete),
            no_room: sum(Counter::NoRoom),
        }
    }

    /// Counts from zero again.
    pub fn reset(&self, cpu: Option<u32>) {
        for words in self.of(cpu) {
            let pairs = words.iter().zip(words.iter().skip(4));
            pairs.for_each(|(now, then)| then.set(now.get()));
        }
    }

    fn of(&self, cpu: Option<u32>) -> impl Iterator<Item = &[Word]> {
        let (first, count) = cpu.map_or((0, usize::MAX), |cpu| (cpu as usize, 1));
        self.0
            .chunks_exact(Self::WORDS_PER_CPU)
            .skip(first)
            .take(count)
    }

    #[inline(always)]
    fn count(&self, cpu: u16, counter: Counter) {
        let index = usize::from(cpu).wrapping_mul(Self::WORDS_PER_CPU) | counter as usize;
        if let Some(word) = self.0.get(index) {
            word.increase(1);
        }
    }
}

/// The [`Sink`].
pub struct Capture<'a, W> {
    /// The follower's own.
    pub pool: &'a Pool<W>,
    /// Where it counts.
    pub tally: &'a Tally<W>,
}

impl<C: Keeper, W: Steady> Sink<C> for Capture<'_, W> {
    const EXCLUDES_INTERRUPTS: bool = false;

    #[inline(always)]
    fn begin(&self, scene: &C, strand: Strand<'_>, _: Level, _: u64) {
        for field in [HEAD, TAIL, CELLS, CURRENT] {
            strand.set(field, 0);
        }
        strand.set(LIMIT, scene.cell_limit().into());
    }

    #[inline(always)]
    fn enter(
        &self,
        scene: &C,
        strand: Strand<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<(u32, u64)> {
        let held = (strand.get(CELLS) as u32, strand.get(CURRENT));
        let Some((index, [word, start, ..])) = self.append(scene.cpu(), strand) else {
            self.refuse(scene, strand, is_root);
            return None;
        };
        let depth = strand.depth();
        word.set(tree::call_word(Call { function, depth }));
        start.set(time);
        strand.set(CURRENT, index);
        if let Some(arguments) = scene.arguments() {
            self.append_arguments(scene.cpu(), strand, &tree::argument_cells(arguments));
        }
        Some(held)
    }

    #[inline(always)]
    fn has_room(&self, strand: Strand<'_>) -> bool {
        strand.get(TAIL) as usize % CHUNK_WORDS != 0 && strand.get(CELLS) < strand.get(LIMIT)
    }

    #[inline(always)]
    fn enter_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, call: Call) {
        frame.name(call, 0);
        frame.hold_large(strand.get(CURRENT));
        let index = strand.get(TAIL);
        strand.set(CURRENT, index);
        strand.set(TAIL, index.wrapping_add(CELL_WORDS as u64));
        strand.set(CELLS, strand.get(CELLS).wrapping_add(1));
        if let Some([word, start, ..]) = self.cell(index) {
            let depth = strand.depth().wrapping_sub(1);
            word.set(tree::call_word(Call { depth, ..call }));
            start.set(strand.quick_time(scene, scene.cost_outside()));
        }
        strand.set_idle();
    }

    #[inline(always)]
    fn leave_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>) {
        let time = strand.quick_time(scene, scene.cost_inside());
        self.complete(strand, frame, time, scene.value());
        strand.set_idle();
    }

    #[inline(always)]
    fn leave(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, time: u64, returned: bool) {
        let (index, (earlier_cells, _)) = (strand.get(CURRENT), frame.held());
        let value = scene.value().filter(|_| returned);
        let elapsed = self.complete(strand, frame, time, value);
        if frame.is_root() && returned && scene.is_recording() {
            self.tally.count(scene.cpu(), Counter::Calls);
            if scene.wants(elapsed, value) {
                let cells = (strand.get(CELLS) as u32).wrapping_sub(earlier_cells);
                self.keep(scene, index as usize, cells);
            }
        }
    }

    #[inline(always)]
    fn end(&self, scene: &C, strand: Strand<'_>) {
        let mut handle = strand.get(HEAD) as u32;
        let mut cells = strand.get(CELLS) as usize;
        while let Some([link, ..]) = self.pool.chunk(handle).filter(|_| cells > 0) {
            let next = link.get_own() as u32;
            self.pool.give(scene.cpu(), handle);
            (handle, cells) = (next, cells.saturating_sub(CHUNK_CELLS));
        }
    }

    #[inline(always)]
    fn skip(&self, _: &C, strand: Strand<'_>, calls: u64) {
        let current = Some(strand.get(CURRENT)).filter(|&index| index != 0);
        if let Some([word, ..]) = current.and_then(|index| self.cell(index)) {
            word.set(tree::with_omitted(word.get_own(), calls));
        }
    }

    #[inline(always)]
    fn miss(&self, scene: &C, _: Level) {
        self.tally.count(scene.cpu(), Counter::NoRoom);
    }
}

impl<W: Steady> Capture<'_, W> {
    #[inline(always)]
    fn cell(&self, index: u64) -> Option<&[Word; CELL_WORDS]> {
        let start = index as u32 as usize;
        let words = self.pool.words().get(start..start.wrapping_add(CELL_WORDS));
        words?.first_chunk()
    }

    /// Fills in the rest of the innermost call's cell. Returns its duration.
    #[inline(always)]
    fn complete(&self, strand: Strand<'_>, frame: Frame<'_>, time: u64, value: Option<u64>) -> u64 {
        let index = strand.get(CURRENT);
        strand.set(CURRENT, frame.held().1);
        let Some([word, start, duration, result]) = self.cell(index) else {
            return 0;
        };
        let elapsed = (time.wrapping_sub(start.get_own()) as i64).max(0) as u64;
        duration.set(elapsed);
        result.set(value.unwrap_or(0));
        if value.is_some() {
            word.set(word.get_own() | HAS_VALUE);
        }
        elapsed
    }

    /// A new cell at the chain's end, and its index.
    #[inline(always)]
    fn append(&self, cpu: u16, strand: Strand<'_>) -> Option<(u64, &[Word; CELL_WORDS])> {
        let (cells, mut index) = (strand.get(CELLS), strand.get(TAIL));
        if cells >= strand.get(LIMIT) {
            return None;
        }
        if index as usize % CHUNK_WORDS == 0 {
            let (handle, _) = self.pool.take(cpu)?;
            match index.checked_sub(CHUNK_WORDS as u64) {
                Some(last) => self.pool.chunk(last as u32)?[0].set(handle.into()),
                None => strand.set(HEAD, handle.into()),
            }
            index = u64::from(handle) | FIRST_CELL as u64;
        }
        strand.set(TAIL, index.wrapping_add(CELL_WORDS as u64));
        strand.set(CELLS, cells.wrapping_add(1));
        Some((index, self.cell(index)?))
    }

    #[inline(never)]
    fn append_arguments(&self, cpu: u16, strand: Strand<'_>, words: &[u64; 2 * CELL_WORDS]) {
        for values in words.chunks_exact(CELL_WORDS) {
            let Some((_, cell)) = self.append(cpu, strand) else {
                return;
            };
            cell.iter()
                .zip(values)
                .for_each(|(word, &value)| word.set(value));
        }
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, scene: &impl Keeper, strand: Strand<'_>, is_root: bool) {
        strand.set(LIMIT, 0);
        self.skip(scene, strand, 1);
        if is_root {
            self.tally.count(scene.cpu(), Counter::NoRoom);
        }
    }

    /// Stores the `total` cells from the one at `index`.
    #[cold]
    #[inline(never)]
    fn keep(&self, scene: &impl Keeper, mut index: usize, total: u32) {
        let (mut first, mut is_incomplete) = (0, false);
        while first < total {
            let offset = index % CHUNK_WORDS;
            let Some(chunk) = self.pool.chunk(index.wrapping_sub(offset) as u32) else {
                break;
            };
            let rest = chunk.get(offset..).unwrap_or_default();
            let wanted = (total.wrapping_sub(first) as usize).saturating_mul(CELL_WORDS);
            let cells = rest.get(..wanted).unwrap_or(rest);
            let mut words = cells.iter().step_by(CELL_WORDS);
            is_incomplete |= words.any(|word| tree::omitted_in(word.get_own()) > 0);
            scene.store(Part { first, total }, cells);
            first = first.saturating_add((cells.len() / CELL_WORDS).max(1) as u32);
            index = chunk[0].get_own() as u32 as usize | FIRST_CELL;
        }
        self.tally.count(scene.cpu(), Counter::Kept);
        if is_incomplete {
            self.tally.count(scene.cpu(), Counter::Incomplete);
        }
        scene.has_kept();
    }
}
