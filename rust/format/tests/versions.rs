// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Each version of the raw format stays readable.
//!
//! The samples were put together from `Documentation/raw-format.md`, not by this crate, and never
//! change.

mod support;

use rftrace_format::{
    address::caller_id,
    context::Context,
    errno::Returns,
    page::{Decoder, Event, Malformed, Page, PAGE_BYTES},
    record::{Body, FunctionEvent, Outcome},
    tree::{Part, Tree},
};
use support::{call, task, TEXT};

fn pages(bytes: &[u8]) -> Vec<Page> {
    let word = |page: &[u8], at: usize| u64::from_le_bytes(page[8 * at..][..8].try_into().unwrap());
    let page = |bytes| std::array::from_fn(|at| word(bytes, at));
    bytes.chunks(PAGE_BYTES).map(page).collect()
}

fn version_1() -> Vec<Page> {
    pages(include_bytes!("samples/pages-v1.bin"))
}

fn events(page: &Page) -> Result<Vec<Event>, Malformed> {
    let mut decoder = Decoder::new(page)?;
    std::iter::from_fn(|| decoder.next(page).transpose()).collect()
}

/// The first page's events. Two ticks are a nanosecond, and tick 0 is at 100.
fn first_page() -> Vec<Event> {
    let mut cat = task(112, b"cat");
    cat.migrations = 3;
    let event = FunctionEvent {
        function: call(1, 0).function,
        caller: caller_id(TEXT + 0x1235),
        context: Context {
            count: Context::NO_PREEMPT_RESCHED | 0x0100_0002,
            flags: Context::NEED_RESCHED | 1,
        },
    };
    let worker = task(9, b"kworker/u8:1-ext");
    [
        (33_554_524, cat, Body::Function(event)),
        (33_554_540, cat, Body::Entry(call(2, 121))),
        (33_554_548, cat, Body::Skipped(7)),
        (40_000_000, worker, Body::Exit(call(3, 0))),
    ]
    .map(|(time, task, body)| Event { time, task, body })
    .into()
}

#[test]
fn version_1_reads_whole() {
    let pages = version_1();
    assert_eq!(events(&pages[0]), Ok(first_page()));

    // It starts in the middle, after a gap, and has a record of a kind that does not exist.
    let header = *Decoder::new(&pages[1]).unwrap().header();
    assert_eq!(
        (header.cpu, header.first_event, header.lost),
        (3, 1000, 997)
    );
    let bodies: Vec<_> = events(&pages[1])
        .unwrap()
        .iter()
        .map(|event| event.body)
        .collect();
    let unknown = Body::Unknown {
        kind: 63,
        is_event: true,
    };
    assert_eq!(bodies, [unknown, Body::Exit(call(2, 1))]);
}

#[test]
fn version_1_has_returns_markers_and_stacks() {
    let page = version_1()[2];
    let mut decoder = Decoder::new(&page).unwrap();
    let mut next = || {
        (
            decoder.next(&page).unwrap().unwrap().body,
            decoder.payload(&page),
        )
    };
    for (value, duration) in [(Some(!4), None), (None, Some(900)), (Some(1), Some(2))] {
        assert_eq!(
            next().0,
            Body::Return(
                call(2, 1),
                Outcome {
                    value,
                    duration,
                    overhead: None,
                    is_unwound: false
                }
            )
        );
    }
    let context = Context {
        count: Context::NO_PREEMPT_RESCHED | 1,
        flags: Context::IRQS_ON,
    };
    let text = [u64::from_le_bytes(*b"a marker"), u64::from(b'\n')];
    assert_eq!(next(), (Body::Marker(context, 9), &text[..]));
    assert_eq!(next(), (Body::Stack(context), &[TEXT + 9, TEXT + 0x55][..]));
}

#[test]
fn version_1_has_arguments_open_calls_and_trees() {
    let page = pages(include_bytes!("samples/pages-v1-trees.bin"))[0];
    let mut decoder = Decoder::new(&page).unwrap();
    let mut next = || {
        let body = decoder.next(&page).unwrap().unwrap().body;
        (body, decoder.payload(&page))
    };
    let registers = &[1, 2, 3, 4, 5, 6][..];
    assert_eq!(next(), (Body::Entry(call(2, 1)), registers));
    let (body, payload) = next();
    assert!(matches!(body, Body::Function(event) if event.function == call(1, 0).function));
    assert_eq!(payload, registers);
    assert_eq!(next().0, Body::Open(call(3, 0)));
    let (body, cells) = next();
    assert_eq!(body, Body::TreePart(Part { first: 0, total: 2 }));
    let origin = Tree::new(cells).error_origin(|_| Returns::Unknown).unwrap();
    assert_eq!(origin.function, call(2, 0).function);
    assert_eq!((origin.depth, origin.start, origin.duration), (1, 10, 5));
}

#[test]
fn damage_is_named() {
    let damaged = |at: usize, change: fn(u64) -> u64| {
        let mut page = version_1()[0];
        page[at] = change(page[at]);
        events(&page).unwrap_err()
    };
    assert_eq!(damaged(0, |word| word ^ 1), Malformed::Magic);
    assert_eq!(damaged(0, |word| word + (1 << 24)), Malformed::Version(2));
    assert_eq!(damaged(5, |word| word | 0xff_ff00), Malformed::Record(5));
    assert_eq!(damaged(5, |word| word & !0xff_ff00), Malformed::Record(5));
    assert_eq!(damaged(5, |word| word | 2), Malformed::Record(5));
}
