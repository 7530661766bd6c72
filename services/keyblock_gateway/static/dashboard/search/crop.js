// A crop box over an image, moved by pointer or keyboard. Boxes are [left, top, right, bottom] in fractions.

import { h, setStyle } from "../core/dom.js";
import { debounce } from "../core/timing.js";

const MIN_SIDE = 0.05;
const KEY_STEP = 0.02;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CORNER_INDICES = { nw: [0, 1], ne: [2, 1], sw: [0, 3], se: [2, 3] };
const ARIA_LABEL = "Crop box. Arrow keys move it; with Shift they resize it.";

const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

export function positionElement(element, [left, top, right, bottom] = [0, 0, 1, 1]) {
  setStyle(element, {
    inset: [top, 1 - right, 1 - bottom, left].map((fraction) => `${fraction * 100}%`).join(" "),
  });
}

function moveBox([left, top, right, bottom], dx, dy) {
  const [x, y] = [clamp(dx, -left, 1 - right), clamp(dy, -top, 1 - bottom)];
  return [left + x, top + y, right + x, bottom + y];
}

function resizeBox(box, corner, dx, dy) {
  const result = [...box];
  for (const [side, step] of [
    [CORNER_INDICES[corner][0], dx],
    [CORNER_INDICES[corner][1], dy],
  ]) {
    const [min, max] = side < 2 ? [0, box[side + 2] - MIN_SIDE] : [box[side - 2] + MIN_SIDE, 1];
    result[side] = clamp(box[side] + step, min, max);
  }
  return result;
}

function createBoxFromDrag(x, y, dx, dy) {
  const [endX, endY] = [clamp(x + dx, 0, 1), clamp(y + dy, 0, 1)];
  const box = [Math.min(x, endX), Math.min(y, endY), Math.max(x, endX), Math.max(y, endY)];
  return box[2] - box[0] < MIN_SIDE || box[3] - box[1] < MIN_SIDE ? null : box;
}

/** Adds the box to `stage`, and returns it with an `update(box)` method. `onCrop` receives each final box. */
export function createCropBox(stage, onCrop) {
  let box;
  const commitCrop = () => box && onCrop(box.map((fraction) => Math.round(fraction * 1000) / 1000));
  const commitCropDebounced = debounce(() => stage.isConnected && commitCrop(), 300);
  const onkeydown = (event) => {
    if (!ARROW_DIRECTIONS[event.key]) return;
    event.preventDefault();
    const step = ARROW_DIRECTIONS[event.key].map((direction) => direction * KEY_STEP);
    element.update(event.shiftKey ? resizeBox(box, "se", ...step) : moveBox(box, ...step));
    commitCropDebounced();
  };
  const handles = Object.keys(CORNER_INDICES).map((corner) => h("i", { "data-corner": corner }));
  const element = h(
    "div.crop",
    { tabindex: 0, role: "application", "aria-label": ARIA_LABEL, onkeydown },
    handles,
  );
  element.update = (nextBox) => {
    box = nextBox;
    element.hidden = !box;
    positionElement(element, box);
  };

  stage.addEventListener("pointerdown", (downEvent) => {
    const [startBox, stageRect, { corner }] = [box, stage.getBoundingClientRect(), downEvent.target.dataset];
    const isOnBox = element.contains(downEvent.target);
    // A touch outside the box scrolls the page.
    if (downEvent.button || (!isOnBox && downEvent.pointerType === "touch")) return;
    const origin = [
      (downEvent.x - stageRect.x) / stageRect.width,
      (downEvent.y - stageRect.y) / stageRect.height,
    ];
    stage.setPointerCapture(downEvent.pointerId);
    stage.onpointermove = ({ x, y }) => {
      const step = [(x - downEvent.x) / stageRect.width, (y - downEvent.y) / stageRect.height];
      if (corner) element.update(resizeBox(startBox, corner, ...step));
      else
        element.update(
          isOnBox ? moveBox(startBox, ...step) : (createBoxFromDrag(...origin, ...step) ?? startBox),
        );
    };
    stage.onlostpointercapture = () => {
      stage.onpointermove = stage.onlostpointercapture = null;
      if (box !== startBox) commitCrop();
    };
  });
  return stage.appendChild(element);
}
