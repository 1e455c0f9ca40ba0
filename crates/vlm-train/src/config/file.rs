//! Settings as TOML, and the ranges that they must lie in.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Config;
use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads a TOML file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text =
            File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
        let text = text.map_err(|error| Error::file(path, error))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::file(path, "it is over 1 MiB, and so no file of settings"));
        }
        Self::from_toml(&text).map_err(|error| Error::file(path, error))
    }

    /// What the text leaves out comes from its `preset`, or else from the defaults.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        let mut given: toml::Table = text.parse().map_err(Error::setting)?;
        let preset =
            given.remove("preset").map(|name| Self::preset(name.as_str().unwrap_or_default()));
        preset.transpose()?.unwrap_or_default().overlaid([given])
    }

    /// The same with some settings changed, each written as `KEY=VALUE`. A word needs no quotes.
    ///
    /// ```
    /// let config = vlm_train::Config::default().with(["fusion.method=softmax", "lora.rank = 4"])?;
    /// assert_eq!((config.fusion.method, config.lora.rank), (vlm_train::FusionMethod::Softmax, 4));
    /// # Ok::<(), vlm_train::Error>(())
    /// ```
    pub fn with(&self, changes: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let parse = |change: &str| {
            let (key, text) = change
                .split_once('=')
                .ok_or_else(|| Error::setting(format!("write `{change}` as KEY=VALUE")))?;
            // TOML has no `.5`, and no word without quotes.
            let text = text.trim().to_lowercase();
            let value = text
                .parse()
                .or_else(|_| text.parse().map(toml::Value::Float))
                .unwrap_or(text.into());
            let nest = |value, name: &str| {
                toml::Table::from_iter([(name.trim().replace('-', "_"), value)])
            };
            Ok::<_, Error>(match key.split_once('.') {
                Some((section, name)) => nest(nest(value, name).into(), section),
                None => nest(value, key),
            })
        };
        let tables = changes.into_iter().map(|change| parse(change.as_ref()));
        self.overlaid(tables.collect::<Result<Vec<_>, _>>()?)
    }

    fn overlaid(&self, changes: impl IntoIterator<Item = toml::Table>) -> Result<Self, Error> {
        let mut merged = toml::Table::try_from(self).map_err(Error::setting)?;
        for (key, value) in changes.into_iter().flatten() {
            match (merged.get_mut(&key), value) {
                (Some(toml::Value::Table(section)), toml::Value::Table(given)) => {
                    section.extend(given)
                }
                (_, value) => drop(merged.insert(key, value)),
            }
        }
        let config: Self = merged
            .try_into()
            .map_err(|error| Error::setting(error.to_string().trim().replace('\n', " ")))?;
        config.check().map(|()| config)
    }

    /// The text that [`from_toml`](Self::from_toml) reads.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a config is a table")
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let ranges = [
            ("epochs", self.epochs as f64, 1.0, 1e4),
            ("batch_size", self.batch_size as f64, 1.0, 1e6),
            ("learning_rate", self.learning_rate, 0.0, f64::MAX),
            ("warmup", self.warmup, 0.0, 1.0),
            ("weight_decay", self.weight_decay, 0.0, f64::MAX),
            ("max_gradient_norm", self.max_gradient_norm, 0.0, f64::MAX),
            ("validation", self.validation, 0.0, 0.5),
            ("seed", self.seed as f64, 0.0, 9e18),
            ("checkpoint_every", self.checkpoint_every as f64, 1.0, f64::MAX),
            ("workers", self.workers as f64, 1.0, 64.0),
            ("lora.rank", self.lora.rank as f64, 1.0, 1024.0),
            ("lora.alpha", self.lora.alpha.into(), 0.0, f64::MAX),
            ("lora.dropout", self.lora.dropout.into(), 0.0, 0.9),
            ("fusion.learning_rate", self.fusion.learning_rate, 0.0, f64::MAX),
            ("fusion.linformer_rank", self.fusion.linformer_rank as f64, 1.0, 1024.0),
            ("fusion.linformer_features", self.fusion.linformer_features as f64, 1.0, 65_536.0),
            ("adcot.sigma_learning_rate", self.adcot.sigma_learning_rate, 0.0, f64::MAX),
            ("adcot.reasoning", self.adcot.reasoning, 0.0, 1.0),
        ];
        match ranges.into_iter().find(|&(_, value, least, most)| !(least..=most).contains(&value)) {
            Some((key, value, least, f64::MAX)) => {
                Err(Error::setting(format!("{key} must be {least} or more, not {value}")))
            }
            Some((key, value, least, most)) => {
                Err(Error::setting(format!("{key} must be from {least} to {most}, not {value}")))
            }
            None if self.adcot.ground_truth || self.adcot.conclusive_answer => Ok(()),
            None => Err(Error::setting(
                "with neither adcot.ground_truth nor adcot.conclusive_answer, there is no loss",
            )),
        }
    }
}
