// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fetch programs, on seeded random code and memory.

#[path = "support/fetch.rs"]
mod properties;

use properties::{check, SmallMachine};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use rftrace_core::probe::fetch::ProgramTable;
use rftrace_format::{
    fetch::{
        Cut, Instruction, Memory, Operator, Program, Source, Text, Value, Values,
        INSTRUCTION_BYTES, REGISTERS,
    },
    storage::Heap,
};

fn instruction() -> impl Strategy<Value = Instruction<'static>> {
    let number = || prop_oneof![0..6_u64, 0..512_u64, any::<u64>()];
    let (memory, text) = (|| select(Memory::ALL), || select(Text::ALL));
    let register = || 0..REGISTERS as u8;
    let length = || prop_oneof![1..40_u16, Just(1024)];
    let skip = || (0..3_u16).prop_map(|it| it * INSTRUCTION_BYTES as u16);
    prop_oneof![
        8 => (select(Source::ALL), number()).prop_map(|(it, n)| Instruction::Set(it, n)),
        1 => register().prop_map(Instruction::Copy),
        2 => (select(Operator::ALL), register()).prop_map(|(it, n)| Instruction::Apply(it, n)),
        2 => (select(Operator::ALL), number()).prop_map(|(it, n)| Instruction::ApplyConstant(it, n)),
        1 => (0..32_u8, 1..=32_u8, any::<bool>())
            .prop_map(|(shift, bits, is_signed)| Instruction::Extract { shift, bits, is_signed }),
        3 => (memory(), select(&[1, 2, 4, 8][..]), -16..64_i64)
            .prop_map(|(memory, bytes, offset)| Instruction::Load { memory, bytes, offset }),
        1 => Just(Instruction::FileOfDescriptor),
        1 => text().prop_map(|it| Instruction::Match(it, b"")),
        1 => skip().prop_map(Instruction::SkipIfZero),
        1 => skip().prop_map(Instruction::SkipUnlessZero),
        1 => Just(Instruction::Require),
        2 => any::<u32>().prop_map(Instruction::EmitInteger),
        4 => (text(), length()).prop_map(|(it, n)| Instruction::EmitText(1, it, n)),
        1 => (memory(), length()).prop_map(|(it, n)| Instruction::EmitBytes(2, it, n)),
    ]
}

fn code() -> impl Strategy<Value = Vec<u8>> {
    let encoded = (instruction(), 0..2_u8).prop_map(|(it, register)| it.encode(register));
    vec(encoded, 0..20).prop_map(|all| all.concat())
}

/// Mostly pointers into itself, so that paths go on and run in circles.
fn memory() -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![3 => Just(0), 6 => (0..56_u64).prop_map(|it| 8 * it), 1 => any::<u64>()];
    vec(word.prop_map(u64::to_le_bytes), 64).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_program_keeps_its_bounds(code in code(), memory in memory()) {
        check(&code, &memory);
    }

    #[test]
    fn so_does_damaged_code(mut code in code(), memory in memory(), at: usize, byte: u8) {
        code.push(0);
        let at = at % code.len();
        code[at] = byte;
        check(&code, &memory);
        code.pop();
        check(&code, &memory);
    }

    #[test]
    fn a_string_is_whole_or_marked(text in vec(1..=255_u8, 0..300), start in 0..200_u64, limit in 1..300_u16) {
        let memory = [&vec![1; start as usize][..], &text, &[0; 128]].concat();
        let (found, cut) = read(&memory, Text::String, start, limit).unwrap();
        let kept = text.len().min(limit.into());
        prop_assert_eq!(found, &text[..kept]);
        prop_assert_eq!(cut, if kept < text.len() { Cut::End } else { Cut::Nothing });
    }

    #[test]
    fn a_table_has_exactly_its_sites(sites in prop::collection::btree_set(0..4096_u64, 0..200)) {
        let bound = Vec::from_iter(sites.iter().map(|&it| (16 * it, it as u32)));
        let table = ProgramTable::<Heap>::new(&bound.repeat(3)).unwrap();
        for site in 0..4096 {
            prop_assert_eq!(table.get(16 * site), sites.contains(&site).then_some(site as u32));
        }
    }
}

fn read(memory: &[u8], text: Text, address: u64, limit: u16) -> Option<(Vec<u8>, Cut)> {
    let steps = [
        Instruction::Set(Source::Constant, address),
        Instruction::EmitText(1, text, limit),
    ];
    let code = steps.map(|it| it.encode(0)).concat();
    assert!(Program::check(&code).is_ok());
    let machine = SmallMachine {
        memory,
        arguments: [0; 6],
        reads: 0.into(),
    };
    match Values(&machine.run(&code, 0, false)?).next()? {
        (_, Value::Text(bytes, cut)) => Some((bytes.iter().collect(), cut)),
        _ => None,
    }
}

#[test]
fn dentries_that_are_each_others_parents_give_a_cut_path() {
    let dentry = |parent, name| [1, parent, 1, name, 0, 0, 0, 0];
    let words = [[0; 8], dentry(128, 192), dentry(64, 193), [0x6261; 8]];
    let memory = Vec::from_iter(words.concat().into_iter().flat_map(u64::to_le_bytes));
    let expected = (b"b/a/b/a".to_vec(), Cut::Start);
    assert_eq!(read(&memory, Text::Dentry, 64, 7), Some(expected));
}
