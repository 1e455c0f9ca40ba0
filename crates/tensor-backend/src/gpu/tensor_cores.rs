//! cubek's product and flash attention, on the cooperative matrices that every vendor's tensor cores offer.
//!
//! Left to itself, cubek chooses its tiling and its checks of bounds by the problem's size, and so compiles anew for a
//! new number of tokens. Here both are fixed.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::features::MmaConfig;
use cubecl::prelude::*;
use cubecl::zspace::{Shape, Strides};
use cubek::attention::definition::{
    AttentionBlueprint, AttentionCheckBounds, AttentionGlobalTypes, AttentionOptions,
    AttentionPartitionSize, AttentionStageSize, AttentionTileSize, AttentionTilingScheme,
    AttentionVectorSizes, HypercubeBlueprint,
};
use cubek::attention::launch as flash;
use cubek::attention::routines::blackbox_accelerated::BlackboxAcceleratedRoutine;
use cubek::matmul::components::stage::PartitionBuffering;
use cubek::matmul::components::tile::TileMatmulKind;
use cubek::matmul::definition::{MatmulElems, MatmulGlobalElems, TilingBlueprint, TilingScheme};
use cubek::matmul::launch::launch_tiling;
use cubek::matmul::routines::BlueprintStrategy;
use cubek::matmul::routines::simple::SimpleAlgorithm;
use cubek::std::{InputBinding, MatrixLayout};

use super::Matrices;

/// The planes of a cube.
const PLANES: u32 = 4;

/// A device's instruction that multiplies square tiles of half precision, and sums in f32.
#[derive(Clone, Copy, Debug)]
pub struct TensorCores {
    pub(super) dtype: DType,
    tile: u32,
}

impl TensorCores {
    /// `None` if the device has none for this type, and for f32, which they would round.
    pub fn of<R: CubeRuntime>(client: &ComputeClient<R>, dtype: DType) -> Option<Self> {
        let is_offered = |&tile: &u32| {
            let (a_type, cd_type) = (dtype.into(), DType::F32.into());
            let instruction =
                MmaConfig { a_type, b_type: a_type, cd_type, m: tile, n: tile, k: tile };
            dtype != DType::F32 && client.properties().features.matmul.cmma.contains(&instruction)
        };
        // WGSL cannot name them, whatever the adapter has.
        [16, 8]
            .into_iter()
            .find(is_offered)
            .filter(|_| !R::name(client).contains("wgsl"))
            .map(|tile| Self { dtype, tile })
    }

    /// The tiles that a plane multiplies at each step: along the rows, the columns and the depth. Cards have the larger
    /// tiles. A software adapter has the smaller, and takes minutes to compile many.
    fn tiles_of_a_plane(self) -> (u32, u32, u32) {
        if self.tile == 16 { (2, 4, 2) } else { (1, 2, 1) }
    }

    /// The tiles of keys that attention takes at each step.
    fn tiles_of_keys(self) -> u32 {
        self.tiles_of_a_plane().2
    }

    /// The rows and columns of a product that one cube computes.
    pub(super) fn product_block(self) -> [usize; 2] {
        [PLANES * self.tiles_of_a_plane().0, self.tiles_of_a_plane().1]
            .map(|tiles| (tiles * self.tile) as usize)
    }

