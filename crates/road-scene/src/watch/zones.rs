//! The lines, zones and lights that a user has drawn on a frame.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use phrasebook::settings;
use serde::{Deserialize, Serialize};
use vlm_api::BoundingBox;

use super::geometry::{Point, dot, length, normal, unit};

const MOST_PLACES: usize = 256;
const MOST_POINTS: usize = 256;
/// A direction whose cosine with a line's normal is less than this names neither side.
const LEAST_ACROSS: f32 = 0.1;

/// The places of one camera's view, in pixels from the top left.
///
/// ```
/// let zones: road_scene::watch::Zones = "[[lines]]\nname = 'gate'\nfrom = [0, 200]\nto = [640, 200]".parse()?;
/// # Ok::<(), road_scene::watch::ZonesError>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Zones {
    /// Of the frame that they were drawn on. They are scaled to a frame of another size.
    pub(super) size: Option<Point>,
    pub(super) lines: Vec<Line>,
    pub(super) zones: Vec<Zone>,
    pub(super) lights: Vec<Light>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    pub name: String,
    pub from: Point,
    pub to: Point,
    /// The way that traffic goes across a stop line.
    pub direction: Option<Point>,
    /// The name of the light that makes it a stop line.
    pub light: Option<String>,
    pub classes: Option<Vec<String>>,
    pub rule: Option<String>,
    pub question: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Zone {
    pub name: String,
    pub points: Vec<Point>,
    /// The way that traffic must go.
    pub direction: Option<Point>,
    #[serde(default = "usual_stand_seconds")]
    pub stand_seconds: f64,
    pub classes: Option<Vec<String>>,
    pub rule: Option<String>,
    pub question: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Light {
    pub name: String,
    #[serde(rename = "box")]
    pub bounds: BoundingBox,
}

fn usual_stand_seconds() -> f64 {
    3.0
}

/// Why lines and zones were refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the zones{}: {cause}", path.as_ref().map(|path| format!(" in {}", path.display())).unwrap_or_default())]
pub struct ZonesError {
    path: Option<PathBuf>,
    cause: String,
}

impl From<String> for ZonesError {
    fn from(cause: String) -> Self {
        Self { path: None, cause }
    }
}

impl std::str::FromStr for Zones {
    type Err = ZonesError;

    fn from_str(text: &str) -> Result<Self, ZonesError> {
        let zones: Self =
            toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        zones.check()?;
        Ok(zones)
    }
}

impl Zones {
    /// Reads a TOML file, as [`editor`](super::editor) writes it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ZonesError> {
        let path = path.as_ref();
        let zones = settings::read(path).map_err(ZonesError::from).and_then(|text| text.parse());
        zones.map_err(|error| ZonesError { path: Some(path.to_owned()), ..error })
    }

    /// Whether any line or zone has a question for the model.
    pub fn have_questions(&self) -> bool {
        self.lines.iter().any(|line| line.question.is_some())
            || self.zones.iter().any(|zone| zone.question.is_some())
    }

    /// All that the places name.
    pub(super) fn classes(&self) -> impl Iterator<Item = &String> {
        self.lines
            .iter()
            .map(|line| &line.classes)
            .chain(self.zones.iter().map(|zone| &zone.classes))
            .flatten()
            .flatten()
    }

    /// Each place's name and its points.
    fn outlines(&self) -> impl Iterator<Item = (&str, Vec<Point>)> {
        let lines = self.lines.iter().map(|line| (&line.name[..], vec![line.from, line.to]));
        let zones = self.zones.iter().map(|zone| (&zone.name[..], zone.points.clone()));
        let corners = |BoundingBox { x0, y0, x1, y1 }| vec![[x0, y0], [x1, y1]];
        lines
            .chain(zones)
            .chain(self.lights.iter().map(move |light| (&light.name[..], corners(light.bounds))))
    }

    fn check(&self) -> Result<(), String> {
        let (mut names, is_sound) = (BTreeSet::new(), |vector: Point| length(vector).is_normal());
        let refuse = |name: &str, fault: &str| Err(format!("“{name}” {fault}"));
        if self.size.is_some_and(|size| !size.iter().all(|side| (1.0..1e6).contains(side))) {
            return Err("`size` must be a frame's width and height".into());
        }
        for (name, points) in self.outlines() {
            if names.len() == MOST_PLACES {
                return Err(format!("there are over {MOST_PLACES} lines, zones and lights"));
            } else if name.trim().is_empty() || !names.insert(name) {
                return refuse(name, "needs a name of its own");
            } else if points.len() > MOST_POINTS
                || points.iter().flatten().any(|value| !(-1e6..1e6).contains(value))
            {
                return refuse(
                    name,
                    &format!("has over {MOST_POINTS} points, or one that is no pixel"),
                );
            } else if points.iter().flatten().all(|value| value.abs() <= 1.0) && self.size.is_none()
            {
                return refuse(
                    name,
                    "lies within one pixel; for shares of the frame, add `size = [1, 1]`",
                );
            }
        }
        for Line { name, from, to, direction, light, .. } in &self.lines {
            let across =
                direction.map(|direction| dot(unit(direction), normal([*from, *to])).abs());
            match (light, across) {
                _ if from == to => return refuse(name, "starts where it ends"),
                (_, Some(across)) if across.is_nan() || across < LEAST_ACROSS => {
                    return refuse(name, "has a `direction` that does not cross it");
                }
                (Some(_), None) => {
                    return refuse(
                        name,
                        "is a stop line, and needs the `direction` in which traffic crosses it",
                    );
                }
                (Some(light), _) if self.lights.iter().all(|known| known.name != *light) => {
                    return refuse(
                        name,
                        &format!("names the light “{light}”, which is not among `lights`"),
                    );
                }
                _ => {}
            }
        }
        for Zone { name, points, direction, stand_seconds, .. } in &self.zones {
            if points.len() < 3 {
                return refuse(name, "needs at least three points");
            } else if !direction.is_none_or(is_sound) || !(0.5..=1e6).contains(stand_seconds) {
                return refuse(
                    name,
                    "needs a `direction` that is not zero, and `stand_seconds` of at least 0.5",
                );
            }
        }
        let empty = self.lights.iter().find(|light| light.bounds.area() == 0.0);
        empty.map_or(Ok(()), |light| {
            refuse(&light.name, "needs a `box` of left, top, right and bottom")
        })
    }

    /// In the pixels of this frame. A place that misses the frame, or a class that is not tracked, would never have an event.
    pub(super) fn fitted(
        &self,
        whole: BoundingBox,
        tracked: &[&String],
    ) -> Result<Self, ZonesError> {
        let [width, height] = self.size.unwrap_or([whole.x1, whole.y1]);
        let fit = |point: &mut Point| {
            *point = [point[0] * whole.x1 / width, point[1] * whole.y1 / height]
        };
        let mut fitted = Self { size: Some([whole.x1, whole.y1]), ..self.clone() };
        fitted
            .lines
            .iter_mut()
            .flat_map(|line| [&mut line.from, &mut line.to].into_iter().chain(&mut line.direction))
            .for_each(fit);
        fitted
            .zones
            .iter_mut()
            .flat_map(|zone| zone.points.iter_mut().chain(&mut zone.direction))
            .for_each(fit);
        for Light { bounds, .. } in &mut fitted.lights {
            let mut corners = [[bounds.x0, bounds.y0], [bounds.x1, bounds.y1]];
            corners.iter_mut().for_each(fit);
            *bounds = [corners[0][0], corners[0][1], corners[1][0], corners[1][1]].into();
        }
        let is_outside = |points: &[Point]| {
            [whole.x1, whole.y1].iter().enumerate().any(|(axis, &limit)| {
                points.iter().all(|point| point[axis] < 0.0)
                    || points.iter().all(|point| point[axis] > limit)
            })
        };
        if let Some((name, _)) = fitted.outlines().find(|(_, points)| is_outside(points)) {
            return Err(format!(
                "“{name}” lies outside the frame of {}×{}; give the `size` that it was drawn on",
                whole.x1, whole.y1
            )
            .into());
        }
        let of_lines = fitted.lines.iter_mut().map(|line| &mut line.classes);
        for class in of_lines
            .chain(fitted.zones.iter_mut().map(|zone| &mut zone.classes))
            .flatten()
            .flatten()
        {
            *class = class.trim().to_lowercase();
            if !tracked.contains(&&*class) {
                return Err(format!("the class “{class}” is not among {tracked:?}").into());
            }
        }
        Ok(fitted)
    }
}
