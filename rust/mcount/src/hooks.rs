// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every way into the runtime.
//!
//! | The program | Arrives in |
//! |---|---|
//! | Enters or leaves an instrumented function | `fast_path`, and from there `slow_path` |
//! | Makes its first call after a late start | `backfill` |
//! | Unwinds through a stub | `personality` |
//! | Calls `longjmp`, `swapcontext` and the like | `interpose` |
//! | Calls `dlopen`, `dlsym` and the like | `loader` |
//! | Calls `vfork` or `clone` | `children` |
//! | Makes a system call that the runtime must know of | `system_calls`, and from there `exec`, `locking` or `sandbox` |
//! | Looks at its own stack | `backtrace` |
//! | Replaces an interpreter's frame | `osr` |
//! | Starts or exits | `init`, which hides the `variables` |

mod backfill;
mod backtrace;
mod children;
mod exec;
mod fast_path;
mod init;
mod interpose;
mod loader;
mod locking;
mod osr;
mod personality;
mod sandbox;
mod slow_path;
mod system_calls;
mod variables;
