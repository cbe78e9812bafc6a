// A group is a run of consecutive vertices of one module. Being runs, groups can never depend on each other in a
// cycle, even where a module is called twice.
import type { Graph } from "./dependencies";

export interface Item {
  /** Its vertices: from `start` up to, but not including, `end`. */
  start: number;
  end: number;
  /** Its module, relative to its parent's. */
  label: string;
  type: string;
  /** Empty for a single vertex. */
  children: Item[];
}

const MAX_CHILDREN = 60;
const MAX_DEPTH = 24;
const FIRST_SIGHT = 12;

export function groupByModule({ vertices, firstOp, opCount }: Graph): Item {
  const ops = vertices.slice(firstOp, firstOp + opCount);
  // A gradient runs forward and then backward, which makes two groups; a JVP interleaves its phases.
  const byPhase = ops.filter((op, i) => i > 0 && op.phase !== ops[i - 1].phase).length <= 2;
  const paths = vertices.map(({ kind, module, phase }) =>
    kind === "op" ? [...(byPhase && phase ? [phase] : []), ...(module ? module.split(".", MAX_DEPTH) : [])] : [],
  );

  function itemsOf(from: number, to: number, depth: number): Item[] {
    const items: Item[] = [];
    for (let start = from, end = from + 1; start < to; start = end++) {
      const label = paths[start][depth];
      if (label === undefined) {
        items.push({ start, end, label: "", type: vertices[start].module_type, children: [] });
        continue;
      }
      while (end < to && paths[end][depth] === label) end++;
      const children = split(itemsOf(start, end, depth + 1));
      const [first] = children;
      const type = children.find((child) => !child.label)?.type ?? "";
      if (children.length > 1) items.push({ start, end, label, type, children });
      else items.push({ ...first, label: first.label ? `${label}.${first.label}` : label });
    }
    return items;
  }

  /** Too many to lay out or to read become ranges, and ranges of ranges. */
  function split(items: Item[]): Item[] {
    if (items.length <= MAX_CHILDREN) return items;
    const size = Math.ceil(items.length / Math.ceil(items.length / (MAX_CHILDREN / 2)));
    const ranges: Item[] = [];
    for (let i = 0; i < items.length; i += size) {
      const children = items.slice(i, i + size);
      const [{ start }, { end }] = [children[0], children[children.length - 1]];
      const label = `${vertices[start].name} – ${vertices[end - 1].name}`;
      ranges.push(children.length > 1 ? { start, end, label, type: "", children } : children[0]);
    }
    return split(ranges);
  }

  /** "3" says little, so it reads "layer.3". */
  function nameNumbered(group: Item): void {
    const stem = group.label !== vertices[group.start].phase && group.label.match(/[^.]+(\.\d+)*$/)?.[0];
    for (const child of group.children) {
      if (stem && !stem.includes(" – ") && /^\d+(\.|$)/.test(child.label)) child.label = `${stem}.${child.label}`;
      nameNumbered(child);
    }
  }

  const bounds = [0, firstOp, firstOp + opCount, vertices.length];
  const children = [0, 1, 2].flatMap((i) => split(itemsOf(bounds[i], bounds[i + 1], 0)));
  children.forEach(nameNumbered);
  return { start: 0, end: vertices.length, label: "", type: "", children };
}

export const isGroup = (item: Item) => item.children.length > 0;

export const holds = (item: Item, id: number) => item.start <= id && id < item.end;

/** The items from below the root down to the vertex itself. */
export function lineage(root: Item, id: number): Item[] {
  const child = root.children.find((each) => holds(each, id));
  return child ? [child, ...lineage(child, id)] : [];
}

/** Every drawn item in running order, an open group coming before its contents. */
export function visible(group: Item, open: Set<Item>): Item[] {
  return group.children.flatMap((item) => (open.has(item) ? [item, ...visible(item, open)] : [item]));
}

/** Opens the largest groups for as long as the whole model stays readable at a glance. */
export function openAtFirst(root: Item): Set<Item> {
  const open = new Set<Item>();
  for (;;) {
    const shown = visible(root, open);
    const closed = shown.filter((item) => isGroup(item) && !open.has(item));
    const [largest] = closed.sort((a, b) => b.end - b.start - (a.end - a.start));
    const isMostOfModel = largest && largest.end - largest.start > root.end / 2;
    if (!largest || shown.length + largest.children.length > FIRST_SIGHT * (isMostOfModel ? 2 : 1)) return open;
    open.add(largest);
  }
}
