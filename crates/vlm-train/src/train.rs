//! The run, from samples to an adapter.

use std::path::Path;
use std::time::Instant;

use datasets::Sample;
use tensor_backend::Cpu;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use tensor_backend::gpu;
use vlm_core::adapter::{FUSION_FILE, WEIGHTS_FILE};
use vlm_core::checkpoint::TensorFile;
use vlm_core::model::{FusionSpec, Pretrained};
use vlm_core::{Device, LoadOptions, Precision};

use crate::examples::{self, Example};
use crate::folder::{Folder, State, outputs};
use crate::fusion::FusionPlan;
use crate::model::{Model, Trainable};
use crate::parameters::Home;
use crate::schedule::Schedule;
use crate::workers::Workers;
use crate::{Config, Error, Event, OnEvent, Record, Tuning};

/// What is trained, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainOptions {
    /// The base model's name on the hub, or its folder.
    pub model: String,
    /// The device, the detail and the folder for features, which is otherwise in [`vlm_core::cache_folder`].
    ///
    /// On the CPU, an integer precision keeps the frozen weights in 8 bits; what is trained is always in f32. An adapter
    /// gives the first weights, and must have the layers and the rank that the config asks for. A
    /// [custom fusion layer](vlm_core::FusionDesign) is trained in place of the config's.
    pub load: LoadOptions,
    /// The recipe.
    pub config: Config,
    /// Save and return after so many of the run's steps. A later call goes on.
    pub stop_after: Option<usize>,
}

impl TrainOptions {
    /// The default recipe, for this model.
    pub fn new(model: impl Into<String>) -> Self {
        Self {
            model: model.into(),
            load: LoadOptions::default(),
            config: Config::default(),
            stop_after: None,
        }
    }
}

/// What [`train`] did.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Trained {
    /// The samples that are trained on.
    pub samples: usize,
    /// The samples that are held out.
    pub validation_samples: usize,
    /// The samples that could not be used.
    pub skipped: usize,
    /// The numbers that training changes.
    pub parameters: usize,
    /// The steps of the whole run.
    pub steps: usize,
    /// Those that are done, with an earlier call's.
    pub history: Vec<Record>,
    /// The time of this call's steps, without loading, validation and checkpoints.
    pub seconds: f64,
}

/// Tunes a model on the samples. The folder `out` is then an [`Adapter`](vlm_core::Adapter).
///
/// If `out` has a checkpoint of the same run, training goes on from there, and ends as if it had never stopped.
pub fn train(
    samples: &[Sample],
    out: impl AsRef<Path>,
    options: &TrainOptions,
    on_event: OnEvent,
) -> Result<Trained, Error> {
    train_into(samples, out.as_ref(), options, on_event)
}

/// Not generic, so that the model's passes are compiled here, and not again in each crate that trains.
#[inline(never)]
fn train_into(
    samples: &[Sample],
    out: &Path,
    options: &TrainOptions,
    on_event: OnEvent,
) -> Result<Trained, Error> {
    options.config.check()?;
    let (precision, workers) = (options.load.precision, 0..options.config.workers);
    let device = options.load.device.resolve(precision)?;
    if let Some(adapter) = &options.load.adapter {
        safekeep::protect_inputs(outputs(out), [adapter.folder()])?;
    }
    let run = Run { samples, folder: Folder::open(out, &options.config)?, options };
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda => run.on_gpus(workers.map(|index| gpu::on_cuda(index, precision)), on_event),
        #[cfg(feature = "wgpu")]
        Device::Wgpu => run.on_gpus(workers.map(|index| gpu::on_wgpu(index, precision)), on_event),
        Device::Cpu => {
            let kernels = match (options.config.tuning, precision) {
                (Tuning::Full, _) => Cpu::with_floats(precision),
                (_, Precision::Int4) => Cpu::new(Precision::Int8),
                _ => Cpu::new(precision),
            };
            run.on(Cpu::new(precision), workers.map(|_| kernels).collect(), on_event)
        }
        other => Err(other.not_built().into()),
    }
}

struct Run<'a> {
    samples: &'a [Sample],
    folder: Folder,
    options: &'a TrainOptions,
}

