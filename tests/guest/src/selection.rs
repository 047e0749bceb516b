// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Selection`] is the tests of one run on one kernel under one hook. The host and each guest
//! work it out from the same inputs.

use crate::cases;
use crate::suite::Test;
use anyhow::{Context, Result};
use libtest_mimic::Arguments;
use rftrace_testkit::matrix::{Hook, Matrix, Tier};
use std::env;

pub fn matrix(kernel: &str, hook: Hook) -> Result<Matrix<'static>> {
    Matrix::parse(include_str!("../../matrix"), kernel, hook)
}

pub struct Selection {
    /// In the order of running.
    pub tests: Vec<(Test, Tier)>,
    /// How many tests the kernel has in all tiers.
    pub available: usize,
}

impl Selection {
    /// Takes the tiers from `RFTRACE_TIERS`. They, and the filters, have commas between them.
    pub fn new(kernel: &str, hook: Hook, arguments: &Arguments) -> Result<Self> {
        let tiers = env::var("RFTRACE_TIERS").context("RFTRACE_TIERS")?;
        let tiers: Vec<Tier> = tiers.split(',').map(str::parse).collect::<Result<_>>()?;
        let matches =
            |name: &str, part: &str| name == part || (!arguments.exact && name.contains(part));
        let is_named = |name: &str| {
            let mut parts = arguments.filter.as_deref().unwrap_or(name).split(',');
            parts.any(|part| matches(name, part))
                && !arguments.skip.iter().any(|part| matches(name, part))
        };

        let mut tests = tests_on(kernel, hook).context("in tests/matrix")?;
        let available = tests.len();
        tests.retain(|(test, tier)| tiers.contains(tier) && is_named(test.name));
        Ok(Self { tests, available })
    }
}

pub fn tests_on(kernel: &str, hook: Hook) -> Result<Vec<(Test, Tier)>> {
    let (matrix, all) = (matrix(kernel, hook)?, cases::all());
    matrix.check(&Vec::from_iter(all.iter().map(|test| test.name)))?;
    let with_tier = |test: Test| Some((test, matrix.tier(test.name)?));
    Ok(all.into_iter().filter_map(with_tier).collect())
}
