// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`LineTable`] gives the innermost file and line of each address in a unit.

use super::{Result, UnitRef};

#[derive(Default)]
pub(super) struct LineTable(Vec<Row>);

/// It holds up to the next row's address.
struct Row {
    address: u64,
    /// The file's index and the line; `None` at the end of a run of code.
    place: Option<(u64, u32)>,
}

impl LineTable {
    pub(super) fn new(unit: UnitRef) -> Result<Self> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(Self::default());
        };
        let (mut rows, mut program) = (Vec::<Row>::new(), program.rows());
        while let Some((_, row)) = program.next_row()? {
            let (address, line) = (row.address(), row.line().map_or(0, |it| it.get() as u32));
            // Of several rows for one address, the last is the instruction's.
            if (rows.last()).is_some_and(|last| last.address == address && last.place.is_some()) {
                rows.pop();
            }
            let place = (!row.end_sequence()).then_some((row.file_index(), line));
            rows.push(Row { address, place });
        }
        // One run can begin where another ends.
        rows.sort_by_key(|row| (row.address, row.place.is_some()));
        Ok(Self(rows))
    }

    pub(super) fn at(&self, address: u64) -> Option<(u64, u32)> {
        let after = self.0.partition_point(|row| row.address <= address);
        self.0[..after].last()?.place
    }
}
