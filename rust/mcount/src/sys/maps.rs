// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's list of the process's mappings. Unlike the loader's, it can be read in a signal
//! handler, covers static programs, and has absolute paths.

use crate::sys::{
    file::{Access, File},
    memory::{Protection, Region},
};
use core::{ffi::CStr, ops::Range};

/// Holds the longest line.
const BUFFER_BYTES: usize = 8192;

/// A mapping.
pub struct Line<'a> {
    pub addresses: Range<usize>,
    pub protection: Protection,
    pub offset: u64,
    pub inode: u64,
    /// Empty if there is no file.
    pub path: &'a CStr,
}

/// What `take` makes of the mapping that holds `address`.
pub fn find<T>(address: usize, take: impl FnOnce(Line<'_>) -> T) -> Option<T> {
    let (mut take, mut found) = (Some(take), None);
    scan(|line| {
        if let Some(take) = take.take_if(|_| line.addresses.contains(&address)) {
            found = Some(take(line));
        }
    });
    found
}

/// Shows `visit` each mapping. Fails if the list cannot be read to its end.
pub fn scan(mut visit: impl FnMut(Line<'_>)) -> Option<()> {
    let mut region = Region::private(BUFFER_BYTES)?;
    let buffer = region.as_mut_slice();
    // `/proc/self/maps` is empty once the process's first thread has ended.
    let file = File::open(c"/proc/thread-self/maps", Access::Read)?;
    let mut kept = 0;
    loop {
        let length = file.read(buffer.get_mut(kept..)?)?;
        if length == 0 {
            return (kept == 0).then_some(());
        }
        let filled = buffer.get_mut(..kept + length)?;
        kept = 0;
        for line in filled.split_inclusive_mut(|&byte| byte == b'\n') {
            match line.last_mut() {
                Some(last @ b'\n') => {
                    *last = 0;
                    parse(line).map(&mut visit);
                }
                _ => kept = line.len(),
            }
        }
        let done = filled.len() - kept;
        filled.copy_within(done.., 0);
    }
}

/// Takes `START-END PERMISSIONS OFFSET DEVICE INODE PATH`, with a zero at its end.
fn parse(line: &[u8]) -> Option<Line<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut bounds = fields.next()?.split(|&byte| byte == b'-');
    let mut bound = || Some(number(bounds.next()?, 16)? as usize);
    let addresses = bound()?..bound()?;
    let [read, write, execute, _] = *fields.next()? else {
        return None;
    };
    Some(Line {
        addresses,
        protection: Protection::new(read == b'r', write == b'w', execute == b'x'),
        offset: number(fields.next()?, 16)?,
        inode: number(fields.nth(1)?, 10)?,
        path: CStr::from_bytes_until_nul(fields.next()?.trim_ascii_start()).ok()?,
    })
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    digits.iter().try_fold(0_u64, |value, &digit| {
        let digit = char::from(digit).to_digit(radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })
}
