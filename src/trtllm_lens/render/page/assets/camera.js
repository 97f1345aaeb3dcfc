// Pan and zoom. The position is the point of the drawing in the middle of the canvas, so it suits any window.

import { clamp } from "./arrange.js";

const MIN_SCALE = 0.01;
const MAX_SCALE = 4;
const READABLE_SCALE = 0.8;
const KEPT_IN_SIGHT = 120;
const EDGE_MARGIN = 36;
const NEAR_TOP = 0.85;
const ROOM_ABOVE = 150;
const DRAG_THRESHOLD = 4;

export class Camera {
  constructor(canvas, stage, onMove) {
    Object.assign(this, { canvas, stage, onMove, x: 0, y: 0, scale: 1, pointers: new Map(), travel: 0, cards: [] });
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button === 0) this.pointers.set(event.pointerId, event);
      this.travel = 0;
    });
    window.addEventListener("pointermove", (event) => this.drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, (event) => this.pointers.delete(event.pointerId));
    }
    new ResizeObserver(() => {
      this.keepTop();
      if (this.cards.length) this.moveTo(this.x, this.y);
    }).observe(canvas);
  }

  /** The canvas gets shorter when the legend takes another line. What is on it should not move then. */
  keepTop() {
    const height = this.canvas.clientHeight;
    this.y += (height - (this.height ?? height)) / 2 / this.scale;
    this.height = height;
  }

  get wasDragged() {
    return this.travel > DRAG_THRESHOLD;
  }

  moveTo(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale: clamp(scale, MIN_SCALE, MAX_SCALE) });
    this.confine();
    this.apply();
    this.onMove();
  }

  /** Keep some of `cards`, the boxes that are drawn, on the canvas. */
  confine() {
    const within = (middle, boxes, start, size, side) => {
      const half = this.canvas[`client${side}`] / 2;
      const reach = Math.max(half - KEPT_IN_SIGHT, half / 2) / this.scale;
      const first = boxes.reduce((least, box) => Math.min(least, box[start]), Number.POSITIVE_INFINITY);
      const last = boxes.reduce((most, box) => Math.max(most, box[start] + box[size]), 0);
      return boxes.length ? clamp(middle, first - reach, last + reach) : middle;
    };
    this.y = within(this.y, this.cards, "y", "height", "Height");
    const level = this.cards.filter((box) => this.spans(this.y, box.y, box.height, "Height"));
    this.x = within(this.x, level.length ? level : this.cards, "x", "width", "Width");
  }

  spans(middle, start, size, side) {
    return Math.abs(start + size / 2 - middle) < this.canvas[`client${side}`] / 2 / this.scale + size / 2;
  }

  sees(box) {
    return this.spans(this.x, box.x, box.width, "Width") && this.spans(this.y, box.y, box.height, "Height");
  }

  /** The point of the drawing that is under a pointer. */
  pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return {
      x: this.x + (clientX - left - width / 2) / this.scale,
      y: this.y + (clientY - top - height / 2) / this.scale,
    };
  }

  apply() {
    const left = this.canvas.clientWidth / 2 - this.x * this.scale;
    const top = this.canvas.clientHeight / 2 - this.y * this.scale;
    this.stage.setAttribute("transform", `translate(${left} ${top}) scale(${this.scale})`);
  }

  pan(right, down) {
    this.moveTo(this.x + right / this.scale, this.y + down / this.scale);
  }

  /** The point under `pointer`, or the middle, stays where it is. */
  zoom(factor, pointer) {
    const area = this.canvas.getBoundingClientRect();
    const right = pointer ? pointer.clientX - area.left - area.width / 2 : 0;
    const down = pointer ? pointer.clientY - area.top - area.height / 2 : 0;
    const scale = clamp(this.scale * factor, MIN_SCALE, MAX_SCALE);
    const shift = 1 / this.scale - 1 / scale;
    this.moveTo(this.x + right * shift, this.y + down * shift, scale);
  }

  fit({ width, height }) {
    this.moveTo(width / 2, height / 2, Math.min(this.room("Width") / width, this.room("Height") / height, 1.25));
  }

  /**
   * At a size that can be read, since a whole model at once is too small, and on the main `path`: the boxes of the
   * blocks' cards. The view starts at the top unless that would show too little of them. It moves right
   * as far as it takes to read the counts at the corners of the `folds`, since "× 62" cut short says something else.
   */
  start({ width, height, path, folds }) {
    const scale = clamp(this.room("Width") / width, READABLE_SCALE, 0.9);
    const [across, down] = ["Width", "Height"].map((side) => this.room(side) / scale);
    const boxes = path.toSorted((a, b) => a.y - b.y);
    const isNearTop = boxes.length === 0 || boxes[0].y + boxes[0].height < down * NEAR_TOP;
    const top = isNearTop ? 14 : boxes[0].y - ROOM_ABOVE;
    const inView = (all) => all.filter((box) => box.y < top + down);
    const middles = inView(boxes).map((box) => box.x + box.width / 2);
    const middle = middles.toSorted((a, b) => a - b)[Math.floor(middles.length / 2)] ?? width / 2;
    const corner = Math.max(...inView(folds.map(({ box }) => box)).map((box) => box.x + box.width));
    const shifted = clamp(corner - this.canvas.clientWidth / 2 / scale, middle, middle + across / 3);
    const slack = Math.max(width - across, 0) / 2;
    this.moveTo(
      clamp(shifted, width / 2 - slack, width / 2 + slack),
      isNearTop ? Math.min(height / 2, top + down / 2) : top + down / 2,
      scale,
    );
  }

  /** Bring a box into sight, large enough to read unless `scale` is given. The view stays if it is there already. */
  reveal(box, { width }, scale = Math.max(this.scale, Math.min(READABLE_SCALE, this.room("Width") / box.width))) {
    const along = (middle, start, size, side) => {
      const half = this.room(side) / scale / 2;
      const edge = half + EDGE_MARGIN / scale;
      if (scale === this.scale && start >= middle - edge && start + Math.min(size, half) <= middle + edge)
        return middle;
      return start + Math.min(size / 2, side === "Height" ? half : size);
    };
    const x = along(this.x, box.x, box.width, "Width");
    const slack = Math.abs(this.room("Width") / scale - width) / 2;
    const y = along(this.y, box.y, box.height, "Height");
    this.moveTo(x === this.x ? x : clamp(x, width / 2 - slack, width / 2 + slack), y, scale);
  }

  room(side) {
    return Math.max(this.canvas[`client${side}`] - 2 * EDGE_MARGIN, 50);
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100), event);
    else this.pan(event.deltaX * unit, event.deltaY * unit);
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    this.pointers.set(event.pointerId, event);
    this.travel += Math.hypot(event.clientX - before.clientX, event.clientY - before.clientY);
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    const apart = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
    if (other) this.zoom(apart(event) / apart(before), other);
    else this.pan(before.clientX - event.clientX, before.clientY - event.clientY);
  }
}
