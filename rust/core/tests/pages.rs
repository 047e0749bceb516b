// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pages that a ring delivers, against the raw format.

mod support;

use rftrace_core::{
    probe::ring::{Cursor, Policy, Ring},
    util::local::Local64,
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Decoder, Page, PAGE_WORDS},
    record::{self, Body, Cause},
};
use support::{ring, At};

#[test]
fn a_ring_writes_version_1() {
    let bytes = include_bytes!("../../format/tests/samples/pages-v1.bin");
    let sample: Page =
        std::array::from_fn(|at| u64::from_le_bytes(bytes[8 * at..][..8].try_into().unwrap()));
    let timestamps = [
        Timestamp::ticks(0x3ff_fff0),
        Timestamp::ticks(0x400_0010),
        Timestamp::ticks(0x400_0020),
        Timestamp::nanoseconds(40_000_000),
    ];
    let words: Vec<_> = (0..2 * PAGE_WORDS).map(|_| Local64::new(0)).collect();
    let timebase = Timebase::new(2_000_000.try_into().unwrap(), 0, 100);
    let ring = Ring::new(words, 3, timebase).unwrap();
    ring.set_policy(Policy::Drop);
    let mut decoder = Decoder::new(&sample).unwrap();
    let tasks = timestamps.map(|timestamp| {
        let event = decoder.next(&sample).unwrap().unwrap();
        let record: Vec<_> = match event.body {
            Body::Function(event) => record::function(event).into(),
            Body::Entry(call) => record::entry(call).into(),
            Body::Exit(call) => record::exit(call).into(),
            Body::Skipped(calls) => record::skipped(calls).into(),
            other => panic!("not in the sample: {other:?}"),
        };
        ring.append(&At(timestamp, event.task), &record);
        event.task
    });
    let mut page = [!0; PAGE_WORDS];
    assert!(Cursor::default().take_page(&ring, &ring.end(), &mut page));

    // The second timestamp has other high bits than the first. The sample does without a sync
    // record there, as the format allows, and a ring writes one.
    let mut sync = record::sync(timestamps[1], &tasks[1]);
    sync[0] = record::with_timestamp(sync[0], timestamps[1]);
    let mut expected = sample.to_vec();
    expected.splice(12..12, sync);
    assert_eq!(page, expected[..PAGE_WORDS]);
}

#[test]
fn overwritten_records_are_a_loss_though_none_is_an_event() {
    for (records, lost) in [(300, 0), (3000, 1)] {
        let (ring, mut page) = (ring(3, 0, Policy::Overwrite), [0; PAGE_WORDS]);
        (0..records).for_each(|time| {
            ring.append(&At::new(time, 7), &record::overhead(1, Cause::HiddenCalls))
        });
        let (mut cursor, mut losses) = (Cursor::default(), 0);
        while cursor.take_page(&ring, &ring.end(), &mut page) {
            losses += Decoder::new(&page).unwrap().header().lost;
        }
        assert_eq!(losses, lost);
    }
}
