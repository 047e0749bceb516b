// SPDX-License-Identifier: GPL-2.0-only

//! A module with traced Rust functions. It adds up the numbers that are written to
//! `/sys/module/tally/parameters/add`, and logs the sum when it is unloaded.

#![deny(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};
use kernel::prelude::*;
use rftrace_macros::traced;

module! {
    type: Tally,
    name: "tally",
    description: "An example of #[traced]",
    license: "GPL",
}

static TOTAL: AtomicU64 = AtomicU64::new(0);

struct Tally;

#[traced]
impl kernel::Module for Tally {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

#[traced]
impl Drop for Tally {
    fn drop(&mut self) {
        pr_info!("the total is {}\n", TOTAL.load(Ordering::Relaxed));
    }
}

struct List<T>(KVec<T>);

#[traced]
impl<T: core::str::FromStr + Copy + Into<u64>> List<T> {
    fn parse(text: &str) -> Result<Self> {
        let mut list = Self(KVec::new());
        for word in text.split_ascii_whitespace() {
            list.push(word.parse().or(Err(EINVAL))?)?;
        }
        Ok(list)
    }

    fn push(&mut self, number: T) -> Result {
        Ok(self.0.push(number, GFP_KERNEL)?)
    }

    fn sum(&self) -> u64 {
        self.numbers().fold(0, u64::wrapping_add)
    }

    #[traced(skip)]
    fn numbers(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|&number| number.into())
    }
}

#[traced]
fn add(text: &[u8]) -> Result {
    let text = core::str::from_utf8(text).or(Err(EINVAL))?;
    count(List::<u32>::parse(text)?.sum());
    Ok(())
}

#[traced]
fn count(amount: u64) {
    TOTAL.fetch_add(amount, Ordering::Relaxed);
}

/// # Safety
///
/// `text` points to `length` bytes, which do not change during the call.
#[allow(unsafe_code)]
#[no_mangle]
unsafe extern "C" fn tally_add(text: *const u8, length: usize) -> i32 {
    // SAFETY: By the precondition `text` points to `length` bytes, which nothing changes during the
    // call.
    let text = unsafe { core::slice::from_raw_parts(text, length) };
    add(text).map_or_else(Error::to_errno, |()| 0)
}
