// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Probe`] is `probe.c` as gcc has built and run it, with its types from pahole.

use crate::machine::SmallMachine;
use rftrace_expression::{btf::Types, Error, Function, Programs, Request};
use rftrace_format::{
    architecture::Architecture,
    fetch::{hex_bytes, Value, Values, Word},
};
use std::{fs, process::Command};

const FUNCTION: Function<'_> = Function {
    module: "",
    name: "probe",
};

/// The arguments after the first. The bits beyond their types are anything, as in real registers.
const ARGUMENTS: [u64; 4] = [
    0x1234_5678_ffff_fff9,
    0xaaaa_aaaa_aaaa_aafa,
    1 << 35,
    0x5555_5555_ffff_fff0,
];

pub struct Probe {
    pub types: Types,
    /// What C has made of each expression.
    pub results: Vec<u64>,
    memory: Vec<u8>,
    world: u64,
}

impl Probe {
    pub fn new(expressions: &[impl AsRef<str>]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let line = |it: &dyn AsRef<str>| format!("E({})\n", it.as_ref());
        let lines = Vec::from_iter(expressions.iter().map(|it| line(it)));
        fs::write(path.join("expressions.h"), lines.concat()).unwrap();
        fs::write(path.join("probe.c"), include_str!("probe.c")).unwrap();
        let script = "gcc -w -g -no-pie -fwrapv -funsigned-char -o probe probe.c &&
            pahole --btf_encode_detached=vmlinux probe && ./probe";
        let mut command = Command::new("sh");
        let output = command.args(["-c", script]).current_dir(path).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let mut lines = text.lines();
        let world = lines.next().unwrap().parse().unwrap();
        let mut memory = vec![0; world as usize];
        let bytes = lines.next().unwrap().split_whitespace();
        memory.extend(bytes.map(|it| it.parse::<u8>().unwrap()));
        Self {
            types: Types::load_from(path.into(), Architecture::X86_64),
            results: lines.map(|it| it.parse().unwrap()).collect(),
            memory,
            world,
        }
    }

    /// The words that the program records, unless its condition is false.
    fn run(&self, text: &str, is_condition: bool) -> Result<Option<Vec<u64>>, Error> {
        let request: Request = format!("probe:{text}").parse().unwrap();
        let mut programs = Programs::new(&self.types, false, false);
        if is_condition {
            programs.require(FUNCTION, &request)?;
        } else {
            programs.show(FUNCTION, &request)?;
        }
        let file = programs.text([].into_iter());
        let word = file.lines().next().unwrap_or("=");
        let digits = Word::digits(word.as_bytes()).unwrap();
        let code = Vec::from_iter(hex_bytes(digits).map(Option::unwrap));
        let [a, b, c, d] = ARGUMENTS;
        let machine = SmallMachine {
            memory: &self.memory,
            arguments: [self.world, a, b, c, d, 0],
            reads: 0.into(),
        };
        Ok(machine.run(&code, 0, false))
    }

    /// The first value of `--show`. `None` if it is unreadable.
    pub fn show(&self, text: &str) -> Result<Option<u64>, Error> {
        let words = self.run(text, false)?.expect("it has no condition");
        Ok(match Values(&words).next() {
            Some((_, Value::Integer(number))) => Some(number),
            _ => None,
        })
    }

    pub fn holds(&self, text: &str) -> Result<bool, Error> {
        Ok(self.run(text, true)?.is_some())
    }
}
