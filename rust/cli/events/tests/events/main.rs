// SPDX-License-Identifier: MIT OR Apache-2.0

//! Formats and pages, from their bytes to their text.

mod hostile;
mod pages;
mod printing;
mod properties;
