// SPDX-License-Identifier: MIT OR Apache-2.0

//! The readers, from their command lines to their output.

mod account;
mod architectures;
mod call_graph;
mod cores;
mod crash;
mod exports;
mod extracted;
mod hostile;
mod muting;
mod options;
mod pairing;
mod properties;
mod script;
mod tasks;
mod text;
mod threshold;
mod timelines;
mod trace_events;
mod trees;
mod waits;
