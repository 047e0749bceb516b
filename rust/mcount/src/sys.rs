// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel, the dynamic loader and the unwinder.
//!
//! System calls are made directly. Unlike the C library's, they leave `errno` and the vector
//! registers alone, and are not cancellation points.

pub mod dl;
pub mod environment;
pub mod file;
pub mod link_map;
pub mod maps;
pub mod memory;
pub mod patch;
pub mod peek;
pub mod seccomp;
pub mod signal;
pub mod socket;
pub mod task;
pub mod unwinder;
pub mod vector;
