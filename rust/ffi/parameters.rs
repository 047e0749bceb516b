// SPDX-License-Identifier: GPL-2.0-only

//! The module's parameters, as the user typed them.

use crate::{bindings, symbols::c_string};

macro_rules! parameter {
    ($(#[$doc:meta])* $name:ident = $variable:ident) => {
        $(#[$doc])*
        pub fn $name() -> Option<&'static [u8]> {
            // SAFETY: The loader sets the variable to null or a string before the module's code
            // runs. It is read-only in sysfs, and is freed after the module's code has ended.
            unsafe {
                let text = bindings::$variable;
                (!text.is_null()).then(|| c_string(text))
            }
        }
    };
}

parameter! {
    /// `tracer=`
    tracer = rftrace_parameter_tracer
}
parameter! {
    /// `filter=`
    filter = rftrace_parameter_filter
}
parameter! {
    /// `buffer_size_kb=`
    buffer_size_kb = rftrace_parameter_buffer_size_kb
}
parameter! {
    /// `hook=`
    hook = rftrace_parameter_hook
}
