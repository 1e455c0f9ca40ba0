//! Perspective maps from a template, whose square runs from −1 to 1, into a photograph.

/// The entries of a 3×3 matrix but its last.
pub(super) const PARAMETERS: usize = 8;

/// How a sign may appear: turned by this many radians, foreshortened to this ratio of its sides,
/// and with this much perspective. An arrow that is turned further is another sign.
const MAX_TURN: f32 = 0.35;
const MAX_STRETCH: f32 = 1.7;
const MAX_PERSPECTIVE: f32 = 0.3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Warp([[f32; 3]; 3]);

impl Warp {
    pub(super) fn square([x, y]: [f32; 2], side: f32) -> Self {
        Self([[side / 2.0, 0.0, x], [0.0, side / 2.0, y], [0.0, 0.0, 1.0]])
    }

    pub(super) fn apply(&self, [u, v]: [f32; 2]) -> [f32; 2] {
        let [x, y, depth] = self.0.map(|[a, b, c]| a * u + b * v + c);
        [x / depth, y / depth]
    }

    /// The box, as `[x0, y0, x1, y1]`, around a pattern of this width and height in the middle of the template.
    pub(super) fn bounds(&self, [u, v]: [f32; 2]) -> [f32; 4] {
        let corners = [[-u, -v], [u, -v], [-u, v], [u, v]].map(|corner| self.apply(corner));
        let grow = |[x0, y0, x1, y1]: [f32; 4], [x, y]: [f32; 2]| {
            [x0.min(x), y0.min(y), x1.max(x), y1.max(y)]
        };
        corners.into_iter().fold([f32::MAX, f32::MAX, f32::MIN, f32::MIN], grow)
    }

    /// How a point moves, across and down, with each parameter of a warp near the identity.
    pub(super) fn derivatives([u, v]: [f32; 2]) -> [[f32; 2]; PARAMETERS] {
        [
            [u, 0.0],
            [v, 0.0],
            [1.0, 0.0],
            [0.0, u],
            [0.0, v],
            [0.0, 1.0],
            [-u * u, -u * v],
            [-u * v, -v * v],
        ]
    }

    /// Undoes a small change of the template, to first order.
    pub(super) fn less(&self, [a, b, c, d, e, f, g, h]: [f32; PARAMETERS]) -> Self {
        let undo = [[1.0 - a, -b, -c], [-d, 1.0 - e, -f], [-g, -h, 1.0]];
        let product = self.0.map(|row| {
            [0, 1, 2].map(|column| (0..3).map(|k| row[k] * undo[k][column]).sum::<f32>())
        });
        Self(product.map(|row| row.map(|entry| entry / product[2][2])))
    }

    /// Where the template's two axes point at its centre.
    fn axes(&self) -> [[f32; 2]; 2] {
        let [across, down, perspective] = self.0;
        [0, 1].map(|axis| [across, down].map(|row| row[axis] - row[2] * perspective[axis]))
    }

    /// The side of the template's square, in pixels.
    pub(super) fn side(&self) -> f32 {
        let [[a, b], [c, d]] = self.axes();
        2.0 * (a * d - b * c).abs().sqrt()
    }

    pub(super) fn is_plausible(&self) -> bool {
        let [[a, b], [c, d]] = self.axes();
        let stretch = a.hypot(b) / c.hypot(d);
        b.atan2(a).abs() < MAX_TURN
            && (-c).atan2(d).abs() < MAX_TURN
            && (1.0 / MAX_STRETCH..MAX_STRETCH).contains(&stretch)
            && self.0[2][0].hypot(self.0[2][1]) < MAX_PERSPECTIVE
    }
}

/// Solves a positive definite system by elimination.
pub(super) fn solve(
    mut matrix: [[f32; PARAMETERS]; PARAMETERS],
    mut values: [f32; PARAMETERS],
) -> [f32; PARAMETERS] {
    for pivot in 0..PARAMETERS {
        let leading = matrix[pivot];
        for row in (0..PARAMETERS).filter(|&row| row != pivot) {
            let factor = matrix[row][pivot] / leading[pivot];
            matrix[row].iter_mut().zip(leading).for_each(|(entry, lead)| *entry -= factor * lead);
            values[row] -= factor * values[pivot];
        }
    }
    std::array::from_fn(|row| values[row] / matrix[row][row])
}
