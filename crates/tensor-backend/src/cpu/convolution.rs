//! Convolutions as products. Each block of places gathers its own windows, which then stay in cache.

use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::isa::Isa;
use super::linear::{Linear, Room, Staged, Weight};
use super::product::BLOCK_ROWS;
use super::quantised::{GROUP, InputGroup, quantise_inputs};
use super::rowwise::row;
use crate::{Activation, Window};

pub(super) fn convolve(
    isa: Isa,
    input: ArrayView2<f32>,
    window: Window,
    layer: &Linear,
    mut out: ArrayViewMut2<f32>,
    add: bool,
    activation: Option<Activation>,
) {
    window.assert_covers(input.nrows());
    if (window.side, window.stride) == (1, 1) {
        return layer.run(isa, input, out, add, activation);
    }
    let ((depth, columns), places, channels) =
        (layer.weight.shape(), window.places(), input.ncols());
    assert!(
        depth == window.side.pow(2) * channels && out.dim() == (places, columns),
        "{window:?} over {channels} channels does not fit {layer:?}"
    );
    // Where windows overlap, each pixel is rounded once, and not once for each of them.
    let rounded = match &layer.weight {
        Weight::Integer(weight) if window.side > 1 && channels.is_multiple_of(GROUP) => {
            Some((weight, round(isa, input)))
        }
        _ => None,
    };
    let pixels = input.as_slice().expect("the input is dense");
    let (block_rows, task_panels) = (layer.weight.block_rows(places), layer.task_panels(places));
    out.axis_chunks_iter_mut(Axis(0), block_rows).into_par_iter().enumerate().for_each_init(
        <(Vec<f32>, Room)>::default,
        |(values, room), (block, out)| {
            let places = block * block_rows..block * block_rows + out.nrows();
            let staged = match &rounded {
                Some((weight, pixels)) => {
                    gather(pixels, channels / GROUP, window, places, &mut room.groups);
                    Staged::Integer(weight, &room.groups)
                }
                None => {
                    gather(pixels, channels, window, places, values);
                    let rows = ArrayView2::from_shape((out.nrows(), depth), values)
                        .expect("a window is a row");
                    layer.weight.stage(isa, rows, room)
                }
            };
            layer.multiply(isa, staged, out, task_panels, add, activation);
        },
    );
}

fn round(isa: Isa, input: ArrayView2<f32>) -> Vec<InputGroup> {
    let blocks = input.axis_chunks_iter(Axis(0), BLOCK_ROWS).into_par_iter().map(|rows| {
        let mut groups = Vec::with_capacity(rows.len() / GROUP);
        quantise_inputs(isa, rows, &mut groups);
        groups
    });
    blocks.collect::<Vec<_>>().concat()
}

/// Overwrites `windows` with those at some places. A pixel is `length` items.
fn gather<T: Copy + Default>(
    pixels: &[T],
    length: usize,
    window: Window,
    places: Range<usize>,
    windows: &mut Vec<T>,
) {
    windows.clear();
    for place in places {
        for (first, inside, last) in window.rows(place) {
            windows.resize(windows.len() + first * length, T::default());
            windows.extend_from_slice(&pixels[inside.start * length..inside.end * length]);
            windows.resize(windows.len() + last * length, T::default());
        }
    }
}

pub(super) fn max_pool(
    isa: Isa,
    input: ArrayView2<f32>,
    window: Window,
    mut out: ArrayViewMut2<f32>,
) {
    window.assert_covers(input.nrows());
    out.axis_iter_mut(Axis(0)).into_par_iter().with_min_len(BLOCK_ROWS).enumerate().for_each(
        |(place, out)| {
            let out = out.into_slice().expect("rows are contiguous");
            out.fill(f32::NEG_INFINITY);
            isa.vectorise(
                #[inline(always)]
                || {
                    for pixel in window.rows(place).flat_map(|(_, inside, _)| inside) {
                        out.iter_mut()
                            .zip(row(input, pixel))
                            .for_each(|(greatest, value)| *greatest = greatest.max(*value));
                    }
                },
            );
        },
    );
}
