// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every way into the runtime.
//!
//! | The program | Arrives in |
//! |---|---|
//! | Enters or leaves an instrumented function | `fast_path`, and from there `slow_path` |
//! | Makes its first call after a late start | `backfill` |
//! | Unwinds through a stub | `personality` |
//! | Calls `longjmp`, `swapcontext`, `dlopen`, `vfork` and the like | `interpose` |
//! | Looks at its own stack | `backtrace` |
//! | Replaces an interpreter's frame | `osr` |
//! | Starts or exits | `init` |

mod backfill;
mod backtrace;
mod fast_path;
mod init;
mod interpose;
mod osr;
mod personality;
mod slow_path;
