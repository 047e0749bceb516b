// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From the rings to text: a [`cpu_iter`] decodes one ring, the [`trace_iter`] merges the CPUs by
//! time and pairs entries with exits, and [`text`] prints the lines.

pub mod call_graph;
pub mod cpu_iter;
mod task_stacks;
pub mod text;
pub mod trace_iter;
