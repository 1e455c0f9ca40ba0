//! What training writes, and what PEFT does.

mod merge;
mod peft;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use burn::tensor::TensorData;
use caf_attention::FusionLayerConfig;
use safekeep::Digest;
use serde::{Deserialize, Serialize};

use self::peft::PeftConfig;
use crate::checkpoint::{Patch, Weights, float_type, plain_name, read_json};
use crate::model::FusionSpec;
use crate::{CustomFusion, Detail, LoadError};

/// The adapter's tensors.
pub const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// PEFT's settings. A fully tuned model has none.
pub const PEFT_FILE: &str = "adapter_config.json";
/// The [`Manifest`].
pub const MANIFEST_FILE: &str = "roadvqa.json";
/// The fusion layer's tensors.
pub const FUSION_FILE: &str = "fusion.safetensors";
/// Version 2 added custom fusion layers, and the norm in the others.
const VERSION: u64 = 2;

/// What PEFT's files have no place for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    base_model: String,
    /// Tells the base model's weights from others.
    pub base_fingerprint: String,
    detail: Detail,
    fusion: Option<FusionLayerConfig>,
    /// The name of a [`CustomFusion`].
    #[serde(skip_serializing_if = "Option::is_none")]
    custom_fusion: Option<String>,
}

impl Manifest {
    pub(crate) fn new(
        base_model: &str,
        base: &Weights,
        detail: Detail,
        fusion: Option<&FusionSpec>,
    ) -> Result<Self, LoadError> {
        let (fusion, custom_fusion) = match fusion {
            Some(FusionSpec::BuiltIn(config)) => (Some(config.clone()), None),
            Some(FusionSpec::Custom(custom)) => (None, Some(custom.name().to_owned())),
            None => (None, None),
        };
        Ok(Self {
            version: VERSION,
            base_model: base_model.to_owned(),
            base_fingerprint: fingerprint(base)?,
            detail,
            fusion,
            custom_fusion,
        })
    }

    fn read(path: &Path) -> Result<Self, LoadError> {
        safekeep::from_versioned_json(read_json(path)?, VERSION)
            .map_err(|cause| LoadError::bad_file(path, cause))
    }
}

/// A folder of changes to a model: the result of training, or a LoRA adapter that PEFT saved.
///
/// ```no_run
/// use vlm_core::{Adapter, LoadOptions, LocalVlm};
///
/// let adapter = Adapter::open("runs/signs")?;
/// let base = adapter.base_model().unwrap_or(LocalVlm::DEFAULT).to_owned();
/// let mut options = LoadOptions::default();
/// options.adapter = Some(adapter);
/// let model = LocalVlm::load(&base, &options)?;
/// # Ok::<(), vlm_core::LoadError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) folder: PathBuf,
    manifest: Option<Manifest>,
    peft: Option<PeftConfig>,
}

