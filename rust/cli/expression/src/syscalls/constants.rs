// SPDX-License-Identifier: MIT OR Apache-2.0

//! The names of system calls' common flags and constants. They are macros, which BTF lacks.

use rftrace_file::{
    arguments::{Flag, Format},
    Type,
};
use rftrace_format::architecture::Architecture;

const AT_FDCWD: i64 = -100;

/// `O_CREAT` and `__O_TMPFILE`, the flags under which `open` looks at its mode.
pub(crate) const CREATES: u64 = 0o100 | 0o20000000;

/// Some names. One without `=VALUE` follows the one before it.
#[derive(Clone, Copy)]
enum Names {
    /// The values of the bits in a mask, counting up from 0.
    Field(u64, &'static str),
    /// Flags, from bit 0 up. One of several bits stands before those that it includes.
    Bits(&'static str),
}

use Names::{Bits, Field};

const WHOLE: u64 = u32::MAX as u64;

const SIGNALS: &str = "\
    SIGHUP=1 SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 \
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG \
    SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS";
const AT: Names =
    Bits("AT_SYMLINK_NOFOLLOW=0x100 AT_SYMLINK_FOLLOW=0x400 AT_NO_AUTOMOUNT AT_EMPTY_PATH");
const SOCK_FLAGS: Names = Bits("SOCK_NONBLOCK=0x800 SOCK_CLOEXEC=0x80000");

/// The kinds of `parameters.txt` that have names.
const SETS: &str = "\
    ACCESS AF AT AT_ACCESS AT_UNLINK CLOCK CLONE EPOLL_CTL FALLOC FCNTL FUTEX LOCK MADV MAP MNT MS \
    MSG MSYNC O OPEN PROT RENAME RLIMIT SEEK SHUT SIG SIG_HOW SOCK SOCK_FLAGS SOL WAIT";

/// An architecture's 32-bit programs have the same values as its own.
fn names(set: &str, architecture: Architecture) -> Vec<Names> {
    let open = [
        Bits("O_CREAT=0x40 O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC=0x101000 O_DSYNC=0x1000 O_ASYNC"),
        Bits(match architecture {
            Architecture::X86_64 => "O_TMPFILE=0x410000 O_DIRECT=0x4000 O_LARGEFILE O_DIRECTORY O_NOFOLLOW",
            Architecture::Arm64 => "O_TMPFILE=0x404000 O_DIRECTORY=0x4000 O_NOFOLLOW O_DIRECT O_LARGEFILE",
        }),
        Bits("O_NOATIME=0x40000 O_CLOEXEC O_PATH=0x200000"),
    ];
    let choice = |names| vec![Field(WHOLE, names)];
    match set {
        "ACCESS" => vec![Field(WHOLE, "F_OK"), Bits("R_OK=4 W_OK=2 X_OK=1")],
        "AF" => choice(
            "AF_UNSPEC AF_UNIX AF_INET AF_INET6=10 AF_KEY=15 AF_NETLINK AF_PACKET AF_CAN=29 AF_TIPC \
             AF_BLUETOOTH AF_ALG=38 AF_VSOCK=40 AF_XDP=44",
        ),
        "AT" => vec![AT],
        "AT_ACCESS" => vec![Bits("AT_EACCESS=0x200"), AT],
        "AT_UNLINK" => vec![Bits("AT_REMOVEDIR=0x200")],
        "CLOCK" => choice(
            "CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID \
             CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME \
             CLOCK_REALTIME_ALARM CLOCK_BOOTTIME_ALARM CLOCK_TAI=11",
        ),
        "CLONE" => vec![
            Bits(
                "CLONE_VM=0x100 CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK \
                 CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID \
                 CLONE_CHILD_CLEARTID CLONE_DETACHED CLONE_UNTRACED CLONE_CHILD_SETTID CLONE_NEWCGROUP \
                 CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO",
            ),
            Field(0xff, "SIGCHLD=17"),
        ],
        "EPOLL_CTL" => choice("EPOLL_CTL_ADD=1 EPOLL_CTL_DEL EPOLL_CTL_MOD"),
        "FALLOC" => vec![Bits(
            "FALLOC_FL_KEEP_SIZE FALLOC_FL_PUNCH_HOLE FALLOC_FL_COLLAPSE_RANGE=8 FALLOC_FL_ZERO_RANGE \
             FALLOC_FL_INSERT_RANGE FALLOC_FL_UNSHARE_RANGE",
        )],
        "FCNTL" => choice(
            "F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_SETSIG \
             F_GETSIG F_OFD_GETLK=36 F_OFD_SETLK F_OFD_SETLKW F_SETLEASE=1024 F_GETLEASE F_NOTIFY \
             F_DUPFD_CLOEXEC=1030 F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS",
        ),
        "FUTEX" => vec![
            Field(
                0x7f,
                "FUTEX_WAIT FUTEX_WAKE FUTEX_FD FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP \
                 FUTEX_LOCK_PI FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET \
                 FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_LOCK_PI2",
            ),
            Bits("FUTEX_PRIVATE_FLAG=0x80 FUTEX_CLOCK_REALTIME"),
        ],
        "LOCK" => vec![Bits("LOCK_SH LOCK_EX LOCK_NB LOCK_UN")],
        "MADV" => choice(
            "MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE=8 MADV_REMOVE \
             MADV_DONTFORK MADV_DOFORK MADV_MERGEABLE MADV_UNMERGEABLE MADV_HUGEPAGE MADV_NOHUGEPAGE \
             MADV_DONTDUMP MADV_DODUMP MADV_WIPEONFORK MADV_KEEPONFORK MADV_COLD MADV_PAGEOUT \
             MADV_POPULATE_READ MADV_POPULATE_WRITE",
        ),
        "MAP" => vec![
            Field(0xf, "MAP_SHARED=1 MAP_PRIVATE MAP_SHARED_VALIDATE"),
            Bits(
                "MAP_FIXED=0x10 MAP_ANONYMOUS MAP_GROWSDOWN=0x100 MAP_DENYWRITE=0x800 MAP_EXECUTABLE \
                 MAP_LOCKED MAP_NORESERVE MAP_POPULATE MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_SYNC \
                 MAP_FIXED_NOREPLACE",
            ),
        ],
        "MNT" => vec![Bits("MNT_FORCE MNT_DETACH MNT_EXPIRE UMOUNT_NOFOLLOW")],
        "MS" => vec![
            Field(0xffff_0000, "MS_MGC_VAL=0xc0ed0000"),
            Bits(
                "MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC MS_SYNCHRONOUS MS_REMOUNT MS_MANDLOCK MS_DIRSYNC \
                 MS_NOSYMFOLLOW MS_NOATIME=0x400 MS_NODIRATIME MS_BIND MS_MOVE MS_REC MS_SILENT MS_POSIXACL \
                 MS_UNBINDABLE MS_PRIVATE MS_SLAVE MS_SHARED MS_RELATIME MS_I_VERSION=0x800000 \
                 MS_STRICTATIME MS_LAZYTIME",
            ),
        ],
        "MSG" => vec![Bits(
            "MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_CTRUNC MSG_TRUNC=0x20 MSG_DONTWAIT MSG_EOR MSG_WAITALL \
             MSG_CONFIRM=0x800 MSG_ERRQUEUE=0x2000 MSG_NOSIGNAL MSG_MORE MSG_WAITFORONE \
             MSG_ZEROCOPY=0x4000000 MSG_FASTOPEN=0x20000000 MSG_CMSG_CLOEXEC",
        )],
        "MSYNC" => vec![Bits("MS_ASYNC MS_INVALIDATE MS_SYNC")],
        "O" => open.into(),
        "OPEN" => [&[Field(3, "O_RDONLY O_WRONLY O_RDWR")], &open[..]].concat(),
        "PROT" => vec![Field(WHOLE, "PROT_NONE"), Bits("PROT_READ PROT_WRITE PROT_EXEC")],
        "RENAME" => vec![Bits("RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT")],
        "RLIMIT" => choice(
            "RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC \
             RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS RLIMIT_LOCKS RLIMIT_SIGPENDING RLIMIT_MSGQUEUE \
             RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME",
        ),
        "SEEK" => choice("SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE"),
        "SHUT" => choice("SHUT_RD SHUT_WR SHUT_RDWR"),
        "SIG" => choice(SIGNALS),
        "SIG_HOW" => choice("SIG_BLOCK SIG_UNBLOCK SIG_SETMASK"),
        "SOCK" => vec![
            Field(0xf, "SOCK_STREAM=1 SOCK_DGRAM SOCK_RAW SOCK_RDM SOCK_SEQPACKET SOCK_PACKET=10"),
            SOCK_FLAGS,
        ],
        "SOCK_FLAGS" => vec![SOCK_FLAGS],
        "SOL" => choice("IPPROTO_IP SOL_SOCKET IPPROTO_TCP=6 IPPROTO_UDP=17 IPPROTO_IPV6=41 SOL_PACKET=263 SOL_NETLINK=270"),
        "WAIT" => vec![Bits("WNOHANG WUNTRACED WEXITED WCONTINUED WNOWAIT=0x1000000 __WNOTHREAD=0x20000000 __WALL __WCLONE")],
        _ => Vec::new(),
    }
}

impl Names {
    /// Each name, with its mask and its value.
    fn entries(self) -> impl Iterator<Item = (&'static str, u64, u64)> {
        let (mask, words, mut next) = match self {
            Field(mask, words) => (Some(mask), words, 0),
            Bits(words) => (None, words, 1),
        };
        words.split_whitespace().map(move |word| {
            let (name, value) = match word.split_once('=') {
                Some((name, digits)) => (name, number(digits)),
                None => (word, next),
            };
            next = if mask.is_some() { value + 1 } else { value * 2 };
            (name, mask.unwrap_or(value), value)
        })
    }
}

fn number(text: &str) -> u64 {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |it| (it, 16));
    u64::from_str_radix(digits, radix).expect("a test reads all the names")
}

/// How to print a parameter whose kind is `set`.
pub(super) fn format(set: &str, architecture: Architecture) -> Option<Format> {
    let names = names(set, architecture);
    let entries = names.iter().flat_map(|it| it.entries());
    Some(match &*names {
        [] => return None,
        [Field(WHOLE, _)] => Format::Typed {
            of: Type::Enum {
                bits: 32,
                values: Vec::from_iter(entries.map(|(name, _, value)| (name.into(), value as i64))),
            },
        },
        _ => Format::Flags {
            flags: Vec::from_iter(entries.map(|(name, mask, value)| Flag {
                name: name.into(),
                mask,
                value,
            })),
        },
    })
}

/// All the names, with their values.
pub(crate) fn all(architecture: Architecture) -> impl Iterator<Item = (&'static str, i64)> {
    let sets = SETS
        .split(' ')
        .flat_map(move |set| names(set, architecture));
    let entries = sets.flat_map(Names::entries);
    let named = entries.map(|(name, _, value)| (name, value as i64));
    named.chain([("AT_FDCWD", AT_FDCWD), ("O_ACCMODE", 3)])
}
