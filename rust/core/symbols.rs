// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of the kernel's functions and its modules'.

pub mod section;
pub mod table;
