// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loads and unloads kernel modules.

use anyhow::{Context, Result};
use rustix::system::{delete_module, finit_module};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::path::Path;

pub fn load(file: impl AsRef<Path>, parameters: &str) -> Result<()> {
    let file = file.as_ref();
    let context = || format!("loading {} {parameters}", file.display());
    let image = File::open(file).with_context(context)?;
    finit_module(image, &CString::new(parameters)?, 0)
        .map_err(io::Error::from)
        .with_context(context)
}

pub fn unload(name: &str) -> Result<()> {
    delete_module(&CString::new(name)?, 0)
        .map_err(io::Error::from)
        .with_context(|| format!("unloading {name}"))
}

pub fn is_loaded(name: &str) -> bool {
    Path::new("/sys/module").join(name).exists()
}
