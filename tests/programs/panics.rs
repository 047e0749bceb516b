// SPDX-License-Identifier: MIT OR Apache-2.0

//! A panic that passes a `Drop`, and a backtrace.

use std::{backtrace::Backtrace, hint::black_box, panic};

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        println!("cleanup");
    }
}

#[inline(never)]
fn inner() {
    let trace = Backtrace::force_capture().to_string();
    let frames = trace.lines().filter(|line| line.contains(": "));
    frames.for_each(|frame| println!("{frame}"));
    if black_box(true) {
        panic::resume_unwind(Box::new(()));
    }
}

#[inline(never)]
fn outer() {
    let _guard = Guard;
    inner();
}

#[inline(never)]
fn after(has_panicked: bool) {
    println!("{has_panicked}");
}

fn main() {
    after(panic::catch_unwind(outer).is_err());
}
