//! Attention of many queries: by cubek's flash kernel where it can, and else [`blockwise`]. A few go to [`decode`].

mod blockwise;
mod cache;
mod decode;
mod layout;

use std::collections::BTreeMap;
use std::ops::Range;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use self::blockwise::Blocks;
pub use self::cache::Cache;
pub(super) use self::decode::{Turning, attend_runs};
use self::layout::Layout;
use super::{Matrices, TensorCores, View};
use crate::Heads;

const NO_SCORE: f32 = -1e30;

pub(super) struct Attention<'a, R: CubeRuntime> {
    /// The queries, the keys and the values, each with a row for every token.
    parts: [Matrices<R>; 3],
    width: usize,
    scale: f32,
    /// Whether the queries are the last of the keys' tokens, and each sees only itself and those before it.
    is_causal: bool,
    bias: Option<&'a Matrices<R>>,
}

/// The queries', the keys' and the values' columns.
fn parts<R: CubeRuntime>(qkv: &Matrices<R>, heads: Heads) -> [Matrices<R>; 3] {
    let (queries, keys) = (heads.query * heads.width, heads.key_value * heads.width);
    [0..queries, queries..queries + keys, queries + keys..queries + 2 * keys]
        .map(|part| qkv.columns(part))
}

fn spans<R: CubeRuntime>(rows: &Matrices<R>, lengths: &[usize]) -> Vec<Range<usize>> {
    assert_eq!(lengths.iter().sum::<usize>(), rows.shape()[2], "the sequences must cover the rows");
    let span = |end: &mut usize, &length: &usize| {
        *end += length;
        Some(*end - length..*end)
    };
    lengths.iter().scan(0, span).collect()
}

impl<'a, R: CubeRuntime> Attention<'a, R> {
    pub(super) fn of(
        qkv: &Matrices<R>,
        heads: Heads,
        is_causal: bool,
        bias: Option<&'a Matrices<R>>,
    ) -> Self {
        let scale = (heads.width as f32).sqrt().recip();
        Self { parts: parts(qkv, heads), width: heads.width, scale, is_causal, bias }
    }

    /// From one sequence to another, with scores that are not scaled.
    pub(super) fn across(
        parts: [Matrices<R>; 3],
        width: usize,
        cores: Option<TensorCores>,
    ) -> Matrices<R> {
        let attention = Self { parts, width, scale: 1.0, is_causal: false, bias: None };
        let out = attention.allocate();
        attention.of_all_rows(cores, &out);
        out
    }

    /// Within each of several sequences whose rows follow one another.
    pub(super) fn within(&self, lengths: &[usize], cores: Option<TensorCores>) -> Matrices<R> {
        // A causal mask hides a short sequence's padding. Without one, only equal lengths can go together.
        let (out, mut groups) = (self.allocate(), BTreeMap::<_, Vec<_>>::new());
        for span in spans(&out, lengths).into_iter().filter(|span| !span.is_empty()) {
            groups.entry((!self.is_causal).then_some(span.len())).or_default().push(span);
        }
        for spans in groups.values() {
            self.forward(&[(); 2].map(|()| Layout::new(&out, spans, self.width)), cores, &out);
        }
        out
    }

    /// The gradient of `qkv`, from that of causal attention [`within`](Self::within) its sequences.
    pub(super) fn backward(
        qkv: &Matrices<R>,
        heads: Heads,
        lengths: &[usize],
        gradient: &Matrices<R>,
        cores: Option<TensorCores>,
    ) -> Matrices<R> {
        let out = qkv.allocate([qkv.shape()[2], heads.qkv_width()], DType::F32);
        let layouts = [(); 2].map(|()| Layout::new(qkv, &spans(qkv, lengths), heads.width));
        Blocks::new(&Attention::of(qkv, heads, true, None), &layouts, cores)
            .backward(gradient, &parts(&out, heads));
        out
    }

    fn allocate(&self) -> Matrices<R> {
        super::rowwise::like(&self.parts[0], self.parts[0].dtype())
    }

    fn of_all_rows(&self, cores: Option<TensorCores>, out: &Matrices<R>) {
        let whole = |part: usize| {
            Layout::new(out, std::slice::from_ref(&(0..self.parts[part].shape()[2])), self.width)
        };
        self.forward(&[whole(0), whole(1)], cores, out);
    }

    fn forward(&self, layouts: &[Layout<R>; 2], cores: Option<TensorCores>, out: &Matrices<R>) {
        let can_flash = cores.is_some() && self.bias.is_none();
        if can_flash.then(|| self.flash(layouts, out)).flatten().is_none() {
            Blocks::new(self, layouts, cores).forward(out);
        }
    }

    fn flash(&self, layouts: &[Layout<R>; 2], out: &Matrices<R>) -> Option<()> {
        // cubek's attention is in f16, even where the weights are in bf16.
        let cores = TensorCores::of(out.client(), DType::F16)?;
        let [queries, keys, width] = cores.attention_block();
        // It divides the scores by the root of the padded width.
        let factor = self.scale * (self.width.next_multiple_of(width) as f32).sqrt();
        let multiples = [queries, if self.is_causal { keys } else { 1 }, width];
        let [queries, keys, values] = self.split(layouts, multiples, factor, DType::F16);
        let mask = self.is_causal.then(|| {
            let mask = out.allocate([queries.shape()[2], keys.shape()[2]], DType::F16);
            let (count, dim) = mask.unit_per_element();
            hide_the_future::launch::<R>(out.client(), count, dim, mask.arg(), self.past(layouts));
            mask
        });
        let mixed = out.allocate(queries.shape(), DType::F16);
        cores.attend([&queries, &keys, &values], mask.as_ref(), &mixed)?;
        layouts[0].join(&mixed, 1.0, out);
        Some(())
    }

    /// A matrix of each part for every sequence and query head, padded to `multiples` of queries, keys and width.
    /// The queries are multiplied by `factor`.
    fn split(
        &self,
        layouts: &[Layout<R>; 2],
        multiples: [usize; 3],
        factor: f32,
        dtype: DType,
    ) -> [Matrices<R>; 3] {
        let (heads, width) =
            (self.parts[0].shape()[3] / self.width, self.width.next_multiple_of(multiples[2]));
        [(0, 0, factor), (1, 1, 1.0), (2, 1, 1.0)].map(|(part, side, factor)| {
            let (rows, layout) = (&self.parts[part], &layouts[side]);
            let shape =
                [layout.sequences, heads, layout.longest.next_multiple_of(multiples[side]), width];
            layout.split(rows, factor, rows.allocate(shape, dtype))
        })
    }

    /// How many keys the first query sees besides its own.
    fn past(&self, [queries, keys]: &[Layout<R>; 2]) -> usize {
        if self.is_causal { keys.longest - queries.longest } else { keys.longest }
    }
}

#[cube(launch)]
fn hide_the_future(mask: &mut View<half::f16>, past: usize) {
    let (query, key) = (ABSOLUTE_POS / mask.columns, ABSOLUTE_POS % mask.columns);
    if query < mask.rows {
        mask.values[ABSOLUTE_POS] =
            half::f16::cast_from(select(key > past + query, 1.0f32, 0.0f32));
    }
}
