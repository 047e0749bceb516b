// SPDX-License-Identifier: MIT OR Apache-2.0

//! The QEMU process and the sockets that lead into it.

use crate::options::{Accel, Options};
use anyhow::{Context, Result};
use rftrace_init::{OUT_PORT, STDERR_PORT, STDOUT_PORT, VERDICT_PORT};
use rustix::io::{fcntl_setfd, FdFlags};
use rustix::process::{kill_process, set_parent_process_death_signal, Pid, Signal};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The device behind the ports. Linux 7.3 cannot use them again once it has reset it for a suspend,
/// so it is a PCI Express device that promises to keep its state.
const PORT_CONTROLLER: &str =
    "virtio-serial-pci,bus=express,max_ports=8,x-pcie-pm-no-soft-reset=on";

/// A running guest. Every socket reaches its end when QEMU exits.
pub struct Machine {
    pub qemu: Qemu,
    pub console: UnixStream,
    pub stdout: UnixStream,
    pub stderr: UnixStream,
    pub out: UnixStream,
    pub verdict: UnixStream,
}

/// The QEMU process, which is stopped on drop.
pub struct Qemu {
    process: Child,
    stop: Signal,
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Neither call can fail on a child not yet reaped.
        let _ = kill_process(Pid::from_child(&self.process), self.stop);
        let _ = self.process.wait();
    }
}

impl Machine {
    pub fn start(options: &Options, vmlinuz: &Path, initramfs: File) -> Result<Self> {
        let mut launch = Launch {
            command: Command::new("qemu-system-x86_64"),
            inherited: Vec::new(),
        };
        let initramfs = launch.inherit(initramfs.into())?;
        launch
            .command
            .args(hardware(options))
            .arg("-kernel")
            .arg(vmlinuz)
            .args(["-initrd", &format!("/proc/self/fd/{initramfs}")])
            .args(["-append", &kernel_arguments(options)])
            .args(["-device", "pcie-root-port,id=express,hotplug=off"])
            .args(["-device", PORT_CONTROLLER]);
        if options.is_interactive() {
            // With signal=off, Ctrl-C goes to the guest.
            launch
                .command
                .args(["-chardev", "stdio,id=terminal,signal=off"]);
            launch
                .command
                .args(["-device", "virtconsole,chardev=terminal"]);
        } else {
            launch.command.stdin(Stdio::null()).stdout(io::stderr());
        }
        // SIGTERM lets QEMU restore the terminal, but makes it print a message.
        let stop = if options.is_interactive() {
            Signal::TERM
        } else {
            Signal::KILL
        };
        Ok(Self {
            console: launch.console()?,
            stdout: launch.port(STDOUT_PORT)?,
            stderr: launch.port(STDERR_PORT)?,
            out: launch.port(OUT_PORT)?,
            verdict: launch.port(VERDICT_PORT)?,
            qemu: launch.spawn(stop)?,
        })
    }
}

/// QEMU's command line, and the descriptors that it names.
struct Launch {
    command: Command,
    inherited: Vec<OwnedFd>,
}

impl Launch {
    fn inherit(&mut self, fd: OwnedFd) -> Result<RawFd> {
        fcntl_setfd(&fd, FdFlags::empty())?;
        let number = fd.as_raw_fd();
        self.inherited.push(fd);
        Ok(number)
    }

    fn socket(&mut self, properties: &str) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let fd = self.inherit(theirs.into())?;
        self.command
            .args(["-chardev", &format!("socket,fd={fd},{properties}")]);
        Ok(ours)
    }

    fn console(&mut self) -> Result<UnixStream> {
        // The multiplexer is there for its escape sequence that sends a break, which means SysRq.
        let socket = self.socket("id=console,mux=on")?;
        self.command.args(["-serial", "chardev:console"]);
        Ok(socket)
    }

    fn port(&mut self, name: &str) -> Result<UnixStream> {
        let socket = self.socket(&format!("id={name}"))?;
        self.command.args([
            "-device",
            &format!("virtserialport,chardev={name},name={name}"),
        ]);
        Ok(socket)
    }

    fn spawn(mut self, stop: Signal) -> Result<Qemu> {
        let follow_parent = move || Ok(set_parent_process_death_signal(Some(stop))?);
        // SAFETY: The closure makes one system call, and neither allocates nor takes a lock.
        unsafe { self.command.pre_exec(follow_parent) };
        let process = self.command.spawn().context("starting QEMU")?;
        Ok(Qemu { process, stop })
    }
}

