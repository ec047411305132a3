//! Launch geometry that the kernels share.

use cubecl::prelude::*;

/// Units in a cube, which every device allows.
pub const CUBE_SIZE: usize = 256;
/// WebGPU's limit on each dimension of a grid.
const MAX_GRID_SIZE: usize = 65_535;

/// A grid of at least enough cubes for `item_count`, so a kernel must check its position.
pub fn count_cubes(item_count: usize, items_per_cube: usize) -> CubeCount {
    let cube_count = item_count.div_ceil(items_per_cube).max(1);
    let height = cube_count.div_ceil(MAX_GRID_SIZE);
    CubeCount::Static(cube_count.div_ceil(height) as u32, height as u32, 1)
}
