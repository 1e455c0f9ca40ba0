//! Linear layers over packed weights, on every thread.

use burn::tensor::{DType, TensorData};
use half::bf16;
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

#[cfg(target_arch = "x86_64")]
use super::halves::{Finish, Strips, Wide};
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
    #[cfg(target_arch = "x86_64")]
    Wide(Wide),
}

/// A block of rows, in the form that their weight multiplies.
#[derive(Clone, Copy)]
pub(super) enum Staged<'a> {
    Float(&'a Packed, Lhs<'a>),
    Integer(&'a Quantised, &'a [InputGroup]),
    #[cfg(target_arch = "x86_64")]
    Wide(&'a Wide, &'a Strips),
}

/// Reusable memory for a block of rows, in any of those forms.
#[derive(Default)]
pub(super) struct Room {
    floats: Staging,
    pub(super) groups: Vec<InputGroup>,
    #[cfg(target_arch = "x86_64")]
    strips: Strips,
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

    /// With AVX2 alone, an encoder's layers have a faster product than others.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(super) fn integer(isa: Isa, weight: Quantised, has_many_rows: bool) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) =
            isa.avx2_alone().filter(|_| has_many_rows && weight.bits == super::Bits::Eight)
        {
            return Self::Wide(Wide::new(simd, weight));
        }
        Self::Integer(weight)
    }

    /// Puts a block of rows into the form that this weight multiplies.
    pub(super) fn stage<'a, 'r: 'a>(
        &'a self,
        isa: Isa,
        rows: ArrayView2<'r, f32>,
        room: &'a mut Room,
    ) -> Staged<'a> {
        match self {
            Self::Float(weight) => {
                Staged::Float(weight, room.floats.stage(isa, rows, weight.format))
            }
            Self::Integer(weight) => {
                quantise_inputs(isa, rows, &mut room.groups);
                Staged::Integer(weight, &room.groups)
            }
            #[cfg(target_arch = "x86_64")]
            Self::Wide(weight) => {
                weight.stage(rows, &mut room.strips);
                Staged::Wide(weight, &room.strips)
            }
        }
    }

    /// The size of the fewest equal blocks that cover `rows`.
    pub(super) fn block_rows(&self, rows: usize) -> usize {
        let (most, multiple) = match self {
            #[cfg(target_arch = "x86_64")]
            Self::Wide(_) => (Wide::BLOCK_ROWS, Wide::STRIP_ROWS),
            _ => (BLOCK_ROWS, 1),
        };
        rows.div_ceil(rows.div_ceil(most).max(1)).max(1).next_multiple_of(multiple)
    }

    /// The numbers of inputs and of outputs.
    pub(super) fn shape(&self) -> (usize, usize) {
        match self {
            Self::Float(weight) => (weight.depth, weight.columns),
            Self::Integer(weight) => (weight.depth, weight.columns),
            #[cfg(target_arch = "x86_64")]
            Self::Wide(Wide { weight, .. }) => (weight.depth, weight.columns),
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

        let (block_rows, task_panels) = (self.weight.block_rows(rows), self.task_panels(rows));
        let blocks = input.axis_chunks_iter(Axis(0), block_rows).into_par_iter();
        blocks.zip(out.axis_chunks_iter_mut(Axis(0), block_rows)).for_each_init(
            Room::default,
            |room, (input, out)| {
                let staged = self.weight.stage(isa, input, room);
                self.multiply(isa, staged, out, task_panels, add, activation);
            },
        );
    }

    /// How many panels make a task, so that every thread has a few for this many rows.
    pub(super) fn task_panels(&self, rows: usize) -> usize {
        let panels =
            rows.div_ceil(self.weight.block_rows(rows)) * self.weight.shape().1.div_ceil(PANEL);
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
                #[cfg(target_arch = "x86_64")]
                Staged::Wide(weight, lhs) => {
                    let finish = Finish { add, bias: self.bias.as_deref(), activation };
                    return weight.multiply_from(lhs, first_panel, out, finish);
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
    let rows = block.up.weight.block_rows(input.nrows());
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
