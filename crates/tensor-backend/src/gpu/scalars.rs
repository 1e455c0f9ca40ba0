//! A number for each row of a small batch. As a launch's own arguments, they need no buffer and no upload.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

/// A launch always gets this many, so that one kernel serves any batch.
pub(super) const SLOTS: usize = 32;

pub(super) fn slots<R: CubeRuntime>(values: impl IntoIterator<Item = u32>) -> SequenceArg<R, u32> {
    let mut all = SequenceArg::new();
    values.into_iter().chain([0; SLOTS]).take(SLOTS).for_each(|value| all.push(value));
    all
}

#[cube]
pub(super) fn slot(all: &Sequence<u32>, wanted: usize) -> u32 {
    let mut value = 0u32;
    #[unroll]
    for index in 0..SLOTS {
        value = select(index == wanted, all[index], value);
    }
    value
}
