// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Content`] is the bytes of a kernel's or a module's file, which may be compressed.

use anyhow::{ensure, Result};
use memmap2::Mmap;
use std::{
    fs::{self, File},
    io::{self, BufReader, Write},
    ops::Deref,
    path::Path,
};

/// The most that a file or one of its sections is decompressed to.
const MAX_BYTES: usize = 1 << 31;

/// A smaller file is copied, since a module is often rebuilt while it is being traced.
const MIN_MAPPED_BYTES: u64 = 64 << 20;

/// A file's bytes, decompressed.
pub enum Content {
    /// They have been read.
    Copied(Vec<u8>),
    /// They are read when they are touched.
    Mapped(Mmap),
}

/// Whether the file's name ends like that of a module which the kernel's build has compressed.
pub fn is_compressed(path: &Path) -> bool {
    matches!(extension(path), "xz" | "zst" | "gz")
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|it| it.to_str()).unwrap_or("")
}

impl Content {
    /// Reads a regular file.
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        // Opening a pipe could block.
        ensure!(metadata.is_file(), "it is no file");
        let (mut file, mut bytes) = (BufReader::new(File::open(path)?), Limited::default());
        match extension(path) {
            "xz" => lzma_rs::xz_decompress(&mut file, &mut bytes)?,
            "zst" => zstd::stream::copy_decode(file, &mut bytes)?,
            "gz" => io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes).map(drop)?,
            _ if metadata.len() < MIN_MAPPED_BYTES => return Ok(Self::Copied(fs::read(path)?)),
            // SAFETY: The bytes must not change while they are mapped. Linkers and package managers
            // put a new file in the old one's place, which leaves the mapping as it is.
            _ => return Ok(Self::Mapped(unsafe { Mmap::map(file.get_ref()) }?)),
        }
        Ok(Self::Copied(bytes.0))
    }
}

impl Deref for Content {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Mapped(mapping) => mapping,
        }
    }
}

/// A buffer that takes no more than [`MAX_BYTES`].
#[derive(Default)]
pub(crate) struct Limited(pub(crate) Vec<u8>);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::Error::other("it decompresses to more than 2 GiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
