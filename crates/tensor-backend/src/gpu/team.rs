//! Sums across units. A team is a run of units within one plane (a warp), which add up without shared memory.

// `#[cube]` generates public items that have no documentation.
#![allow(missing_docs)]

use cubecl::features::Plane;
use cubecl::frontend::comptime::device_properties;
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;

/// The units in a cube: the most that every wgpu adapter allows.
pub const UNITS: usize = 256;
const MOST_LANES: u32 = 32;

/// The units in a team. A device's planes can vary in size, so it is the least; and 1 if they cannot exchange values.
pub(super) fn lanes_of(device: &DeviceProperties) -> usize {
    // cubecl denies that a software adapter has planes, even one that multiplies matrices with them.
    let has_planes =
        device.features.plane.contains(Plane::Ops) || !device.features.matmul.cmma.is_empty();
    if has_planes { device.hardware.plane_size_min.clamp(1, MOST_LANES) as usize } else { 1 }
}

#[cube]
pub(super) fn lanes() -> comptime_type!(usize) {
    let device = device_properties().comptime();
    comptime![lanes_of(&device)]
}

/// This unit's team, counted across the launch, and its place in it.
#[cube]
pub(super) fn team_and_lane() -> (usize, usize) {
    let size = lanes();
    (ABSOLUTE_POS / size, ABSOLUTE_POS % size)
}

/// The sum, or the `greatest`, of each member's `value`. All of the team must call it.
#[cube]
pub(super) fn across_team(value: f32, #[comptime] greatest: bool) -> f32 {
    let size = lanes();
    let mut result = value;
    #[unroll]
    for round in 0..comptime![size.ilog2()] {
        result = combine(result, plane_shuffle_xor(result, 1u32 << round), greatest);
    }
    result
}

/// The sum, or the `greatest`, of every unit's `value`. Every unit of the cube must call it.
#[cube]
pub fn across_cube(value: f32, #[comptime] greatest: bool) -> f32 {
    let size = lanes();
    let (unit, teams) = (UNIT_POS as usize, comptime![UNITS / size]);
    let mut of_teams = SharedMemory::<f32>::new(teams);
    let own = across_team(value, greatest);
    if unit % size == 0 {
        of_teams[unit / size] = own;
    }
    sync_cube();
    let mut result = select(greatest, own, 0.0f32);
    for team in range_stepped(unit % size, teams, size) {
        result = combine(result, of_teams[team], greatest);
    }
    sync_cube();
    across_team(result, greatest)
}

#[cube]
fn combine(a: f32, b: f32, #[comptime] greatest: bool) -> f32 {
    if greatest { max(a, b) } else { a + b }
}
