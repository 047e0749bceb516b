// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From the rings to text: a [`cpu_iter`] decodes one ring, the [`trace_iter`] merges them by time
//! and pairs the calls, and [`text`] prints the lines.

mod calls;
pub mod cpu_iter;
pub mod text;
pub mod trace_iter;
