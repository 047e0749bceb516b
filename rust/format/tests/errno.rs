// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which return values are errors.

use rftrace_format::errno::{Errno, Returns};

#[test]
fn the_type_decides_what_is_an_error() {
    use Returns::*;
    let types = [Unknown, Int, Long, IntOfEitherSign, Void, Other];
    for (register, expected) in [
        (-13_i64 as u64, [13, 13, 13, 13, 0, 0]),
        (0xffff_fff3, [13, 13, 0, 13, 0, 0]),
        (0x1234_5678_ffff_fff3, [13, 13, 0, 13, 0, 0]),
        // A pointer, unless it is known to be an `int` with a pointer's leftovers.
        (0xffff_8880_ffff_fff3, [0, 13, 0, 13, 0, 0]),
        (13, [0, 0, 0, 13, 0, 0]),
        (-4096_i64 as u64, [0; 6]),
        (0, [0; 6]),
    ] {
        let number = |returns| Errno::returned(register, returns).map_or(0, Errno::number);
        assert_eq!(types.map(number), expected, "{register:#x}");
    }
}

#[test]
fn some_names_tell_the_type() {
    let by_name = |name: &str| Returns::by_name(name.as_bytes());
    assert_eq!(by_name("__x64_sys_lseek"), Returns::Long);
    assert_eq!(by_name("really_probe.isra.0"), Returns::IntOfEitherSign);
    assert_eq!(by_name("really_probe_debug"), Returns::Unknown);
}

#[test]
fn a_handler_turns_restarts_into_eintr_as_the_kernel_does() {
    for (name, without_flag, with_flag) in [
        ("ERESTARTSYS", true, false),
        ("ERESTARTNOINTR", false, false),
        ("ERESTARTNOHAND", true, true),
        ("ERESTART_RESTARTBLOCK", true, true),
    ] {
        let errno = Errno::named(name.as_bytes()).unwrap();
        assert!(errno.is_restart(), "{name}");
        let outcomes = [false, true].map(|has_flag| errno.becomes_eintr(has_flag));
        assert_eq!(outcomes, [without_flag, with_flag], "{name}");
    }
    assert!(!Errno::named(b"ENOIOCTLCMD").unwrap().is_restart());
}
