// SPDX-License-Identifier: MIT OR Apache-2.0

//! Small programs for `rftrace why`, which the test binary runs under `--failing NAME`. Each
//! checks the results that it gets, so its success is the truth that the tests compare with.

use anyhow::{bail, ensure, Result};
use std::{
    ffi::c_int,
    fs,
    io::{self, Write},
    os::fd::AsRawFd,
    os::unix::{net::UnixStream, thread::JoinHandleExt},
    ptr,
    sync::{
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

/// The command line that runs a program.
pub fn command(arguments: &str) -> Result<String> {
    let binary = std::env::current_exe()?;
    Ok(format!("{} --failing {arguments}", binary.display()))
}

pub fn run(arguments: &[String]) -> Result<()> {
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["signals"] => signals(),
        ["unusual"] => unusual(),
        ["io_uring"] => io_uring(),
        ["chdir", times, blocked] => chdirs(times.parse()?, blocked.parse()?),
        ["mapped_chdir", file] => mapped_chdir(file),
        _ => bail!("no such program: {arguments:?}"),
    }
}

fn expect_error(result: i64, errno: c_int) -> Result<()> {
    let error = io::Error::last_os_error();
    ensure!(
        result == -1 && error.raw_os_error() == Some(errno),
        "got {result}, {error}"
    );
    Ok(())
}

/// Changes to the missing folder that `file` names, in a page that was never touched; then to a bad address.
fn mapped_chdir(file: &str) -> Result<()> {
    let file = fs::File::open(file)?;
    let (protection, flags) = (libc::PROT_READ, libc::MAP_PRIVATE);
    // SAFETY: The mapping is new, and only the kernel reads through either pointer.
    unsafe {
        let name = libc::mmap(ptr::null_mut(), 1, protection, flags, file.as_raw_fd(), 0);
        expect_error(libc::chdir(name.cast()).into(), libc::ENOENT)?;
        expect_error(libc::chdir(ptr::without_provenance(8)).into(), libc::EFAULT)
    }
}

static SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_signal(_: c_int) {
    SIGNALS.fetch_add(1, Ordering::SeqCst);
}

/// Runs `wait` in a thread, sends that `times` signals while it is blocked, and calls `release`.
fn interrupt(
    flags: c_int,
    times: u32,
    wait: impl FnOnce() -> Result<()> + Send + 'static,
    release: impl FnOnce() -> io::Result<()>,
) -> Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, and the handler only adds to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (count_signal as *const () as usize, flags);
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
    }
    let (introduction, pid) = mpsc::channel();
    let waiter = thread::spawn(move || {
        introduction.send(super::own_pid())?;
        wait()
    });
    let status = format!("/proc/self/task/{}/status", pid.recv()?);
    for _ in 0..times {
        let before = SIGNALS.load(Ordering::SeqCst);
        while !fs::read_to_string(&status)?.contains("S (sleeping)") {
            thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(waiter.as_pthread_t() as _, libc::SIGUSR1) };
        while SIGNALS.load(Ordering::SeqCst) == before {
            thread::sleep(Duration::from_millis(1));
        }
    }
    release()?;
    waiter.join().expect("the waiter does not panic")
}

/// A `read` succeeds after five restarts. Then `read`, `ppoll` and `nanosleep` get `EINTR`, from
/// `ERESTARTSYS`, `ERESTARTNOHAND` and `ERESTART_RESTARTBLOCK`.
fn signals() -> Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let socket = theirs.try_clone()?;
    let read = move || Ok(_ = rustix::io::read(&socket, &mut [0])?);
    interrupt(libc::SA_RESTART, 5, read, || (&ours).write_all(b"x"))?;
    let read = move || {
        let result = rustix::io::read(&theirs, &mut [0]);
        ensure!(result == Err(rustix::io::Errno::INTR), "{result:?}");
        Ok(())
    };
    interrupt(0, 1, read, || Ok(()))?;
    static TIME: [i64; 2] = [1000, 0];
    // `ppoll` gets no descriptors, timeout or mask.
    for (number, first) in [(libc::SYS_ppoll, None), (libc::SYS_nanosleep, Some(&TIME))] {
        let wait = move || {
            let first = first.map_or(ptr::null(), ptr::from_ref);
            // SAFETY: the calls only read the time.
            let result = unsafe { libc::syscall(number, first, 0_usize, 0_usize, 0_usize) };
            expect_error(result, libc::EINTR)
        };
        interrupt(libc::SA_RESTART, 1, wait, || Ok(()))?;
    }
    Ok(())
}

/// System calls 999 and -1 are unknown, a 32-bit `close` gets `EBADF`, and a seccomp filter answers
/// `chroot` with `EPERM`. Under the filter, `close` fails by itself.
fn unusual() -> Result<()> {
    for number in [999, -1] {
        // SAFETY: there is no such call.
        expect_error(unsafe { libc::syscall(number) }, libc::ENOSYS)?;
    }
    let errno = super::arch::close_nothing_in_32_bits()?;
    ensure!(errno == libc::EBADF, "close gave {errno}");

    let mut steps = [
        bpf_step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        bpf_step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_chroot as u32),
        bpf_step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        bpf_step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the filter and the path are valid during the calls, and -1 is no descriptor.
    unsafe {
        let mode = libc::SECCOMP_MODE_FILTER as usize;
        ensure!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) == 0);
        expect_error(libc::chroot(c"/".as_ptr()).into(), libc::EPERM)?;
        expect_error(libc::close(-1).into(), libc::EBADF)
    }
}

/// An `openat` fails with `ENOENT`, and a `nop` succeeds.
fn io_uring() -> Result<()> {
    use ::io_uring::{opcode, types::Fd, IoUring};

    let mut ring = IoUring::new(2)?;
    let open = opcode::OpenAt::new(Fd(libc::AT_FDCWD), c"/missing".as_ptr()).build();
    for (entry, result) in [(open, -libc::ENOENT), (opcode::Nop::new().build(), 0)] {
        // SAFETY: the path is static.
        unsafe { ring.submission().push(&entry)? };
        ring.submit_and_wait(1)?;
        ensure!(ring.completion().next().map(|it| it.result()) == Some(result));
    }
    Ok(())
}

/// `chdir` fails so many `times`, while `blocked` threads wait in `read`.
fn chdirs(times: u32, blocked: u32) -> Result<()> {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    let (_silent, socket) = &*Box::leak(Box::new(UnixStream::pair()?));
    for _ in 0..blocked {
        thread::Builder::new().stack_size(16 << 10).spawn(move || {
            STARTED.fetch_add(1, Ordering::SeqCst);
            rustix::io::read(socket, &mut [0])
        })?;
    }
    while STARTED.load(Ordering::SeqCst) < blocked {
        thread::sleep(Duration::from_millis(10));
    }
    for _ in 0..times {
        ensure!(std::env::set_current_dir("/missing").is_err());
    }
    Ok(())
}

/// An instruction of classic BPF, which skips `jf` others if its condition is false.
pub fn bpf_step(code: u32, jf: u8, k: u32) -> libc::sock_filter {
    libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    }
}
