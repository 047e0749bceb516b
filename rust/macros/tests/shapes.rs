// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Functions of every shape mean the same with `#[traced]`. Their sites are tested in the guest.

#![forbid(unsafe_code)]
// The expansion asks for the kernel's configuration.
#![allow(unexpected_cfgs)]

use rftrace_macros::traced;
use std::{cell::RefCell, collections::HashMap, fmt::Debug, num::ParseIntError, pin::Pin};

#[traced]
fn patterns((a, b): (u8, u8), mut c: u8, _: u8, &[d, ..]: &[u8; 2], &e: &u8, f: u8, g: u8) -> u8 {
    c += 1;
    a + b + c + d + e + f + g
}

#[traced]
#[inline(never)]
pub(crate) fn generic<K, F: Fn(u8) -> u8, const N: usize>(map: HashMap<K, u8>, f: F) -> [u8; N]
where
    K: Debug + Into<Option<u8>>,
{
    [f(map.len() as u8); N]
}

#[traced]
fn early(text: &str) -> Result<&str, Box<dyn std::error::Error>> {
    if text.is_empty() {
        return Ok("none");
    }
    Ok(&text[text[..1].parse::<usize>()?..])
}

#[traced]
fn opaque(text: impl AsRef<str>) -> Result<impl Iterator<Item = u8>, ParseIntError> {
    Ok(0..text.as_ref().parse()?)
}

#[traced]
fn recursive(n: u32) -> u32 {
    #![allow(unused_parens)]
    (n).checked_sub(1).map_or(1, |less| n * recursive(less))
}

#[traced]
#[cold]
extern "C" fn from_c(r#type: core::primitive::u8) -> u8 {
    r#type
}

macro_rules! define {
    ($visibility:vis $name:ident, $kind:ty, $body:block) => {
        #[traced]
        $visibility fn $name(_unused: $kind) -> $kind $body
    };
}
define!(pub defined, Option<u8>, { Some(4) });

#[test]
fn functions_keep_their_meaning() {
    assert_eq!(patterns((1, 2), 3, 99, &[4, 99], &5, 6, 7), 29);
    assert_eq!(generic([(1_u8, 1)].into(), |n| n + 1), [2, 2]);
    assert_eq!((early("").unwrap(), early("2abc").unwrap()), ("none", "bc"));
    assert!(early("x").is_err() && opaque("x").is_err());
    assert_eq!(opaque("3").unwrap().count(), 3);
    assert_eq!((recursive(5), from_c(9), defined(None)), (120, 9, Some(4)));
}

struct Noisy<'a, T>(&'a RefCell<Vec<u8>>, u8, T);

#[traced]
impl<T> Drop for Noisy<'_, T> {
    fn drop(&mut self) {
        self.0.borrow_mut().push(self.1);
    }
}

macro_rules! member {
    () => {
        const ONE: u8 = 1;
    };
}

#[traced]
impl<'a, T: Copy> Noisy<'a, T> {
    #![allow(clippy::needless_lifetimes)]

    const IS_LESS: bool = { 1 } < Self::ONE;
    const MAKE: fn() -> u8 = || 3;
    member! {}

    /// Left as it is.
    const fn constant() -> u8 {
        2
    }

    fn borrowed<'b>(&'b mut self) -> &'b mut T {
        &mut self.2
    }

    fn pinned(self: Pin<&Self>) -> T {
        self.2
    }

    #[rftrace_macros::traced]
    fn consumed(mut self, _first: Noisy<'a, ()>, _: Noisy<'a, ()>) {
        self.1 += 10;
    }

    #[traced(skip)]
    fn skipped() -> &'static str {
        std::any::type_name_of_val(&|| ())
    }

    fn not_skipped() -> &'static str {
        std::any::type_name_of_val(&|| ())
    }
}

#[test]
fn methods_keep_their_meaning() {
    type Bytes<'a> = Noisy<'a, u8>;
    let drops = RefCell::default();
    let mut noisy = Noisy(&drops, 1, 7);
    *noisy.borrowed() += const { Bytes::constant() } + Bytes::MAKE() + u8::from(Bytes::IS_LESS);
    assert_eq!(Pin::new(&noisy).pinned(), 12);
    noisy.consumed(Noisy(&drops, 2, ()), Noisy(&drops, 3, ()));
    assert_eq!(drops.take(), [3, 2, 11]);

    let closures = [Bytes::skipped(), Bytes::not_skipped()].map(|it| it.matches("closure").count());
    assert_eq!(closures, [1, 2]);
}
