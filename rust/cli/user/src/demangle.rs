// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns a symbol into the name that people write.

#![allow(unsafe_code)]

use rftrace_analysis::demangled::without_return_type;
use std::{
    ffi::{c_char, c_int, CStr, CString},
    ptr,
};

// GCC's demangler, which `c++filt` has too. The crate `cpp_demangle` loses the first parameter of a
// constructor template, and refuses some names of libstdc++.
#[link(name = "supc++", kind = "static", modifiers = "-bundle")]
extern "C" {
    fn __cxa_demangle(
        symbol: *const c_char,
        buffer: *mut c_char,
        length: *mut usize,
        status: *mut c_int,
    ) -> *mut c_char;
}

pub fn demangle(symbol: &[u8]) -> String {
    let text = String::from_utf8_lossy(symbol);
    match rustc_demangle::try_demangle(&text) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => demangle_cpp(symbol).unwrap_or_else(|| text.into()),
    }
}

fn demangle_cpp(symbol: &[u8]) -> Option<String> {
    // Without the prefix, a C function called `f` would be taken for the type `float`.
    let symbol = symbol
        .starts_with(b"_Z")
        .then(|| CString::new(symbol).ok())??;
    // SAFETY: the symbol ends in a zero. The result is null, or a string from `malloc`.
    unsafe {
        let name = __cxa_demangle(
            symbol.as_ptr(),
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
        );
        let shown = without_return_type(
            &CStr::from_ptr(ptr::NonNull::new(name)?.as_ptr()).to_string_lossy(),
        )
        .into();
        libc::free(name.cast());
        Some(shown)
    }
}

#[test]
fn names_are_demangled_in_each_language() {
    for (symbol, name) in [
        ("f", "f"),
        ("_ZNK5shape4areaEi", "shape::area(int) const"),
        ("_Z5twiceIiET_S0_", "twice<int>(int)"),
        ("_ZN1SC2IiEEPKcT_", "S::S<int>(char const*, int)"),
        (
            "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
            "std::__fill_a1<int*, int>(int*, int*, int const&)",
        ),
        ("_ZN4demo4main17h0123456789abcdefE", "demo::main"),
        ("_RNvCs1234_4demo4main", "demo::main"),
        ("_Znonsense", "_Znonsense"),
    ] {
        assert_eq!(demangle(symbol.as_bytes()), name);
    }
}
