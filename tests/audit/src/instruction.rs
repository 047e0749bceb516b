// SPDX-License-Identifier: MIT OR Apache-2.0

//! An [`Instruction`] is a line of disassembly, reduced to what the rules ask of any architecture.

mod arm64;
mod x86_64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Architecture {
    #[default]
    X86_64,
    Arm64,
}

/// What an instruction names.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Symbol(String),
    /// A section and an offset.
    Place(String, u64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Call,
    Jump,
    /// A call or a jump through a register or memory.
    IndirectBranch,
    /// An update that is meant for other CPUs too: one with a `lock` prefix, or one that acquires.
    SharedUpdate,
    /// It waits for earlier stores, as arm64 must in a few slow paths.
    StoreBarrier,
    /// Any stronger barrier, or a wait.
    Fence,
    Trap,
    /// It takes so many bytes of the stack.
    GrowsStack(u64),
    /// It moves the stack pointer by a number that the code does not show.
    MovesStack,
    Other,
}

pub struct Instruction {
    /// For x86-64, in Intel's syntax.
    pub text: String,
    pub kind: Kind,
    pub target: Option<Target>,
}

impl Instruction {
    /// Reads a line of objdump's for `section`.
    pub fn parse(architecture: Architecture, text: &str, section: &str) -> Self {
        let text = text.replace('\t', " ");
        let parts = Parts::of(&text);
        Self {
            kind: match architecture {
                Architecture::X86_64 => x86_64::kind(&parts),
                Architecture::Arm64 => arm64::kind(&parts),
            },
            target: parts.address.map(|at| Target::Place(section.into(), at)),
            text,
        }
    }

    /// Applies the symbol and the addend of a relocation.
    pub fn relocate(&mut self, architecture: Architecture, text: &str) {
        let split = |sign: &str| {
            let (name, addend) = text.rsplit_once(sign)?;
            Some((name, u64::from_str_radix(addend, 16).ok()?))
        };
        // On x86-64 a branch's displacement counts from the end of its four bytes.
        let bias = 4 * u64::from(architecture == Architecture::X86_64);
        let (name, offset) = match (split("+0x"), split("-0x")) {
            (Some((name, addend)), _) => (name, addend + bias),
            (_, Some((name, addend))) => (name, bias.saturating_sub(addend)),
            _ => (text, bias),
        };
        // A retpoline.
        if name.starts_with("__x86_indirect_") {
            self.kind = Kind::IndirectBranch;
        }
        self.target = Some(if name.starts_with('.') {
            Target::Place(name.into(), offset)
        } else {
            Target::Symbol(name.into())
        });
    }

    /// Whether its target is one of these symbols.
    pub fn names(&self, symbols: &[&str]) -> bool {
        matches!(&self.target, Some(Target::Symbol(name)) if symbols.contains(&name.as_str()))
    }

    /// Whether it returns, by itself or through x86-64's thunk.
    pub fn is_return(&self) -> bool {
        Parts::of(&self.text).mnemonic == "ret" || self.names(&["__x86_return_thunk"])
    }

    /// Whether it uses a register for floating point or vectors, which the kernel does not save.
    pub fn uses_vector_register(&self, architecture: Architecture) -> bool {
        let parts = Parts::of(&self.text);
        match architecture {
            Architecture::X86_64 => x86_64::uses_vector_register(&parts),
            Architecture::Arm64 => arm64::uses_vector_register(&parts),
        }
    }

    /// On arm64, whether it uses the shadow call stack's register for anything else.
    pub fn misuses_x18(&self) -> bool {
        arm64::misuses_x18(&Parts::of(&self.text))
    }

    /// On arm64, whether it is an atomic that ARMv8.0 lacks.
    pub fn is_later_atomic(&self) -> bool {
        arm64::is_later_atomic(Parts::of(&self.text).mnemonic)
    }
}

/// An instruction's text, without its comment and the prefixes that change nothing.
struct Parts<'a> {
    mnemonic: &'a str,
    /// All but the `address`.
    operands: &'a str,
    /// A last operand that objdump has found a label for.
    address: Option<u64>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let cut = |text: &'a str, at| text.split_once(at).map_or(text, |(before, _)| before);
        let mut rest = cut(cut(text, " # "), " // ");
        let mnemonic = loop {
            let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
            rest = after.trim();
            if !["cs", "data16", "notrack", "bnd"].contains(&word) {
                break word;
            }
        };
        let (operands, address) = match rest.split_once(" <") {
            Some((before, _)) => before.rsplit_once(' ').unwrap_or(("", before)),
            None => (rest, ""),
        };
        Self {
            mnemonic,
            operands,
            address: u64::from_str_radix(address, 16).ok(),
        }
    }

    /// The registers, numbers and keywords among the operands.
    fn words(&self) -> impl Iterator<Item = &'a str> {
        let words = self.operands.split(|it: char| !it.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty())
    }

    /// Whether some register is one of the `banks` and a number.
    fn has_register_of(&self, banks: &[&str]) -> bool {
        self.words().any(|word| {
            let bank = word.trim_end_matches(|it: char| it.is_ascii_digit());
            bank != word && banks.contains(&bank)
        })
    }
}

fn number(word: &str) -> Option<u64> {
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}
