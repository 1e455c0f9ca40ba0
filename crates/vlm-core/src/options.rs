use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pixels::Size;
use crate::{Adapter, CustomFusion, Device, Precision};

/// How a model is loaded.
///
/// ```
/// use vlm_core::{Detail, LoadOptions};
///
/// let mut options = LoadOptions::default().on_download(|file| eprintln!("{}: {} bytes", file.name, file.done));
/// options.detail = Detail::Low;
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The number format of a vision-language model or a reader. A reranker runs in f32 or bf16. Embedders always
    /// run in f32, so that their vectors compare across machines.
    pub precision: Precision,
    /// How finely pictures are seen.
    pub detail: Detail,
    /// Where a vision-language model runs. Embedders, rerankers and readers run on the CPU.
    pub device: Device,
    /// Changes to the model's weights. With [`Detail::Auto`], it brings the detail that it was trained at.
    pub adapter: Option<Adapter>,
    /// A fusion layer of your own: to train with, or for an adapter that was trained with it.
    pub fusion: Option<CustomFusion>,
    /// A folder that keeps what the vision encoder makes of each picture, for later runs.
    pub feature_cache: Option<PathBuf>,
    pub(crate) on_download: Option<OnDownload>,
}

pub(crate) type OnDownload = Arc<dyn Fn(Download) + Send + Sync>;

impl LoadOptions {
    pub(crate) fn chosen_detail(&self) -> Detail {
        let trained_at = self.adapter.as_ref().and_then(Adapter::detail);
        trained_at.filter(|_| self.detail == Detail::Auto).unwrap_or(self.detail)
    }

    /// Calls `report` as each file downloads.
    pub fn on_download(self, report: impl Fn(Download) + Send + Sync + 'static) -> Self {
        Self { on_download: Some(Arc::new(report)), ..self }
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LoadOptions")
            .field("precision", &self.precision)
            .field("detail", &self.detail)
            .field("device", &self.device)
            .field("adapter", &self.adapter)
            .field("fusion", &self.fusion)
            .field("feature_cache", &self.feature_cache)
            .finish_non_exhaustive()
    }
}

/// How many tiles a picture is cut into. Time grows with their number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Detail {
    /// The least of the three levels that keeps two thirds of the picture's longest edge.
    #[default]
    Auto,
    /// One tile.
    Low,
    /// Two tiles along the longest edge, and an overview.
    Medium,
    /// The checkpoint's own default.
    High,
}

/// The progress of one file's download.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The model's name on the hub.
    pub model: &'a str,
    /// The file's name.
    pub name: &'a str,
    /// The bytes on disk, with those of an earlier, interrupted run.
    pub done: u64,
    /// The file's size, if known. The last report has it, equal to `done`.
    pub total: Option<u64>,
}

impl Detail {
    /// One of three values, for a picture of this size and a model with tiles of this side.
    pub(crate) fn choose<T>(
        self,
        (width, height): Size,
        tile: usize,
        [low, medium, high]: [T; 3],
    ) -> T {
        let keeps = |tiles: usize| 3 * tiles * tile >= 2 * width.max(height);
        match self {
            Self::Low => low,
            Self::Medium => medium,
            Self::Auto if keeps(1) => low,
            Self::Auto if keeps(2) => medium,
            Self::Auto | Self::High => high,
        }
    }
}