impl Run<'_> {
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    fn on_gpus<R: gpu::CubeRuntime>(
        self,
        gpus: impl Iterator<Item = Result<gpu::Gpu<R>, gpu::NoGpu>>,
        on_event: OnEvent,
    ) -> Result<Trained, Error> {
        let gpus: Vec<_> = gpus.collect::<Result<_, _>>().map_err(Error::setting)?;
        self.on(gpus[0].clone(), gpus.into_iter().map(gpu::Gpu::with_floats).collect(), on_event)
    }

    fn on<K: Trainable>(
        mut self,
        for_tower: K,
        devices: Vec<K>,
        on_event: OnEvent,
    ) -> Result<Trained, Error> {
        let TrainOptions { model: name, load, config: given, stop_after } = self.options;
        let mut config = self.folder.recipe(given);
        // The norm has no parameters, so an adapter's tensors would fit without it and yet mean something else.
        if let Some(adapter) = &load.adapter
            && let Some(FusionSpec::BuiltIn(layer)) = adapter.fusion(load.fusion.as_ref())?
        {
            config.fusion.norm = layer.norm_epsilon.is_some();
        }
        let config = &config;
        let cache = load.feature_cache.clone().or_else(|| safekeep::cache::section("features"));
        let cache = cache
            .ok_or_else(|| Error::setting("there is no cache folder for features: name one"))?;
        let pretrained = Pretrained::open_to_train(name, load, for_tower, &cache)?;
        if config.tuning == Tuning::Full && pretrained.spec.has_own_adapter() {
            return Err(Error::setting(format!(
                "{name} has an adapter of its own, and so can be tuned only with LoRA"
            )));
        }
        let fusion = FusionPlan::new(config, load.fusion.as_ref(), pretrained.spec.decoder.width)?;
        let fusion_spec = fusion.as_ref().map(|plan| &plan.spec);
        let examples = examples::prepare(self.samples, &pretrained, config, fusion_spec, on_event)?;
        let Pretrained { spec: model_spec, processor, tower } = pretrained;
        drop((processor, tower));

        let has_teacher = examples.iter().any(|example| example.teacher.is_some());
        let models = devices.into_iter().map(|kernels| {
            let mut model =
                Model::load(kernels, &model_spec, config, fusion.as_ref(), has_teacher)?;
            if let Some(adapter) = &load.adapter {
                start_from(&mut model, adapter.folder())?;
            }
            Ok(model)
        });
        let mut workers = Workers::new(models.collect::<Result<_, Error>>()?, config);
        let identity =
            model_spec.identity.clone().with("teacher", examples::teacher_digest(&examples));
        let mut state = State::new(
            given,
            model_spec.manifest(None)?.base_fingerprint,
            examples::digest(&examples),
            load.fusion
                .iter()
                .fold(identity, |identity, custom| identity.with("fusion", custom.name())),
        );
        self.folder.resume(&mut state, &mut workers.all)?;
        if !state.history.is_empty() {
            on_event(Event::Resumed { kept: state.history.len() });
        }

        let (mut schedule, mut seconds) = (Schedule::new(&examples, config), 0.0);
        let end = schedule.steps().min(stop_after.unwrap_or(usize::MAX));
        for step in state.history.len()..end {
            let started = Instant::now();
            let mut record = take_step(&mut workers, &mut schedule, step, config)?;
            seconds += started.elapsed().as_secs_f64();
            if schedule.ends_epoch(step) {
                let held: Vec<_> = schedule
                    .validation
                    .iter()
                    .copied()
                    .filter_map(Example::for_validation)
                    .collect();
                let loss = (!held.is_empty())
                    .then(|| workers.validate(&Vec::from_iter(&held)))
                    .transpose()?;
                record.validation = loss.filter(|loss| loss.is_finite());
            }
            state.history.push(record);
            if (step + 1).is_multiple_of(config.checkpoint_every) && step + 1 < end {
                check_weights(&workers, &mut schedule, step)?;
                self.folder.save(&state, &workers.all[0], &model_spec)?;
            }
            on_event(Event::Step { record: &state.history[step], total: schedule.steps() });
        }
        check_weights(&workers, &mut schedule, state.history.len().saturating_sub(1))?;
        self.folder.save(&state, &workers.all[0], &model_spec)?;

        Ok(Trained {
            samples: schedule.samples(),
            validation_samples: schedule.validation.len(),
            skipped: self.samples.len() - examples.len(),
            parameters: workers.all[0]
                .model
                .parameters
                .values
                .iter()
                .map(|value| value.shape().num_elements())
                .sum(),
            steps: schedule.steps(),
            history: state.history,
            seconds,
        })
    }
}

fn start_from<K: Trainable>(model: &mut Model<K>, adapter: &Path) -> Result<(), Error> {
    for (home, file) in [(Home::Weights, WEIGHTS_FILE), (Home::Fusion, FUSION_FILE)] {
        let path = adapter.join(file);
        if path.exists() {
            let file = TensorFile::open(&path)?;
            let loaded = model.parameters.load(home, &file).and_then(|()| file.check_all_read());
            loaded.map_err(|error| Error::setting(format!("the adapter does not have the layers and the rank that are to be trained: {error}")))?;
        }
    }
    model.refresh();
    Ok(())
}

fn take_step<K: Trainable>(
    workers: &mut Workers<K>,
    schedule: &mut Schedule,
    step: usize,
    config: &Config,
) -> Result<Record, Error> {
    let batch = schedule.batch(step);
    let measured = workers
        .measure(step, &batch.iter().flat_map(|(_, sequences)| sequences).collect::<Vec<_>>())?;
    let ([loss, hard, soft], gradient_norm) = (measured.losses, measured.norm);
    if !(loss + gradient_norm).is_finite() {
        return Err(not_finite(schedule, step));
    }
    let share_of_rate = schedule.share_of_rate(step);
    workers.update(measured, step + 1, share_of_rate);
    Ok(Record {
        step: step + 1,
        loss,
        hard,
        soft,
        sigma: workers.all[0].model.sigma(),
        gate: workers.all[0].model.gate(),
        learning_rate: config.learning_rate * share_of_rate,
        gradient_norm,
        validation: None,
    })
}

/// Tries the weights that a step left on its own samples, so that ruined ones never replace a good checkpoint.
fn check_weights<K: Trainable>(
    workers: &Workers<K>,
    schedule: &mut Schedule,
    step: usize,
) -> Result<(), Error> {
    let batch = schedule.batch(step);
    let measured = workers.measure(step, &[&batch[0].1[0]])?;
    if (measured.losses[0] + measured.norm).is_finite() {
        Ok(())
    } else {
        Err(not_finite(schedule, step))
    }
}

fn not_finite(schedule: &mut Schedule, step: usize) -> Error {
    Error::NotFinite {
        step: step + 1,
        samples: schedule.batch(step).into_iter().map(|(id, _)| id.to_owned()).collect(),
    }
}
