//! The assistant as a teacher, of a model that will have no detector.

use std::path::{Path, PathBuf};

use datasets::Sample;
use vlm_train::{Event, OnEvent, Taught, TeachOptions};

use crate::{Assistant, Error, files};

impl Assistant {
    /// Adds its answer and its probabilities to each sample, as [`vlm_train::teach`] does. With a detector, its
    /// observations are the reasoning.
    pub fn teach(
        &self,
        samples: &[Sample],
        out: impl AsRef<Path>,
        options: &TeachOptions,
        on_event: OnEvent,
    ) -> Result<Taught, Error> {
        Ok(vlm_train::teach(samples, out, self, &self.as_teacher(options), on_event)?)
    }

    /// Makes a dataset of the pictures in these files and folders, which need no labels. It asks about what its
    /// detector sees in each, and answers itself.
    ///
    /// ```no_run
    /// let assistant = roadvqa::Assistant::builder().build()?;
    /// let taught = assistant.teach_pictures(&["camera/".into()], "taught.jsonl", &Default::default(), &mut |_| {})?;
    /// println!("{} samples", taught.taught);
    /// # Ok::<(), roadvqa::Error>(())
    /// ```
    pub fn teach_pictures(
        &self,
        paths: &[PathBuf],
        out: impl AsRef<Path>,
        options: &TeachOptions,
        on_event: OnEvent,
    ) -> Result<Taught, Error> {
        let (detector, config) = self.sight.as_ref().ok_or(Error::NoDetector)?;
        let listing = files::list(paths)?;
        let (clips, pictures): (Vec<_>, Vec<_>) = listing.media.into_iter().partition(|path| {
            vlm_api::Video::is_named_as_one(path) && !vlm_api::Image::is_named_as_one(path)
        });
        let others = clips
            .into_iter()
            .chain(listing.others)
            .map(|path| (path, "it is not a picture".to_owned()));
        for (path, reason) in others.chain(listing.unreadable) {
            on_event(Event::Skipped { id: &path.display().to_string(), reason: &reason });
        }
        if pictures.is_empty() {
            return Err(Error::NoPictures { paths: paths.to_vec() });
        }
        let quiz = |image: &_| config.quiz(detector, image);
        Ok(vlm_train::teach_pictures(
            &pictures,
            &quiz,
            out,
            self,
            &self.as_teacher(options),
            on_event,
        )?)
    }

    fn as_teacher(&self, options: &TeachOptions) -> TeachOptions {
        let mut options = options.clone();
        options.observes |= self.sight.is_some();
        options
    }
}
