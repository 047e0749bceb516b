// SPDX-License-Identifier: MIT OR Apache-2.0

//! kmemleak's verdict on everything that ran before in the same boot.

use crate::support::system::KMEMLEAK;
use crate::support::*;
use std::fs;

tests![nothing_has_leaked];

pub fn nothing_has_leaked() -> Result<()> {
    modules::unload()?;
    // An object is reported once it is five seconds old and two scans have found it unchanged.
    let unloaded = Instant::now();
    fs::write(KMEMLEAK, "scan")?;
    sleep(millis(5500).saturating_sub(unloaded.elapsed()));
    fs::write(KMEMLEAK, "scan")?;
    let report = fs::read_to_string(KMEMLEAK)?;
    assert!(report.is_empty(), "{report}");
    Ok(())
}
