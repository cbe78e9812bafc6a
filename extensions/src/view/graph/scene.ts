// Lays out each open group alone, with ports where tensors cross its frame, and flattens the result for drawing.
import { append, type Graph } from "./dependencies";
import { holds, type Item } from "./groups";
import { type Box, FRAME, type Layout, layered, type Wire } from "./layered";

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
  /** How far from its left side the main chain runs. */
  spine: number;
}

/** A drawn line, and the dependencies (source vertex, target vertex) that it stands for. */
export interface Edge {
  pairs: [number, number][];
  path: string;
  x: number;
  y: number;
}

export interface Scene {
  rects: Map<Item, Rect>;
  edges: Edge[];
  /** For an item, the vertices that feed it from too far away for a line. */
  stubs: Map<Item, number[]>;
  bounds: Rect;
}

type Bundle = Wire & Pick<Edge, "pairs">;

interface Frame extends Layout {
  wires: Bundle[];
  stubs: [child: number, source: number][];
  frames: (Frame | undefined)[];
}

export const NODE = { width: 188, height: 40 };
const CLOSED: Box = { left: -NODE.width / 2, right: NODE.width / 2, height: NODE.height };
const SPACING = { top: 40, bottom: 22, side: 12, row: 26 };
const MAX_PORTS = 6;

export function buildScene(graph: Graph, root: Item, open: Set<Item>): Scene {
  const top = layOut(graph, root, open);
  const bounds = { x: top.left, y: 0, width: top.right - top.left, height: top.height, spine: -top.left };
  const scene: Scene = { rects: new Map(), edges: [], stubs: new Map(), bounds };

  function flatten(group: Item, frame: Frame, x: number, y: number) {
    frame.paths.forEach((path, i) => {
      const { pairs, to } = frame.wires[i];
      if (path) scene.edges.push({ pairs, path, x, y });
      else frame.stubs.push([to, pairs[0][0]]);
    });
    for (const [child, source] of frame.stubs) append(scene.stubs, group.children[child], source);
    group.children.forEach((item, i) => {
      const inner = frame.frames[i];
      const { left, right, height } = inner ?? CLOSED;
      scene.rects.set(item, { x: x + frame.x[i] + left, y: y + frame.y[i], width: right - left, height, spine: -left });
      if (inner) flatten(item, inner, x + frame.x[i], y + frame.y[i]);
    });
  }
  flatten(root, top, 0, 0);
  return scene;
}

function layOut(graph: Graph, group: Item, open: Set<Item>): Frame {
  const frames = group.children.map((item) => (open.has(item) ? layOut(graph, item, open) : undefined));
  const all = crossingsOf(graph, group);
  const nearest = (crossings: Crossing[]) =>
    new Set([...new Set(crossings.map(({ source }) => source))].sort((a, b) => b - a).slice(0, MAX_PORTS));
  const entries = nearest(all.filter(({ from }) => from === FRAME));
  const exits = nearest(all.filter(({ to }) => to === FRAME));

  const bundles = new Map<string, Bundle>();
  const stubs: Frame["stubs"] = [];
  for (const { source, from, to, pairs } of all) {
    if (from === FRAME && !entries.has(source)) stubs.push([to, source]);
    if ((from === FRAME && !entries.has(source)) || (to === FRAME && !exits.has(source))) continue;
    const [fromX, toX] = [frames[from]?.ports.get(source), frames[to]?.ports.get(source)];
    const isPort = from === FRAME || fromX !== undefined || exits.has(source);
    const lane = isPort ? source : `from ${from}`;
    const key = `${lane} ${to} ${toX}`;
    const bundle = bundles.get(key) ?? { from, to, lane, fromX, toX, pairs: [] };
    for (const pair of pairs) bundle.pairs.push(pair);
    bundles.set(key, bundle);
  }
  const wires = [...bundles.values()];
  const boxes = group.children.map((item, i) => frames[i] ?? { ...CLOSED, pinned: item.start < graph.firstOp });
  return { ...layered(boxes, wires, SPACING), open: true, wires, stubs, frames };
}

/** One tensor on its way from one of a group's children, or from outside, to another or out. */
interface Crossing {
  source: number;
  from: number;
  to: number;
  pairs: [number, number][];
}

const knownCrossings = new WeakMap<Item, Crossing[]>();

function crossingsOf(graph: Graph, group: Item): Crossing[] {
  const known = knownCrossings.get(group);
  if (known) return known;
  const crossings = new Map<string, Crossing>();
  const add = (source: number, target: number, to: number) => {
    const key = `${source} ${to}`;
    let crossing = crossings.get(key);
    if (!crossing) {
      crossing = { source, from: group.children.findIndex((item) => holds(item, source)), to, pairs: [] };
      crossings.set(key, crossing);
    }
    crossing.pairs.push([source, target]);
  };
  group.children.forEach((item, child) => {
    for (let id = item.start; id < item.end; id++) {
      for (const source of graph.inputs[id]) if (source < item.start) add(source, id, child);
      for (const target of graph.users[id]) if (target >= group.end) add(id, target, FRAME);
    }
  });
  knownCrossings.set(group, [...crossings.values()]);
  return [...crossings.values()];
}
