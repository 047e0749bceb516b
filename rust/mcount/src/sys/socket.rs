// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fetches a descriptor from the recorder, for a process that cannot open it through `/proc`.

use crate::{
    arch::syscall::{address, call, CONNECT, RECVMSG, SOCKET},
    sys::file::File,
};

/// Connects to the abstract socket `name`, and takes the file that is sent.
pub fn receive_file(name: &[u8]) -> Option<File> {
    const AF_UNIX: u8 = 1;
    const STREAM_CLOEXEC: usize = 0o2000001;
    const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;
    // The level `SOL_SOCKET` and the type `SCM_RIGHTS`.
    const RIGHTS: usize = (1 << 32) | 1;
    // The family, the zero that makes a name abstract, and the name.
    let (mut peer, length) = ([0; 110], 3 + name.len());
    peer[0] = AF_UNIX;
    for (byte, &from) in peer.get_mut(3..length)?.iter_mut().zip(name) {
        *byte = from;
    }
    let (mut byte, mut control) = (0_u8, [0_usize; 3]);
    let piece = [address(&raw mut byte), 1];
    let mut message = [
        0,
        0,
        address(&piece),
        1,
        address(&raw mut control),
        size_of_val(&control),
        0,
    ];
    // SAFETY: `message` is a `struct msghdr`, whose buffers have the lengths that it states. Both
    // descriptors are new.
    unsafe {
        let socket = File::from_descriptor(call(SOCKET, [AF_UNIX.into(), STREAM_CLOEXEC])?);
        call(CONNECT, [socket.descriptor(), address(&peer), length])?;
        call(
            RECVMSG,
            [
                socket.descriptor(),
                address(&raw mut message),
                MSG_CMSG_CLOEXEC,
            ],
        )?;
        let [_, kind, descriptor] = control;
        (kind == RIGHTS).then(|| File::from_descriptor(descriptor as u32 as usize))
    }
}
