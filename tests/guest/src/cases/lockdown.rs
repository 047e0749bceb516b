// SPDX-License-Identifier: MIT OR Apache-2.0

//! Lockdown lasts until the machine stops, so this runs last.

use crate::support::system::files_of;
use crate::support::*;

tests![it_refuses_every_open_and_the_module_still_unloads];

fn it_refuses_every_open_and_the_module_still_unloads() -> Result<()> {
    Tracer::Function.start()?;
    let instance = Instance::create("early")?;
    let files = files_of(RFTRACE)?;
    assert!(files.contains(&"trace".into()) && files.contains(&"instances/early/trace".into()));

    std::fs::write("/sys/kernel/security/lockdown", "confidentiality")?;
    for file in files {
        assert_eq!(errno_of(RFTRACE.open(&file)), Some(Errno::PERM), "{file}");
    }
    assert_eq!(errno_of(RFTRACE.truncate("trace")), Some(Errno::PERM));
    assert_eq!(errno_of(Instance::create("late")), Some(Errno::PERM));
    instance.remove()?;
    modules::unload()
}
