// The small plot of error over time, in an SVG that is 290 by 180.

const LEFT = 40, RIGHT = 278, TOP = 20, BOTTOM = 158;

/** Draw `curves` ({values, colour, dashed}) over `times`. Returns a function that moves the cursor to an index. */
export function drawChart(svg, times, curves, unit, truthEnds) {
  svg.replaceChildren();
  function add(tag, attributes, text = "") {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  }
  const end = times.at(-1);
  const highest = Math.max(...curves.flatMap((curve) => curve.values)) * 1.05 || 1;
  const x = (time) => LEFT + ((RIGHT - LEFT) * time) / end;
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / highest;

  if (truthEnds < end) {
    const width = RIGHT - x(truthEnds);
    add("rect", { x: x(truthEnds), y: TOP, width, height: BOTTOM - TOP, fill: "#808c99", opacity: 0.15 });
    if (width > 55) add("text", { x: RIGHT - 4, y: BOTTOM - 6, "text-anchor": "end" }, "no truth");
  }
  add("text", { x: 0, y: 10 }, unit);
  for (const value of ticks(highest)) {
    add("path", { d: `M${LEFT},${y(value)}H${RIGHT}`, stroke: "var(--line)" });
    add("text", { x: LEFT - 5, y: y(value) + 4, "text-anchor": "end" }, value);
  }
  for (const time of ticks(end)) add("text", { x: x(time), y: BOTTOM + 16, "text-anchor": "middle" }, `${time} s`);
  for (const { values, colour, dashed } of curves.toReversed()) {
    // A line breaks where a value is missing, and each piece starts with a dot so that a lone value shows.
    const d = values.map((value, index) => {
      const at = `${x(times[index])},${y(value)}`;
      return value === null ? "" : (values[index - 1] ?? null) === null ? `M${at}h0` : `L${at}`;
    });
    add("path", { d: d.join(""), stroke: colour, "stroke-width": 2, "stroke-dasharray": dashed ? "1 4" : "none" });
  }
  const cursor = add("path", { stroke: "var(--ink)" });
  return (index) => cursor.setAttribute("d", index < 0 ? "" : `M${x(times[index])},${TOP}V${BOTTOM}`);
}

/** Round numbers from 0 to `limit`. */
function ticks(limit) {
  const decade = 10 ** Math.floor(Math.log10(limit / 5));
  const step = decade * [1, 2, 5, 10].find((factor) => limit / (decade * factor) < 5.9);
  return Array.from({ length: Math.floor(limit / step + 1e-6) + 1 }, (_, index) => Number((index * step).toPrecision(3)));
}
