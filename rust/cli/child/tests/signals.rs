// SPDX-License-Identifier: MIT OR Apache-2.0

//! Dispositions belong to the whole process, so this file has one test.

use rftrace_child::{shell_status, Program, Signal, Signals};
use std::{process::ExitCode, thread, time::Duration};

#[test]
fn a_caught_signal_reaches_the_child_once_and_only_when_it_is_sent_on() {
    let signals = Signals::catch();
    assert!(signals.ensure_none().is_ok());
    let arguments = ["-c".into(), "kill -TERM $PPID; exec sleep 100".into()];
    let mut program = Program::find("sh".as_ref(), &arguments).unwrap();
    let mut child = program.spawn().unwrap();
    let received = (0..60_000).find_map(|_| {
        thread::sleep(Duration::from_millis(1));
        signals.received()
    });
    assert_eq!(received, Some(Signal::TERM));
    assert_eq!(signals.missed_by_child(), received);
    let refusal = signals.ensure_none().unwrap_err();
    assert_eq!(refusal.exit_code(), ExitCode::from(143));

    assert!(child.signal(Signal::CONT).unwrap());
    assert!(!child.signal(Signal::CONT).unwrap());
    assert!(child.signal(Signal::TERM).unwrap());
    assert_eq!(shell_status(child.wait().unwrap()), 143);
    assert!(!child.signal(Signal::KILL).unwrap());
}
