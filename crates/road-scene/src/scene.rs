//! Turns a detector's raw boxes into what is on the road.

use std::cmp::Ordering;

use image::{DynamicImage, RgbImage};
use vlm_api::{BoundingBox, Image, Kind, Observation};

use crate::SceneConfig;
use crate::config::Thing;
use crate::lights::Lamp;

/// COCO's names for the classes that need more than a threshold.
pub(crate) const PERSON: &str = "person";
pub(crate) const LIGHT: &str = "traffic light";
const VEHICLES: [&str; 4] = ["car", "truck", "bus", "train"];
/// What a person becomes: on foot, in a vehicle, or on one of these.
pub(crate) const PEDESTRIAN: &str = "pedestrian";
pub(crate) const OCCUPANT: &str = "occupant";
pub(crate) const RIDERS: [(&str, &str); 2] =
    [("bicycle", "cyclist"), ("motorcycle", "motorcyclist")];

/// Two boxes that overlap by this much are one object.
const SAME_OBJECT: f32 = 0.7;
/// A person's height in metres, by which a box gives a distance from the camera's line of sight.
const PERSON_HEIGHT: f32 = 1.7;

/// One picture and what is seen in it.
pub(crate) struct Scene {
    pub image: Image,
    /// The surest first.
    pub seen: Vec<Observation>,
    /// Objects whose scores are too low to go by alone.
    pub doubtful: Vec<Observation>,
    /// How long the perceivers took.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Middle,
    Right,
}

impl Side {
    pub(crate) const ALL: [Self; 3] = [Self::Left, Self::Middle, Self::Right];
}

impl Scene {
    pub(crate) fn new(image: Image, mut found: Vec<Observation>, config: &SceneConfig) -> Self {
        found.sort_by(|a, b| b.score.total_cmp(&a.score));
        let (whole, mut seen, mut doubtful) =
            (image.bounds(), Vec::<Observation>::new(), Vec::<Observation>::new());
        for mut observation in found {
            observation.bounds = observation.bounds.map(|bounds| bounds.intersection(whole));
            let is_empty = observation.bounds.is_some_and(|bounds| bounds.area() == 0.0);
            if is_empty || is_own_bonnet(&observation, whole) {
                continue;
            }
            let scores = config.scores_of(&observation.label);
            let repeats = |other: &Observation| is_same(other, &observation);
            let repeats_exactly =
                |other: &Observation| other.label == observation.label && repeats(other);
            match observation.kind {
                Kind::Object if observation.score < scores.doubtful || seen.iter().any(repeats) => {
                }
                Kind::Object if observation.score < scores.seen => {
                    if !doubtful.iter().any(repeats_exactly) {
                        doubtful.push(observation);
                    }
                }
                _ => seen.push(observation),
            }
        }

        let objects = seen.clone();
        for person in seen.iter_mut().chain(&mut doubtful).filter(|seen| seen.label == PERSON) {
            person.label = role(bounds_of(person), &objects).into();
        }
        let mut scene = Self { image, seen, doubtful, seconds: 0.0 };
        let lamps: Vec<_> = scene.seen.iter().filter_map(|light| scene.lamp(light)).collect();
        scene.seen.extend(lamps);
        scene
    }

    /// Takes an object as seen, with any lamp, and gives its place.
    pub(crate) fn add(&mut self, object: Observation) -> usize {
        let (place, lamp) = (self.seen.len(), self.lamp(&object));
        self.seen.extend([object].into_iter().chain(lamp));
        place
    }

    /// The picture at a size that costs a small model one tile.
    pub(crate) fn overview(&self) -> Image {
        shrunk(&self.image)
    }

    /// The colour of `light`, if it is a traffic light with a lamp lit.
    pub(crate) fn lamp(&self, light: &Observation) -> Option<Observation> {
        let bounds = light.bounds.filter(|_| light.label == LIGHT)?;
        let (lamp, share) = Lamp::lit_in(&self.image.crop(bounds))?;
        Some(Observation::new(Kind::Light, lamp.label(), light.score * share).at(bounds))
    }

    /// The places in [`seen`](Self::seen) of the objects that may be `thing`, the largest first.
    pub(crate) fn all(&self, thing: &Thing) -> Vec<usize> {
        self.largest_first(|seen| seen.kind == Kind::Object && thing.labels.contains(&seen.label))
    }

    pub(crate) fn lit(&self, lamp: Lamp) -> Vec<usize> {
        self.largest_first(|seen| seen.kind == Kind::Light && seen.label == lamp.label())
    }

