// The page's state and controls. __init__.py writes the data, and puts stage.js and chart.js before this file.

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const data = JSON.parse(page.data.textContent);
const stage = new Stage(page.view, page.joint, data.names, data.bones);
const LINGER = 0.6; // seconds on the last pose before the loop starts again

const hiddenTracks = new Set();
let moment, frame, moveCursor, animation = null;

/** Frames of `size` numbers each, from base64 of 16-bit fractions of `scale`. */
function unpack({ scale, values }, size) {
  const bytes = Uint8Array.from(atob(values), (character) => character.charCodeAt(0));
  const all = Float32Array.from(new Int16Array(bytes.buffer), (value) => (value === -32768 ? NaN : value * scale));
  return Array.from({ length: all.length / size }, (_, index) => all.subarray(index * size, (index + 1) * size));
}

function append(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const signed = (time) => `${time > 0 ? "+" : time < 0 ? "−" : ""}${Math.abs(time).toFixed(2)} s`;

function choose(index) {
  const time = moment?.times[frame], chosen = data.moments[index];
  const poses = (packed) => unpack(packed, 3 * data.points);
  moment = {
    ...chosen,
    observed: poses(chosen.observed),
    truth: poses(chosen.truth),
    forecast: poses(chosen.forecast),
    samples: chosen.samples.map(poses),
    radius: unpack(chosen.radius, data.names.length),
  };
  const { times, observed, truth, forecast, samples, radius, curves } = moment;
  page.moment.selectedIndex = index;
  page.about.textContent = moment.about;
  const hint = !truth.length && data.moments.some((other) => other.truth.values) ? ["Choose an earlier moment to see errors."] : [];
  page.notes.textContent = [...hint, ...moment.notes].join("\n");
  page.method.textContent = moment.method;
  page.scrub.max = times.length - 1;

  page.legend.replaceChildren();
  for (const [name, frames] of Object.entries({ observed, truth, forecast, radius, samples })) {
    if (!frames.length) continue;
    const label = append(page.legend, "label");
    const box = append(label, "input", { type: "checkbox", checked: !hiddenTracks.has(name) });
    box.style.accentColor = data.colours[name];
    label.append(name);
    box.addEventListener("change", () => {
      hiddenTracks[box.checked ? "delete" : "add"](name);
      show(frame);
    });
  }
  page.errors.replaceChildren();
  for (const { name, colour, dashed } of curves) {
    const row = append(page.errors, "tr");
    append(row, "th", { scope: "row", textContent: name, style: `--colour: ${colour}; --stroke: ${dashed ? "dotted" : "solid"}` });
    append(row, "td");
  }
  const ahead = times.slice(observed.length);
  moveCursor = drawChart(page.chart, ahead, curves, data.units, ahead[truth.length - 1] ?? 0);
  page.chart.style.display = curves.some((curve) => curve.values.some((value) => value !== null)) ? "" : "none";
  stage.load(unpack(moment.floor, 1).map(([value]) => value), moment.height, [observed, truth, forecast, ...samples].flat());
  show(frameAt(time ?? Math.min(times.at(-1) / 2, ahead[truth.length - 1] ?? Infinity)));
}

function frameAt(time) {
  return Math.max(0, moment.times.findLastIndex((other) => other <= time + 1e-6));
}

function show(index) {
  frame = index;
  const { observed, truth, forecast, samples, radius } = moment;
  const time = moment.times[frame], ahead = frame - observed.length;
  const body = (name, points, style) => ({ name, colour: data.colours[name], points, opacity: 1, weight: 1, ...style });
  // A track that has ended stays on its last pose, faintly, to show how far the others have gone.
  const held = (name, poses, at) => body(name, poses[Math.min(at, poses.length - 1)], at >= poses.length && { opacity: 0.3 });
  const bodies = [
    held("observed", observed, frame),
    ...samples.map((poses) => body("samples", poses[ahead], { opacity: 0.5, weight: 0.4 })),
    held("truth", truth, ahead),
    body("forecast", forecast[ahead], !hiddenTracks.has("radius") && { radius: radius[ahead] }),
  ];
  stage.show(bodies.filter(({ name, points }) => points && !hiddenTracks.has(name)));

  page.scrub.value = frame;
  page.clock.textContent = page.scrub.ariaValueText = `${signed(time)}, ${ahead < 0 ? "observed" : "forecast"}`;
  page.heading.textContent = ahead < 0 ? "Mean joint error" : `Mean joint error at ${signed(time)}`;
  moment.curves.forEach(({ values }, row) => {
    const value = values[ahead] ?? null;
    const decimals = data.decimals + (value < 10 ** (1 - data.decimals)); // two figures for a body that hardly moves
    page.errors.rows[row].cells[1].textContent = value === null ? "–" : `${value.toFixed(decimals)} ${data.units}`;
  });
  moveCursor(ahead);
  const isGap = (ahead < 0 ? observed[frame] : truth[ahead])?.every(Number.isNaN);
  const status = isGap ? "The clip has a gap here." : moment.truthNote;
  if (status !== page.status.textContent) page.status.textContent = status;
}

function pause() {
  cancelAnimationFrame(animation);
  animation = null;
  page.play.textContent = "Play";
}

function togglePlay() {
  if (animation !== null) return pause();
  let time = moment.times[frame === moment.times.length - 1 ? 0 : frame], before;
  animation = requestAnimationFrame(function tick(now) {
    // The cap keeps a tab that was hidden from jumping ahead.
    time += (Math.min(now - (before ?? now), 200) / 1000) * Number(page.speed.value);
    before = now;
    if (time > moment.times.at(-1) + LINGER) time = moment.times[0];
    if (frameAt(time) !== frame) show(frameAt(time));
    animation = requestAnimationFrame(tick);
  });
  page.play.textContent = "Pause";
}

for (const { label } of data.moments) append(page.moment, "option", { textContent: label });
page.moments.hidden = data.moments.length < 2;
const step = (by) => choose((page.moment.selectedIndex + by + data.moments.length) % data.moments.length);
page.moment.addEventListener("change", () => step(0));
page.earlier.addEventListener("click", () => step(-1));
page.later.addEventListener("click", () => step(1));
page.reset.addEventListener("click", () => stage.controls.reset());
page.play.addEventListener("click", togglePlay);
page.view.addEventListener("keydown", (event) => {
  if (event.key !== " ") return;
  event.preventDefault();
  togglePlay();
});
page.scrub.addEventListener("input", () => {
  pause();
  show(page.scrub.valueAsNumber);
});
// A key that asks for the frame on show fires no input event, and must stop the playing all the same.
page.scrub.addEventListener("keydown", ({ key }) => /^(Home|End|Arrow|Page)/.test(key) && pause());
choose(data.first);
