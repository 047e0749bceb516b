// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program's floating-point numbers as text.

use std::fmt::Debug;

/// The fewest digits that give the number back, with an exponent only if it is far from 1.
pub(super) fn text(number: impl Debug) -> String {
    format!("{number:?}")
}

/// The nearest `f64` to a `long double`, whose 80 bits are the low ones.
pub(super) fn of_x87(bits: u128) -> f64 {
    const BIAS: i32 = 16383;
    let (mantissa, exponent, is_negative) = (
        bits as u64,
        (bits >> 64) as i32 & 0x7fff,
        (bits >> 79) & 1 != 0,
    );
    let size = match (exponent, mantissa << 1) {
        (0x7fff, 0) => f64::INFINITY,
        (0x7fff, _) => f64::NAN,
        // In two steps, since the power alone may be out of range.
        _ => [
            (exponent - BIAS) / 2,
            exponent - BIAS - (exponent - BIAS) / 2,
        ]
        .into_iter()
        .fold(mantissa as f64 / 2_f64.powi(63), |it, power| {
            it * 2_f64.powi(power)
        }),
    };
    if is_negative {
        -size
    } else {
        size
    }
}

#[test]
fn a_long_double_is_narrowed() {
    assert_eq!(of_x87(0x3fff_c000_0000_0000_0000), 1.5);
    assert_eq!(of_x87(0xdead_0000_c001_a000_0000_0000_0000), -5.0);
    assert_eq!(of_x87(0x7fff_8000_0000_0000_0000), f64::INFINITY);
    assert_eq!(of_x87(0), 0.0);
}
