// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads the size of a function's frame from its prologue. A large one may hold a fiber's stack.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Register};

/// The most bytes before the call of `__fentry__`: those of `endbr64` and `push %r10`.
const BEFORE_FENTRY: u64 = 6;

/// The least that `code` takes from the stack before it branches or calls.
pub fn allocated_by(code: &[u8]) -> usize {
    let is_straight = |it: &Instruction| match it.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall => it.ip() <= BEFORE_FENTRY,
        flow => flow == FlowControl::Next,
    };
    // A loop that probes each page of the frame has its end in r11.
    let (mut direct, mut probed, mut has_copy) = (0, 0, false);
    for instruction in decode(code).take_while(is_straight) {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        match (instruction.code(), to) {
            (Code::Sub_rm64_imm32, Register::RSP) => direct += instruction.immediate32to64(),
            (Code::Sub_rm64_imm32, Register::R11) if has_copy => {
                probed = direct + instruction.immediate32to64();
            }
            (Code::Lea_r64_m, Register::R11) if instruction.memory_base() == Register::RSP => {
                probed = direct - instruction.memory_displacement64() as i64;
            }
            (_, Register::R11) => has_copy = from == Register::RSP,
            _ => {}
        }
    }
    direct.max(probed).try_into().unwrap_or(0)
}

pub fn has_jump(code: &[u8]) -> bool {
    use FlowControl::{ConditionalBranch, IndirectBranch, UnconditionalBranch};
    decode(code).any(|it| {
        [ConditionalBranch, IndirectBranch, UnconditionalBranch].contains(&it.flow_control())
    })
}

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> + '_ {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter()
}
