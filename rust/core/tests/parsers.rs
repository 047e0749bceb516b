// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Every parser and the decoder, on seeded random input.

#[path = "support/properties.rs"]
mod properties;
mod support;

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

const SAMPLE: &[u8] = include_bytes!("../../format/tests/samples/pages-v1.bin");

/// Text made of `pieces`, and now and then of any byte.
fn text(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        20 => select(pieces).prop_map(|piece| piece.as_bytes().to_vec()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..most).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn words(bytes in text(&["a", "bcd", " ", "\r\n", "\u{feff}", "\0"], 20)) {
        properties::words(&bytes);
    }

    #[test]
    fn value(bytes in text(&["0", "1", "49", "+", "-", " ", "\r\n", "\u{feff}"], 6)) {
        properties::value(&bytes);
    }

    #[test]
    fn globs(bytes in text(&["a", "a", "b", "*", "*", "?", "\\", "[", "]", "-", "!"], 14)) {
        properties::glob(&bytes);
    }

    #[test]
    fn filter(bytes in text(&["a", "b", "*", "?", "!", ":", "::", ":mod:", "sys_", ".", "1", ":traceon"], 5)) {
        properties::filter(&bytes);
    }

    #[test]
    fn demangle(bytes in text(&["Nv", "NC", "C1a", "1b", "0", "I", "E", "M", "X", "Y", "B_", "B1_", "R", "T", "D", "F", "h", "L_"], 12)) {
        properties::demangle(&bytes);
    }

    #[test]
    fn cpumask(bytes in text(&["0", "3", "f", "00000000", ",", "0x"], 12)) {
        properties::cpumask(&bytes);
    }

    #[test]
    fn pids(bytes in text(&["1", "2", "0", " ", " ", " !", "419430"], 40)) {
        properties::pids(&bytes);
    }

    #[test]
    fn conditions(bytes in text(&["slower_than ", "errno ", "error ", "!", "1", "0.5", "ms ", "ENOENT ", "22 "], 6)) {
        properties::conditions(&bytes);
    }

    #[test]
    fn damaged_trees(damage in prop::collection::vec((80..320_usize, any::<u8>()), 1..12)) {
        let mut page = include_bytes!("../../format/tests/samples/pages-v1-trees.bin").to_vec();
        damage.into_iter().for_each(|(at, byte)| page[at] = byte);
        properties::page(&page);
    }

    #[test]
    fn numbers(bits in any::<u64>(), digits in 0..20_u32, width in 0..12_usize) {
        let power = 10_u64.pow(digits);
        for number in [bits % power, power - 1, power] {
            let text = support::printed(|out| b" 0".iter().for_each(|&fill| out.number(number, width, fill)));
            assert_eq!(text, format!("{number:width$}{number:0width$}"));
        }
    }

    #[test]
    fn escaped(bytes in text(&["a", "\n", "\x1b", "\u{85}", "\u{e9}", "\u{2028}"], 16)) {
        properties::escaped(&bytes);
    }

    #[test]
    fn damaged_pages(page in 0..3_usize, damage in prop::collection::vec((0..240_usize, any::<u8>()), 1..12)) {
        let mut page = SAMPLE[page * 4096..].to_vec();
        damage.into_iter().for_each(|(at, byte)| page[at] = byte);
        properties::page(&page);
    }
}
