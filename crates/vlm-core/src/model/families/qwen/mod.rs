//! What Qwen2.5-VL and Qwen3-VL share: a picture keeps its own shape, and each square of patches becomes a feature.

pub(super) mod v2_5;
pub(super) mod v3;

use std::num::NonZeroUsize;

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::Rotation;
use vlm_api::Image;

use crate::Detail;
use crate::checkpoint::resample;
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, size_of};
use crate::processor::{Clip, Grid, Markup, Overview};

const THETA: f32 = 10_000.0;
/// The most features at low, medium and automatic detail: of a picture, and of a pair of frames.
const PICTURE_FEATURES: [usize; 3] = [256, 1024, 4096];
const FRAME_FEATURES: [usize; 3] = [128, 384, 768];
/// Below high detail, the frames of a long clip are shrunk to keep it within this many features.
const CLIP_FEATURES: usize = 24_576;

#[derive(Deserialize)]
struct Settings {
    min_pixels: Option<u32>,
    max_pixels: Option<u32>,
    size: Bounds,
    fps: f64,
    min_frames: usize,
    max_frames: usize,
    #[serde(flatten)]
    statistics: Statistics,
}

/// Despite their names, both are areas.
#[derive(Deserialize)]
struct Bounds {
    shortest_edge: u32,
    longest_edge: u32,
}

/// How pixels become patches, and patches features.
#[derive(Clone, Copy, Deserialize)]
struct Patching {
    patch_size: NonZeroUsize,
    spatial_merge_size: NonZeroUsize,
    temporal_patch_size: NonZeroUsize,
}

struct Preprocessor {
    patching: Patching,
    pictures: Settings,
    frames: Settings,
    detail: Detail,
}

impl Patching {
    /// The pixels along one feature's side.
    fn cell(self) -> usize {
        self.patch_size.get() * self.spatial_merge_size.get()
    }

    /// The shape of one patch.
    fn shape(self) -> [usize; 4] {
        [3, self.temporal_patch_size.get(), self.patch_size.get(), self.patch_size.get()]
    }

    /// The processor's settings that must agree with the model's.
    fn fixed_settings(self) -> Value {
        json!({
            "resample": resample::BICUBIC, "patch_size": self.patch_size, "merge_size": self.spatial_merge_size,
            "temporal_patch_size": self.temporal_patch_size, "cap_pixels_per_frame": false,
        })
    }

    /// The column and row of each patch of these features, in a grid of so many columns of features.
    fn patches_of(self, features: impl Iterator<Item = usize>, columns: usize) -> Vec<Size> {
        let merge = self.spatial_merge_size.get();
        let patches = |feature: usize| {
            (0..merge * merge).map(move |part| {
                (feature % columns * merge + part % merge, feature / columns * merge + part / merge)
            })
        };
        features.flat_map(patches).collect()
    }
}

impl Settings {
    /// The least and the most pixels.
    fn areas(&self) -> [f64; 2] {
        let least = self.min_pixels.unwrap_or(self.size.shortest_edge);
        [least, self.max_pixels.unwrap_or(self.size.longest_edge)].map(f64::from)
    }
}

impl Preprocessor {
    /// The columns and rows of features: the nearest to the picture's size within the bounds on area.
    fn grid(
        &self,
        (width, height): Size,
        [least, most]: [f64; 2],
        [low, medium, automatic]: [usize; 3],
    ) -> Size {
        let (cell, sides) = (self.patching.cell() as f64, [width as f64, height as f64]);
        let limit = match self.detail {
            Detail::Low => low,
            Detail::Medium => medium,
            Detail::Auto => automatic,
            Detail::High => usize::MAX,
        };
        let most = most.min(limit as f64 * cell * cell);
        let least = least.min(most);
        let (nearest, area) =
            (sides.map(|side| (side / cell).round_ties_even()), sides[0] * sides[1]);
        let [columns, rows] = match nearest[0] * nearest[1] * cell * cell {
            rounded if rounded > most => {
                sides.map(|side| (side / (area / most).sqrt() / cell).floor())
            }
            rounded if rounded < least => {
                sides.map(|side| (side * (least / area).sqrt() / cell).ceil())
            }
            _ => nearest,
        };
        ((columns as usize).max(1), (rows as usize).max(1))
    }

    fn picture_grid(&self, image: &Image) -> Size {
        self.grid(size_of(image), self.pictures.areas(), PICTURE_FEATURES)
    }

    fn groups(&self, clip: &Clip) -> usize {
        clip.indices.len().div_ceil(self.patching.temporal_patch_size.get())
    }

    /// `areas` bound one frame.
    fn frame_grid(&self, clip: &Clip, size: Size, areas: [f64; 2]) -> Size {
        let share = (CLIP_FEATURES / self.groups(clip)).max(1);
        self.grid(size, areas, FRAME_FEATURES.map(|limit| limit.min(share)))
    }

    fn picture_markup(&self, image: &Image) -> Markup {
        let size = self.picture_grid(image);
        Markup { grid: Some(Grid { size, time_step: 0.0 }), ..Markup::default() }
            .features(size.0 * size.1)
    }

    fn overview(&self, image: &Image) -> Overview {
        let size = self.picture_grid(image);
        Overview { first: 0, size, stride: size.0, is_padded: false }
    }

    fn resized<'a>(
        &self,
        image: &'a Image,
        (columns, rows): Size,
        resampler: Resampler,
    ) -> Pixels<'a> {
        let cell = self.patching.cell();
        Pixels::from(image).resize((columns * cell, rows * cell), resampler)
    }

    /// A picture counts as a group of equal frames.
    fn picture_patches(&self, image: &Image, patches: &[Size]) -> TensorData {
        let pixels =
            self.resized(image, self.picture_grid(image), Resampler::Pillow(Filter::Bicubic));
        self.patches(
            &vec![&pixels; self.patching.temporal_patch_size.get()],
            &self.pictures,
            patches,
        )
    }

    fn frame_patches(&self, frames: &[Image], grid: Size, patches: &[Size]) -> TensorData {
        let resize = |frame| self.resized(frame, grid, Resampler::Torchvision(Filter::Bicubic));
        let resized: Vec<Pixels> = frames.iter().map(resize).collect();
        self.patches(&resized.iter().collect::<Vec<_>>(), &self.frames, patches)
    }

    fn patches(&self, frames: &[&Pixels], settings: &Settings, patches: &[Size]) -> TensorData {
        let side = self.patching.patch_size.get();
        settings.statistics.patches(
            frames,
            patches.iter().map(|&(x, y)| (x * side, y * side)),
            side,
        )
    }
}

/// Half of a head's pairs turn with a patch's row, and half with its column.
fn rotation<B: Backend>(patches: &[Size], head_width: usize, device: &B::Device) -> Rotation<B> {
    let quarter = head_width / 4;
    let turn = |at: usize| {
        (0..quarter).map(move |pair| at as f32 * THETA.powf(pair as f32 / quarter as f32).recip())
    };
    let angles = patches.iter().flat_map(|&(x, y)| turn(y).chain(turn(x))).collect();
    Rotation::new(Tensor::from_data(TensorData::new(angles, [patches.len(), 2 * quarter]), device))
}
