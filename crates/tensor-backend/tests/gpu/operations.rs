//! Each family of operations, run on any kernels.

use burn::tensor::{Tensor, TensorData};
use kernel_testing::{uniform, values};
use tensor_backend::{
    Activation, AdamStep, Backprop, Draw, FeedForward, Heads, Norm, Rotation, Rows, Runs, Window,
};

/// The result of each operation, by name.
pub(crate) type Results = Vec<(&'static str, Vec<f32>)>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) tokens: usize,
    pub(crate) hidden: usize,
    pub(crate) heads: Heads,
    pub(crate) activation: Activation,
}

fn random<K: Backprop>(kernels: &K, shape: [usize; 2], seed: u8) -> Rows<K> {
    Tensor::from_data(uniform(shape, seed).into_data(), &kernels.device())
}

fn vector<K: Backprop>(kernels: &K, length: usize, seed: u8) -> Tensor<K::Backend, 1> {
    random(kernels, [1, length], seed).squeeze_dim(0)
}

fn layer<K: Backprop>(kernels: &K, [outputs, inputs]: [usize; 2], biased: bool) -> K::Linear {
    let weight = uniform([outputs, inputs], 1) / (inputs as f32).sqrt();
    kernels.load_linear(weight.into_data(), biased.then(|| uniform([outputs], 2).into_data()))
}

