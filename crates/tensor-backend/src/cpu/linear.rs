//! Linear layers over packed weights, on every thread.

use burn::tensor::{DType, TensorData};
use half::bf16;
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use super::isa::Isa;
use super::microkernel::Lhs;
use super::packed::{Format, PANEL, Packed};
use super::product::{BLOCK_ROWS, Staging};
use super::quantised::{InputGroup, Quantised, quantise_inputs};
use super::{math, rowwise};
use crate::{Activation, FeedForward};

/// The most panels in a task, so that its outputs are still in cache for the activation.
const TASK_PANELS: usize = 4;

/// A linear layer of [`Cpu`](super::Cpu).
pub struct Linear {
    pub(super) weight: Weight,
    bias: Option<Vec<f32>>,
}

pub(super) enum Weight {
    Float(Packed),
    Integer(Quantised),
}

/// A block of rows, in the form that their weight multiplies.
#[derive(Clone, Copy)]
pub(super) enum Staged<'a> {
    Float(&'a Packed, Lhs<'a>),
    Integer(&'a Quantised, &'a [InputGroup]),
}

impl Weight {
    /// Packs a `[outputs, inputs]` weight. One that comes in bf16 stays so.
    pub(super) fn float(weight: TensorData, widest: Format) -> Self {
        let [outputs, inputs] = weight.shape.dims();
        let format = if weight.dtype == DType::BF16 { Format::Bf16 } else { widest };
        let weight = match format {
            Format::F32 => weight.convert::<f32>(),
            Format::Bf16 => weight.convert::<bf16>(),
        };
        Self::Float(match bytemuck::try_cast_slice(weight.as_bytes()) {
            Ok(words) if words.len() == outputs * format.steps(inputs) => {
                Packed::from_words(words, inputs, outputs, format)
            }
            // Rows that are not whole, aligned words.
            _ => {
                let mut packed = Packed::zeroed(inputs, outputs, format);
                let values: Vec<f32> = weight.iter().collect();
                values
                    .chunks(inputs)
                    .enumerate()
                    .for_each(|(column, values)| packed.set_column(column, values));
                packed
            }
        })
    }

    /// Puts a block of rows into the form that this weight multiplies, in whichever room that needs.
    pub(super) fn stage<'a, 'r: 'a>(
        &'a self,
        isa: Isa,
        rows: ArrayView2<'r, f32>,
        staging: &'a mut Staging,
        groups: &'a mut Vec<InputGroup>,
    ) -> Staged<'a> {
        match self {
            Self::Float(weight) => Staged::Float(weight, staging.stage(isa, rows, weight.format)),
            Self::Integer(weight) => {
                quantise_inputs(isa, rows, groups);
                Staged::Integer(weight, groups)
            }
        }
    }

    /// The numbers of inputs and of outputs.
    pub(super) fn shape(&self) -> (usize, usize) {
        match self {
            Self::Float(weight) => (weight.depth, weight.columns),
            Self::Integer(weight) => (weight.depth, weight.columns),
        }
    }
}

impl std::fmt::Debug for Linear {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Linear{:?}", self.weight.shape())
    }
}

impl Linear {
    pub(super) fn new(weight: Weight, bias: Option<TensorData>) -> Self {
        let (_, outputs) = weight.shape();
        let bias: Option<Vec<f32>> = bias.map(|bias| bias.iter().collect());
        assert!(
            bias.as_ref().is_none_or(|bias| bias.len() == outputs),
            "the bias must have {outputs} values"
        );
        Self { weight, bias }
    }

    pub(super) fn apply(
        &self,
        isa: Isa,
        input: ArrayView2<f32>,
        activation: Option<Activation>,
    ) -> Array2<f32> {
        let mut output = Array2::zeros((input.nrows(), self.weight.shape().1));
        self.run(isa, input, output.view_mut(), false, activation);
        output
    }

    pub(super) fn add_to(&self, isa: Isa, input: ArrayView2<f32>, sum: ArrayViewMut2<f32>) {
        self.run(isa, input, sum, true, None);
    }

    pub(super) fn run(
        &self,
        isa: Isa,
        input: ArrayView2<f32>,
        mut out: ArrayViewMut2<f32>,
        add: bool,
        activation: Option<Activation>,
    ) {
        let (depth, columns) = self.weight.shape();
        let rows = input.nrows();
        assert!(
            input.ncols() == depth && out.dim() == (rows, columns),
            "{:?} does not fit {self:?}",
            input.dim(),
        );

        let (block_rows, task_panels) = (block_rows(rows), self.task_panels(rows));
        let blocks = input.axis_chunks_iter(Axis(0), block_rows).into_par_iter();
        blocks.zip(out.axis_chunks_iter_mut(Axis(0), block_rows)).for_each_init(
            Default::default,
            |(staging, groups), (input, out)| {
                let staged = self.weight.stage(isa, input, staging, groups);
                self.multiply(isa, staged, out, task_panels, add, activation);
            },
        );
    }

    /// How many panels make a task, so that every thread has a few for this many rows.
    pub(super) fn task_panels(&self, rows: usize) -> usize {
        let panels = rows.div_ceil(block_rows(rows)) * self.weight.shape().1.div_ceil(PANEL);
        (panels / rayon::current_num_threads() / 2).clamp(1, TASK_PANELS)
    }

    /// One block of rows.
    pub(super) fn multiply(
        &self,
        isa: Isa,
        staged: Staged,
        mut out: ArrayViewMut2<f32>,
        task_panels: usize,
        add: bool,
        activation: Option<Activation>,
    ) {
        let tasks = out.axis_chunks_iter_mut(Axis(1), task_panels * PANEL).into_par_iter();
        tasks.enumerate().for_each(|(task, mut out)| {
            let first_panel = task * task_panels;
            match staged {
                Staged::Float(weight, lhs) => {
                    weight.multiply_from(isa, lhs, first_panel, out.view_mut(), add)
                }
                Staged::Integer(weight, lhs) => {
                    weight.multiply_from(isa, lhs, first_panel, out.view_mut(), add)
                }
            }
            let bias = self.bias.as_ref().map(|bias| &bias[first_panel * PANEL..]);
            math::shift_and_activate(isa, out, bias, activation);
        });
    }
}

/// Takes each block of rows through both layers, so that the wide activations between them stay in cache.
pub(super) fn feed_forward(
    isa: Isa,
    input: ArrayView2<f32>,
    block: &FeedForward<Linear>,
    mut sum: ArrayViewMut2<f32>,
) {
    assert_eq!(input.nrows(), sum.nrows(), "the residual must have a row for each input");
    let rows = block_rows(input.nrows());
    let inputs = input.axis_chunks_iter(Axis(0), rows).into_par_iter();
    inputs.zip(sum.axis_chunks_iter_mut(Axis(0), rows)).for_each(|(input, sum)| {
        let mut hidden = block.up.apply(isa, input, (!block.gated).then_some(block.activation));
        let hidden = if block.gated {
            rowwise::gate(isa, &mut hidden, block.activation)
        } else {
            hidden.view()
        };
        block.down.add_to(isa, hidden, sum);
    });
}

/// The size of the fewest equal blocks that cover `rows`.
pub(super) fn block_rows(rows: usize) -> usize {
    rows.div_ceil(rows.div_ceil(BLOCK_ROWS).max(1)).max(1)
}
