// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An [`Overlay`] is a struct of words, laid over raw memory to give its words names.

use super::{arch, interruption_point, Local64};

/// A type that may be laid over any run of words that is long enough.
///
/// # Safety
///
/// The type consists of [`Local64`]s alone, without padding, and is aligned like one.
pub(crate) unsafe trait Overlay: Sized {
    /// Its length.
    const WORDS: usize = size_of::<Self>() / size_of::<Local64>();
}

// SAFETY: It is one word.
unsafe impl Overlay for Local64 {}

// SAFETY: An array has no padding, and its elements' alignment.
unsafe impl<T: Overlay, const N: usize> Overlay for [T; N] {}

/// Declares `#[repr(C)]` structs that are [`Overlay`]s. Each field must be one.
macro_rules! overlay {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)+
        }
    )+) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)+
        }

        #[allow(unsafe_code)]
        // SAFETY: By the bounds each field is whole words and aligned like one, so `repr(C)` adds no
        // padding. The assertion rules out an attribute that raises the alignment.
        unsafe impl $crate::util::local::Overlay for $name
        where
            $($type: $crate::util::local::Overlay,)+
        {
        }
        const _: () = assert!(align_of::<$name>() == align_of::<$crate::util::local::Local64>());
    )+};
}
pub(crate) use overlay;

/// Views the first words of `from` as a `T`, which must not be longer.
#[inline(always)]
pub(crate) fn cast<T: Overlay, F: Overlay>(from: &F) -> &T {
    const { assert!(T::WORDS <= F::WORDS) };
    // SAFETY: Both types are words alone and aligned alike, and `T` is no longer than `F`.
    unsafe { &*core::ptr::from_ref(from).cast() }
}

/// Views the first of `words` as a `T`, if they are enough.
#[inline(always)]
pub(crate) fn try_cast<T: Overlay>(words: &[Local64]) -> Option<&T> {
    // SAFETY: `T` is words alone and aligned like one, and there are at least as many.
    (words.len() >= T::WORDS).then(|| unsafe { &*words.as_ptr().cast() })
}

/// `local_add` for the field at an `offset_of!`, which then is part of the instruction.
#[inline(always)]
pub(crate) fn add_to_field<const OFFSET: usize, T: Overlay>(words: &T, amount: u64) {
    const { assert!(is_field::<T>(OFFSET)) };
    interruption_point();
    // SAFETY: `T` is words alone, and by the assertion one of them begins at `OFFSET`.
    unsafe { arch::add::<OFFSET>(core::ptr::from_ref(words).cast(), amount) };
}

/// [`add_to_field`] for an amount that is part of the instruction too.
#[inline(always)]
pub(crate) fn add_const_to_field<const OFFSET: usize, const AMOUNT: i32, T: Overlay>(words: &T) {
    const { assert!(is_field::<T>(OFFSET)) };
    interruption_point();
    // SAFETY: `T` is words alone, and by the assertion one of them begins at `OFFSET`.
    unsafe { arch::add_const::<OFFSET, AMOUNT>(core::ptr::from_ref(words).cast()) };
}

const fn is_field<T>(offset: usize) -> bool {
    const WORD_BYTES: usize = size_of::<Local64>();
    offset < size_of::<T>() && offset % WORD_BYTES == 0
}
