// Lays out one small graph from top to bottom. The longest chain runs straight down x = 0, and everything else takes
// the nearest free place beside it. One pass, with no search for fewer crossings, keeps a step within a frame.
import { clamp } from "../format";
import { append } from "./dependencies";

/** `left` (negative) and `right` are measured from the box's own x. */
export interface Box {
  left: number;
  right: number;
  height: number;
  /** Wires pass into an open box; they end at a closed one. */
  open?: boolean;
  /** Stays in the first row instead of sinking towards its users. */
  pinned?: boolean;
}

/** As `from`, the top of the frame; as `to`, its bottom. */
export const FRAME = -1;

export interface Wire {
  from: number;
  to: number;
  /** Wires with one lane share their way down. */
  lane: number | string;
  fromX?: number;
  toX?: number;
}

export interface Spacing {
  top: number;
  bottom: number;
  side: number;
  row: number;
}

export interface Layout extends Box {
  x: number[];
  y: number[];
  /** An SVG path for each wire, or null for one that reaches too far to draw. */
  paths: (string | null)[];
  /** Where each lane crosses the frame. */
  ports: Map<Wire["lane"], number>;
}

const COLUMN_GAP = 16;

/** Boxes come in an order in which wires only run forwards. No wire is drawn across more than `maxSpan` rows. */
export function layered(boxes: Box[], wires: Wire[], spacing: Spacing, maxSpan = 30): Layout {
  const incoming = new Map<number, Wire[]>();
  const outgoing = new Map<number, Wire[]>();
  for (const wire of wires) {
    if (wire.to !== FRAME) append(incoming, wire.to, wire);
    if (wire.from !== FRAME && wire.to !== FRAME) append(outgoing, wire.from, wire);
  }
  const rank = ranks(boxes, incoming, outgoing);
  // Row 0 is the frame's top margin, and the last row its bottom margin.
  const lastRow = Math.max(0, ...rank) + 1;
  const firstBetween = (wire: Wire) => (wire.from === FRAME ? 0 : rank[wire.from] + 1);
  const lastBetween = (wire: Wire) => (wire.to === FRAME ? lastRow : rank[wire.to] - 1);
  const isFar = (wire: Wire) =>
    wire.from !== FRAME && wire.to !== FRAME && lastBetween(wire) - firstBetween(wire) > maxSpan;

  const rows = new Rows(lastRow + 1);
  const x: number[] = [];
  const place = (box: number, wanted: number) => {
    x[box] = rows.take(rank[box], rank[box], wanted, boxes[box], true);
  };
  let spine: number | undefined = rank.lastIndexOf(lastRow - 1);
  while (spine !== undefined && spine >= 0) {
    place(spine, 0);
    const above: number = rank[spine] - 1;
    const sources: number[] = (incoming.get(spine) ?? []).map(({ from }) => from).filter((box) => rank[box] === above);
    // A constant that sank to this row would end the chain early.
    spine = sources.find((box) => incoming.has(box)) ?? sources[0];
  }
  // A side branch lines up with the user that it joins.
  for (let box = boxes.length - 1; box >= 0; box--) {
    const [nearest] = (outgoing.get(box) ?? []).toSorted((a, b) => rank[a.to] - rank[b.to]);
    if (x[box] === undefined) place(box, nearest ? x[nearest.to] + (nearest.toX ?? 0) : 0);
  }

  const startX = (wire: Wire) => x[wire.from] + (wire.fromX ?? 0);
  const endX = (wire: Wire) => x[wire.to] + (wire.toX ?? 0);
  const sharing = new Map<Wire["lane"], Wire[]>();
  for (const wire of wires) if (!isFar(wire)) append(sharing, wire.lane, wire);
  const lanes = new Map<Wire["lane"], number>();
  const ports: typeof lanes = new Map();
  const spans = [...sharing.values()].map((group) => ({
    wire: group.toSorted((a, b) => lastBetween(a) - lastBetween(b))[0],
    first: firstBetween(group[0]),
    last: Math.max(...group.map(lastBetween)),
  }));
  for (const { wire, first, last } of spans.sort((a, b) => a.last - a.first - (b.last - b.first))) {
    const enters = wire.from === FRAME;
    // A tensor that the first row reads comes in right above it, and only then turns aside for its later users.
    const branches = enters && lastBetween(wire) === 0;
    // Given the choice it keeps clear of text: the title is at the top left, and shapes are on the right.
    const take = (from: number, to: number) =>
      rows.take(from, to, enters ? endX(wire) : startX(wire), { left: 0, right: 0 }, enters && !(branches && from));
    const top = branches ? 1 : first;
    if (top <= last) lanes.set(wire.lane, take(top, last));
    ports.set(wire.lane, branches ? take(0, 0) : (lanes.get(wire.lane) ?? 0));
  }

  const heights = Array<number>(lastRow + 1).fill(0);
  boxes.forEach((box, i) => {
    heights[rank[i]] = Math.max(heights[rank[i]], box.height);
  });
  heights[0] = spacing.top * 0.6;
  const tops = [0, spacing.top];
  for (let row = 1; row < lastRow; row++) {
    tops.push(tops[row] + heights[row] + (row === lastRow - 1 ? spacing.bottom : spacing.row));
  }
  const bottom = (row: number) => tops[row] + heights[row];

  const paths = wires.map((wire) => {
    if (isFar(wire)) return null;
    const [first, last, lane] = [firstBetween(wire), lastBetween(wire), lanes.get(wire.lane) ?? 0];
    let [px, py] = wire.from === FRAME ? [ports.get(wire.lane) ?? 0, bottom(0)] : [startX(wire), bottom(first - 1)];
    let path = wire.from === FRAME ? `M${px},0V${py}` : `M${px},${tops[first - 1] + boxes[wire.from].height}V${py}`;
    const bend = (toX: number, toY: number) => {
      path += `C${px},${(py + toY) / 2} ${toX},${(py + toY) / 2} ${toX},${toY}`;
      [px, py] = [toX, toY];
    };
    if (Math.max(first, 1) <= last) {
      bend(lane, tops[Math.max(first, 1)]);
      py = bottom(last);
      path += `V${py}`;
    }
    if (wire.to === FRAME) return path;
    const target = boxes[wire.to];
    const lean = target.open ? 0 : clamp((px - endX(wire)) / 3, target.left * 0.6, target.right * 0.6);
    bend(endX(wire) + lean, tops[last + 1] - (target.open ? 0 : 5));
    return target.open ? path : `${path}v4m-3,-3.5l3,3.5l3,-3.5`;
  });
  const y = rank.map((row) => tops[row]);
  return {
    x,
    y,
    paths,
    ports,
    left: rows.left - spacing.side,
    right: rows.right + spacing.side,
    height: tops[lastRow],
  };
}