fn hardware(options: &Options) -> Vec<String> {
    let (accel, cpu) = match options.accel {
        Accel::Tcg => ("tcg,thread=single", "qemu64"),
        Accel::TcgParallel => ("tcg,thread=multi", "qemu64"),
        Accel::Kvm => ("kvm", "host"),
    };
    let Options {
        cpus,
        memory,
        nodes,
        ..
    } = options;
    let (cores, node_memory) = (cpus / nodes, memory / u32::from(*nodes));
    let mut line = format!(
        "-nodefaults -no-user-config -display none -nic none -no-reboot -machine q35,sata=off,smbus=off \
         -accel {accel} -cpu {cpu} -smp {cpus},sockets={nodes},cores={cores} -m {memory}"
    );
    for node in (0..*nodes).filter(|_| *nodes > 1) {
        line += &format!(
            " -object memory-backend-ram,id=ram{node},size={node_memory}M \
             -numa node,nodeid={node},memdev=ram{node} -numa cpu,node-id={node},socket-id={node}"
        );
    }
    if options.icount {
        line += " -icount shift=0,sleep=off -rtc clock=vm";
    }
    let mut words: Vec<_> = line.split(' ').map(String::from).collect();
    if let Some(socket) = &options.gdb {
        // QEMU reads a doubled comma as part of the value.
        let path = socket.replace(',', ",,");
        let device = format!("socket,id=gdb,server=on,wait=off,path={path}");
        words.extend(["-chardev", &device, "-gdb", "chardev:gdb"].map(String::from));
    }
    words
}

fn kernel_arguments(options: &Options) -> String {
    // The console carries warnings and worse. An oops ends the run, through a restart.
    let mut line = String::from(
        "console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t sysrq_always_enabled no_timer_check",
    );
    if options.accel != Accel::Kvm {
        // Emulated CPUs read one host counter, but qemu64 does not advertise a constant TSC, so the
        // kernel would distrust it on more than one CPU. A later tsc=unstable still wins.
        line += " tsc=reliable";
    }
    if options.gdb.is_some() {
        line += " nokaslr";
    }
    if options.is_interactive() {
        // The kernel hands what it does not know to init, as its environment.
        if let Some(size) = rustix::termios::tcgetwinsize(io::stdin())
            .ok()
            .filter(|size| size.ws_col > 0)
        {
            line += &format!(" LINES={} COLUMNS={}", size.ws_row, size.ws_col);
        }
    }
    for extra in &options.append {
        line += &format!(" {extra}");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hardware_for(words: &str) -> String {
        hardware(&Options::from_words(words)).join(" ")
    }

    #[test]
    fn the_default_is_two_emulated_cpus_on_one_thread_and_no_network() {
        let line = hardware_for("");
        for expected in ["-accel tcg,thread=single ", "-smp 2,", "-nic none "] {
            assert!(line.contains(expected), "{line}");
        }
        assert!(!line.contains("kvm") && !line.contains("-icount"), "{line}");
    }

    #[test]
    fn options_choose_how_the_cpus_run() {
        assert!(hardware_for("--icount").contains("-icount shift=0,sleep=off"));
        assert!(hardware_for("--accel tcg-parallel").contains("thread=multi"));
        assert!(hardware_for("--accel kvm").contains("-accel kvm -cpu host"));
    }

    #[test]
    fn a_debugger_gets_a_socket_and_fixed_addresses() {
        assert!(hardware_for("--gdb a,b").ends_with("path=a,,b -gdb chardev:gdb"));
        assert!(kernel_arguments(&Options::from_words("--gdb a")).contains(" nokaslr"));
    }

    #[test]
    fn appended_arguments_come_last_so_that_they_win() {
        let options = Options::from_words("--append tsc=unstable --append maxcpus=1 -- true");
        assert!(kernel_arguments(&options).ends_with(" tsc=unstable maxcpus=1"));
    }
}
