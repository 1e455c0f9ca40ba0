//! Launches the kernels for one chunk of the vocabulary.

use std::ops::Range;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use tensor_backend::gpu::{Addend, Matrices, TensorCores, product};

use super::kernels::{self, NONE};
use crate::backend::{Logits, chunks};

/// The most logits held at once: 32 MiB.
const MAX_LOGITS: usize = 8 << 20;
/// A chunk is a multiple of this, so that tensor cores read its part of the head in place.
const LEAST_CHUNK: usize = 256;
const MOST_CHUNK: usize = 8192;

/// [`Logits`], with its lists on the device.
pub(super) struct Inputs<R: CubeRuntime> {
    pub(super) hidden: Matrices<R>,
    pub(super) head: Matrices<R>,
    /// If the head is in half precision.
    pub(super) cores: Option<TensorCores>,
    listed: Matrices<R>,
    /// A dense teacher, and its row for each position.
    teacher: Option<(Matrices<R>, Matrices<R>)>,
}

impl<R: CubeRuntime> Inputs<R> {
    pub(super) fn new(logits: Logits<CubeTensor<R>>) -> Self {
        let Logits { hidden, head, listed, teacher, teacher_rows } = logits.map(Matrices::new);
        let tokens: Vec<u32> = listed.iter().map(|token| token.unwrap_or(NONE)).collect();
        let listed = hidden.upload([listed.nrows(), listed.ncols()], &tokens);
        let teacher = teacher.map(|teacher| {
            let rows: Vec<u32> =
                teacher_rows.iter().map(|row| row.map_or(NONE, |row| row as u32)).collect();
            (teacher, hidden.upload([rows.len()], &rows))
        });
        Self { cores: TensorCores::of(head.client(), head.dtype()), hidden, head, listed, teacher }
    }

    pub(super) fn for_each_chunk(&self, mut visit: impl FnMut(Chunk<R>)) {
        let (positions, vocabulary) = (self.hidden.shape()[2], self.head.shape()[2]);
        let size = (MAX_LOGITS / positions / LEAST_CHUNK).max(1) * LEAST_CHUNK;
        let size = size.min(MOST_CHUNK);
        let buffer = self.hidden.allocate([positions, size.min(vocabulary)], DType::F32);
        for tokens in chunks(vocabulary, size) {
            let logits = buffer.columns(0..tokens.len());
            product(
                self.cores,
                &self.hidden,
                &self.head.rows(tokens.clone()).t(),
                Addend::Zero,
                &logits,
            );
            visit(Chunk { inputs: self, tokens, logits });
        }
    }
}

pub(super) struct Chunk<'a, R: CubeRuntime> {
    inputs: &'a Inputs<R>,
    pub(super) tokens: Range<usize>,
    logits: Matrices<R>,
}

impl<R: CubeRuntime> Chunk<'_, R> {
    pub(super) fn add_to_summary(self, summary: &Matrices<R>) {
        let Self { inputs: Inputs { listed, teacher, .. }, tokens, logits } = self;
        let client = logits.client();
        if tokens.start == 0 {
            let (count, dim) = summary.unit_per_element();
            kernels::clear_summary::launch::<R>(client, count, dim, summary.arg());
        }

        let cube_per_position = || logits.cubes(logits.shape()[2]);
        if let Some((teacher, rows)) = teacher {
            let (count, dim) = cube_per_position();
            kernels::add_teacher::launch::<R>(
                client,
                count,
                dim,
                logits.arg(),
                teacher.columns(tokens.clone()).arg(),
                rows.arg(),
                summary.arg(),
                teacher.dtype().into(),
            );
        }
        let ((count, dim), start) = (listed.unit_per_element(), tokens.start as u32);
        kernels::take_listed::launch::<R>(
            client,
            count,
            dim,
            logits.arg(),
            listed.arg(),
            summary.arg(),
            start,
        );
        let (count, dim) = cube_per_position();
        kernels::add_rest::launch::<R>(client, count, dim, logits.arg(), summary.arg());
    }

    /// Overwrites the logits with their gradient.
    pub(super) fn into_gradient(
        self,
        summary: &Matrices<R>,
        gradient: &Matrices<R>,
    ) -> Matrices<R> {
        let Self { inputs: Inputs { listed, teacher, .. }, tokens, logits } = self;
        let client = logits.client();
        let (count, dim) = logits.unit_per_element();
        kernels::rest_gradient::launch::<R>(
            client,
            count,
            dim,
            logits.arg(),
            summary.arg(),
            gradient.arg(),
        );
        let ((count, dim), start) = (listed.unit_per_element(), tokens.start as u32);
        kernels::listed_gradient::launch::<R>(
            client,
            count,
            dim,
            logits.arg(),
            listed.arg(),
            gradient.arg(),
            start,
        );
        if let Some((teacher, rows)) = teacher {
            let (count, dim) = logits.unit_per_element();
            kernels::add_teacher_gradient::launch::<R>(
                client,
                count,
                dim,
                logits.arg(),
                teacher.columns(tokens).arg(),
                rows.arg(),
                gradient.arg(),
                teacher.dtype().into(),
            );
        }
        logits
    }
}
