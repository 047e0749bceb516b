// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What CPUs do at once, in every order that the memory model allows. This file has the ring against
//! a reader.
//!
//! Built with `--cfg loom`, which makes a block hold five words of events.

#![cfg(loom)]

#[path = "loom/shadow_stack.rs"]
mod shadow_stack;
mod sim;
mod support;

use loom::{model::Builder, thread};
use rftrace_core::probe::ring::{Consumer, Policy, MAX_RECORD_WORDS};
use rftrace_format::{
    page::{Decoder, PAGE_WORDS},
    record::{self, Body},
};
use std::sync::Arc;
use support::{call, closed_ring, ring, At, TestRing};

/// Writes event `number` so that it fills a block, with the number in its time, task and function.
fn write_block(ring: &TestRing, number: u32) {
    let at = At::new(number.into(), number);
    ring.append(&at, &record::entry(call(number, 0)));
    let mut padding = [0; MAX_RECORD_WORDS - 1];
    padding[0] = record::long_header(40, padding.len() as u16, false);
    ring.append(&at, &padding);
}

#[derive(Default)]
struct Reader {
    consumer: Consumer,
    received: Vec<u32>,
    lost: u64,
}

impl Reader {
    fn read(&mut self, ring: &TestRing) {
        let (end, mut cursor) = (ring.end(), self.consumer.cursor());
        let mut page = [0; PAGE_WORDS];
        while cursor.take_page(ring, &end, &mut page) {
            let mut decoder = Decoder::new(&page).unwrap();
            self.lost += decoder.header().lost;
            while let Some(event) = decoder.next(&page).unwrap() {
                let number = event.task.pid;
                if event.body.is_event() {
                    assert_eq!(event.body, Body::Entry(call(number, 0)));
                    assert_eq!(event.time, number.into());
                    self.received.push(number);
                }
            }
        }
        self.consumer.advance(ring, cursor);
    }

    fn assert_accounts_for(&self, written: u64) {
        assert!(self.received.is_sorted_by(|a, b| a < b));
        assert_eq!(self.received.len() as u64 + self.lost, written);
    }
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = Builder::new();
    builder.preemption_bound = Some(2);
    builder.max_branches = 10_000;
    builder.check(test);
}

/// Reads while the third block is written into a full ring of two.
fn read_during_write(policy: Policy) -> Reader {
    let ring = ring(2, 0, policy);
    write_block(&ring, 1);
    write_block(&ring, 2);
    let writer = thread::spawn({
        let ring = ring.clone();
        move || write_block(&ring, 3)
    });
    let mut reader = Reader::default();
    reader.read(&ring);
    writer.join().unwrap();
    reader.read(&ring);
    reader.assert_accounts_for(3);
    reader
}

#[test]
fn a_block_that_is_being_overwritten_is_whole_or_counted() {
    model(|| {
        assert!(read_during_write(Policy::Overwrite)
            .received
            .ends_with(&[2, 3]))
    });
}

#[test]
fn dropping_never_costs_an_unread_block() {
    model(|| {
        assert!(read_during_write(Policy::Drop)
            .received
            .starts_with(&[1, 2]))
    });
}

#[test]
fn a_resize_keeps_the_old_events_and_counts_those_that_arrive_during_it() {
    model(|| {
        let (old, new) = (ring(2, 0, Policy::Overwrite), Arc::new(closed_ring(3, 0)));
        write_block(&old, 1);
        let writer = thread::spawn({
            let new = new.clone();
            move || write_block(&new, 2)
        });
        let mut reader = Reader::default();
        assert!(new.adopt(&old, &reader.consumer.cursor()));
        new.set_policy(Policy::Overwrite);
        writer.join().unwrap();
        reader.read(&new);
        reader.assert_accounts_for(2);
        assert_eq!(reader.received[0], 1);
    });
}
