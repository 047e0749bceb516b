// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime for instrumented programs.
