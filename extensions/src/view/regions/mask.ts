/** A start and an end for each axis. */
export type Box = [start: number, end: number][];

/** One byte an element, in row-major order. An axis along which nothing changes may have size 1. */
export interface Mask {
  shape: number[];
  data: Uint8Array;
}

export const product = (sizes: number[]) => sizes.reduce((all, size) => all * size, 1);

export const bytesOf = (base64: string) => Uint8Array.from(atob(base64), (each) => each.charCodeAt(0));

/** Calls `visit` with the index of each element that is set. The index is reused. */
function eachSet({ shape, data }: Mask, visit: (index: number[]) => void): void {
  const index = shape.map(() => 0);
  for (const isSet of data) {
    if (isSet) visit(index);
    for (let axis = shape.length - 1; axis >= 0 && ++index[axis] === shape[axis]; axis--) index[axis] = 0;
  }
}

export function boxMask(box: Box, shape: number[]): Mask {
  const data = new Uint8Array(product(shape));
  const fill = (axis: number, offset: number) => {
    if (axis === shape.length) data[offset] = 1;
    else for (let i = box[axis][0]; i < box[axis][1]; i++) fill(axis + 1, offset * shape[axis] + i);
  };
  fill(0, 0);
  return { shape, data };
}

/** The axes that a grid shows as its rows and columns. A missing one is -1. */
export type Plane = [rows: number, columns: number];

/** Two neighbours of one size are likely an image or attention's scores. Otherwise the last two that vary. */
export function planeOf(shape: number[]): Plane {
  const axes = shape.map((_, axis) => axis).filter((axis) => shape[axis] > 1);
  const twins = axes.filter((axis) => shape[axis] === shape[axis - 1]).at(-1);
  return twins && twins >= shape.length - 2 && shape.length > 3
    ? [twins - 1, twins]
    : [axes.at(-2) ?? -1, axes.at(-1) ?? -1];
}

const MAX_CELLS = 256;

export const cellsAlong = (shape: number[], axis: number) => Math.min(shape[axis] ?? 1, MAX_CELLS);

export interface Summary {
  count: number;
  box: Box;
  /** An SVG path, a unit a cell. A cell is lit if any element behind it is. */
  lit: string;
}

export function summarise(mask: Mask, shape: number[], plane: Plane): Summary {
  const [rows, columns] = plane.map((axis) => cellsAlong(shape, axis));
  const [high, wide] = plane.map((axis) => cellsAlong(mask.shape, axis));
  const cellOf = (index: number[], axis: number, cells: number) =>
    axis < 0 ? 0 : Math.floor((index[axis] * cells) / mask.shape[axis]);
  const cells = new Uint8Array(high * wide);
  const box: Box = shape.map((size) => [size, 0]);
  let count = 0;
  eachSet(mask, (index) => {
    count++;
    cells[cellOf(index, plane[0], high) * wide + cellOf(index, plane[1], wide)] = 1;
    box.forEach((span, axis) => {
      span[0] = Math.min(span[0], index[axis]);
      span[1] = Math.max(span[1], mask.shape[axis] === 1 ? shape[axis] : index[axis] + 1);
    });
  });
  const [down, across] = [rows / high, columns / wide];
  let lit = "";
  for (let y = 0; y < high; y++) {
    for (let x = 0; x < wide; x++) {
      const start = x;
      while (x < wide && cells[y * wide + x]) x++;
      if (x > start) lit += `M${start * across} ${y * down}H${x * across}v${down}H${start * across}z`;
    }
  }
  return { count: count * (product(shape) / mask.data.length), box, lit };
}

export const boxText = (box: Box, shape: number[]) =>
  box
    .map(([start, end], axis) => (end - start === 1 ? start : end - start === shape[axis] ? ":" : `${start}:${end}`))
    .join(", ");

/** Reads an index as Python writes it, such as "0, :, 4:8, -1". Null if it names no element of `shape`. */
export function parseBox(text: string, shape: number[]): Box | null {
  const parts = text.replace(/^\s*[[(]|,?\s*[\])]?\s*$/g, "").split(",");
  if (parts.length > Math.max(shape.length, 1)) return null;
  const box = shape.map((size, axis): Box[number] => {
    const [, first, colon, last] = (parts[axis] ?? "").match(/^\s*(-?\d+)?\s*(?:(:)\s*(-?\d+)?)?\s*$/) ?? ["", "x"];
    const place = (given: string | undefined, missing: number) => (given ? +given + (+given < 0 ? size : 0) : missing);
    const start = place(first, 0);
    return first && !colon ? [start, start + 1] : [Math.max(start, 0), Math.min(place(last, size), size)];
  });
  return box.every(([start, end], axis) => start >= 0 && start < end && end <= shape[axis]) ? box : null;
}
