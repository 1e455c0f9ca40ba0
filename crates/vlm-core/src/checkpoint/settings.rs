//! A checkpoint's configuration and its processors' settings. What would change the output is applied or refused.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Checkpoint, read_json};
use crate::LoadError;

/// Pillow's numbers for its filters, as a processor's `resample` gives them.
pub(crate) mod resample {
    pub(crate) const LANCZOS: u8 = 1;
    pub(crate) const BILINEAR: u8 = 2;
    pub(crate) const BICUBIC: u8 = 3;
}

impl Checkpoint {
    /// `config.json` over `defaults`. A checkpoint leaves out what equals its family's default.
    pub(crate) fn config<T: DeserializeOwned>(&self, defaults: Value) -> Result<T, LoadError> {
        self.parse("config.json", over(defaults, self.json("config.json")?))
    }

    /// Refuses a `config.json` that sets any key of `fixed` to another value.
    pub(crate) fn require_config(&self, fixed: &Value) -> Result<(), LoadError> {
        self.require("config.json", &self.json("config.json")?, fixed)
    }

    /// The settings of the processor of pictures, over `defaults`. Those in `fixed` may have no other value.
    pub(crate) fn picture_settings<T: DeserializeOwned>(
        &self,
        defaults: Value,
        fixed: &Value,
    ) -> Result<T, LoadError> {
        let path = self.file(&["preprocessor_config.json", "processor_config.json"])?;
        // Since version 5, transformers saves the settings inside the processor's file.
        let mut settings: Value = read_json(&path)?;
        let nested = settings.get_mut("image_processor").map(Value::take);
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        self.processor(&file, nested.unwrap_or(settings), defaults, fixed)
    }

    /// The same for videos, whose settings older checkpoints share with pictures.
    pub(crate) fn video_settings<T: DeserializeOwned>(
        &self,
        defaults: Value,
        fixed: &Value,
    ) -> Result<T, LoadError> {
        const FILES: [&str; 2] = ["processor_config.json", "video_preprocessor_config.json"];
        let nested = self.optional_json::<Value>(FILES[0])?;
        if let Some(settings) =
            nested.and_then(|mut all| all.get_mut("video_processor").map(Value::take))
        {
            return self.processor(FILES[0], settings, defaults, fixed);
        }
        match self.optional_json(FILES[1])? {
            Some(settings) => self.processor(FILES[1], settings, defaults, fixed),
            None => self.picture_settings(defaults, fixed),
        }
    }

    fn processor<T: DeserializeOwned>(
        &self,
        file: &str,
        given: Value,
        defaults: Value,
        fixed: &Value,
    ) -> Result<T, LoadError> {
        let common = json!({
            "do_center_crop": false, "do_normalize": true, "do_rescale": true, "do_resize": true,
            "rescale_factor": 1.0 / 255.0,
        });
        self.require(file, &given, &over(common, fixed.clone()))?;
        self.parse(file, over(defaults, given))
    }

    /// Refuses the settings of a file if they give any key of `fixed`, at any depth, another value than null or that one.
    pub(crate) fn require(
        &self,
        file: &str,
        given: &Value,
        fixed: &Value,
    ) -> Result<(), LoadError> {
        for (key, supported) in fixed.as_object().into_iter().flatten() {
            match &given[key] {
                nested @ Value::Object(_) if supported.is_object() => {
                    self.require(file, nested, supported)?
                }
                found if found.is_null() || are_alike(found, supported) => {}
                found => {
                    return Err(self.refuse(
                        file,
                        &format!("`{key}` is {found}, and only {supported} is supported"),
                    ));
                }
            }
        }
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, file: &str, value: Value) -> Result<T, LoadError> {
        serde_json::from_value(value).map_err(|error| self.refuse(file, &error.to_string()))
    }
}

fn are_alike(first: &Value, second: &Value) -> bool {
    match first.as_f64().zip(second.as_f64()) {
        Some((first, second)) => (first - second).abs() < 1e-7,
        None => first == second,
    }
}

/// Where both are objects, the keys that `given` lacks or leaves null come from `defaults`.
fn over(defaults: Value, given: Value) -> Value {
    match (defaults, given) {
        (Value::Object(mut merged), Value::Object(given)) => {
            for (key, value) in given {
                let default = merged.remove(&key).unwrap_or_default();
                merged.insert(key, over(default, value));
            }
            merged.into()
        }
        (default, Value::Null) => default,
        (_, given) => given,
    }
}
