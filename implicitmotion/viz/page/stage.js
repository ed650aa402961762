// The 3D view. three.js moves the camera and projects; a 2D canvas paints, so no WebGL is needed.
// Every moment arrives inside the unit ball with Z up, so one camera position suits them all.

const HOME = [3.4, -3.7, 1.25];
const MARGIN = 1.15;
const ORBIT_STEP = Math.PI / 24, PAN_STEP = 20, ZOOM_STEP = 0.87;

export class Stage {
  camera = new THREE.PerspectiveCamera(30, 1, 0.05, 100);
  bodies = [];
  named = null; // the labelled joint: {track, joint}
  #point = new THREE.Vector3();

  constructor(canvas, label, names, bones) {
    Object.assign(this, { canvas, label, names, bones, context: canvas.getContext("2d") });
    this.camera.up.set(0, 0, 1);
    this.camera.position.set(...HOME);
    this.controls = new THREE.OrbitControls(this.camera, canvas);
    Object.assign(this.controls, { minDistance: 0.3, maxDistance: 20 });
    this.controls.saveState();
    this.home = this.camera.clone();
    this.home.updateMatrixWorld();
    this.controls.addEventListener("change", () => this.paint());
    new ResizeObserver(() => this.#fit()).observe(canvas);
    canvas.addEventListener("keydown", (event) => this.#press(event));
    canvas.addEventListener("pointerdown", (event) => this.#pointAt(event));
    canvas.addEventListener("pointermove", (event) => this.#pointAt(event));
  }

  /** Take a moment's floor, and choose the lens that shows all its poses from the home position. */
  load(floor, height, tracks) {
    // The box holds each point's slopes, across and up, as seen from there.
    Object.assign(this, { floor, height, seen: new THREE.Box3() });
    for (const points of tracks) {
      for (let index = 0; index < points.length; index += 3) {
        const { x, y, z } = this.#point.fromArray(points, index).applyMatrix4(this.home.matrixWorldInverse);
        if (z < 0) this.seen.expandByPoint(this.#point.set(-x / z, -y / z, 0));
      }
    }
    this.#fit();
  }

  /** Each body is {name, colour, points, opacity, weight, radius}. Faint ones go behind the solid ones. */
  show(bodies) {
    this.bodies = bodies;
    this.paint();
  }

  paint() {
    const { context, camera } = this;
    camera.updateMatrixWorld();
    context.clearRect(0, 0, ...this.size);
    context.lineCap = "round";
    const grid = Array.from({ length: this.floor.length / 6 }, (_, line) => [2 * line, 2 * line + 1]);
    this.#stroke(this.#project(this.floor), grid, "#808c99", 1, 0.3);

    const pixels = (this.height * this.focal) / this.controls.getDistance();
    const width = Math.min(Math.max(pixels / 80, 2), 7) * (this.names.length > 80 ? 0.65 : 1);
    for (const body of this.bodies) body.screen = this.#project(body.points);
    const solid = this.bodies.filter((body) => body.opacity === 1);
    for (const { points } of solid) {
      const shadow = points.map((value, index) => (index % 3 === 2 ? this.floor[2] : value));
      this.#stroke(this.#project(shadow), this.bones, "#66717d", width, 0.14);
    }
    for (const { screen, colour, radius } of this.bodies) {
      if (radius) this.#dots(screen, (joint) => (radius[joint] * this.focal) / screen[joint].depth, colour, 0.11);
    }
    const depth = ({ screen }) => screen.reduce((sum, at) => sum + (at?.depth ?? 0), 0) / screen.filter(Boolean).length;
    const faint = this.bodies.filter((body) => body.opacity < 1);
    // Bodies that nearly coincide keep their order, or they would flicker over each other.
    const farFirst = solid.toSorted((a, b) => (Math.abs(depth(b) - depth(a)) > this.height / 8 ? depth(b) - depth(a) : 0));
    for (const { screen, colour, opacity, weight } of [...faint, ...farFirst]) {
      this.#stroke(screen, this.bones, colour, width * weight, opacity);
      if (opacity === 1 || !this.bones.length) this.#dots(screen, () => width * weight * 0.85, colour, opacity);
    }
    this.#placeLabel();
  }

  #fit() {
    const { canvas, camera } = this;
    this.size = [canvas.clientWidth || 1, canvas.clientHeight || 1];
    [canvas.width, canvas.height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    this.context.scale(devicePixelRatio, devicePixelRatio);
    const [width, height] = this.size;
    const span = this.seen.getSize(new THREE.Vector3()), middle = this.seen.getCenter(new THREE.Vector3());
    this.focal = Math.min(width / span.x, height / span.y, (10 * height) / this.height) / MARGIN;
    camera.fov = (Math.atan(height / 2 / this.focal) * 360) / Math.PI;
    camera.setViewOffset(width, height, middle.x * this.focal, -middle.y * this.focal, width, height);
    this.paint();
  }

  /** Each point's place on the canvas and its depth; null if it is missing or behind the camera. */
  #project(points) {
    return Array.from({ length: points.length / 3 }, (_, index) => {
      const depth = -this.#point.fromArray(points, 3 * index).applyMatrix4(this.camera.matrixWorldInverse).z;
      const { x, y } = this.#point.applyMatrix4(this.camera.projectionMatrix);
      return depth > this.camera.near ? { x: ((1 + x) * this.size[0]) / 2, y: ((1 - y) * this.size[1]) / 2, depth } : null;
    });
  }

  #stroke(screen, lines, strokeStyle, lineWidth, globalAlpha) {
    const context = Object.assign(this.context, { strokeStyle, lineWidth, globalAlpha });
    context.beginPath();
    for (const [from, to] of lines) {
      if (!screen[from] || !screen[to]) continue;
      context.moveTo(screen[from].x, screen[from].y);
      context.lineTo(screen[to].x, screen[to].y);
    }
    context.stroke();
  }

  #dots(screen, radiusOf, fillStyle, globalAlpha) {
    const context = Object.assign(this.context, { fillStyle, globalAlpha });
    context.beginPath();
    for (const joint of this.names.keys()) {
      if (!screen[joint]) continue;
      const { x, y } = screen[joint], radius = radiusOf(joint);
      context.moveTo(x + radius, y);
      context.arc(x, y, radius, 0, 2 * Math.PI);
    }
    context.fill();
  }

  #placeLabel() {
    const at = this.bodies.find((body) => body.name === this.named?.track)?.screen[this.named.joint];
    const text = at ? `${this.names[this.named.joint]} (${this.named.track})` : "";
    if (text !== this.label.textContent) this.label.textContent = text;
    if (!at) return;
    const half = this.label.offsetWidth / 2;
    this.label.style.left = `${Math.min(Math.max(at.x, half), this.size[0] - half)}px`;
    this.label.style.top = `${Math.min(Math.max(at.y, 0), this.size[1])}px`;
  }

  #pointAt({ offsetX, offsetY }) {
    let nearest = 14;
    this.named = null;
    for (const { name, screen } of this.bodies.filter((body) => body.opacity === 1)) {
      for (const joint of this.names.keys()) {
        const distance = screen[joint] ? Math.hypot(screen[joint].x - offsetX, screen[joint].y - offsetY) : Infinity;
        if (distance < nearest) [nearest, this.named] = [distance, { track: name, joint }];
      }
    }
    this.#placeLabel();
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { controls } = this;
    const arrow = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (arrow && event.shiftKey) {
      controls.pan(arrow[0] * PAN_STEP, arrow[1] * PAN_STEP);
    } else if (arrow) {
      controls.rotateLeft(arrow[0] * ORBIT_STEP);
      controls.rotateUp(arrow[1] * ORBIT_STEP);
    } else if (["+", "="].includes(event.key)) {
      controls.dollyIn(ZOOM_STEP);
    } else if (["-", "_"].includes(event.key)) {
      controls.dollyOut(ZOOM_STEP);
    } else if (event.key.toLowerCase() === "n") {
      const count = this.names.length, next = this.named ? this.named.joint + (event.shiftKey ? count - 1 : 1) : 0;
      this.named = { track: this.bodies.findLast((body) => body.opacity === 1)?.name, joint: next % count };
      this.#placeLabel();
    } else return;
    event.preventDefault();
  }
}
