import type { Node } from "../trace";

export enum Mark {
  None = 0,
  Upstream = 1,
  Downstream = 2,
  Path = 3,
}

/** The inputs, ops and outputs, numbered in running order. Weights are arguments here, not vertices. */
export class Graph {
  readonly vertices: Node[];
  readonly nodes: Map<string, Node>;
  readonly ids: Map<string, number>;
  readonly inputs: number[][];
  readonly users: number[][];
  /** Step i belongs to vertex firstOp + i. */
  readonly firstOp: number;
  readonly opCount: number;
  /** In a derivative: the vertices that come from each forward op, under that op's name. */
  readonly families = new Map<string, number[]>();

  constructor(nodes: Node[]) {
    const [inputs, ops, outputs] = ["input", "op", "output"].map((kind) => nodes.filter((node) => node.kind === kind));
    this.vertices = [...inputs, ...ops, ...outputs];
    this.firstOp = inputs.length;
    this.opCount = ops.length;
    this.nodes = new Map(nodes.map((node) => [node.name, node]));
    this.ids = new Map(this.vertices.map((node, id) => [node.name, id]));
    this.inputs = this.vertices.map((node, id) => this.find(node.inputs).filter((input) => input < id));
    this.users = this.vertices.map(() => []);
    this.vertices.forEach((node, id) => {
      for (const input of this.inputs[id]) this.users[input].push(id);
      if (node.derived_from) append(this.families, node.derived_from, id);
    });
  }

  find(names: string[]): number[] {
    return names.map((name) => this.ids.get(name)).filter((id) => id !== undefined);
  }

  /** One vertex marks all it depends on and feeds; two mark every path between them; more mark themselves. */
  marks(selected: number[]): Uint8Array {
    const marks = new Uint8Array(this.vertices.length);
    if (selected.length <= 2) {
      const upstream = reach(Math.max(...selected), this.inputs);
      const downstream = reach(Math.min(...selected), this.users);
      for (let id = 0; id < marks.length; id++) {
        const mark = upstream[id] * Mark.Upstream + downstream[id] * Mark.Downstream;
        if (selected.length === 1 || mark === Mark.Path) marks[id] = mark;
      }
    }
    for (const id of selected) marks[id] = Mark.Path;
    return marks;
  }
}

function reach(start: number, neighbours: number[][]): Uint8Array {
  const seen = new Uint8Array(neighbours.length);
  const queue = [start];
  seen[start] = 1;
  for (const id of queue) {
    for (const next of neighbours[id]) {
      if (!seen[next]) queue.push(next);
      seen[next] = 1;
    }
  }
  return seen;
}

export function append<Key, Value>(lists: Map<Key, Value[]>, key: Key, value: Value): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}
