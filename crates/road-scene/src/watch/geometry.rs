//! Points, segments and polygons in a frame's pixels.

pub(super) type Point = [f32; 2];

pub(super) fn minus(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1]]
}

pub(super) fn dot(a: Point, b: Point) -> f32 {
    a[0] * b[0] + a[1] * b[1]
}

pub(super) fn length(vector: Point) -> f32 {
    vector[0].hypot(vector[1])
}

pub(super) fn unit(vector: Point) -> Point {
    vector.map(|part| part / length(vector))
}

/// The unit vector at a right angle to a segment.
pub(super) fn normal([from, to]: [Point; 2]) -> Point {
    unit([from[1] - to[1], to[0] - from[0]])
}

/// How far a point is from a segment's line, along its [`normal`].
pub(super) fn distance(segment: [Point; 2], point: Point) -> f32 {
    dot(minus(point, segment[0]), normal(segment))
}

/// How far along `path`, from 0 to 1, it crosses the segment.
pub(super) fn crossing(segment: [Point; 2], path: [Point; 2]) -> Option<f32> {
    let [before, after] = path.map(|point| distance(segment, point));
    let [first, second] = segment.map(|end| distance(path, end));
    ((before > 0.0) != (after > 0.0) && first * second <= 0.0).then(|| before / (before - after))
}

pub(super) fn contains(polygon: &[Point], [x, y]: Point) -> bool {
    let edges = polygon.iter().zip(polygon.iter().cycle().skip(1));
    let is_to_the_right = |&(a, b): &(&Point, &Point)| {
        (a[1] > y) != (b[1] > y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0])
    };
    edges.filter(is_to_the_right).count() % 2 == 1
}
