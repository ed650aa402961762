"use strict";

const [view, play, scrub, clock, speed] = ["view", "play", "scrub", "clock", "speed"].map((id) =>
  document.getElementById(id),
);
const scene = JSON.parse(document.getElementById("scene").textContent);
const lastFrame = scene.times.length - 1;
const lastObserved = scene.times.indexOf(0);
const LINGER = 0.6; // seconds on the last pose before the loop starts again

// A track is one line through joint indices, broken by a null after each bone and each loose joint.
const inBones = new Set(scene.bones.flat());
const loose = scene.names.map((_, joint) => [joint]).filter(([joint]) => !inBones.has(joint));
const route = [...scene.bones, ...loose].flatMap((joints) => [...joints, null]);

function coordinates(points) {
  const [x, y, z] = [0, 1, 2].map((axis) => points.map((point) => point?.[axis] ?? null));
  return { x, y, z };
}

// The last observed pose stays, faintly, to show how far the others have gone.
function poseOf(track, frame) {
  const held = track.name === "observed" && frame > lastObserved;
  const pose = track.poses[held ? lastObserved : frame];
  // A trace without points would drop out of the legend.
  const points = pose ? route.map((joint) => pose[joint]) : [null];
  return { ...coordinates(points), opacity: held ? 0.25 : 1 };
}

function draw() {
  const floor = {
    type: "scatter3d",
    mode: "lines",
    ...coordinates(scene.floor.lines.flatMap((ends) => [...ends, null])),
    line: { color: scene.floor.colour, width: 2 },
    hoverinfo: "skip",
    showlegend: false,
  };
  const bodies = scene.tracks.map((track) => ({
    type: "scatter3d",
    mode: "lines+markers",
    name: track.name,
    ...poseOf(track, lastFrame),
    text: route.map((joint) => scene.names[joint] ?? ""),
    hoverinfo: "text+name",
    line: { color: track.colour, width: 7 },
    marker: { color: track.colour, size: loose.length ? 4 : 2.5 },
  }));
  const size = scene.high.map((high, axis) => high - scene.low[axis]);
  const scale = Math.min(1.05 / size[2], 2.4 / Math.hypot(...size));
  const axis = (index) => ({ range: [scene.low[index] - 0.02, scene.high[index] + 0.02], visible: false });
  const layout = {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    legend: { x: 0.01, y: 1, font: { size: 15 } },
    scene: {
      xaxis: axis(0),
      yaxis: axis(1),
      zaxis: axis(2),
      aspectratio: { x: size[0] * scale, y: size[1] * scale, z: size[2] * scale },
      camera: { eye: { x: 0.95, y: -1.5, z: 0.35 }, center: { x: 0, y: 0, z: -0.04 } },
      dragmode: "turntable",
    },
  };
  return Plotly.newPlot(view, [...bodies, floor], layout, { responsive: true, displayModeBar: false });
}

function show(frame) {
  const poses = scene.tracks.map((track) => poseOf(track, frame));
  const update = Object.fromEntries(Object.keys(poses[0]).map((key) => [key, poses.map((pose) => pose[key])]));
  const time = scene.times[frame];
  scrub.value = frame;
  clock.textContent = `${time > 0 ? "+" : ""}${time.toFixed(2)} s, ${time > 0 ? "forecast" : "observed"}`;
  return Plotly.restyle(view, update, [...poses.keys()]);
}

let animation = null;
let dragging = false;

function pause() {
  cancelAnimationFrame(animation);
  animation = null;
  play.textContent = "Play";
}

function start() {
  let time = scene.times[scrub.valueAsNumber === lastFrame ? 0 : scrub.valueAsNumber];
  let before = null;
  function tick(now) {
    // Redrawing puts the camera back where the drag began, so time waits while the user orbits.
    if (!dragging) {
      time += (Math.min(now - (before ?? now), 200) / 1000) * Number(speed.value);
      if (time > scene.times[lastFrame] + LINGER) time = scene.times[0];
      const frame = scene.times.findLastIndex((moment) => moment <= time);
      if (frame !== scrub.valueAsNumber) show(frame);
    }
    before = now;
    animation = requestAnimationFrame(tick);
  }
  animation = requestAnimationFrame(tick);
  play.textContent = "Pause";
}

scrub.max = lastFrame;
play.addEventListener("click", () => (animation === null ? start() : pause()));
scrub.addEventListener("input", () => {
  pause();
  show(scrub.valueAsNumber);
});
view.addEventListener("pointerdown", () => (dragging = true), true);
for (const release of ["mouseup", "touchend", "pointercancel"]) {
  window.addEventListener(release, () => setTimeout(() => (dragging = false)));
}
const ready = draw().then(() => show(Math.round((lastObserved + lastFrame) / 2)));