impl Adapter {
    /// Reads the adapter's settings. Its tensors are read when a model loads.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, LoadError> {
        let folder = folder.as_ref().to_owned();
        let present = |name: &str| Some(folder.join(name)).filter(|path| path.is_file());
        let manifest = present(MANIFEST_FILE).map(|path| Manifest::read(&path)).transpose()?;
        let peft = present(PEFT_FILE).map(|path| PeftConfig::read(&path)).transpose()?;
        let lacks = |file| {
            Err(LoadError::bad_file(
                &folder,
                format!("it is not an adapter's folder: it has no {file}"),
            ))
        };
        match (present(WEIGHTS_FILE), &manifest, &peft) {
            (None, ..) => lacks(WEIGHTS_FILE),
            (_, None, None) => lacks(PEFT_FILE),
            _ => Ok(Self { folder, manifest, peft }),
        }
    }

    /// The folder that it was opened from.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The hub name or the folder of the model that it was trained on.
    pub fn base_model(&self) -> Option<&str> {
        let of_peft = || self.peft.as_ref()?.base_model_name_or_path.as_deref();
        self.manifest
            .as_ref()
            .map(|manifest| &manifest.base_model[..])
            .or_else(of_peft)
            .filter(|name| !name.is_empty())
    }

    /// A hash of the adapter's tensors, which tells one state of training from another.
    pub fn digest(&self) -> Result<String, LoadError> {
        let mut hasher = blake3::Hasher::new();
        for path in [WEIGHTS_FILE]
            .into_iter()
            .chain(self.has_fusion().then_some(FUSION_FILE))
            .map(|file| self.folder.join(file))
        {
            let hashed =
                std::fs::File::open(&path).and_then(|file| hasher.update_reader(file).map(drop));
            hashed.map_err(|error| LoadError::bad_file(&path, error))?;
        }
        Ok(hasher.finalize().to_hex()[..16].to_owned())
    }

    /// A hash of its tensors and its settings.
    pub(crate) fn content_digest(&self) -> Result<Digest, LoadError> {
        let files = [WEIGHTS_FILE, PEFT_FILE, MANIFEST_FILE, FUSION_FILE]
            .map(|file| self.folder.join(file));
        let mut present = files.iter().filter(|file| file.exists());
        present.try_fold(Digest::default(), |digest, file| Ok(digest.and(Digest::of_file(file)?)))
    }

    pub(crate) fn detail(&self) -> Option<Detail> {
        Some(self.manifest.as_ref()?.detail)
    }

    pub(crate) fn has_fusion(&self) -> bool {
        self.manifest
            .iter()
            .any(|manifest| manifest.fusion.is_some() || manifest.custom_fusion.is_some())
    }

    /// Its fusion layer. If that is a program's own, it must be `custom`.
    pub fn fusion(&self, custom: Option<&CustomFusion>) -> Result<Option<FusionSpec>, LoadError> {
        let Some(manifest) = &self.manifest else { return Ok(None) };
        let Some(name) = &manifest.custom_fusion else {
            return Ok(manifest.fusion.clone().map(FusionSpec::BuiltIn));
        };
        let custom = custom.filter(|custom| custom.name() == name).ok_or_else(|| {
            let reason = format!(
                "it was trained with the custom fusion layer `{name}`, which a Rust program must give in LoadOptions::fusion"
            );
            LoadError::bad_file(&self.folder, reason)
        })?;
        Ok(Some(FusionSpec::Custom(custom.clone())))
    }

    /// The weights of the model of this name with the adapter's changes, unless it was made for another.
    pub(crate) fn patch(&self, model: &str, base: Weights) -> Result<Weights, LoadError> {
        let is_hub_name = |name: &str| {
            name.split('/').count() == 2
                && !name.starts_with(['.', '/'])
                && !Path::new(name).exists()
        };
        let is_foreign = match (&self.manifest, self.base_model()) {
            (Some(manifest), _) => manifest.base_fingerprint != fingerprint(&base)?,
            (None, Some(trained_on)) => {
                is_hub_name(trained_on)
                    && is_hub_name(model)
                    && !trained_on.eq_ignore_ascii_case(model)
            }
            (None, None) => false,
        };
        if is_foreign {
            let trained_on = self.base_model().unwrap_or_default().to_owned();
            return Err(LoadError::ForeignAdapter {
                adapter: self.folder.clone(),
                trained_on,
                model: model.to_owned(),
            });
        }
        let scale = |rank: usize| match &self.peft {
            Some(PeftConfig { lora_alpha: Some(alpha), use_rslora, .. }) => {
                Ok(alpha / if *use_rslora { (rank as f32).sqrt() } else { rank as f32 })
            }
            _ => Err(LoadError::bad_file(&self.folder.join(PEFT_FILE), "it gives no lora_alpha")),
        };
        let file = Weights::from_file(&self.folder.join(WEIGHTS_FILE))?;
        // PEFT changes the embeddings and the head apart even where the model ties them. Full tuning keeps the tie.
        let is_tied = |name: &String| name.contains(".embed_tokens.") || name.contains(".lm_head.");
        let base = if self.peft.is_some() && file.tensors().keys().any(is_tied) {
            base.untied()
        } else {
            base
        };
        let patch = Patch::new(file, &base, scale)?;
        Ok(base.patched(patch))
    }
}

/// Tells one decoder from another by the start of each layer's attention output. Copying, resharding
/// and widening a checkpoint leave it as it is.
fn fingerprint(weights: &Weights) -> Result<String, LoadError> {
    const VALUES: usize = 256;
    let tensors: BTreeMap<_, _> = weights
        .tensors()
        .into_iter()
        .map(|(name, info)| (plain_name(&name), (name, info.dtype)))
        .collect();
    let mut hasher = blake3::Hasher::new();
    for (plain, (name, dtype)) in tensors {
        if let Some(dtype) = float_type(dtype)
            .filter(|_| plain.starts_with("layers.") && plain.ends_with("o_proj.weight"))
        {
            let bytes = weights.bytes(&name, VALUES * dtype.size())?;
            let count = bytes.len() / dtype.size();
            hasher.update(
                TensorData::from_bytes_vec(bytes, [count], dtype).convert::<f32>().as_bytes(),
            );
        }
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}
