// What both pages draw with. Users' text only ever becomes text nodes.
const data = JSON.parse(document.getElementById("data").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const corners = ([x0, y0, x1, y1]) => [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];

function outline(points, colour) {
  return shape("polygon", {points: points.join(" "), fill: colour, "fill-opacity": 0.12, stroke: colour, "stroke-width": 2, "vector-effect": "non-scaling-stroke"});
}

// The shapes of all places, for a picture whose pixels are `scale` times those that they were drawn in.
function places(zones, [width], scale = [1, 1]) {
  const all = [
    ...zones.lines.map(line => [line, [line.from, line.to], "#ffd400"]),
    ...zones.zones.map(zone => [zone, zone.points, "#4cc9ff"]),
    ...zones.lights.map(light => [light, corners(light.box), "#ff7ad9"]),
  ];
  return all.flatMap(([place, drawn, colour]) => {
    const points = drawn.map(([x, y]) => [x * scale[0], y * scale[1]]);
    const [x, y] = [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
    const letters = {x, y, fill: colour, stroke: "#000", "stroke-width": width / 300, "paint-order": "stroke", "text-anchor": "middle", "font-size": width / 32};
    const shapes = [outline(points, colour), shape("text", {...letters, dy: "-0.6em"}, place.name)];
    if (place.direction) {
      const degrees = Math.atan2(place.direction[1] * scale[1], place.direction[0] * scale[0]) * 180 / Math.PI;
      const arrow = {d: "M0 0H10M6 -3L10 0L6 3", fill: "none", stroke: colour, "stroke-width": 1.2};
      shapes.push(shape("path", {...arrow, transform: `translate(${x} ${y}) rotate(${degrees}) scale(${width / 160})`}));
    }
    return shapes;
  });
}
