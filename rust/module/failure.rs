// SPDX-License-Identifier: GPL-2.0-only

//! Why a change of settings did not happen.

use core::fmt;
use kernel::{alloc::AllocError, prelude::*};
use rftrace_core::config::input::InputError;
use rftrace_format::storage::NoMemory;

/// An error with a message for `error_log` and a number for the system call.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Refused(InputError),
    Kernel(Error),
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::Refused(error)
    }
}

impl From<NoMemory> for Failure {
    fn from(_: NoMemory) -> Self {
        Self::Refused(InputError::NoMemory)
    }
}

impl From<AllocError> for Failure {
    fn from(_: AllocError) -> Self {
        NoMemory.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error == ENOMEM {
            return NoMemory.into();
        }
        Self::Kernel(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(InputError::NoMemory) => ENOMEM,
            Failure::Refused(InputError::TooMany(..)) => E2BIG,
            Failure::Refused(_) => EINVAL,
            Failure::Kernel(error) => error,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Refused(error) => error.fmt(f),
            Self::Kernel(error) if error == EFAULT => f.write_str("the text's address is bad"),
            Self::Kernel(error) if error == EINTR => f.write_str("the writer was killed"),
            Self::Kernel(error) if error == ENOSPC => {
                f.write_str("the kernel has as many graph tracers as it can take")
            }
            Self::Kernel(error) if error == ENODEV => f.write_str("ftrace has shut itself down"),
            Self::Kernel(error) => write!(f, "the kernel refused with {error:?}"),
        }
    }
}
