// A picture of which warp, lane and register holds each element of a tile.

import { button, element, menu } from "./dom.js";
import { describeElement, describeTile, LEVELS, ownerOf } from "./tiles.js";

const CELL_SIZES = [3, 6, 12, 20, 38];
const MARGIN = 30; // For the row and column numbers.

/** A tile is drawn with its last axis across, and all the others down. */
function placeOf(shape, row, column) {
  const place = [column];
  for (const size of shape.slice(0, -1).reverse()) {
    place.unshift(row % size);
    row = Math.floor(row / size);
  }
  return place;
}

export class LayoutView {
  /** `onPick` is called with the row of each tile that the user picks. */
  constructor(onPick) {
    this.onPick = onPick;
    this.canvas = element("canvas", "picture");
    this.sheet = element("div", "", this.canvas);
    this.scroller = element("div", "scroller", this.sheet);
    this.bar = element("div", "layout-bar");
    this.caption = element("div", "caption");
    this.root = element("div", "layouts", this.bar, this.scroller, this.caption);
    this.colourBy = "lane";
    this.scroller.addEventListener("scroll", () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.point(event));
    this.canvas.addEventListener("mouseleave", () => this.point(null));
    this.resizes = new ResizeObserver(() => this.draw());
    this.resizes.observe(this.scroller);
  }

  show(tiles, tile) {
    Object.assign(this, { tiles, tile, pointed: null });
    this.columns = tile.shape.at(-1);
    this.lines = tile.shape.reduce((a, b) => a * b) / this.columns;
    this.zoom ??= 4;
    const items = tiles.map((each) => [
      `${each.name} ${each.op} · ${each.shape.join("×")}`,
      () => (this.show(tiles, each), this.bar.firstChild.focus(), this.onPick(each.row)),
      each === tile,
    ]);
    const colours = ["lane", "warp", "register"].map((level) => [
      `Colour by ${level}`,
      () => ((this.colourBy = level), this.draw()),
      level === this.colourBy,
    ]);
    const zoomer = (text, title, by) => {
      const node = button("tool", title, () => this.zoomBy(by), text);
      node.ariaLabel = title;
      return node;
    };
    this.bar.replaceChildren(
      menu("tiles", "Tile", [["", items]]),
      menu("", "Colour", [["", colours]]),
      zoomer("−", "Zoom out", -1),
      zoomer("+", "Zoom in", 1),
    );
    this.scroller.scrollTo(0, 0);
    this.zoomBy(0);
    this.point(null);
  }

  zoomBy(steps) {
    this.zoom = Math.max(0, Math.min(CELL_SIZES.length - 1, this.zoom + steps));
    this.width = CELL_SIZES[this.zoom];
    this.height = Math.min(this.width, 20);
    this.sheet.style.width = `${MARGIN + this.columns * this.width}px`;
    this.sheet.style.height = `${MARGIN + this.lines * this.height}px`;
    this.draw();
  }

  point(event) {
    const { shape, bits } = this.tile;
    const along = (offset, scroll, size) => Math.floor((offset + scroll - MARGIN) / size);
    const row = event ? along(event.offsetY, this.scroller.scrollTop, this.height) : -1;
    const column = event ? along(event.offsetX, this.scroller.scrollLeft, this.width) : -1;
    const isInside = row >= 0 && row < this.lines && column >= 0 && column < this.columns;
    const place = isInside && placeOf(shape, row, column);
    this.pointed = place && ownerOf(this.tile, place);
    const copies = LEVELS.map((level) => [level, 2 ** bits[level].filter((bit) => !bit).length])
      .filter(([, number]) => number > 1)
      .map(([level, number]) => ` Each element is copied in ${number} ${level}.`);
    const text = place ? describeElement(this.tile, place) : describeTile(this.tile);
    this.caption.textContent = text + copies.join("");
    this.draw();
  }

  /** Only the cells in view are drawn, on a canvas that stays put while the sheet scrolls. */
  draw() {
    const { clientWidth, clientHeight, scrollLeft, scrollTop } = this.scroller;
    if (!this.tile || !clientWidth) return;
    const { width, height, pointed, canvas } = this;
    const across = Math.min(clientWidth, MARGIN + this.columns * width);
    const down = Math.min(clientHeight, MARGIN + this.lines * height);
    Object.assign(canvas, { width: across * devicePixelRatio, height: down * devicePixelRatio });
    Object.assign(canvas.style, { width: `${across}px`, height: `${down}px` });
    const [pen, style] = [canvas.getContext("2d"), getComputedStyle(this.root)];
    const [ink, faint, paper, shade] = ["--ink", "--faint", "--paper", "--cell"].map((name) =>
      style.getPropertyValue(name),
    );
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "10px monospace", textAlign: "center", textBaseline: "middle" });
    const inView = (scroll, room, size, most) => {
      const first = Math.floor(scroll / size);
      const length = Math.min(most - first, Math.ceil(room / size) + 1);
      return Array.from({ length }, (_, k) => [first + k, MARGIN + (first + k) * size - scroll]);
    };
    const rows = inView(scrollTop, down, height, this.lines);
    const columns = inView(scrollLeft, across, width, this.columns);
    const gap = width > 6 ? 1 : 0;
    for (const [row, y] of rows) {
      for (const [column, x] of columns) {
        const owner = ownerOf(this.tile, placeOf(this.tile.shape, row, column));
        const isOther = pointed && (owner.warp !== pointed.warp || owner.lane !== pointed.lane);
        pen.globalAlpha = isOther ? 0.25 : 1;
        // The golden angle keeps the colours of neighbouring numbers far apart.
        pen.fillStyle = `oklch(${shade} 0.09 ${(250 + owner[this.colourBy] * 137.5) % 360})`;
        pen.fillRect(x, y, width - gap, height - gap);
        if (width < 20) continue;
        pen.fillStyle = ink;
        const label = width < 38 ? owner[this.colourBy] : `${owner.lane}·${owner.register}`;
        pen.fillText(label, x + width / 2, y + height / 2, width - 3);
      }
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: ink });
    if (this.tile.fragment) {
      // These lines box in the piece of each instruction.
      const [tall, wide] = this.tile.fragment.shape;
      for (const [row, y] of rows) if (row % tall === 0) pen.fillRect(0, y - 1, across, 1);
      for (const [column, x] of columns) if (column % wide === 0) pen.fillRect(x - 1, 0, 1, down);
    }
    pen.fillStyle = paper;
    pen.fillRect(0, 0, across, MARGIN);
    pen.fillRect(0, 0, MARGIN, down);
    pen.fillStyle = faint;
    const every = (size) => 2 ** Math.max(0, Math.ceil(Math.log2(20 / size)));
    for (const [row, y] of rows) {
      if (y >= MARGIN && row % every(height) === 0) pen.fillText(row, MARGIN / 2, y + height / 2);
    }
    for (const [column, x] of columns) {
      if (x >= MARGIN && column % every(width) === 0)
        pen.fillText(column, x + width / 2, MARGIN - 9);
    }
  }
}
