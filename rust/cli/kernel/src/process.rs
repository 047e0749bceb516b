// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tracer's priority, and the child's last steps before `execve`.

#![allow(unsafe_code)]

use crate::instance::Instance;
use anyhow::Result;
use rustix::{
    fs::{open, Mode, OFlags},
    path::DecInt,
    process::{getpriority_process, setpriority_process},
};
use std::{
    ffi::CString,
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::Command,
};

/// Has the child select itself and start the recording, as the last thing before its `execve`.
pub(crate) fn trace_from_exec(command: &mut Command, instance: &Instance) -> Result<()> {
    let list = CString::new(instance.dir().path("set_process").as_os_str().as_bytes())?;
    let tracing_on = instance.tracing_on();
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let name = CString::new(name.as_bytes())?;

    let hook = move || -> io::Result<()> {
        // Otherwise the child's first calls would be shown under the tracer's name.
        rustix::thread::set_name(&name)?;
        let list = open(&*list, OFlags::WRONLY | OFlags::TRUNC, Mode::empty())?;
        let pid = DecInt::new(rustix::process::getpid().as_raw_nonzero().get());
        rustix::io::write(&list, pid.as_bytes())?;
        rustix::io::write(&list, b"\n")?;
        drop(list);
        for file in &tracing_on {
            rustix::io::write(&*file.upgrade().ok_or(io::ErrorKind::NotFound)?, b"1")?;
        }
        Ok(())
    };
    // SAFETY: the hook makes only system calls and atomic operations, so it neither allocates nor
    // locks. Its `Arc`s free nothing, since the child's copy of the parent's memory holds others.
    unsafe { command.pre_exec(hook) };
    Ok(())
}

/// The nice value that a thread had before it was raised.
#[derive(Clone, Copy)]
pub(crate) struct Priority(i32);

impl Priority {
    const RAISED: i32 = -15;

    /// Puts this thread and its new ones ahead of tasks that would gladly use every CPU. Without the
    /// right to that, losses are still counted.
    pub(crate) fn raise() -> Self {
        let before = getpriority_process(None).unwrap_or(0);
        let _ = setpriority_process(None, before.min(Self::RAISED));
        Self(before)
    }

    /// Makes `command` run at this nice value.
    pub(crate) fn pass_to(self, command: &mut Command) {
        // SAFETY: the hook makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(setpriority_process(None, self.0)?)) };
    }
}
