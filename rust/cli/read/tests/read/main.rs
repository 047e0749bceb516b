// SPDX-License-Identifier: MIT OR Apache-2.0

//! The readers, from their command lines to their output.

mod exports;
mod hostile;
mod muting;
mod options;
mod pairing;
mod properties;
mod script;
mod text;
mod trees;
