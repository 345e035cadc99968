//! Lines for a kernel that combines their elements in any order.

use gpu_core::internal::RawTensor;

use super::{Lines, MAX_RUNS, Teams, round_up_coarsely};

// For a device that runs workgroups in lockstep, where joining a team costs as much as dozens of elements each.
/// The elements of a line that make it worth one more member.
const ELEMENTS_PER_MEMBER: usize = 64;
/// The members whose runs a CPU moves as whole vectors.
const SMALLEST_TEAM: usize = 16;
const ELEMENTS_IN_STEP: u32 = 16;

impl Lines {
    /// As [`new`](Self::new), [cut](Self::cut_for) for the operands' device. They have no [layers](super::Tile::layers).
    pub fn to_fold(operands: &[&RawTensor], dims: &[usize], workgroup: u32, elements: u32) -> Self {
        let (mut lines, info) = (Self::new(operands, dims, workgroup, elements), operands[0].runtime().info());
        if info.target.lockstep {
            let teams = lines.teams_in_lockstep();
            lines = lines.with_teams(teams, true);
        }
        lines.cut_for(info.compute_units)
    }

    /// Small teams, which read memory in order as far as they can.
    fn teams_in_lockstep(&self) -> Teams {
        let (layout, workgroup, length) = (&self.layout, self.teams.workgroup as usize, self.along.count());
        let (all_teams, mut spacing) = (self.starts.count() / layout.lines() as usize, self.teams.spacing as usize);
        let side_by_side = self.starts.shape()[self.starts.shape().len() - 1] / layout.lines() as usize;
        let wastes_little = |spacing: usize| all_teams.next_multiple_of(spacing) <= all_teams + all_teams / 8;
        while layout.across && spacing < workgroup.min(side_by_side) && wastes_little(2 * spacing) {
            spacing *= 2;
        }
        let worthwhile = if layout.across { 1 } else { (length / ELEMENTS_PER_MEMBER).max(SMALLEST_TEAM) };
        let filling = workgroup / all_teams.next_power_of_two();
        let size = worthwhile.max(filling).next_power_of_two().min(self.teams.size as usize).min(workgroup / spacing);
        let most_runs = (ELEMENTS_IN_STEP / layout.width).clamp(1, MAX_RUNS) as usize;
        let runs = round_up_coarsely(length.div_ceil(size * layout.run_length() as usize).min(most_runs));
        Teams { size: size as u32, spacing: spacing as u32, runs: runs as u32, is_one_stretch: true, ..self.teams }
    }
}
