// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Selection`] is the tests of one run on one kernel, and their division among guests. The host
//! and each guest work it out from the same inputs.

use crate::cases;
use crate::suite::{Boot, Test, BOOTS};
use anyhow::{Context, Error, Result};
use libtest_mimic::Arguments;
use rftrace_testkit::matrix::{Matrix, Tier};
use std::str::FromStr;
use std::{env, fmt};

const MATRIX: &str = include_str!("../../matrix");

pub struct Selection {
    /// In the order of running.
    tests: Vec<(Test, Tier)>,
    /// How many tests the kernel has in all tiers.
    available: usize,
}

impl Selection {
    /// Takes the tiers from `RFTRACE_TIERS`. They, and the filters, have commas between them.
    pub fn new(kernel: &str, arguments: &Arguments) -> Result<Self> {
        let tiers = env::var("RFTRACE_TIERS").context("RFTRACE_TIERS")?;
        let tiers: Vec<Tier> = tiers.split(',').map(str::parse).collect::<Result<_>>()?;
        let matches =
            |name: &str, part: &str| name == part || (!arguments.exact && name.contains(part));
        let is_named = |name: &str| {
            let mut parts = arguments.filter.as_deref().unwrap_or(name).split(',');
            parts.any(|part| matches(name, part))
                && !arguments.skip.iter().any(|part| matches(name, part))
        };

        let mut tests = tests_on(kernel).context("in tests/matrix")?;
        let available = tests.len();
        tests.retain(|(test, tier)| tiers.contains(tier) && is_named(test.name));
        Ok(Self { tests, available })
    }

    /// The guests to start, if so many `jobs` run at once. None is without a test.
    pub fn shards(&self, jobs: usize) -> Vec<Shard> {
        let of_boot = |boot: Boot| {
            let most = if boot.is_sharded { jobs.max(1) } else { 1 };
            let count = self.of_boot(boot).count().min(most);
            (0..count).map(move |index| Shard { boot, index, count })
        };
        BOOTS.into_iter().flat_map(of_boot).collect()
    }

    /// Tests are dealt out in turn, since neighbours take similar times.
    pub fn tests_of(&self, shard: Shard) -> Vec<(Test, Tier)> {
        let dealt = self.of_boot(shard.boot).zip((0..shard.count).cycle());
        dealt
            .filter(|((test, _), index)| *index == shard.index || test.is_in_every_shard)
            .map(|(test, _)| test)
            .collect()
    }

    fn of_boot(&self, boot: Boot) -> impl Iterator<Item = (Test, Tier)> + '_ {
        let tests = self.tests.iter().copied();
        tests.filter(move |(test, _)| test.boot == boot)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (chosen, available) = (self.tests.len(), self.available);
        write!(f, "running {chosen} of this kernel's {available} tests")
    }
}

fn tests_on(kernel: &str) -> Result<Vec<(Test, Tier)>> {
    let (matrix, all) = (Matrix::parse(MATRIX, kernel)?, cases::all());
    matrix.check(&Vec::from_iter(all.iter().map(|test| test.name)))?;
    let with_tier = |test: Test| Some((test, matrix.tier(test.name)?));
    Ok(all.into_iter().filter_map(with_tier).collect())
}

/// One guest's share of a boot's tests. It is written as `BOOT,INDEX/COUNT`.
#[derive(Clone, Copy)]
pub struct Shard {
    pub boot: Boot,
    index: usize,
    count: usize,
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}/{}", self.boot.name, self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, share) = text.split_once(',')?;
            let (index, count) = share.split_once('/')?;
            Some(Self {
                boot: BOOTS.into_iter().find(|boot| boot.name == name)?,
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        };
        parse().with_context(|| format!("{text} is no shard"))
    }
}
