// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Header`] is all that a file has before the CPUs' pages.

use super::ring::{self, PAGE_BYTES};
use std::collections::BTreeMap;

pub(super) struct Header {
    /// The texts of the formats: ftrace's own, and the other events' by their systems.
    pub(super) ftrace_formats: Vec<String>,
    pub(super) systems: BTreeMap<String, Vec<String>>,
    /// As in `/proc/kallsyms`.
    pub(super) symbols: String,
    /// As in `printk_formats`.
    pub(super) strings: String,
    /// The names by thread id. They must be safe to print.
    pub(super) tasks: BTreeMap<u32, String>,
    /// How many bytes each CPU has.
    pub(super) sizes: Vec<u64>,
}

fn count(count: usize) -> Vec<u8> {
    (count as u32).to_le_bytes().into()
}

fn sized(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn formats(texts: &[String]) -> Vec<u8> {
    let mut bytes = count(texts.len());
    bytes.extend(texts.iter().flat_map(|text| sized(text)));
    bytes
}

impl Header {
    pub(super) fn bytes(self) -> Vec<u8> {
        let is_named = |(tid, name): &(&u32, &String)| **tid != 0 && !name.trim().is_empty();
        let tasks = self.tasks.iter().filter(is_named);
        let tasks = tasks.fold(String::new(), |text, (tid, name)| {
            text + &format!("{tid} {name}\n")
        });
        let systems = (self.systems.iter())
            .flat_map(|(name, texts)| [name.as_bytes(), b"\0", &formats(texts)].concat());
        let mut head = [
            // The version, little-endian, and the size of a long.
            b"\x17\x08\x44tracing6\0\0\x08".into(),
            count(PAGE_BYTES),
            b"header_page\0".into(),
            sized(ring::PAGE_LAYOUT),
            b"header_event\0".into(),
            sized(ring::EVENT_LAYOUT),
            formats(&self.ftrace_formats),
            count(self.systems.len()),
            systems.collect(),
            count(self.symbols.len()),
            self.symbols.into(),
            count(self.strings.len()),
            self.strings.into(),
            sized(&tasks),
            count(self.sizes.len()),
            b"flyrecord\0".into(),
        ]
        .concat();
        let start = (head.len() + self.sizes.len() * 16).next_multiple_of(PAGE_BYTES);
        let mut offset = start as u64;
        for size in self.sizes {
            head.extend([offset, size].map(u64::to_le_bytes).as_flattened());
            offset += size;
        }
        head.resize(start, 0);
        head
    }
}
