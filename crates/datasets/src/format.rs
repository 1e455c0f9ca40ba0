use std::fmt;
use std::str::FromStr;

use crate::error::{UnknownName, find_by_name};

/// A layout of dataset files. All can be read, and [some](Self::WRITABLE) written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// This project's own: one JSON object a line.
    Jsonl,
    /// LLaVA's conversations: a JSON array.
    Llava,
    /// InternVL's conversations: one a line, or a meta file that lists such files.
    InternVl,
    /// A table whose cells are separated by commas, semicolons, tabs or bars.
    Csv,
    /// VLMEvalKit's table, with pictures in base64.
    Tsv,
    /// A workbook: xlsx, xls or ods.
    Xlsx,
    /// A Hugging Face Parquet file, or a folder of shards.
    Parquet,
    /// One of CODA-LM's split folders, or one file of it.
    CodaLm,
    /// DriveLM's JSON file of scenes and key frames.
    DriveLm,
    /// LingoQA's Parquet file.
    LingoQa,
    /// NuScenes-QA's JSON file of questions.
    NuScenesQa,
    /// VQAv2's JSON file of questions, with its annotations beside it.
    VqaV2,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Jsonl,
        Self::Llava,
        Self::InternVl,
        Self::Csv,
        Self::Tsv,
        Self::Xlsx,
        Self::Parquet,
        Self::CodaLm,
        Self::DriveLm,
        Self::LingoQa,
        Self::NuScenesQa,
        Self::VqaV2,
    ];

    /// The formats that can be written.
    pub const WRITABLE: &[Self] = &[Self::Jsonl, Self::Llava, Self::InternVl, Self::Csv];

    /// The name that the format prints as and is parsed from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Llava => "llava",
            Self::InternVl => "internvl",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Xlsx => "xlsx",
            Self::Parquet => "parquet",
            Self::CodaLm => "coda-lm",
            Self::DriveLm => "drivelm",
            Self::LingoQa => "lingoqa",
            Self::NuScenesQa => "nuscenes-qa",
            Self::VqaV2 => "vqav2",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        find_by_name(name, Self::ALL, Self::name)
    }
}
