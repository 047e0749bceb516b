// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Error numbers: recognising one in a return value, and their names.

/// The names from 1 upward, with a dash for a number that has none.
const PUBLIC: &str = "\
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES \
    EFAULT ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY \
    ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK \
    ENOSYS ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH \
    ENOCSI EL2HLT EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME \
    ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG \
    EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ \
    ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT \
    EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE \
    EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN \
    ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY \
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE \
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL \
    EHWPOISON EFTYPE";

/// The same for those that should never reach a program.
const INTERNAL: &str = "\
    ERESTARTSYS ERESTARTNOINTR ERESTARTNOHAND ENOIOCTLCMD ERESTART_RESTARTBLOCK EPROBE_DEFER \
    EOPENSTALE ENOPARAM - EBADHANDLE ENOTSYNC EBADCOOKIE ENOTSUPP ETOOSMALL ESERVERFAULT \
    EBADTYPE EJUKEBOX EIOCBQUEUED ERECALLCONFLICT ENOGRACE";
const FIRST_INTERNAL: u16 = 512;

const ALIASES: [(&str, &str); 3] = [
    ("EWOULDBLOCK", "EAGAIN"),
    ("EDEADLOCK", "EDEADLK"),
    ("ENOTSUP", "EOPNOTSUPP"),
];

/// A number from 1 to [`Errno::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(u16);

impl Errno {
    /// The greatest.
    pub const MAX: u16 = 4095;

    /// The error with this positive number.
    #[inline(always)]
    pub fn new(number: u64) -> Option<Self> {
        (1..=Self::MAX.into())
            .contains(&number)
            .then_some(Self(number as u16))
    }

    /// The error in a return register. A function that returns an `int` may leave anything in the
    /// upper half, so that is ignored.
    #[inline(always)]
    pub fn in_value(register: u64) -> Option<Self> {
        Self::new((register as u32).wrapping_neg().into())
    }

    /// The error with this name, in either case.
    pub fn named(name: &[u8]) -> Option<Self> {
        let alias = ALIASES
            .iter()
            .find(|(alias, _)| alias.as_bytes().eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, real)| real.as_bytes());
        let (errno, _) = known().find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(name))?;
        Some(errno)
    }

    /// Its positive number.
    #[inline(always)]
    pub fn number(self) -> u16 {
        self.0
    }

    /// Its name, such as `ENOENT`.
    pub fn name(self) -> Option<&'static str> {
        known().find_map(|(errno, name)| (errno == self).then_some(name))
    }
}

fn known() -> impl Iterator<Item = (Errno, &'static str)> {
    let (mut names, mut next) = (PUBLIC.split_ascii_whitespace(), 1_u16);
    core::iter::from_fn(move || loop {
        match names.next() {
            Some(name) => {
                let errno = Errno(next);
                next = next.wrapping_add(1);
                if name != "-" {
                    return Some((errno, name));
                }
            }
            None if next > FIRST_INTERNAL => return None,
            None => (names, next) = (INTERNAL.split_ascii_whitespace(), FIRST_INTERNAL),
        }
    })
}
