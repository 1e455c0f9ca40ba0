//! Rotary positions: plain, on three axes (M-RoPE), or stretched for long prompts (LongRoPE, Llama 3).

use std::ops::Range;

use burn::tensor::TensorData;
use serde::Deserialize;
use tensor_backend::{Kernels, Rotation, Rows};

use crate::processor::Grid;

/// The keys of a decoder's configuration that concern positions, in their older and newer places.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct RotaryConfig {
    pub(super) max_position_embeddings: usize,
    rope_parameters: Option<Parameters>,
    rope_scaling: Option<Parameters>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    original_max_position_embeddings: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Parameters {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    original_max_position_embeddings: Option<usize>,
    mrope_section: Vec<u16>,
    short_factor: Vec<f32>,
    long_factor: Vec<f32>,
    factor: Option<f32>,
    attention_factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
}

#[derive(Clone, Debug)]
pub(super) struct Rotary {
    /// Radians a position for each pair: for prompts of up to `short_context` tokens, and for longer.
    frequencies: [Vec<f32>; 2],
    short_context: usize,
    /// Which axis of a position each pair turns with.
    axes: Vec<usize>,
    scale: f32,
}

impl Rotary {
    /// With `is_interleaved`, the three axes take turns among the pairs, and do not have a run of them each.
    pub(super) fn new(
        config: &RotaryConfig,
        head_width: usize,
        is_interleaved: bool,
    ) -> Result<Self, String> {
        let given =
            config.rope_scaling.clone().or(config.rope_parameters.clone()).unwrap_or_default();
        let share = given.partial_rotary_factor.or(config.partial_rotary_factor).unwrap_or(1.0);
        let turned = (head_width as f32 * share) as usize;
        if !(2..=head_width).contains(&turned) || turned % 2 == 1 {
            return Err("the rotary width of a head must be even".into());
        }
        let (pairs, theta) =
            (turned / 2, given.rope_theta.or(config.rope_theta).unwrap_or(10_000.0));
        let periods: Vec<f32> =
            (0..pairs).map(|pair| theta.powf((2 * pair) as f32 / turned as f32)).collect();
        let slowed = |factors: &[f32]| {
            periods.iter().zip(factors).map(|(period, factor)| (period * factor).recip()).collect()
        };

        let sections = given.mrope_section.iter().take(3).enumerate();
        let mut axes: Vec<usize> =
            sections.flat_map(|(axis, &count)| std::iter::repeat_n(axis, count.into())).collect();
        match axes.len() {
            _ if is_interleaved => {
                let section = |axis: usize| {
                    given.mrope_section.get(axis).map_or(20, |&count| usize::from(count))
                };
                axes = (0..pairs)
                    .map(|pair| if pair / 3 < section(pair % 3) { pair % 3 } else { 0 })
                    .collect();
            }
            0 => axes = vec![0; pairs],
            count if count != pairs => return Err(format!("mrope_section must add up to {pairs}")),
            _ => {}
        }
        match given.rope_type.as_deref().or(given.r#type.as_deref()).unwrap_or("default") {
            // Dynamic scaling starts only past the context.
            "default" | "mrope" | "dynamic" => Ok(Self {
                frequencies: [slowed(&vec![1.0; pairs]), Vec::new()],
                short_context: usize::MAX,
                axes,
                scale: 1.0,
            }),
            "llama3" => {
                let (Some(factor), Some(low), Some(high), Some(original)) = (
                    given.factor,
                    given.low_freq_factor,
                    given.high_freq_factor,
                    given.original_max_position_embeddings,
                ) else {
                    return Err(
                        "Llama 3's rotary scaling needs its three factors and its original context"
                            .into(),
                    );
                };
                // Pairs that turn seldom within the original context are slowed by the factor, and quick ones not at all.
                let slowing = |period: &f32| {
                    let turns = original as f32 / (std::f32::consts::TAU * period);
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    ((1.0 - kept) / factor + kept).recip()
                };
                let frequencies = slowed(&periods.iter().map(slowing).collect::<Vec<_>>());
                Ok(Self {
                    frequencies: [frequencies, Vec::new()],
                    short_context: usize::MAX,
                    axes,
                    scale: 1.0,
                })
            }
            "longrope" | "su" => {
                let original = config
                    .original_max_position_embeddings
                    .or(given.original_max_position_embeddings);
                let Some(short_context) = original.filter(|_| {
                    given.short_factor.len() == pairs && given.long_factor.len() == pairs
                }) else {
                    return Err(format!(
                        "LongRoPE needs its original context, and {pairs} short and long factors"
                    ));
                };
                let factor = given
                    .factor
                    .unwrap_or(config.max_position_embeddings as f32 / short_context as f32)
                    .max(1.0);
                let scale = given
                    .attention_factor
                    .unwrap_or((1.0 + factor.ln() / (short_context as f32).ln()).sqrt());
                Ok(Self {
                    frequencies: [slowed(&given.short_factor), slowed(&given.long_factor)],
                    short_context,
                    axes,
                    scale,
                })
            }
            kind => Err(format!("rotary scaling of the kind `{kind}` is not supported")),
        }
    }

