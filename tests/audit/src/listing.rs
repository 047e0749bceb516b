// SPDX-License-Identifier: MIT OR Apache-2.0

//! An object file's functions and what they refer to, from `objdump`.

use anyhow::{ensure, Context, Result};
use std::{path::Path, process::Command};

/// What an instruction names.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Symbol(String),
    /// A section and an offset.
    Place(String, u64),
}

pub struct Instruction {
    /// In Intel's syntax.
    pub text: String,
    pub target: Option<Target>,
}

impl Instruction {
    /// The mnemonic and the operands.
    pub fn parts(&self) -> (&str, &str) {
        let mut text = self.text.as_str();
        loop {
            let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
            text = rest.trim_start();
            if !["cs", "data16", "notrack", "bnd"].contains(&word) {
                return (word, text);
            }
        }
    }

    pub fn is_branch(&self) -> bool {
        let (mnemonic, _) = self.parts();
        mnemonic == "call" || mnemonic.starts_with('j')
    }

    /// Through a register or memory, with or without a retpoline.
    pub fn is_indirect_branch(&self) -> bool {
        self.is_branch()
            && match &self.target {
                Some(Target::Symbol(name)) if name.starts_with("__x86_indirect_") => true,
                _ => direct_address(self.parts().1).is_none(),
            }
    }
}

fn direct_address(operands: &str) -> Option<u64> {
    u64::from_str_radix(operands.split_once(" <")?.0, 16).ok()
}

pub struct Function {
    pub name: String,
    section: String,
    start: u64,
    pub instructions: Vec<Instruction>,
}

#[derive(Default)]
pub struct Listing {
    /// As the kernel sees them, mangled.
    pub symbols: Vec<String>,
    pub sections: Vec<String>,
    pub functions: Vec<Function>,
}

impl Listing {
    pub fn of(object: &Path) -> Result<Self> {
        let text = run(
            "objdump",
            &["-hdrC", "-Mintel", "--no-show-raw-insn"],
            object,
        )?;
        let symbols = run("nm", &["--defined-only", "--just-symbols"], object)?;
        Ok(Self::parse(
            &text,
            symbols.lines().map(String::from).collect(),
        ))
    }

    fn parse(text: &str, symbols: Vec<String>) -> Self {
        let (headers, code) = text
            .split_once("Disassembly of section")
            .unwrap_or((text, ""));
        let names = headers
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1));
        let mut functions: Vec<Function> = Vec::new();
        for part in code.split("Disassembly of section") {
            let section = part.lines().next().unwrap_or("").trim_matches([' ', ':']);
            for line in part.lines() {
                if let Some((start, name)) = label(line) {
                    functions.push(Function {
                        name: name.into(),
                        section: section.into(),
                        start,
                        instructions: Vec::new(),
                    });
                } else if let Some(function) = functions.last_mut() {
                    function.add_line(line);
                }
            }
        }
        Self {
            symbols,
            sections: names.map(String::from).collect(),
            functions,
        }
    }

    /// The function that holds a target, unless that lies outside the file.
    pub fn find(&self, target: &Target) -> Option<&Function> {
        self.functions.iter().rfind(|function| match target {
            Target::Symbol(name) => function.name == *name,
            Target::Place(section, at) => function.section == *section && function.start <= *at,
        })
    }
}

fn run(program: &str, options: &[&str], object: &Path) -> Result<String> {
    let output = Command::new(program).args(options).arg(object).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn label(line: &str) -> Option<(u64, &str)> {
    let (start, name) = line.strip_suffix(">:")?.split_once(" <")?;
    Some((u64::from_str_radix(start, 16).ok()?, name))
}

impl Function {
    fn add_line(&mut self, line: &str) {
        let Some((before, after)) = line.trim_start().split_once('\t') else {
            return;
        };
        if before.contains("R_X86_64_") {
            if let Some(instruction) = self.instructions.last_mut() {
                instruction.target = Some(relocation_target(after));
            }
            return;
        }
        let mut instruction = Instruction {
            text: after.into(),
            target: None,
        };
        let address = direct_address(instruction.parts().1);
        instruction.target = address.map(|at| Target::Place(self.section.clone(), at));
        self.instructions.push(instruction);
    }
}

/// A branch's displacement counts from the end of its four bytes.
fn relocation_target(text: &str) -> Target {
    let split = |sign: &str| {
        let (name, addend) = text.rsplit_once(sign)?;
        Some((name, u64::from_str_radix(addend, 16).ok()?))
    };
    let (name, offset) = match (split("+0x"), split("-0x")) {
        (Some((name, addend)), _) => (name, addend + 4),
        (_, Some((name, addend))) => (name, 4_u64.saturating_sub(addend)),
        _ => (text, 4),
    };
    match name.starts_with('.') {
        true => Target::Place(name.into(), offset),
        false => Target::Symbol(name.into()),
    }
}
