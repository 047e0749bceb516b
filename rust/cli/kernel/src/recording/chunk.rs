// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Chunk`] collects one CPU's pages until they are packed.
//!
//! The module delivers the page that is being filled at every read, with its earlier records again.
//! On a quiet CPU those would be most of the file, so such a page replaces the one that it continues.

use rftrace_file::CHUNK_PAGES;
use rftrace_format::{
    page::{Header, Malformed, Page, HEADER_WORDS, PAGE_WORDS},
    record,
};

pub(super) struct Chunk {
    pages: Vec<Page>,
    filled: usize,
}

impl Chunk {
    pub(super) fn new() -> Self {
        Self {
            pages: vec![[0; PAGE_WORDS]; CHUNK_PAGES],
            filled: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// Where the next pages go.
    pub(super) fn room(&mut self) -> &mut [Page] {
        &mut self.pages[self.filled..]
    }

    /// Adds the first `count` pages of [`Self::room`].
    pub(super) fn add(&mut self, count: usize) -> Result<(), Malformed> {
        let (first, end) = (self.filled, self.filled + count);
        self.filled = end;
        let ([.., last], [next, ..]) = self.pages[..end].split_at_mut(first) else {
            return Ok(());
        };
        if let Some(header) = joint_header(last, next)? {
            header.write(next);
            self.pages.copy_within(first..end, first - 1);
            self.filled -= 1;
        }
        Ok(())
    }

    /// The pages, which leave the chunk.
    pub(super) fn take(&mut self) -> &[Page] {
        &self.pages[..std::mem::take(&mut self.filled)]
    }
}

/// The header with which `next` says what both pages do, if it goes on exactly where `last` ends.
fn joint_header(last: &Page, next: &Page) -> Result<Option<Header>, Malformed> {
    let (header, found) = (Header::decode(last)?, Header::decode(next)?);
    let start = usize::from(found.start);
    let expected = Header {
        start: found.start,
        lost: 0,
        ..header
    };
    let continues = found == expected
        && (HEADER_WORDS..start).contains(&header.start.into())
        && last.get(start) == Some(&record::END)
        && last[HEADER_WORDS..start] == next[HEADER_WORDS..start];
    Ok(continues.then_some(header))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rftrace_file::PageBuilder;
    use rftrace_format::record::{Call, FunctionId, Task, SYNC_WORDS};
    use std::ops::Range;

    /// A page of `calls.end` entries, of which `calls` are new.
    fn page(calls: Range<u16>, lost: u64) -> Page {
        let mut builder = PageBuilder::new(0);
        let function = FunctionId::new(64);
        for depth in 0..calls.end.into() {
            builder.push(1, Task::default(), &record::entry(Call { function, depth }));
        }
        let mut page = bytemuck::pod_read_unaligned(&builder.take_all());
        let earlier = if calls.start == 0 {
            0
        } else {
            SYNC_WORDS as u16 + calls.start
        };
        let header = Header::decode(&page).unwrap();
        let start = header.start + earlier;
        Header {
            start,
            lost,
            ..header
        }
        .write(&mut page);
        page
    }

    fn collect(reads: &[&[Page]]) -> Vec<Page> {
        let mut chunk = Chunk::new();
        for pages in reads {
            chunk.room()[..pages.len()].copy_from_slice(pages);
            chunk.add(pages.len()).unwrap();
        }
        chunk.take().into()
    }

    #[test]
    fn a_page_replaces_the_one_that_it_continues() {
        let other = page(0..1, 0);
        let reads: [&[_]; 4] = [
            &[page(2..3, 7)],
            &[],
            &[page(3..5, 0)],
            &[page(5..9, 0), other],
        ];
        assert_eq!(collect(&reads), [page(2..9, 7), other]);
    }

    #[test]
    fn any_other_page_is_kept() {
        let first = page(0..3, 0);
        let (mut other_block, mut other_records) = (page(3..5, 0), page(3..5, 0));
        other_block[1] += 1;
        other_records[HEADER_WORDS + SYNC_WORDS] += 4;
        let (after_loss, after_clear) = (page(3..5, 1), page(4..5, 0));
        for next in [first, after_loss, after_clear, other_block, other_records] {
            assert_eq!(collect(&[&[first], &[next]]), [first, next]);
        }
    }
}
