// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Handover`] gives the shared memory to those of the program's processes that cannot open it through
//! `/proc`: those of another user, or in another user or pid namespace.

use rftrace_child::is_descendant;
use rustix::net::{
    sendmsg, sockopt::socket_peercred, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::BorrowedFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

/// Bounds the time that others' connections can take from the recorder.
const MAX_AT_ONCE: usize = 64;

pub struct Handover(UnixListener);

impl Handover {
    /// Listens on an abstract socket, which needs no file and leaves none behind.
    pub fn listen(name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Answers those that wait. A process that gets nothing says so itself.
    pub fn serve(&self, memory: BorrowedFd) {
        for peer in self.0.incoming().map_while(Result::ok).take(MAX_AT_ONCE) {
            _ = send(&peer, memory);
        }
    }
}

/// Anybody can connect, so this sends only to the program's own processes.
fn send(peer: &UnixStream, memory: BorrowedFd) -> io::Result<()> {
    if is_descendant(socket_peercred(peer)?.pid.as_raw_nonzero().get() as u32) {
        let (mut space, files) = (
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
            [memory],
        );
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(
            peer,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )?;
    }
    Ok(())
}