fn read<K: Backprop, const N: usize>(results: [(&'static str, Rows<K>); N]) -> Results {
    results.into_iter().map(|(name, result)| (name, values(result))).collect()
}

fn two_lengths(tokens: usize) -> Vec<usize> {
    [tokens / 3, tokens - tokens / 3].into_iter().filter(|&length| length > 0).collect()
}

pub(crate) fn layers<K: Backprop>(
    kernels: &K,
    Shape { tokens, hidden, heads, activation }: Shape,
) -> Results {
    let width = heads.query * heads.width;
    let (input, turned) = (
        random(kernels, [tokens, width], 3) * 2.0,
        random(kernels, [width, tokens], 3).transpose(),
    );
    let (up, down) =
        (layer(kernels, [2 * hidden, width], true), layer(kernels, [width, hidden], false));
    let (block, plain) =
        (FeedForward::gated(up, activation, down), layer(kernels, [hidden, width], true));
    let (centred, rms) = (
        Norm::layer(vector(kernels, width, 7), vector(kernels, width, 8), 1e-5),
        Norm::rms(vector(kernels, width, 7), 1e-5),
    );
    read::<K, _>([
        ("linear", kernels.linear(turned.clone(), &plain, Some(activation))),
        ("linear after a layer norm", kernels.normed_linear(input.clone(), &centred, &plain)),
        ("gated block", kernels.normed_feed_forward(input.clone(), &rms, &block, turned)),
        ("RMS norm", kernels.norm(input, &rms)),
    ])
}

pub(crate) fn tower_attention<K: Backprop>(
    kernels: &K,
    Shape { tokens, heads, .. }: Shape,
) -> Results {
    let qkv = random(kernels, [tokens, heads.qkv_width()], 4) * 2.0;
    let rotation = Rotation::new(random(kernels, [tokens, heads.width / 3], 5) * 3.0);
    let bias =
        Tensor::from_data(uniform([heads.query, tokens, tokens], 6).into_data(), &kernels.device());
    let across = [(5, 7), (tokens, 8), (tokens, 9)]
        .map(|(rows, seed)| random(kernels, [rows, 2 * heads.width], seed));
    read::<K, _>([
        ("rotate", kernels.rotate(qkv.clone(), heads, &rotation)),
        ("attend", kernels.attend(qkv.clone(), heads, &two_lengths(tokens), None)),
        ("attend with a bias", kernels.attend(qkv, heads, &two_lengths(tokens), Some(&bias))),
        ("attend across", kernels.attend_across(across, heads.width)),
    ])
}

/// Three sequences, of which one shares a prefix and one has a pool of its own, over steps of replies and prompts.
pub(crate) fn decoder_attention<K: Backprop>(
    kernels: &K,
    Shape { tokens, heads, .. }: Shape,
) -> Results {
    let (room, norms) =
        (3 * tokens + 20, [7, 8].map(|seed| Norm::rms(vector(kernels, heads.width, seed), 1e-5)));
    let mut first = kernels.cache(heads, room);
    let prompt =
        kernels.attend_causal(random(kernels, [tokens, heads.qkv_width()], 4) * 2.0, &mut first);
    // It leaves a gap in the pool.
    let passing = kernels.copy_cache(&first, 0, 7);
    let (mut second, mut third) =
        (kernels.copy_cache(&first, tokens / 2, room), kernels.cache(heads, room));
    drop(passing);

    let mut results = read::<K, _>([("a prompt", prompt)]);
    for (name, lengths) in
        [("drafts", [1, 6, 2]), ("a mixed step", [tokens, 1, 9]), ("replies", [1, 1, 1])]
    {
        let rows: usize = lengths.iter().sum();
        let positions: Vec<u32> = (0..2 * rows as u32)
            .map(|index| (5000 + 37 * index) * ((index / 2 + index) % 2))
            .collect();
        let rotation = kernels.rotation(&positions, &random(kernels, [2, heads.width / 3], 5));
        let runs = Runs { heads, lengths: &lengths, qk_norm: Some(&norms), rotation: &rotation };
        let qkv = random(kernels, [rows, heads.qkv_width()], rows as u8) * 2.0;
        results.push((
            name,
            values(kernels.attend_runs(qkv, runs, &mut [&mut first, &mut second, &mut third])),
        ));
        kernels.truncate(&mut second, tokens / 2 + 3);
    }
    results
}

pub(crate) fn pictures<K: Backprop>(kernels: &K, Shape { tokens, hidden, .. }: Shape) -> Results {
    let window = Window { picture: [tokens, 5], side: 3, stride: 2 };
    let (pixels, places) = (random(kernels, [5 * tokens, 3], 1), window.output().iter().product());
    let (filters, residual) =
        (layer(kernels, [hidden, 27], true), random(kernels, [places, hidden], 2));
    read::<K, _>([
        (
            "convolve",
            kernels.convolve(
                pixels.clone(),
                window,
                &filters,
                Some(residual),
                Some(Activation::Relu),
            ),
        ),
        ("max_pool", kernels.max_pool(pixels - 1.0, window)),
    ])
}

pub(crate) fn training<K: Backprop>(
    kernels: &K,
    Shape { tokens, hidden, heads, activation }: Shape,
) -> Results {
    // As small as real gradients are, and far below the range of f16.
    const TINY: f32 = 1e-9;
    let (width, lengths) = (heads.query * heads.width, two_lengths(tokens));
    let (qkv, input) = (
        random(kernels, [tokens, heads.qkv_width()], 4) * 2.0,
        random(kernels, [tokens, width], 3),
    );
    let (gradient, weight) =
        (random(kernels, [tokens, width], 5), random(kernels, [width, hidden], 6));
    let (mut value, mut moments) =
        (weight.clone(), [weight.clone() * 0.1, weight.clone().square()]);
    let step = AdamStep {
        number: 3,
        rate: 0.1,
        weight_decay: 0.5,
        clip: 0.7,
        betas: [0.9, 0.999],
        epsilon: 1e-8,
    };
    kernels.adamw(&mut value, &mut moments, random(kernels, [width, hidden], 7), step);
    let (sum, [mean, square]) = (random(kernels, [tokens, hidden + 3], 8), moments);
    let mut results = read::<K, _>([
        ("attend_each", kernels.attend_each(qkv.clone(), heads, &lengths)),
        (
            "its gradient",
            kernels.attend_each_backward(qkv.clone(), heads, &lengths, gradient.clone() * TINY)
                / TINY,
        ),
        ("a weight's gradient", kernels.product((gradient.clone() * TINY).transpose(), qkv) / TINY),
        ("product_onto", kernels.product_onto(input.clone(), weight.clone(), sum.clone(), 2)),
        ("what it was added to", sum),
        ("gate", kernels.gate(random(kernels, [tokens, 2 * width], 9) * 3.0, activation)),
        (
            "its gradient",
            kernels.gate_backward(
                random(kernels, [tokens, 2 * width], 9) * 3.0,
                activation,
                gradient.clone(),
            ),
        ),
        (
            "norm's gradient",
            kernels.norm_backward(
                input.clone(),
                &Norm::rms(vector(kernels, width, 7), 1e-5),
                gradient.clone(),
            ),
        ),
        ("dropout", kernels.dropout(input.clone(), 0.3, 0x1234_5678_9abc)),
        (
            "a packed layer",
            kernels.linear(
                input.clone(),
                &kernels.pack(weight.clone().transpose(), Some(vector(kernels, hidden, 2))),
                None,
            ),
        ),
        ("AdamW's value", value),
        ("AdamW's mean", mean),
        ("AdamW's square", square),
        ("what AdamW started from", weight),
    ]);
    results.push(("length", vec![kernels.length(&[input, gradient.transpose()])]));
    results
}

/// More rows than one launch takes, with ties among their logits.
pub(crate) fn tokens<K: Backprop>(kernels: &K) -> (Vec<f32>, Vec<u32>) {
    let logits = (uniform([40, 700], 1) * 24.0).round().into_data();
    let logits = Tensor::from_data(logits, &kernels.device()) / 4.0;
    let mut factors = Tensor::from_data(
        TensorData::new((0..700).map(|token| [1.0, 1.5][token % 2]).collect(), [1, 700]),
        &kernels.device(),
    );
    let logits = kernels.penalise(logits, 3..9, &mut factors, (4, 1.5));
    let logits = kernels.penalise(logits, 20..21, &mut factors, (6, 1.5));
    let shares = values(uniform([40], 2).abs());
    let draw = |(row, &share): (usize, &f32)| Draw {
        temperature: [0.0, 0.7, 2.0][row % 3],
        top_p: [1.0, 0.9, 0.3, 0.0][row % 4],
        share: share.into(),
    };
    (
        values(logits.clone()),
        kernels.draw(logits, &shares.iter().enumerate().map(draw).collect::<Vec<_>>()),
    )
}
