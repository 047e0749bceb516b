// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Interpreter`] runs a [fetch program](rftrace_format::fetch) at a function's entry.
//!
//! It is safe for any code, checked or not: every step moves forward, and all memory but its own is
//! read through a [`Machine`], where a bad address is only a failed read.
//!
//! | File | Has |
//! |---|---|
//! | `path` | The paths of dentries and files |
//! | `table` | Finding a site's program |

mod path;
mod table;

pub use path::Layout;
pub use table::ProgramTable;

use rftrace_format::{
    fetch::{
        Cut, Header, Instruction, Kind, Label, Memory, Operator, Source, Text, MAX_TEXT_BYTES,
        MAX_VALUE_WORDS, REGISTERS,
    },
    glob,
};

const WORD_BYTES: usize = 8;
/// The memory that a run needs: the values, and then one text with its zero.
pub const SCRATCH_WORDS: usize = MAX_VALUE_WORDS + MAX_TEXT_BYTES / WORD_BYTES + 1;
/// A string is read up to the next multiple of this, so never into a page that it does not reach.
const STRING_STEP: u64 = 128;

/// The call, the task and the memory that a program looks at.
pub trait Machine {
    /// Where the kernel's structs have their fields.
    const LAYOUT: Layout;

    /// An argument register.
    fn argument(&self, index: u64) -> Option<u64>;

    /// The address of the first argument on the stack.
    fn stack(&self) -> Option<u64>;

    /// An argument of the task's system call.
    fn syscall_argument(&self, index: u64) -> Option<u64>;

    /// The address of the running task.
    fn task(&self) -> u64;

    /// A number that differs between tasks, and after a task's user memory has been replaced.
    fn exec_id(&self) -> u64;

    /// Whether an address lies in the kernel's half.
    fn is_kernel(&self, address: u64) -> bool;

    /// Fills `bytes` from kernel memory, or returns `false`.
    fn read_kernel(&self, address: u64, bytes: &mut [u8]) -> bool;

    /// Fills `bytes` from the task's memory, or returns `false`.
    fn read_user(&self, address: u64, bytes: &mut [u8]) -> bool;
}

/// Why a register has no number.
#[derive(Clone, Copy)]
enum Absent {
    Unreadable,
    Missing,
}

type Number = Result<u64, Absent>;

/// One run.
pub struct Interpreter<'a, M> {
    machine: &'a M,
    /// The room that is left for values.
    values: &'a mut [u8],
    words: usize,
    text: &'a mut [u8],
    leaves_room: bool,
}

impl<'a, M: Machine> Interpreter<'a, M> {
    /// The values go to the start of `scratch`, which has [`SCRATCH_WORDS`]. If it `leaves_room`, a
    /// user string that cannot be read is [`Kind::NotPagedIn`], with the words for a later
    /// [`Self::refetch`].
    #[inline(always)]
    pub fn new(machine: &'a M, scratch: &'a mut [u8], leaves_room: bool) -> Self {
        let parts = scratch.split_at_mut_checked(MAX_VALUE_WORDS * WORD_BYTES);
        let (values, text) = parts.unwrap_or_default();
        Self {
            machine,
            values,
            words: 0,
            text,
            leaves_room,
        }
    }

    /// Returns how many words the values take, unless a condition is false.
    #[inline(never)]
    pub fn run(mut self, mut code: &[u8]) -> Option<usize> {
        let mut registers: [Number; REGISTERS] = [Err(Absent::Missing); REGISTERS];
        while let Some((instruction, register)) = Instruction::decode(&mut code) {
            let get = |index: u8| *registers.get(usize::from(index)).unwrap_or(&MISSING);
            let old = get(register);
            let mut skip = |is_taken: bool, bytes: u16| {
                if is_taken {
                    code = code.get(bytes.into()..).unwrap_or_default();
                }
                old
            };
            let new = match instruction {
                Instruction::Set(source, number) => self.source(source, number),
                Instruction::Copy(other) => get(other),
                Instruction::Apply(operator, other) => apply(operator, old, get(other)),
                Instruction::ApplyConstant(operator, number) => apply(operator, old, Ok(number)),
                Instruction::Extract {
                    shift,
                    bits,
                    is_signed,
                } => old.map(|number| extract(number, shift, bits, is_signed)),
                Instruction::Load {
                    memory,
                    bytes,
                    offset,
                } => old.and_then(|it| self.load(memory, it.wrapping_add_signed(offset), bytes)),
                Instruction::FileOfDescriptor => old.and_then(|descriptor| {
                    path::file_of(self.machine, descriptor as u32).ok_or(Absent::Unreadable)
                }),
                Instruction::Match(text, pattern) => {
                    old.and_then(|address| self.matches(text, address, pattern))
                }
                Instruction::SkipIfZero(bytes) => skip(old.unwrap_or(0) == 0, bytes),
                Instruction::SkipUnlessZero(bytes) => skip(old.unwrap_or(1) != 0, bytes),
                Instruction::Skip(bytes) => skip(true, bytes),
                Instruction::Require if old.unwrap_or(0) == 0 => return None,
                Instruction::Require => old,
                Instruction::EmitInteger(label) => self.emit_with(label, old, |this, number| {
                    this.emit_word(label, Kind::Integer, number)
                }),
                Instruction::EmitText(label, text, limit) => {
                    self.emit_with(label, old, |this, address| {
                        this.emit_text(label, text, address, limit.into())
                    })
                }
                Instruction::EmitBytes(label, memory, length) => {
                    self.emit_with(label, old, |this, address| {
                        this.emit_bytes(label, memory, address, length.into())
                    })
                }
            };
            if let Some(place) = registers.get_mut(usize::from(register)) {
                *place = new;
            }
        }
        Some(self.words)
    }

