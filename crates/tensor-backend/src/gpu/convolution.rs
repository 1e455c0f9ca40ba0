//! Windows over a picture whose pixels are rows.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::linear::Linear;
use super::matrices::VECTOR;
use super::product::epilogue::Epilogue;
use super::view::{get, set};
use super::{Gpu, Matrices, View};
use crate::Window;

/// The most bytes of unfolded pixels that are held at once.
const MOST_UNFOLDED: usize = 64 << 20;

pub(super) fn convolve<R: CubeRuntime>(
    gpu: &Gpu<R>,
    input: &Matrices<R>,
    window: Window,
    layer: &Linear<R>,
    epilogue: &Epilogue<R>,
) -> Matrices<R> {
    window.assert_covers(input.shape()[2]);
    assert_eq!(
        window.side.pow(2) * input.shape()[3],
        layer.inputs,
        "the window does not fit the layer"
    );
    let (places, depth) = (window.places(), layer.inputs.next_multiple_of(VECTOR));
    let out = input.allocate([places, layer.outputs], DType::F32);
    let at_once = places.div_ceil((places * depth * gpu.dtype.size()).div_ceil(MOST_UNFOLDED));
    for first in (0..places).step_by(at_once) {
        let rows = first..places.min(first + at_once);
        let unfolded = input.allocate([rows.len(), depth], gpu.dtype);
        let (count, dim) = unfolded.unit_per_element();
        unfold::launch::<R>(
            out.client(),
            count,
            dim,
            picture(input, window),
            first,
            unfolded.arg(),
            gpu.dtype.into(),
        );
        let residual = epilogue.residual.as_ref().map(|all| all.rows(rows.clone()));
        layer.apply(
            gpu,
            &unfolded,
            None,
            Epilogue { residual, ..epilogue.clone() },
            &out.rows(rows),
        );
    }
    out
}

pub(super) fn max_pool<R: CubeRuntime>(input: &Matrices<R>, window: Window) -> Matrices<R> {
    window.assert_covers(input.shape()[2]);
    let out = input.allocate([window.places(), input.shape()[3]], DType::F32);
    let (count, dim) = out.unit_per_element();
    greatest_in_window::launch::<R>(out.client(), count, dim, picture(input, window), out.arg());
    out
}

fn picture<R: CubeRuntime>(
    input: &Matrices<R>,
    Window { picture, side, stride }: Window,
) -> PictureLaunch<R> {
    PictureLaunch::new(input.arg(), picture[0], picture[1], side, stride)
}

#[derive(CubeLaunch, CubeType)]
pub struct Picture {
    pixels: View<f32>,
    height: usize,
    width: usize,
    side: usize,
    stride: usize,
}

/// A channel of one `cell` of the window at one `place`, or `padding` outside the picture or the window.
#[cube]
fn under_window(picture: &Picture, place: usize, cell: usize, channel: usize, padding: f32) -> f32 {
    let (across, half) = (picture.width.div_ceil(picture.stride), picture.side / 2);
    let y = place / across * picture.stride + cell / picture.side;
    let x = place % across * picture.stride + cell % picture.side;
    let is_inside = y >= half && y < picture.height + half && x >= half && x < picture.width + half;
    let mut value = padding;
    if is_inside && cell < picture.side * picture.side {
        value = get::<f32>(&picture.pixels, (y - half) * picture.width + x - half, channel);
    }
    value
}

#[cube(launch)]
fn unfold<O: Float>(
    picture: &Picture,
    first: usize,
    out: &mut View<O>,
    #[define(O)] _type: StorageType,
) {
    let (row, column, channels) =
        (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns, picture.pixels.columns);
    if row < out.rows {
        set::<O>(
            out,
            row,
            column,
            under_window(picture, first + row, column / channels, column % channels, 0.0f32),
        );
    }
}

#[cube(launch)]
fn greatest_in_window(picture: &Picture, out: &mut View<f32>) {
    let (place, channel) = (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns);
    if place < out.rows {
        // The middle of a window is always inside the picture.
        let cells = picture.side * picture.side;
        let mut greatest = under_window(picture, place, cells / 2, channel, 0.0f32);
        for cell in 0..cells {
            greatest = max(greatest, under_window(picture, place, cell, channel, greatest));
        }
        set::<f32>(out, place, channel, greatest);
    }
}
