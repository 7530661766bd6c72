// A grid of equal tiles that renders only the rows near the viewport.

import { h, setStyle } from "../core/dom.js";

const OVERSCAN_ROW_COUNT = 2;

/** `items` may grow or shrink between calls of `render`. `onNearEnd` is called to request more items. */
export class VirtualGrid {
  items = [];
  element = h("ul.tiles.virtualized", { "aria-label": "Images" });
  #tilesByItem = new Map();
  #renderTile;
  #onNearEnd;

  constructor(renderTile, onNearEnd, signal) {
    this.#renderTile = renderTile;
    this.#onNearEnd = onNearEnd;
    const scheduleRender = () => requestAnimationFrame(() => this.render());
    const observer = new ResizeObserver(scheduleRender);
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
    for (const type of ["scroll", "resize"])
      addEventListener(type, scheduleRender, { signal, passive: true });
  }

  render() {
    if (!this.element.isConnected) return;
    const { columnCount, rowHeight } = this.#measureLayout();
    const rowCount = Math.ceil(this.items.length / columnCount);
    const scrolledRows = -this.element.getBoundingClientRect().top / rowHeight;
    const clampRow = (row) => Math.max(0, Math.min(rowCount, row));
    const firstRow = clampRow(Math.floor(scrolledRows) - OVERSCAN_ROW_COUNT);
    const endRow = clampRow(Math.ceil(scrolledRows + innerHeight / rowHeight) + OVERSCAN_ROW_COUNT);
    this.#reconcileTiles(this.items.slice(firstRow * columnCount, endRow * columnCount));
    setStyle(this.element, {
      "padding-top": `${firstRow * rowHeight}px`,
      height: `${rowCount * rowHeight}px`,
    });
    if (endRow + OVERSCAN_ROW_COUNT >= rowCount) this.#onNearEnd();
  }

  #measureLayout() {
    const style = getComputedStyle(this.element);
    const widths = style.gridTemplateColumns.split(" ").map(parseFloat);
    const captionHeight = parseFloat(style.getPropertyValue("--caption"));
    return { columnCount: widths.length, rowHeight: widths[0] + captionHeight + parseFloat(style.rowGap) };
  }

  /** Tiles that remain visible are not moved, so they keep their focus and their loaded image. */
  #reconcileTiles(items) {
    const visibleItems = new Set(items);
    for (const [item, tile] of this.#tilesByItem) {
      if (visibleItems.has(item)) continue;
      tile.remove();
      this.#tilesByItem.delete(item);
    }
    let nextTile = this.element.firstElementChild;
    for (const item of items) {
      if (this.#tilesByItem.has(item)) nextTile = this.#tilesByItem.get(item).nextElementSibling;
      else this.#tilesByItem.set(item, this.element.insertBefore(this.#renderTile(item), nextTile));
    }
  }
}
