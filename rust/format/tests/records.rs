// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Records, against the words that `raw-format.md` gives them.

mod support;

use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Decoder, Header, Page, PAGE_WORDS},
    record::{self, Body, Call, Cause, FunctionId, Outcome},
    sched::{Interrupt, RunState, SchedRecord, TaskChange, TaskIds},
};
use support::{call, task};

/// A page that holds one record, after its sync record.
fn page_with(record: &[u64]) -> Page {
    let header = Header {
        cpu: 0,
        start: 0,
        first_event: 0,
        lost: 0,
        timebase: Timebase::default(),
    };
    let sync = record::sync(Timestamp::ticks(0), &task(7, b"task"));
    let mut words = [&header.encode(), &sync, record].concat();
    words.resize(PAGE_WORDS, record::END);
    words.try_into().unwrap()
}

fn decoded(record: &[u64]) -> (Body, Vec<u64>) {
    let page = page_with(record);
    let mut decoder = Decoder::new(&page).unwrap();
    let body = decoder.next(&page).unwrap().unwrap().body;
    (body, decoder.payload(&page).to_vec())
}

#[test]
fn each_record_has_its_documented_words() {
    let ids = TaskIds {
        process: 0x11,
        local_thread: 0x22,
        local_process: 0x33,
    };
    let switch_out = SchedRecord::SwitchOut {
        state: RunState::Uninterruptible,
        depth: 4,
        next: 9,
    };
    let wakeup = SchedRecord::Wakeup {
        woken: 8,
        in_interrupt: true,
    };
    let stack = SchedRecord::Stack {
        state: RunState::Sleeping,
        is_last: true,
    };
    let unreturned = SchedRecord::Unreturned {
        call: Call {
            function: FunctionId::new(0x40),
            depth: 1,
        },
        duration: 900,
        overhead: 300,
    };
    let cases: [(_, u64, &[u64]); 10] = [
        (unreturned, 42, &[0x8000_0040, 900, 300]),
        (
            SchedRecord::InterruptEntry(Interrupt::Preemption),
            36,
            &[0xc000_0001],
        ),
        (switch_out, 33, &[0x9_0000_0403]),
        (SchedRecord::SwitchIn(ids), 34, &[0x11, 0x33_0000_0022]),
        (wakeup, 35, &[0x1_0000_0008]),
        (
            SchedRecord::InterruptEntry(Interrupt::Softirq(3)),
            36,
            &[0x8000_0003],
        ),
        (
            SchedRecord::InterruptExit(Interrupt::Vector(1)),
            37,
            &[0x4000_0001],
        ),
        (SchedRecord::Nmi(1234), 38, &[1234]),
        (
            SchedRecord::Task(TaskChange::Exec, ids),
            39,
            &[0x2_0000_0011, 0x33_0000_0022],
        ),
        (stack, 40, &[0x1_0000_0002]),
    ];
    for (record, kind, rest) in cases {
        let words = [&[((rest.len() as u64 + 1) << 8) | (kind << 2)], rest].concat();
        assert_eq!(record::sched(record, &mut [0; 4]), words);
        assert_eq!(decoded(&words).0, Body::Sched(record));
        assert!(!Body::Sched(record).is_event());
    }
    let prefix = record::task_stack_prefix(RunState::Sleeping, true, 2);
    let words = [prefix, [0x40, 0x80]].concat();
    assert_eq!(decoded(&words), (Body::Sched(stack), vec![0x40, 0x80]));
    for (flag, cause) in [(0, Cause::HiddenCalls), (1 << 25, Cause::SlowPath)] {
        let words = [flag | 0x200 | (41 << 2), 77];
        assert_eq!(record::overhead(77, cause), words);
        assert_eq!(decoded(&words).0, Body::Overhead(77, cause));
    }
}

#[test]
fn a_return_keeps_each_of_its_fields() {
    for fields in 0..8 {
        let field = |bit: u64| (fields & bit != 0).then_some(100 + bit);
        let outcome = Outcome {
            value: field(1),
            duration: field(2),
            overhead: field(4),
            is_unwound: false,
        };
        let body = decoded(record::returned(call(2, 1), outcome, &mut [0; 5])).0;
        assert_eq!(body, Body::Return(call(2, 1), outcome));
    }
}
