//! Sequences that go through the decoder together. A start that several have in common is read once.

use burn::tensor::backend::Backend;
use burn::tensor::{IndexingUpdateOp, Int, Tensor};
use tensor_backend::{Backprop, Heads, Rotation, Rows};
use vlm_core::model::{DecoderSpec, FusionSpec, Positions};

use crate::Config;
use crate::examples::Sequence;

/// A shorter common start is not worth the copying.
const LEAST_SHARED: usize = 16;

/// A micro-batch. Its rows are those of each sequence in turn, less the ones that an earlier sequence has.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(super) sequences: Vec<&'a Sequence<'a>>,
    members: Vec<Member>,
    rows: usize,
}

struct Member {
    positions: Positions,
    /// Equal where two sequences' tokens give the same row.
    marks: Vec<(u128, bool)>,
    /// The batch's row for each token.
    rows: Vec<u32>,
    /// How many of those belong to earlier sequences.
    shared: usize,
}

impl<'a> Batch<'a> {
    /// Groups sequences so that each group fits the budget of tokens, or is one sequence.
    pub(crate) fn split(
        sequences: &[&'a Sequence<'a>],
        decoder: &DecoderSpec,
        fusion: Option<&FusionSpec>,
        config: &Config,
    ) -> Vec<Self> {
        let mut batches: Vec<Self> = Vec::new();
        for &sequence in sequences {
            let positions =
                sequence.input.positions(fusion.is_some_and(FusionSpec::replaces_features));
            let is_stretched = decoder.is_stretched(&positions);
            let marks = Vec::from_iter(
                sequence.input.marks(fusion).into_iter().map(|mark| (mark, is_stretched)),
            );
            let last = batches.last();
            let mut rows = last
                .filter(|_| config.share_prefixes)
                .map_or(Vec::new(), |last| last.start_of(&marks));
            if last
                .is_none_or(|last| last.rows + marks.len() - rows.len() > config.micro_batch_tokens)
            {
                batches.push(Self::default());
                rows.clear();
            }
            let (batch, shared) = (batches.last_mut().expect("there is one"), rows.len());
            rows.extend((batch.rows as u32..).take(marks.len() - shared));
            batch.rows += marks.len() - shared;
            batch.sequences.push(sequence);
            batch.members.push(Member { positions, marks, rows, shared });
        }
        batches
    }

    /// The rows of the longest start that a member has in common with a sequence, which keeps its last token.
    fn start_of(&self, marks: &[(u128, bool)]) -> Vec<u32> {
        let starts = self.members.iter().map(|member| {
            let pairs = member.marks.iter().zip(&marks[..marks.len() - 1]);
            &member.rows[..pairs.take_while(|(theirs, ours)| theirs == ours).count()]
        });
        let longest = starts.max_by_key(|start| start.len());
        longest.filter(|start| start.len() >= LEAST_SHARED).unwrap_or_default().to_vec()
    }

    /// For each sequence, how many of its first tokens have their rows already.
    pub(super) fn shared(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|member| member.shared)
    }

    /// The row of each target.
    pub(super) fn supervised<B: Backend>(&self, device: &B::Device) -> Tensor<B, 1, Int> {
        let each = self.members.iter().zip(&self.sequences);
        let rows = each.flat_map(|(member, sequence)| {
            &member.rows[member.rows.len() - sequence.targets.len()..]
        });
        Tensor::from_data(&Vec::from_iter(rows.copied())[..], device)
    }

    pub(super) fn layout<K: Backprop>(&self, kernels: &K, decoder: &DecoderSpec) -> Layout<K> {
        let runs =
            self.members.iter().map(|member| (&member.positions, member.shared..member.rows.len()));
        let tokens = || {
            self.members.iter().flat_map(|member| {
                member.rows.iter().enumerate().map(|(place, &row)| (row, place >= member.shared))
            })
        };
        let indices = |values: Vec<u32>| Tensor::from_data(&values[..], &kernels.device());
        let sharing = (tokens().count() > self.rows).then(|| Sharing {
            row_of_token: indices(tokens().map(|(row, _)| row).collect()),
            token_of_row: indices(
                (0..)
                    .zip(tokens())
                    .filter(|(_, (_, is_own))| *is_own)
                    .map(|(token, _)| token)
                    .collect(),
            ),
        });
        Layout {
            lengths: self.members.iter().map(|member| member.rows.len()).collect(),
            rotation: decoder.rotation(kernels, runs),
            sharing,
        }
    }
}

/// How a batch's rows lie, on the device.
pub(super) struct Layout<K: Backprop> {
    pub(super) rotation: Rotation<K::Backend>,
    lengths: Vec<usize>,
    sharing: Option<Sharing<K::Backend>>,
}

/// Between a batch's rows, and the tokens of its sequences written out in full.
struct Sharing<B: Backend> {
    row_of_token: Tensor<B, 1, Int>,
    token_of_row: Tensor<B, 1, Int>,
}

impl<K: Backprop> Layout<K> {
    /// Attention is a small part of a layer, and so runs on the whole sequences.
    pub(super) fn attend(&self, kernels: &K, qkv: Rows<K>, heads: Heads) -> Rows<K> {
        let Some(Sharing { row_of_token, token_of_row }) = &self.sharing else {
            return kernels.attend_each(qkv, heads, &self.lengths);
        };
        kernels
            .attend_each(qkv.select(0, row_of_token.clone()), heads, &self.lengths)
            .select(0, token_of_row.clone())
    }

    pub(super) fn attend_backward(
        &self,
        kernels: &K,
        qkv: Rows<K>,
        heads: Heads,
        gradient: Rows<K>,
    ) -> Rows<K> {
        let Some(Sharing { row_of_token, token_of_row }) = &self.sharing else {
            return kernels.attend_each_backward(qkv, heads, &self.lengths, gradient);
        };
        let (rows, tokens) = (qkv.dims()[0], row_of_token.dims()[0]);
        let gradient = scatter(gradient, token_of_row.clone(), tokens);
        let of_tokens = kernels.attend_each_backward(
            qkv.select(0, row_of_token.clone()),
            heads,
            &self.lengths,
            gradient,
        );
        scatter(of_tokens, row_of_token.clone(), rows)
    }
}

/// The backward pass of selecting these of so many rows.
pub(super) fn scatter<B: Backend>(
    gradient: Tensor<B, 2>,
    selected: Tensor<B, 1, Int>,
    rows: usize,
) -> Tensor<B, 2> {
    Tensor::zeros([rows, gradient.dims()[1]], &gradient.device()).select_assign(
        0,
        selected,
        gradient,
        IndexingUpdateOp::Add,
    )
}