    /// Reads the string of a [`Kind::NotPagedIn`], whose first two words these are. Returns how many
    /// words its new value takes, if it has one.
    #[inline(always)]
    pub fn refetch(mut self, header: Header, [address, exec_id]: [u64; 2]) -> Option<usize> {
        if exec_id != self.machine.exec_id() {
            return None;
        }
        let limit = header.length.into();
        let (text, cut) = read_text(self.machine, Text::UserString, address, limit, self.text)?;
        Some(write(&mut self.values, header.label, Kind::Text, cut, text))
    }

    #[inline(always)]
    fn source(&self, source: Source, number: u64) -> Number {
        let value = match source {
            Source::Constant => Some(number),
            Source::Argument => self.machine.argument(number),
            Source::Stack => self.machine.stack().map(|it| it.wrapping_add(number)),
            Source::SyscallArgument => self.machine.syscall_argument(number),
            Source::Task => Some(self.machine.task()),
        };
        value.ok_or(Absent::Missing)
    }

    #[inline(always)]
    fn load(&self, memory: Memory, address: u64, bytes: u8) -> Number {
        let mut word = [0; WORD_BYTES];
        let part = word.get_mut(..bytes.into()).ok_or(Absent::Unreadable)?;
        let is_read = read(self.machine, memory, address, part);
        (is_read.then_some(u64::from_le_bytes(word))).ok_or(Absent::Unreadable)
    }

    #[inline(never)]
    fn matches(&mut self, text: Text, address: u64, pattern: &[u8]) -> Number {
        match read_text(self.machine, text, address, MAX_TEXT_BYTES, self.text) {
            Some((text, Cut::Nothing)) => Ok(glob::matches(pattern, text).into()),
            _ => Err(Absent::Unreadable),
        }
    }

    /// Has `emit` record a register that has a number, and returns the register.
    #[inline(always)]
    fn emit_with(
        &mut self,
        label: Label,
        old: Number,
        emit: impl FnOnce(&mut Self, u64),
    ) -> Number {
        match old {
            Ok(number) => emit(self, number),
            Err(Absent::Unreadable) => self.emit(label, Kind::Unreadable, &[]),
            Err(Absent::Missing) => self.emit(label, Kind::Missing, &[]),
        }
        old
    }

    #[inline(always)]
    fn emit_word(&mut self, label: Label, kind: Kind, word: u64) {
        self.emit(label, kind, &word.to_le_bytes());
    }

    #[inline(always)]
    fn emit(&mut self, label: Label, kind: Kind, bytes: &[u8]) {
        let words = write(&mut self.values, label, kind, Cut::Nothing, bytes);
        self.words = self.words.wrapping_add(words);
    }

    #[inline(never)]
    fn emit_text(&mut self, label: Label, text: Text, address: u64, limit: usize) {
        let is_user =
            text == Text::UserString || (text == Text::String && !self.machine.is_kernel(address));
        let may_come = self.leaves_room && is_user && address != 0 && limit >= 2 * WORD_BYTES;
        let words = match read_text(self.machine, text, address, limit, self.text) {
            Some((bytes, cut)) => write(&mut self.values, label, Kind::Text, cut, bytes),
            None if may_come => {
                let room = self.text.get_mut(..limit).unwrap_or_default();
                room.fill(0);
                let words = room.chunks_exact_mut(WORD_BYTES);
                for (place, word) in words.zip([address, self.machine.exec_id()]) {
                    copy(place, &word.to_le_bytes());
                }
                write(
                    &mut self.values,
                    label,
                    Kind::NotPagedIn,
                    Cut::Nothing,
                    room,
                )
            }
            None => return self.emit_word(label, Kind::Unreadable, address),
        };
        self.words = self.words.wrapping_add(words);
    }

    #[inline(never)]
    fn emit_bytes(&mut self, label: Label, memory: Memory, address: u64, length: usize) {
        let bytes = self.text.get_mut(..length).unwrap_or_default();
        if !read(self.machine, memory, address, bytes) {
            return self.emit_word(label, Kind::Unreadable, address);
        }
        let words = write(&mut self.values, label, Kind::Bytes, Cut::Nothing, bytes);
        self.words = self.words.wrapping_add(words);
    }
}