    /// `out = lhs · rhs`. `None` if the device refuses, and nothing was launched.
    pub(super) fn multiply<R: CubeRuntime>(
        self,
        lhs: &Matrices<R>,
        rhs: &Matrices<R>,
        out: &Matrices<R>,
    ) -> Option<()> {
        let layout = |side: &Matrices<R>| match side.is_column_major() {
            true => MatrixLayout::ColMajor,
            false => MatrixLayout::RowMajor,
        };
        let tiling = TilingScheme::builder()
            .with_tile_size((self.tile, self.tile, self.tile).into())
            .with_partition_size(self.tiles_of_a_plane().into())
            .with_stage_size((PLANES, 1, 1).into());
        let blueprint = TilingBlueprint {
            plane_dim: out.client().properties().hardware.plane_size_max,
            tile_matmul: TileMatmulKind::Cmma,
            tiling_scheme: tiling.build().ok()?,
            swizzle_modes: Default::default(),
            partition_buffering: PartitionBuffering::Single,
            loading_precompute_strategy: Default::default(),
            reader_mode: Default::default(),
            load_flows: Default::default(),
            hypercube_blueprint: HypercubeBlueprint::builder().build(),
            lhs_layout: layout(lhs),
            rhs_layout: layout(rhs),
            check_m_bounds: true,
            check_n_bounds: true,
            check_k_bounds: true,
        };
        let half = self.dtype.into();
        let types = MatmulGlobalElems { lhs: half, rhs: half, out: out.dtype().into() };
        launch_tiling::launch_ref::<R, SimpleAlgorithm>(
            out.client(),
            InputBinding::new(lhs.binding()?, half),
            InputBinding::new(rhs.binding()?, half),
            out.binding()?,
            &BlueprintStrategy::Forced(blueprint),
            &mut MatmulElems::from_globals(&types),
        )
        .inspect_err(|error| log::warn!("tensor cores go unused: {error:?}"))
        .ok()
    }

    /// What attention needs multiples of: the queries, the keys if there is a mask, and the width.
    pub(super) fn attention_block(self) -> [usize; 3] {
        [PLANES, self.tiles_of_keys(), 1].map(|tiles| (tiles * self.tile) as usize)
    }

    /// `out = softmax(queries · keysᵀ / √width) · values`, of whole tensors in f16. One `mask`, which is not zero where a
    /// key is hidden, serves all matrices. `None` if the device refuses, and nothing was launched.
    pub(super) fn attend<R: CubeRuntime>(
        self,
        [queries, keys, values]: [&Matrices<R>; 3],
        mask: Option<&Matrices<R>>,
        out: &Matrices<R>,
    ) -> Option<()> {
        let (client, tile, tiles) = (out.client(), self.tile, out.shape()[3] as u32 / self.tile);
        let types = AttentionGlobalTypes {
            query: self.dtype.into(),
            key: self.dtype.into(),
            value: self.dtype.into(),
            mask: self.dtype.into(),
            out: self.dtype.into(),
        };
        let blueprint = AttentionBlueprint {
            hypercube_blueprint: HypercubeBlueprint::builder().build(),
            tiling_scheme: AttentionTilingScheme {
                tile_size: AttentionTileSize {
                    seq_q: tile,
                    head_dim: tile,
                    seq_kv: tile,
                    val_dim: tile,
                },
                partition_size: AttentionPartitionSize {
                    seq_q: 1,
                    head_dim: tiles,
                    seq_kv: self.tiles_of_keys(),
                    val_dim: tiles,
                },
                stage_size: AttentionStageSize { seq_q: PLANES },
            },
            plane_dim: client.properties().hardware.plane_size_max,
            two_rows_in_array_tile: false,
            vector_sizes: AttentionVectorSizes::new_max(client, &types),
            masked: mask.is_some(),
            // Its own causal mask cannot follow keys that were cached before.
            causal: false,
            check_bounds: AttentionCheckBounds {
                seq_q: false,
                seq_kv: true,
                head_dim: false,
                val_dim: false,
            },
        };
        let whole = |matrices: &Matrices<R>| matrices.clone().into_tensor().binding();
        let mask = mask.map(|mask| {
            let [.., rows, columns] = mask.shape();
            TensorBinding {
                shape: Shape::new([1, 1, rows, columns]),
                strides: Strides::new(&[0, 0, columns, 1]),
                ..whole(mask)
            }
        });
        flash::launch_attention::<R, BlackboxAcceleratedRoutine>(
            client,
            whole(queries),
            whole(keys),
            whole(values),
            mask,
            whole(out),
            &types,
            flash::BlueprintStrategy::Forced(blueprint),
            AttentionOptions::default(),
        )
        .inspect_err(|error| log::warn!("tensor cores go unused: {error:?}"))
        .ok()
    }
}
