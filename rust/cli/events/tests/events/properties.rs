// SPDX-License-Identifier: MIT OR Apache-2.0

//! What must hold for any format, event and page. `tests/fuzz` runs these too.

use rftrace_events::{Constants, Entry, Format, Kernel, Page, Symbol};

/// A kernel with one function in a module, and one string.
pub struct SmallKernel;

pub const FUNCTION: u64 = 0xffff_ffff_c000_1000;
pub const STRING: u64 = 0xffff_ffff_8200_0000;

impl Kernel for SmallKernel {
    fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        (address.wrapping_sub(FUNCTION) < 0x80).then_some(Symbol {
            address: FUNCTION,
            size: 0x80,
            name: "probe",
            module: "driver",
        })
    }

    fn string(&self, address: u64) -> Option<&str> {
        (address == STRING).then_some("constant")
    }
}

/// Any bytes as a page, and as a format up to the first zero byte with an event after that.
pub fn check(bytes: &[u8]) {
    if let Ok(mut page) = Page::new(bytes) {
        let mut size = 0;
        while let Ok(Some((_, entry))) = page.next_event() {
            size += entry.bytes().len();
            assert!(size < bytes.len());
        }
    }
    let end = bytes.iter().position(|&byte| byte == 0);
    let (text, event) = bytes.split_at(end.unwrap_or(bytes.len()));
    let Ok(format) = Format::parse("group", &String::from_utf8_lossy(text), &Constants::new())
    else {
        return;
    };
    for entry in [event, &[0; 256], &[0xff; 256]]
        .map(Entry::new)
        .into_iter()
        .flatten()
    {
        let text = format.describe(entry, &SmallKernel);
        let printed = format.print(entry, &SmallKernel);
        assert!(printed.is_none_or(|printed| printed == text));
        assert!(format.references(entry).count() <= format.text.matches('%').count());
    }
}
