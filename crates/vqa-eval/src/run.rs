use std::path::Path;

use vlm_api::Vlm;

use crate::dataset::{is_scored_open, picture_file_bytes};
use crate::folder::{Folder, PREDICTIONS_FILE, Predictions, place, read_predictions};
use crate::scores::Sheet;
use crate::setup::SETUP_FILE;
use crate::visit::visit;
use crate::{Dataset, Error, Event, OnEvent, Prediction, ReportOptions, RunOptions, Scores, Setup};
use crate::{ask, report};

/// One model's predictions for one dataset, kept in a folder that is locked while this lives.
#[derive(Debug)]
pub struct Run<'a> {
    folder: Folder,
    record: Record<'a>,
}

/// What a run's folder holds.
#[derive(Debug)]
pub(crate) struct Record<'a> {
    pub(crate) dataset: &'a Dataset,
    pub(crate) setup: Setup,
    pub(crate) predictions: Predictions,
}

impl<'a> Run<'a> {
    /// Asks the model whatever `folder` has no answer to, saving each prediction as it comes.
    ///
    /// A folder with answers from another model, other settings or other data is refused.
    pub fn predict(
        folder: impl AsRef<Path>,
        dataset: &'a Dataset,
        model: &dyn Vlm,
        options: &RunOptions,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let setup = Setup::new(model.name(), options, dataset);
        let mut run = Self::resume(folder.as_ref(), dataset, setup)?;
        run.record.check_pictures(folder.as_ref())?;
        run.save()?;

        let predictions = &mut run.record.predictions;
        let (kept, rows): (Vec<_>, Vec<_>) = (0..dataset.samples.len())
            .take(options.limit.unwrap_or(usize::MAX))
            .filter(|&row| options.shard.is_none_or(|shard| shard.holds(dataset.batch_of[row])))
            .partition(|&row| predictions[row].as_ref().is_some_and(|saved| !saved.has_failed()));
        if !kept.is_empty() {
            on_event(Event::Resumed { kept: kept.len() });
        }

        let progress = |done| Event::Progress { step: "Answering", done, total: rows.len() };
        on_event(progress(0));
        let mut append = run.folder.appender()?;
        let mut done = 0;
        visit(
            dataset,
            &rows,
            options.concurrency,
            |row, pictures| ask::predict(model, &dataset.samples[row], pictures, options),
            |row, prediction| {
                let prediction = prediction?;
                append(&prediction)?;
                if let Some(reason) = &prediction.error {
                    on_event(Event::Failed { id: &prediction.id, reason });
                }
                predictions[row] = Some(Box::new(prediction));
                done += 1;
                on_event(progress(done));
                Ok(())
            },
        )?;
        drop(append);
        run.folder.replace_predictions(predictions)?;
        Ok(run)
    }

    /// Opens a run as it stands, to report on it.
    pub fn open(folder: impl AsRef<Path>, dataset: &'a Dataset) -> Result<Self, Error> {
        let record = Record::read(folder.as_ref(), dataset)?;
        Ok(Self { folder: Folder::lock(folder.as_ref())?, record })
    }

    /// Gathers the predictions of shards, which must have one model and the same settings.
    pub fn merge(
        folder: impl AsRef<Path>,
        dataset: &'a Dataset,
        shards: &[impl AsRef<Path>],
    ) -> Result<Self, Error> {
        let Some(first) = shards.first() else { return Self::open(folder, dataset) };
        let mut setup = Setup::read(first)?;
        setup.data = dataset.record();
        let shards = shards.iter().map(AsRef::as_ref);
        for shard in shards.clone() {
            Setup::read(shard)?.check_same(&setup, shard)?;
        }
        let mut run = Self::resume(folder.as_ref(), dataset, setup)?;
        for shard in shards {
            place(read_predictions(shard)?, shard, dataset, &mut run.record.predictions)?;
        }
        run.save()?;
        Ok(run)
    }

    /// The predictions so far, in the dataset's order.
    pub fn predictions(&self) -> impl Iterator<Item = &Prediction> {
        self.record.predictions.iter().flatten().map(Box::as_ref)
    }

