// SPDX-License-Identifier: MIT OR Apache-2.0

use super::*;
use rftrace_file::{Stream, Writer};
use rftrace_format::page::{PAGE_BYTES, PAGE_WORDS};

const CHUNKS: u8 = 10;

/// Each chunk is one page, whose bytes are all the chunk's number.
fn file(streams: u32) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for number in 0..CHUNKS {
        for cpu in 0..streams {
            (writer.pages(Stream::cpu(cpu), &[number; PAGE_BYTES])).unwrap();
        }
        writer.flush().unwrap();
    }
    writer.finish().unwrap().0
}

fn page(number: u8) -> Page {
    [u64::from_ne_bytes([number; 8]); PAGE_WORDS]
}

#[test]
fn workers_unpack_what_is_requested_and_keep_errors_for_their_turn() {
    let mut file = file(1);
    let extents = Reader::open(&file[..], drop).unwrap().streams[&Stream::cpu(0)].clone();
    file[extents[3].offset as usize - 1] ^= 1;
    let reader = Reader::open(&file[..], drop).unwrap();
    ReadAhead::scope(&reader, 1, |mut ahead| {
        ahead.request(&extents);
        assert_eq!(ahead.requested.len(), CHUNKS_PER_STREAM);
        while (ahead.requested.values()).any(|chunk| lock(chunk).result.is_none()) {
            thread::yield_now();
        }
        let mut pages = Vec::new();
        for (number, &extent) in (0..).zip(&extents[..4]) {
            match ahead.pages(extent, &mut pages) {
                Err(Error::Damaged(offset)) => assert_eq!((number, offset), (2, extent.offset)),
                result => assert!(result.is_ok() && number != 2 && pages == [page(number)]),
            }
        }
    });
}

#[test]
fn many_streams_give_their_pages_in_bounded_memory() {
    let file = file(2 * MAX_CHUNKS as u32);
    let reader = Reader::open(&file[..], drop).unwrap();
    for workers in [0, 1, 4] {
        ReadAhead::scope(&reader, workers, |mut ahead| {
            let (mut pages, mut most_held) = (Vec::new(), 0);
            for number in 0..CHUNKS {
                for extents in reader.streams.values() {
                    let (&extent, rest) = extents[number.into()..].split_first().unwrap();
                    ahead.request(rest);
                    ahead.pages(extent, &mut pages).unwrap();
                    assert!(pages == [page(number)]);
                    most_held = most_held.max(ahead.requested.len() + ahead.spare_buffers.len());
                }
            }
            assert_eq!(most_held, if workers == 0 { 0 } else { MAX_CHUNKS });
        });
    }
}
