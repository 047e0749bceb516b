// SPDX-License-Identifier: MIT OR Apache-2.0

//! A named virtio port to the launcher.

use anyhow::{bail, Context, Result};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// An open port, which counts what it has sent.
pub struct Port {
    device: File,
    bytes_sent: u64,
}

impl Port {
    /// Opens a port, waiting for it if need be: QEMU announces ports after the driver has started.
    pub fn open(name: &str) -> Result<Self> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            if let Some(path) = find(name) {
                let device = File::options().read(true).write(true).open(path);
                return Ok(Self {
                    device: device.with_context(|| format!("opening the port {name}"))?,
                    bytes_sent: 0,
                });
            }
            sleep(Duration::from_millis(5));
        }
        bail!("no virtio port is named {name}")
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Sleeps until the launcher sends a byte.
    pub fn await_answer(&mut self) -> Result<()> {
        Ok(self.device.read_exact(&mut [0])?)
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.device.write(bytes)?;
        self.bytes_sent += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn find(name: &str) -> Option<PathBuf> {
    fs::read_dir("/sys/class/virtio-ports")
        .ok()?
        .flatten()
        .find(|port| fs::read_to_string(port.path().join("name")).is_ok_and(|n| n.trim() == name))
        .map(|port| Path::new("/dev").join(port.file_name()))
}
