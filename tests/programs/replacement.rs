// SPDX-License-Identifier: MIT OR Apache-2.0

//! On-stack replacement past a `Drop`, in three tiers, and with a panic on the way.

use rftrace_osr::{call, Counter, Frame};
use std::panic;

struct Live {
    sum: i64,
    panics: bool,
}

struct Guard(bool);

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        println!("dropped");
        if self.0 {
            panic::resume_unwind(Box::new(()));
        }
    }
}

extern "C-unwind" fn interpret(live: &mut Live, mut frame: Frame<'_, Live>) -> i64 {
    let (_guard, mut counter) = (Guard(live.panics), Counter::new(1000));
    while live.sum < 140_000 {
        live.sum += 7;
        if counter.is_hot() && frame.replace(&mut counter, || Some(baseline)) {
            return 0;
        }
    }
    live.sum
}

extern "C-unwind" fn baseline(live: &mut Live, mut frame: Frame<'_, Live>) -> i64 {
    println!("baseline from {}", live.sum);
    let (mut counter, mut offers) = (Counter::new(500), 0);
    while live.sum < 140_000 {
        live.sum += 7;
        let compile = || {
            offers += 1;
            (offers == 2).then_some(optimised as _)
        };
        if counter.is_hot() && frame.replace(&mut counter, compile) {
            return 0;
        }
    }
    live.sum
}

extern "C-unwind" fn optimised(live: &mut Live, _: Frame<'_, Live>) -> i64 {
    println!("optimised from {}", live.sum);
    live.sum + (140_000 - live.sum + 6) / 7 * 7
}

fn main() {
    for panics in [false, true] {
        let result = panic::catch_unwind(|| call(interpret, &mut Live { sum: 0, panics }));
        println!("{:?}", result.ok());
    }
}
