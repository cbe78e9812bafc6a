import type { Graph } from "../graph/dependencies";

const MAX_INPUTS = 3;

/**
 * The tensors to show side by side, about `room` of them: the inputs, then some from the longest path through
 * `anchor`, which goes through every block where the shortest would take the skip connections.
 */
export function route(graph: Graph, isTensor: (name: string) => boolean, anchor: number, room: number): string[] {
  const { vertices, inputs, users, firstOp } = graph;
  const usable = (ids: number[]) => ids.filter((id) => isTensor(vertices[id].name));
  const ids = vertices.map((_, id) => id);
  const before = longest(ids, inputs, anchor).reverse();
  const after = longest([...ids].reverse(), users, anchor);
  const marks = graph.marks([anchor]);
  const shownInputs = usable(ids.slice(0, firstOp).filter((id) => marks[id])).slice(0, MAX_INPUTS);
  const ops = usable([...before, anchor, ...after].filter((id) => id >= firstOp));
  const count = Math.min(ops.length, Math.max(room - shownInputs.length, 2));
  const chosen = Array.from({ length: count }, (_, i) => ops[Math.ceil(((i + 1) * ops.length) / count) - 1]);
  if (anchor >= firstOp && !chosen.includes(anchor)) {
    const distance = (i: number) => Math.abs(chosen[i] - anchor);
    const others = [...chosen.keys()].slice(0, -1);
    chosen[others.reduce((best, i) => (distance(i) < distance(best) ? i : best), 0)] = anchor;
  }
  return [...new Set([...shownInputs, ...chosen])].sort((a, b) => a - b).map((id) => vertices[id].name);

  /** From `start`, which is left out, along `next`. In `order`, each vertex comes after its `next`. */
  function longest(order: number[], next: number[][], start: number): number[] {
    const lengths = new Int32Array(order.length);
    const best = new Int32Array(order.length).fill(-1);
    for (const id of order) {
      for (const other of next[id]) {
        const length = lengths[other] + (isTensor(vertices[other].name) ? 1 : 0);
        if (length > lengths[id]) [lengths[id], best[id]] = [length, other];
      }
    }
    const path = [];
    for (let id = best[start]; id >= 0; id = best[id]) path.push(id);
    return path;
  }
}
