// SPDX-License-Identifier: MIT OR Apache-2.0

//! Arguments and results in Rust's own calling convention.

use std::hint::black_box;

#[inline(never)]
fn scale(label: &str, count: i32, factor: f64) -> f64 {
    black_box(label);
    f64::from(count) * factor
}

fn main() {
    let scale = black_box(scale as fn(&str, i32, f64) -> f64);
    println!("{}", scale("a", -3, 0.5));
}