    pub(crate) fn largest_first(&self, is_wanted: impl Fn(&Observation) -> bool) -> Vec<usize> {
        let mut places: Vec<usize> =
            (0..self.seen.len()).filter(|&place| is_wanted(&self.seen[place])).collect();
        places.sort_by(|&a, &b| self.bounds(b).area().total_cmp(&self.bounds(a).area()));
        places
    }

    pub(crate) fn bounds(&self, place: usize) -> BoundingBox {
        self.seen[place].bounds.unwrap_or(self.image.bounds())
    }

    pub(crate) fn cite(&mut self, places: &[usize]) {
        places.iter().for_each(|&place| self.seen[place].cited = true);
    }

    /// How far right of the middle a box's centre lies, from −0.5 to 0.5.
    pub(crate) fn offset(&self, bounds: BoundingBox) -> f32 {
        bounds.centre()[0] / self.image.width() as f32 - 0.5
    }

    pub(crate) fn side(&self, place: usize) -> Side {
        match self.bounds(place).side(self.image.width() as f32) {
            Ordering::Less => Side::Left,
            Ordering::Equal => Side::Middle,
            Ordering::Greater => Side::Right,
        }
    }

    /// Whether a person is near, and close to the line along which the camera looks.
    pub(crate) fn is_in_the_way(&self, person: BoundingBox, config: &SceneConfig) -> bool {
        let metres_aside =
            self.offset(person).abs() * self.image.width() as f32 / person.height() * PERSON_HEIGHT;
        person.height() >= config.way.least_height * self.image.height() as f32
            && metres_aside <= config.way.half_width
    }

    /// The object with enough around it to be known by.
    pub(crate) fn closer(&self, bounds: BoundingBox) -> Image {
        let least = 0.03 * self.image.height() as f32;
        shrunk(
            &self.image.crop(bounds.grown((0.15 * bounds.width().max(bounds.height())).max(least))),
        )
    }
}

pub(crate) fn shrunk(image: &Image) -> Image {
    const SIDE: u32 = 768;
    let (width, height) = (image.width(), image.height());
    let Some(pixels) = RgbImage::from_raw(width, height, image.rgb().to_vec())
        .filter(|_| width.max(height) > SIDE)
    else {
        return image.clone();
    };
    let small = DynamicImage::from(pixels).thumbnail(SIDE, SIDE).into_rgb8();
    Image::from_rgb(small.width(), small.height(), small.into_raw())
        .expect("it is smaller than an Image")
}

pub(crate) fn bounds_of(observation: &Observation) -> BoundingBox {
    observation.bounds.unwrap_or_default()
}

fn is_vehicle(observation: &Observation) -> bool {
    VEHICLES.contains(&observation.label.as_str())
}

/// A detector often takes one vehicle for a car and for a truck.
fn is_same(a: &Observation, b: &Observation) -> bool {
    (a.label == b.label || (is_vehicle(a) && is_vehicle(b)))
        && bounds_of(a).iou(bounds_of(b)) > SAME_OBJECT
}

/// A dashcam sees its own car along the bottom of the picture, or all round it.
pub(crate) fn is_own_bonnet(observation: &Observation, whole: BoundingBox) -> bool {
    let bounds = bounds_of(observation);
    let is_low_or_all = bounds.height() < 0.4 * whole.y1
        || (observation.label == "car" && bounds.height() > 0.9 * whole.y1);
    is_vehicle(observation)
        && bounds.width() > 0.75 * whole.x1
        && bounds.y1 > 0.95 * whole.y1
        && is_low_or_all
}

pub(crate) fn role(person: BoundingBox, objects: &[Observation]) -> &'static str {
    let rides = |mount: BoundingBox| {
        let is_above = person.y0 < mount.y0 + 0.2 * mount.height()
            && (mount.y0..mount.y1 + 0.1 * mount.height()).contains(&person.y1);
        is_above
            && (mount.x0..mount.x1).contains(&person.centre()[0])
            && person.height() > 0.5 * mount.height()
    };
    let is_inside = |vehicle: BoundingBox| {
        vehicle.intersection(person).area() > 0.95 * person.area()
            && person.y1 < vehicle.y1 - 0.3 * vehicle.height()
    };
    let mount = |&&(mount, _): &&(&str, &str)| {
        objects.iter().any(|seen| seen.label == mount && rides(bounds_of(seen)))
    };
    match RIDERS.iter().find(mount) {
        Some((_, rider)) => rider,
        None if objects.iter().any(|seen| is_vehicle(seen) && is_inside(bounds_of(seen))) => {
            OCCUPANT
        }
        None => PEDESTRIAN,
    }
}
