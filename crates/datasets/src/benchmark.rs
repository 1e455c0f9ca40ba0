//! The task and category names that papers report their results under.

use std::str::FromStr;

use crate::Sample;
use crate::error::{UnknownName, find_by_name};
use crate::record::fold;

/// A benchmark whose paper names its tasks and categories but publishes no record layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Benchmark {
    /// RoadSceneVQA: open questions about roadside pictures.
    RoadSceneVqa,
    /// SafeDrive228K: choice and open questions about traffic safety.
    SafeDrive228k,
}

/// One of a benchmark's tasks.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// The value of [`Sample::task`].
    pub name: &'static str,
    /// The paper's heading for it.
    pub title: &'static str,
    /// The values of [`Sample::category`] that the paper names, in its order.
    pub categories: &'static [&'static str],
}

const ROAD_SCENE_VQA: &[Task] = &[
    Task { name: "perception", title: "Perception", categories: &["TPP", "TLP", "EWP", "FOMS"] },
    Task { name: "reasoning", title: "Reasoning", categories: &["VR", "TPBR", "PS"] },
];

const SAFE_DRIVE_228K: &[Task] = &[
    Task {
        name: "accident",
        title: "Traffic Accidents",
        categories: &[
            "accident-type-detection",
            "accident-prevention",
            "emergency-handling",
            "legal-regulation-recognition",
            "right-of-way-determination",
            "complex-road-condition-decision-making",
            "general",
        ],
    },
    Task {
        name: "corner-case",
        title: "Corner Cases",
        categories: &[
            "object-recognition",
            "object-localization",
            "danger-prevention",
            "emergency-handling",
            "general",
        ],
    },
    Task {
        name: "commonsense",
        title: "Traffic Safety Commonsense",
        categories: &["driving-regulations", "traffic-sign-recognition", "behavioral-guidelines"],
    },
];

impl Benchmark {
    /// Every benchmark.
    pub const ALL: &[Self] = &[Self::RoadSceneVqa, Self::SafeDrive228k];

    /// The benchmark's name, which it is parsed from in any letter case.
    pub fn name(self) -> &'static str {
        match self {
            Self::RoadSceneVqa => "RoadSceneVQA",
            Self::SafeDrive228k => "SafeDrive228K",
        }
    }

    /// The tasks, in the paper's order.
    pub fn tasks(self) -> &'static [Task] {
        match self {
            Self::RoadSceneVqa => ROAD_SCENE_VQA,
            Self::SafeDrive228k => SAFE_DRIVE_228K,
        }
    }

    /// Respells the labels that the paper knows, and fills in a task that the category implies.
    pub(crate) fn relabel(self, sample: &mut Sample) {
        let tasks = self.tasks().iter();
        if let Some(label) = sample.task.as_deref().map(stem)
            && let Some(task) =
                tasks.clone().find(|task| label == stem(task.name) || label == stem(task.title))
        {
            sample.task = Some(task.name.to_owned());
        }

        let Some(label) = sample.category.as_deref().map(stem) else { return };
        let mut owners = tasks.filter_map(|task| {
            let category = task.categories.iter().find(|category| stem(category) == label)?;
            Some((task.name, *category))
        });
        if let Some((task, category)) = owners.next() {
            sample.category = Some(category.to_owned());
            if sample.task.is_none() && owners.next().is_none() {
                sample.task = Some(task.to_owned());
            }
        }
    }
}

impl FromStr for Benchmark {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        find_by_name(name, Self::ALL, Self::name)
    }
}

/// Makes "Corner Case Tasks" and `corner_case`, or "General questions" and `general`, the same.
fn stem(label: &str) -> String {
    let label = fold(label);
    let singular = label.trim_end_matches('s');
    singular.trim_end_matches("task").trim_end_matches("question").to_owned()
}

/// The column of CODA-LM's regional perception table that a sample's category counts towards:
/// `vehicle`, `vru`, `traffic_sign`, `traffic_light`, `traffic_cone`, `barrier` or `miscellaneous`.
pub fn coda_lm_group(category: &str) -> &'static str {
    match fold(category).as_str() {
        "vehicle"
        | "car"
        | "truck"
        | "tram"
        | "tricycle"
        | "bus"
        | "trailer"
        | "constructionvehicle"
        | "recreationalvehicle" => "vehicle",
        "vru" | "pedestrian" | "cyclist" | "bicycle" | "moped" | "motorcycle" | "stroller"
        | "wheelchair" | "cart" => "vru",
        "warningsign" | "trafficsign" => "traffic_sign",
        "trafficlight" => "traffic_light",
        "trafficcone" | "cone" => "traffic_cone",
        "barrier" | "bollard" => "barrier",
        _ => "miscellaneous",
    }
}
