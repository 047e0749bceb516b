// SPDX-License-Identifier: MIT OR Apache-2.0

//! The pages of ftrace's ring buffer.

use rftrace_events::{MalformedPage, Page};

pub fn page(flags: u64, words: &[u32]) -> Vec<u8> {
    let header = [1000, flags | (4 * words.len() as u64)].map(u64::to_le_bytes);
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    header.concat().into_iter().chain(words).collect()
}

fn header(kind: u32, delta: u32) -> u32 {
    (delta << 5) | kind
}

/// Each event's time, pid and length.
fn events(bytes: &[u8]) -> Result<Vec<(u64, u32, usize)>, MalformedPage> {
    let (mut page, mut events) = (Page::new(bytes)?, Vec::new());
    while let Some((time, entry)) = page.next_event()? {
        events.push((time, entry.pid(), entry.bytes().len()));
    }
    Ok(events)
}

#[test]
fn each_type_of_entry_moves_the_time() {
    let words = [
        &[header(2, 5), 0, 11][..],
        &[header(29, 7), 8, 0],
        &[header(0, 1), 16, 0, 12, 0],
        &[header(30, 2), 1, header(2, 0), 0, 13],
        &[header(31, 9), 4, header(2, 0), 0, 14],
        &[header(29, 0), 0xdead],
    ];
    let expected = [
        (1005, 11, 8),
        (1013, 12, 12),
        (1015 + (1 << 27), 13, 8),
        (9 + (4 << 27), 14, 8),
    ];
    assert_eq!(events(&page(0, &words.concat())).unwrap(), expected);
}

#[test]
fn the_flags_of_a_loss_are_not_part_of_the_length() {
    // The kernel adds the flag as a negative `int`.
    for (flags, follows_loss) in [(0, false), (3 << 30, true), (!0 << 31, true)] {
        let bytes = page(flags, &[header(2, 0), 0, 1]);
        assert_eq!(Page::new(&bytes).unwrap().follows_loss, follows_loss);
        assert_eq!(events(&bytes).unwrap(), [(1000, 1, 8)]);
    }
}

#[test]
fn a_length_beyond_the_page_is_an_error() {
    let malformed: [&[u32]; 4] = [&[3, 0, 1], &[0, 3], &[0, 400, 0, 1], &[1, 0]];
    for words in malformed {
        assert_eq!(events(&page(0, words)), Err(MalformedPage), "{words:?}");
    }
    assert_eq!(events(&page(0, &[2, 0, 1])[..24]), Err(MalformedPage));
}
