// Answers from the hops that workbench/regions/stored.py saves in a trace. It knows nothing of ops.
import type { Regions } from "../trace";
import { boxMask, bytesOf, type Mask, product } from "./mask";
import type { Source } from "./source";

const MAX_ELEMENTS = 2 ** 26;

/** One side of a hop: its length, and its place in each pair. */
interface Side {
  size: number;
  places: Int32Array;
}

export function storedSource({ shapes, numbers, hops, edges, note }: Regions): Source {
  const unpacked = hops.map(({ results, sources, inner, pairs }) => {
    const all = new Int32Array(bytesOf(pairs).buffer);
    const [ours, theirs] = [all.subarray(0, all.length / 2), all.subarray(all.length / 2)];
    for (const places of [ours, theirs]) for (let i = 1; i < places.length; i++) places[i] += places[i - 1];
    return { result: { size: results, places: ours }, source: { size: sources, places: theirs }, inner };
  });

  function spread(start: number, data: Uint8Array, from: "result" | "source", notes: Set<string>) {
    const to = from === "result" ? "source" : "result";
    const inOrder = <T>(list: T[]) => (from === "result" ? [...list].reverse() : list);
    const found = new Map([[start, data]]);
    for (const edge of inOrder(edges)) {
      let mask = found.get(edge[from]);
      if (!mask) continue;
      for (const hop of inOrder([...edge.hops].reverse()).map((id) => unpacked[id])) {
        mask = carry(mask, hop[from], hop[to], hop.inner);
      }
      if (!mask.includes(1)) continue;
      const known = found.get(edge[to]);
      found.set(edge[to], known ? mask.map((isSet, i) => isSet | known[i]) : mask);
      if (edge.note) notes.add(edge.note);
    }
    return found;
  }

  return {
    layout: async () => ({ shapes, pictures: {} }),
    async ask({ name, box }, shown) {
      withinLimit(product(shapes[name]));
      const { data } = boxMask(box, shapes[name]);
      const notes = new Set(note ? [note] : []);
      const sides = (["result", "source"] as const).map((from) => spread(numbers[name], data, from, notes));
      const [needs, affects] = sides.map((side) => Object.keys(numbers).filter((each) => side.has(numbers[each])));
      const masks = new Map<string, Mask>();
      for (const each of shown) {
        const data = sides[0].get(numbers[each]) ?? sides[1].get(numbers[each]);
        if (data) masks.set(each, { shape: shapes[each], data });
      }
      return { needs, affects, masks, notes: [...notes] };
    },
  };
}

function carry(mask: Uint8Array, from: Side, to: Side, inner: number): Uint8Array {
  const outer = mask.length / from.size / inner;
  const result = new Uint8Array(withinLimit(outer * to.size * inner));
  for (let block = 0; block < outer; block++) {
    for (let pair = 0; pair < from.places.length; pair++) {
      const origin = (block * from.size + from.places[pair]) * inner;
      const end = (block * to.size + to.places[pair]) * inner;
      for (let i = 0; i < inner; i++) result[end + i] |= mask[origin + i];
    }
  }
  return result;
}

function withinLimit(elements: number): number {
  if (!(elements >= 1 && elements <= MAX_ELEMENTS)) throw new Error("The regions in this trace are damaged.");
  return elements;
}