/** Each box goes just below its inputs, except that work on constants sinks to just above its first user. */
function ranks(boxes: Box[], incoming: Map<number, Wire[]>, outgoing: Map<number, Wire[]>): number[] {
  const rank: number[] = [];
  const anchored: boolean[] = [];
  boxes.forEach((box, i) => {
    const sources = (incoming.get(i) ?? []).map((wire) => wire.from);
    rank[i] = 1 + Math.max(0, ...sources.map((source) => rank[source] ?? 0));
    anchored[i] = box.pinned || sources.some((source) => source === FRAME || anchored[source]);
  });
  for (let i = boxes.length - 1; i >= 0; i--) {
    const users = outgoing.get(i);
    if (users && !anchored[i]) rank[i] = Math.min(...users.map((wire) => rank[wire.to])) - 1;
  }
  return rank;
}

/** What is taken in each row. */
class Rows {
  left = 0;
  right = 0;
  private readonly taken: [number, number][][];

  constructor(count: number) {
    this.taken = Array.from({ length: count }, () => []);
  }

  /** Takes the x nearest to `wanted` that is free in all the rows from `first` to `last`. */
  take(
    first: number,
    last: number,
    wanted: number,
    { left, right }: Pick<Box, "left" | "right">,
    leansRight: boolean,
  ): number {
    const rows = this.taken.slice(first, last + 1);
    const blocked = [...new Set(rows.flat())].map(([from, to]) => [from - right - COLUMN_GAP, to - left + COLUMN_GAP]);
    let [before, after] = [wanted, wanted];
    for (const [from, to] of blocked.sort((a, b) => a[0] - b[0])) if (from < after && after < to) after = to;
    for (const [from, to] of blocked.sort((a, b) => b[1] - a[1])) if (from < before && before < to) before = from;
    const x = after - wanted < wanted - before + (leansRight ? 1 : 0) ? after : before;
    const extent: [number, number] = [x + left, x + right];
    for (const row of rows) row.push(extent);
    this.left = Math.min(this.left, x + left);
    this.right = Math.max(this.right, x + right);
    return x;
  }
}