const MISSING: Number = Err(Absent::Missing);

/// Takes a value's words off the `room`, if they fit, and returns their number.
#[inline(never)]
#[allow(clippy::mut_mut)] // The slice itself gets shorter.
fn write(room: &mut &mut [u8], label: Label, kind: Kind, cut: Cut, bytes: &[u8]) -> usize {
    let words = bytes.len().div_ceil(WORD_BYTES);
    let all = words.wrapping_add(1);
    let parts = core::mem::take(room).split_at_mut_checked(all.wrapping_mul(WORD_BYTES));
    let Some((value, rest)) = parts else {
        return 0;
    };
    *room = rest;
    // No byte of an earlier run may leave with the last word.
    if let Some(last) = value.last_chunk_mut() {
        *last = [0; WORD_BYTES];
    }
    if let Some((first, payload)) = value.split_first_chunk_mut() {
        let header = Header {
            label,
            kind,
            cut,
            words: words as u16,
            length: bytes.len() as u16,
        };
        *first = header.encode().to_le_bytes();
        copy(payload, bytes);
    }
    all
}

/// `copy_from_slice` for as many bytes as both have, which cannot panic.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

#[inline(always)]
fn read(machine: &impl Machine, memory: Memory, address: u64, bytes: &mut [u8]) -> bool {
    if memory == Memory::Kernel || (memory == Memory::Either && machine.is_kernel(address)) {
        machine.read_kernel(address, bytes)
    } else {
        machine.read_user(address, bytes)
    }
}

/// Reads up to `limit` bytes of text into `buffer`, which is longer.
#[inline(never)]
fn read_text<'a>(
    machine: &impl Machine,
    text: Text,
    address: u64,
    limit: usize,
    buffer: &'a mut [u8],
) -> Option<(&'a [u8], Cut)> {
    let memory = match text {
        Text::KernelString => Memory::Kernel,
        Text::UserString => Memory::User,
        Text::String => Memory::Either,
        Text::Dentry | Text::Path | Text::File => {
            return path::read(machine, text, address, buffer.get_mut(..limit)?)
        }
    };
    let mut length = 0;
    while length <= limit {
        let next = address.wrapping_add(length as u64);
        let step = STRING_STEP.wrapping_sub(next % STRING_STEP) as usize;
        let end = length.wrapping_add(step).min(limit.wrapping_add(1));
        let piece = buffer.get_mut(length..end)?;
        read(machine, memory, next, piece).then_some(())?;
        if let Some(zero) = (0..piece.len()).find(|&index| piece.get(index) == Some(&0)) {
            return Some((buffer.get(..length.wrapping_add(zero))?, Cut::Nothing));
        }
        length = end;
    }
    Some((buffer.get(..limit)?, Cut::End))
}

#[inline(always)]
fn extract(number: u64, shift: u8, bits: u8, is_signed: bool) -> u64 {
    let unused = 64_u32.wrapping_sub(bits.into());
    let top = number.wrapping_shr(shift.into()).wrapping_shl(unused);
    if is_signed {
        (top as i64).wrapping_shr(unused) as u64
    } else {
        top.wrapping_shr(unused)
    }
}

#[inline(never)]
fn apply(operator: Operator, left: Number, right: Number) -> Number {
    let (a, b) = (left?, right?);
    let (x, y) = (a as i64, b as i64);
    let defined = |result: Option<u64>| result.ok_or(Absent::Unreadable);
    Ok(match operator {
        Operator::Add => a.wrapping_add(b),
        Operator::Subtract => a.wrapping_sub(b),
        Operator::Multiply => a.wrapping_mul(b),
        Operator::Divide => defined(a.checked_div(b))?,
        Operator::DivideSigned => defined(x.checked_div(y).map(|it| it as u64))?,
        Operator::Remainder => defined(a.checked_rem(b))?,
        Operator::RemainderSigned => defined(x.checked_rem(y).map(|it| it as u64))?,
        Operator::And => a & b,
        Operator::Or => a | b,
        Operator::Xor => a ^ b,
        Operator::ShiftLeft => a.wrapping_shl(b as u32),
        Operator::ShiftRight => a.wrapping_shr(b as u32),
        Operator::ShiftRightSigned => x.wrapping_shr(b as u32) as u64,
        Operator::Equal => (a == b).into(),
        Operator::NotEqual => (a != b).into(),
        Operator::Less => (a < b).into(),
        Operator::LessSigned => (x < y).into(),
        Operator::LessOrEqual => (a <= b).into(),
        Operator::LessOrEqualSigned => (x <= y).into(),
        Operator::Greater => (a > b).into(),
        Operator::GreaterSigned => (x > y).into(),
        Operator::GreaterOrEqual => (a >= b).into(),
        Operator::GreaterOrEqualSigned => (x >= y).into(),
    })
}