    /// Whether any prediction is for an open question with references, which text metrics score.
    pub fn has_open_questions(&self) -> bool {
        self.record.rows().any(|row| is_scored_open(&self.record.dataset.samples[row]))
    }

    /// Scores every prediction in the folder, and writes `scores.json` and `report.html` there.
    pub fn report(&self, options: &ReportOptions, on_event: OnEvent) -> Result<Scores, Error> {
        let Self { folder, record } = self;
        let mut open = options.open.clone();
        open.judge_log.get_or_insert_with(|| folder.path.join("judge.jsonl"));

        let baseline = options.baseline.as_deref().map(|path| record.read_baseline(path));
        let baseline = baseline.transpose()?;
        let sheet = Sheet::new(record, &open, on_event)?;
        let baseline = baseline.as_ref().map(|other| Sheet::new(other, &open, on_event));
        let baseline = baseline.transpose()?;

        let scores = Scores::new(&sheet, baseline.as_ref(), &options.bootstrap, on_event);
        folder.replace_json("scores.json", &scores)?;
        let page = report::render(&scores, &sheet, baseline.as_ref(), options, on_event)?;
        folder.replace("report.html", |file| std::io::Write::write_all(file, page.as_bytes()))?;
        Ok(scores)
    }

    fn resume(path: &Path, dataset: &'a Dataset, setup: Setup) -> Result<Self, Error> {
        let folder = Folder::lock(path)?;
        let mut predictions = vec![None; dataset.samples.len()];
        if !path.join(SETUP_FILE).exists() {
            if path.join(PREDICTIONS_FILE).exists() {
                let reason = format!(
                    "it has a {PREDICTIONS_FILE} and no {SETUP_FILE} to say whose it is; \
                     choose another folder"
                );
                return Err(Error::unusable(path, reason));
            }
        } else {
            let same = Setup::read(path)?.check_same(&setup, path);
            let saved = read_predictions(path)?;
            if same.is_err() && saved.iter().all(Prediction::has_failed) {
                // With no answer to lose, a mistyped setting can be put right in place.
                folder.replace_predictions(&predictions)?;
            } else {
                same?;
                place(saved, path, dataset, &mut predictions)?;
            }
        }
        Ok(Self { folder, record: Record { dataset, setup, predictions } })
    }

    fn save(&self) -> Result<(), Error> {
        self.folder.replace_json(SETUP_FILE, &self.record.setup)?;
        self.folder.replace_predictions(&self.record.predictions)
    }
}

impl<'a> Record<'a> {
    fn read(folder: &Path, dataset: &'a Dataset) -> Result<Self, Error> {
        let setup = Setup::read(folder)?;
        if let Some(difference) = setup.data.difference(&dataset.record()) {
            let (folder, differences) = (folder.to_owned(), vec![difference]);
            return Err(Error::DifferentRun { folder, differences });
        }
        let mut predictions = vec![None; dataset.samples.len()];
        place(read_predictions(folder)?, folder, dataset, &mut predictions)?;
        Ok(Self { dataset, setup, predictions })
    }

    fn read_baseline(&self, folder: &Path) -> Result<Self, Error> {
        let baseline = Self::read(folder, self.dataset)?;
        if !self.rows().any(|row| baseline.predictions[row].is_some()) {
            return Err(Error::unusable(folder, "it has no sample in common with this run"));
        }
        Ok(baseline)
    }

    /// The rows that have a prediction.
    pub(crate) fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.predictions.len()).filter(|&row| self.predictions[row].is_some())
    }

    /// The dataset's digest holds only the names of picture files, so their sizes are compared.
    fn check_pictures(&self, folder: &Path) -> Result<(), Error> {
        let changed = self.dataset.samples.iter().zip(&self.predictions).find(|(sample, saved)| {
            let answered = saved.as_ref().filter(|saved| !saved.has_failed());
            let then = answered.and_then(|saved| saved.picture_bytes);
            then.is_some_and(|then| picture_file_bytes(sample).is_some_and(|now| now != then))
        });
        let Some((sample, _)) = changed else { return Ok(()) };
        let differences = vec![format!("sample {:?} had another picture", sample.id)];
        Err(Error::DifferentRun { folder: folder.to_owned(), differences })
    }
}
