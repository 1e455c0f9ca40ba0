use std::path::Path;

use safekeep::{Log, RELEASE};
use vlm_api::Vlm;

use crate::dataset::is_scored_open;
use crate::folder::{Folder, PREDICTIONS_FILE, Predictions, judge_log, place, read_predictions};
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
    /// A folder with answers from another [model](Vlm::identity), other settings, other data or other pictures is refused.
    pub fn predict(
        folder: impl AsRef<Path>,
        dataset: &'a Dataset,
        model: &dyn Vlm,
        options: &RunOptions,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let setup = Setup::new(model, options, dataset);
        let (mut run, begun_by) = Self::resume(folder.as_ref(), dataset, setup)?;
        run.record.check_media(folder.as_ref())?;
        run.save()?;

        let predictions = &mut run.record.predictions;
        let (kept, rows): (Vec<_>, Vec<_>) = (0..dataset.samples.len())
            .take(options.limit.unwrap_or(usize::MAX))
            .filter(|&row| options.shard.is_none_or(|shard| shard.holds(dataset.batch_of[row])))
            .partition(|&row| predictions[row].as_ref().is_some_and(|saved| !saved.has_failed()));
        if !kept.is_empty() {
            on_event(Event::Resumed { kept: kept.len() });
            if begun_by.as_deref() != Some(RELEASE) {
                on_event(Event::Warning(
                    "another release gave the answers so far, and they may differ from this one's; \
                     if the model has changed since, start again in another folder",
                ));
            }
        }

        let progress = |done| Event::Progress { step: "Answering", done, total: rows.len() };
        on_event(progress(0));
        let mut log = Log::open(&run.folder.path.join(PREDICTIONS_FILE))?;
        let mut done = 0;
        visit(
            dataset,
            &rows,
            options.concurrency,
            |row, pictures| ask::predict(model, &dataset.samples[row], pictures, options),
            |row, prediction| {
                let prediction = prediction?;
                log.append(&prediction)?;
                if let Some(reason) = &prediction.error {
                    on_event(Event::Failed { id: &prediction.id, reason });
                }
                predictions[row] = Some(Box::new(prediction));
                done += 1;
                on_event(progress(done));
                Ok(())
            },
        )?;
        drop(log);
        run.save()?;
        Ok(run)
    }

    /// Opens a run as it stands, to report on it.
    pub fn open(folder: impl AsRef<Path>, dataset: &'a Dataset) -> Result<Self, Error> {
        let record = Record::read(folder.as_ref(), dataset)?;
        Ok(Self { folder: Folder::lock(folder.as_ref(), dataset)?, record })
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
        let (mut run, _) = Self::resume(folder.as_ref(), dataset, setup)?;
        for shard in shards {
            place(read_predictions(shard)?, shard, dataset, &mut run.record.predictions)?;
        }
        run.record.check_media(folder.as_ref())?;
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
        open.judge_log.get_or_insert_with(|| judge_log(&folder.path));

        let baseline = options.baseline.as_deref().map(|path| record.read_paired(path));
        let baseline = baseline.transpose()?;
        let sheet = Sheet::new(record, &open, on_event)?;
        let baseline = baseline.as_ref().map(|other| Sheet::new(other, &open, on_event));
        let baseline = baseline.transpose()?;

        let scores = Scores::new(&sheet, baseline.as_ref(), &options.bootstrap, on_event);
        let page = report::render(&scores, &sheet, baseline.as_ref(), options, on_event)?;
        folder.save_report(&scores, &page)?;
        Ok(scores)
    }

    /// The run with the predictions that the folder has, and the release that made those.
    fn resume(
        path: &Path,
        dataset: &'a Dataset,
        setup: Setup,
    ) -> Result<(Self, Option<String>), Error> {
        let folder = Folder::lock(path, dataset)?;
        let (mut predictions, mut release) = (vec![None; dataset.samples.len()], None);
        if path.join(SETUP_FILE).exists() {
            let (stored, saved) = (Setup::read(path)?, read_predictions(path)?);
            let same = stored.check_same(&setup, path);
            // With no answer to lose, a mistyped setting can be put right in place.
            if same.is_ok() || !saved.iter().all(Prediction::has_failed) {
                same?;
                place(saved, path, dataset, &mut predictions)?;
            }
            release = stored.release;
        }
        Ok((Self { folder, record: Record { dataset, setup, predictions } }, release))
    }

    fn save(&self) -> Result<(), Error> {
        self.folder.save(&self.record.setup, &self.record.predictions)
    }
}

impl<'a> Record<'a> {
    pub(crate) fn read(folder: &Path, dataset: &'a Dataset) -> Result<Self, Error> {
        let setup = Setup::read(folder)?;
        if let Some(difference) = setup.data.difference(&dataset.record()) {
            let (folder, differences) = (folder.to_owned(), vec![difference]);
            return Err(Error::DifferentRun { folder, differences });
        }
        let mut predictions = vec![None; dataset.samples.len()];
        place(read_predictions(folder)?, folder, dataset, &mut predictions)?;
        Ok(Self { dataset, setup, predictions })
    }

    /// Another run that can be compared with this one.
    pub(crate) fn read_paired(&self, folder: &Path) -> Result<Self, Error> {
        let baseline = Self::read(folder, self.dataset)?;
        if !self.rows().any(|row| baseline.predictions[row].is_some()) {
            return Err(Error::unusable(folder, "it has no sample in common with this run"));
        }
        let differs = |&row: &usize| {
            let [ours, theirs] =
                [self, &baseline].map(|record| record.predictions[row].as_ref()?.media.as_ref());
            ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
        };
        if let Some(row) = self.rows().find(differs) {
            return Err(self.other_media(row, folder));
        }
        Ok(baseline)
    }

    /// The rows that have a prediction.
    pub(crate) fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.predictions.len()).filter(|&row| self.predictions[row].is_some())
    }

    /// The dataset's digest holds only the names of pictures and clips, so each prediction has a hash of their content.
    fn check_media(&self, folder: &Path) -> Result<(), Error> {
        let is_stale = |&row: &usize| {
            self.predictions[row]
                .as_ref()
                .is_some_and(|saved| saved.is_stale(&self.dataset.samples[row]))
        };
        self.rows().find(is_stale).map_or(Ok(()), |row| Err(self.other_media(row, folder)))
    }

    fn other_media(&self, row: usize, folder: &Path) -> Error {
        let difference =
            format!("sample {:?} had another picture or clip", self.dataset.samples[row].id);
        Error::DifferentRun { folder: folder.to_owned(), differences: vec![difference] }
    }
}