    /// Whether the sequence takes the frequencies for long prompts.
    pub(super) fn is_stretched(&self, positions: &Positions) -> bool {
        positions.prompt > self.short_context
    }

    /// `[axes, pairs]`. Each pair turns along one of three axes, and long prompts have three of their own.
    pub(super) fn frequencies(&self) -> TensorData {
        let along = |frequencies: &[f32], axis: usize| {
            let pairs = frequencies.iter().zip(&self.axes);
            Vec::from_iter(
                pairs.map(|(&frequency, &own)| if own == axis { frequency } else { 0.0 }),
            )
        };
        let all: Vec<f32> = self
            .frequencies
            .iter()
            .flat_map(|each| (0..3).flat_map(|axis| along(each, axis)))
            .collect();
        let shape = [all.len() / self.axes.len(), self.axes.len()];
        TensorData::new(all, shape)
    }

    /// The rotation for rows that are runs of several sequences' tokens. `frequencies` are its own, on the device.
    pub(super) fn rotation<'a, K: Kernels>(
        &self,
        kernels: &K,
        frequencies: &Rows<K>,
        runs: impl Iterator<Item = (&'a Positions, Range<usize>)>,
    ) -> Rotation<K::Backend> {
        let along_axes = |(positions, tokens): (&'a Positions, Range<usize>)| {
            let (own, axes) = (usize::from(self.is_stretched(positions)), frequencies.dims()[0]);
            tokens.flat_map(move |token| {
                (0..axes).map(move |axis| {
                    if axis / 3 == own { positions.of(token)[axis % 3] as u32 } else { 0 }
                })
            })
        };
        let rotation = kernels.rotation(&Vec::from_iter(runs.flat_map(along_axes)), frequencies);
        if self.scale == 1.0 { rotation } else { rotation.scaled(self.scale) }
    }
}

/// Each token's time, row and column. Text moves on all three, so without grids they are its index.
#[derive(Clone, Debug, Default)]
pub struct Positions {
    /// The tokens in the prompt, by which LongRoPE chooses its frequencies.
    pub(crate) prompt: usize,
    /// Up to the end of the last grid.
    listed: Vec<[usize; 3]>,
    /// Where the text after that resumes.
    resumes: usize,
}

impl Positions {
    fn of(&self, token: usize) -> [usize; 3] {
        self.listed
            .get(token)
            .copied()
            .unwrap_or_else(|| [self.resumes + token - self.listed.len(); 3])
    }

    /// Lays out tokens, which follow those placed before, as layers of a grid.
    pub(crate) fn place(
        &mut self,
        tokens: Range<usize>,
        Grid { size: (columns, rows), time_step }: Grid,
    ) {
        let [origin, ..] = self.of(tokens.start);
        self.listed.extend((self.resumes..origin).map(|position| [position; 3]));
        for cell in 0..tokens.len() {
            let time = ((cell / (columns * rows)) as f32 * time_step) as usize;
            let position =
                [time, cell / columns % rows, cell % columns].map(|offset| origin + offset);
            self.resumes =
                position.into_iter().fold(self.resumes, |resumes, at| resumes.max(at + 1));
            self.listed.push(position);
        }
    }
}
