// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Records, against the words that `raw-format.md` gives them.

mod support;

use rftrace_format::{
    account::Sleep,
    clock::{Timebase, Timestamp},
    context::Context,
    event::{EventId, Fields, TaskFields, TaskState},
    page::{Decoder, Header, Malformed, Page, PAGE_WORDS},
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
fn the_records_of_programs_have_their_documented_words() {
    let (sleep, words) = (
        Sleep {
            blocked: 5,
            runnable: 6,
        },
        [0x300 | (45 << 2), 5, 6],
    );
    assert_eq!(record::sleep(sleep), words);
    assert_eq!(decoded(&words).0, Body::Sleep(sleep));
    let call = Call {
        function: FunctionId::new(0x40),
        depth: 1,
    };
    let words = [0x200 | (46 << 2), 0x8000_0043];
    assert_eq!(record::missed_return(call), words);
    assert_eq!(decoded(&words).0, Body::MissedReturn(call));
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

const CONTEXT: Context = Context {
    count: Context::NO_PREEMPT_RESCHED | 2,
    flags: Context::IRQS_ON,
};
const CONTEXT_WORD: u64 = 0x2_8000_0040;

fn context_in(record: &[u64]) -> Option<Context> {
    let page = page_with(record);
    let mut decoder = Decoder::new(&page).unwrap();
    decoder.next(&page).unwrap();
    decoder.call_context(&page)
}

#[test]
fn a_context_leaves_the_rest_of_an_entry_or_a_return_as_it_is() {
    let (call, registers) = (call(2, 1), [1, 2, 3, 4, 5, 6]);
    let [word] = record::entry(call);
    let outcome = Outcome {
        duration: Some(9),
        ..Outcome::default()
    };
    let event = 1 << 24;
    let cases = [
        (
            record::entry(call).to_vec(),
            record::entry_with_context(call, None, CONTEXT, &mut [0; 9]).to_vec(),
            vec![event | 0x300 | (9 << 2), word, CONTEXT_WORD],
        ),
        (
            record::entry_with_arguments(call, registers).to_vec(),
            record::entry_with_context(call, Some(registers), CONTEXT, &mut [0; 9]).to_vec(),
            vec![
                (1 << 25) | event | 0x900 | (6 << 2),
                word,
                1,
                2,
                3,
                4,
                5,
                6,
                CONTEXT_WORD,
            ],
        ),
        (
            record::returned(call, outcome, &mut [0; 5]).to_vec(),
            record::return_with_context(call, outcome, CONTEXT, &mut [0; 6]).to_vec(),
            vec![
                (1 << 29) | (1 << 26) | event | 0x400 | (3 << 2),
                word | 1,
                9,
                CONTEXT_WORD,
            ],
        ),
    ];
    for (without, with, documented) in cases {
        assert_eq!(with, documented);
        assert_eq!(decoded(&with), decoded(&without));
        assert_eq!(
            [context_in(&with), context_in(&without)],
            [Some(CONTEXT), None]
        );
    }
}

#[test]
fn each_class_of_trace_event_has_its_documented_words() {
    let task = |pid, priority| TaskFields {
        name: [0x61, 0x62],
        pid,
        priority,
    };
    let switch = Fields::Switch {
        prev: task(7, 120),
        state: TaskState(2),
        next: task(8, -1),
    };
    let wakeup = Fields::Wakeup {
        task: task(7, 120),
        target_cpu: 3,
    };
    let irq_entry = Fields::IrqEntry {
        irq: 4,
        name: [0x63; 8],
    };
    let irq_exit = Fields::IrqExit {
        irq: 4,
        is_handled: true,
    };
    let nmi = Fields::Nmi {
        handler: 0x1000,
        nanoseconds: 50,
        handled: 1,
    };
    let cases: [(u8, _, _, &[u64]); 7] = [
        (
            0,
            "sched_switch",
            switch,
            &[
                0x61,
                0x62,
                0x78_0000_0007,
                2,
                0x61,
                0x62,
                0xffff_ffff_0000_0008,
            ],
        ),
        (
            3,
            "sched_wakeup_new",
            wakeup,
            &[0x61, 0x62, 0x78_0000_0007, 3],
        ),
        (
            4,
            "irq_handler_entry",
            irq_entry,
            &[4, 0x63, 0x63, 0x63, 0x63, 0x63, 0x63, 0x63, 0x63],
        ),
        (5, "irq_handler_exit", irq_exit, &[4, 1]),
        (8, "softirq_raise", Fields::Softirq(9), &[9]),
        (9, "nmi_handler", nmi, &[0x1000, 50, 1]),
        (35, "reschedule_exit", Fields::Vector(253), &[253]),
    ];
    let words = |number: u8, payload: &[u64]| {
        let header =
            (u64::from(number) << 25) | (1 << 24) | ((payload.len() as u64 + 2) << 8) | (10 << 2);
        [&[header, CONTEXT_WORD], payload].concat()
    };
    for (number, name, fields, payload) in cases {
        let (id, record) = (EventId::new(number).unwrap(), words(number, payload));
        assert_eq!(id.name(), name);
        assert_eq!(
            record::trace_event(id, CONTEXT, &fields, &mut [0; 11]),
            record
        );
        assert_eq!(
            decoded(&record),
            (Body::TraceEvent(CONTEXT, id), payload.to_vec())
        );
        assert_eq!(Fields::decode(id.class(), payload), Some(fields));

        let cut_short = page_with(&words(number, &payload[1..]));
        assert_eq!(
            Decoder::new(&cut_short).unwrap().next(&cut_short),
            Err(Malformed::Record(10))
        );
    }
    let from_a_later_version = Body::Unknown {
        kind: 10,
        is_event: true,
    };
    assert_eq!(decoded(&words(31, &[])).0, from_a_later_version);
}

#[test]
fn entries_and_exits_are_counted_up_to_any_other_record() {
    let call = Call::decode(0);
    let calls = [record::entry(call), record::exit(call)]
        .concat()
        .repeat(25);
    let long = record::skipped(3)[0];
    for count in 0..calls.len() {
        assert_eq!(record::entries_and_exits(&calls[..count]), count);
        for other in [record::END, 1, long] {
            let words = [&calls[..count], &[other], &calls].concat();
            assert_eq!(record::entries_and_exits(&words), count);
        }
    }
}

#[test]
fn a_return_address_leaves_the_rest_of_its_record_in_place() {
    let (address, call) = (0xffff_ffff_8123_4567, Call::decode(0x1_8000_1230));
    let tail = record::ReturnAddress::new(address, true);
    assert_eq!((tail.0, tail.address()), (address << 1 >> 1, address));
    assert!(tail.is_tail_call() && !record::ReturnAddress(address).is_tail_call());

    let some_context = Context { count: 2, flags: 5 };
    let outcome = Outcome {
        value: Some(7),
        duration: Some(8),
        overhead: Some(9),
        is_unwound: false,
    };
    for context in [None, Some(some_context)] {
        let check = |record: &[u64], kind: u64, body, payload: &[u64]| {
            assert_eq!(((record[0] >> 2) & 0x3f, record[2]), (kind, tail.0));
            assert_eq!(decoded(record), (body, payload.to_vec()));
            let page = page_with(record);
            let mut decoder = Decoder::new(&page).unwrap();
            decoder.next(&page).unwrap();
            assert_eq!(decoder.return_address(&page), Some(tail));
            assert_eq!(decoder.call_context(&page), context);
            assert_eq!(decoder.next(&page), Ok(None));
        };
        for arguments in [None, Some([1, 2, 3, 4, 5, 6])] {
            let buffer = &mut [0; 10];
            let entry = record::entry_from(call, tail, arguments, context, buffer);
            let payload = arguments.as_ref().map_or(&[][..], |all| all);
            check(entry, 16, Body::Entry(call), payload);
        }
        let buffer = &mut [0; 7];
        let exit = record::return_to(call, tail, outcome, context, buffer);
        check(exit, 17, Body::Return(call, outcome), &[]);
    }
}
