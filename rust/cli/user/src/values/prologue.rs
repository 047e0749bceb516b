// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the arguments that are gone by the time of the hook.
//!
//! clang calls `mcount` like any function, so its prologue may use an argument's register for another value.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use rftrace_session::plan::Place;

const INTEGER_REGISTERS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];

/// The registers for arguments that `code` writes before its first call.
pub fn overwritten(code: &[u8]) -> Vec<Place> {
    let (mut factory, mut places) = (InstructionInfoFactory::new(), Vec::new());
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    for instruction in instructions.take_while(|it| {
        !matches!(
            it.flow_control(),
            FlowControl::Call | FlowControl::IndirectCall
        )
    }) {
        let used = factory.info(&instruction).used_registers().iter();
        let written = used.filter(|it| {
            !matches!(
                it.access(),
                OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            )
        });
        places.extend(written.filter_map(|it| place(it.register().full_register())));
    }
    places
}

fn place(register: Register) -> Option<Place> {
    let integer = INTEGER_REGISTERS.iter().position(|&it| it == register);
    let vector = register
        .is_zmm()
        .then(|| Place::Vector(register.number() as u8));
    integer.map(|index| Place::Integer(index as u8)).or(vector)
}
