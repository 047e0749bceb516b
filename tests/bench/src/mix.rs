// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Mix`] is a round of ordinary kernel work.

use crate::timing::mean;
use anyhow::{ensure, Context, Result};
use rustix::mm::{mmap, mmap_anonymous, munmap, MapFlags, ProtFlags};
use rustix::process::{getppid, waitpid, Pid, WaitOptions};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::{fs::FileExt, net::UnixStream};
use std::process::{self, Command, Stdio};
use std::{env, fmt, ptr};

/// How many are timed. Each makes over 100,000 calls in the kernel. In three, the kernel's
/// background work would still move a call's cost by 1%.
pub const ROUNDS: u64 = 12;

const SYSTEM_CALLS: usize = 1000;
/// Less than a huge page, which one fault would fill.
const FAULTED_PAGES: usize = 400;
const FORKS: usize = 10;
const MESSAGES: usize = 100;
const FILE_PAGES: usize = 100;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Mix {
    /// System calls, page faults and forks
    Syscalls,
    /// An exec, pipes, Unix and TCP sockets, and a file that is written, read and mapped
    Io,
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Syscalls => "syscalls",
            Self::Io => "io",
        })
    }
}

impl Mix {
    pub const ALL: [Self; 2] = [Self::Syscalls, Self::Io];

    pub fn run(self) -> Result<()> {
        match self {
            Self::Syscalls => {
                for _ in 0..SYSTEM_CALLS {
                    std::hint::black_box(getppid());
                    rustix::fs::stat("/dev/null")?;
                }
                fault(FAULTED_PAGES, None)?;
                (0..FORKS).try_for_each(|_| fork())
            }
            Self::Io => {
                pipes()?;
                sockets()?;
                file()
            }
        }
    }

    /// Fills caches and an emulator's translations.
    pub fn warm_up(self) -> Result<()> {
        self.run()
    }

    /// The time of a round. It is a mean, since what a tracer does only now and then counts too.
    pub fn time(self) -> Result<f64> {
        mean(ROUNDS, || self.run())
    }

    /// The time of a round while nothing is traced. That is cheap, so it takes more rounds.
    pub fn untraced_time(self) -> Result<f64> {
        (0..3).try_for_each(|_| self.warm_up())?;
        mean(2 * ROUNDS, || self.run())
    }
}

/// Has the allocator give large blocks back at once. A fork costs more the more memory the process
/// has, and less again whenever the kernel turns some of that into huge pages.
pub fn keep_heap_small() -> Result<()> {
    // SAFETY: `mallopt` has no precondition. Setting the threshold stops it from growing.
    let is_set = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) } == 1;
    ensure!(is_set, "mallopt has failed");
    Ok(())
}

/// Writes to each page of a new mapping: of `file`, or else an anonymous one.
fn fault(pages: usize, file: Option<&File>) -> Result<()> {
    let (size, access) = (pages * PAGE, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: The kernel chooses the address, so no other mapping is replaced.
    let area = unsafe {
        match file {
            Some(file) => mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, 0)?,
            None => mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE)?,
        }
    };
    for offset in (0..size).step_by(PAGE) {
        // SAFETY: `offset` is within the writable mapping made above.
        unsafe { area.cast::<u8>().add(offset).write_volatile(1) };
    }
    // SAFETY: This is that same mapping, and nothing refers to it any longer.
    unsafe { munmap(area, size) }?;
    Ok(())
}

fn fork() -> Result<()> {
    // SAFETY: The child calls only `_exit`, which is safe after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: `_exit` has no precondition.
        unsafe { libc::_exit(0) };
    }
    ensure!(child > 0, "fork: {}", io::Error::last_os_error());
    waitpid(Pid::from_raw(child), WaitOptions::empty())?;
    Ok(())
}

fn exchange(mut sender: impl Write, mut receiver: impl Read) -> Result<()> {
    let mut message = [1; 512];
    for _ in 0..MESSAGES {
        sender.write_all(&message)?;
        receiver.read_exact(&mut message)?;
    }
    Ok(())
}

/// Each message goes through another process, and so takes two context switches.
fn pipes() -> Result<()> {
    let mut cat = Command::new("cat");
    let cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut cat = cat.spawn().context("starting cat")?;
    let (input, output) = (cat.stdin.take().zip(cat.stdout.take())).context("no pipes")?;
    exchange(input, output)?;
    ensure!(cat.wait()?.success(), "cat failed");
    Ok(())
}

fn sockets() -> Result<()> {
    let (sender, receiver) = UnixStream::pair()?;
    exchange(sender, receiver)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("listening on loopback")?;
    let sender = TcpStream::connect(listener.local_addr()?).context("connecting over loopback")?;
    sender.set_nodelay(true)?;
    exchange(sender, listener.accept()?.0)
}

fn file() -> Result<()> {
    let path = env::temp_dir().join(format!("rftrace-bench-{}", process::id()));
    let mut file = File::create_new(&path)?;
    fs::remove_file(path)?;
    let mut page = [1; PAGE];
    (0..FILE_PAGES).try_for_each(|_| file.write_all(&page))?;
    (0..FILE_PAGES).try_for_each(|index| file.read_exact_at(&mut page, (index * PAGE) as u64))?;
    fault(FILE_PAGES, Some(&file))
}
