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
const LONG_RUN = 6;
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
      const children = split(tidy(itemsOf(start, end, depth + 1)));
      const [first] = children;
      const type = children.find((child) => !child.label)?.type ?? "";
      if (children.length > 1) items.push({ start, end, label, type, children });
      else items.push({ ...first, label: first.label ? `${label}.${first.label}` : label });
    }
    return items;
  }

  function range(children: Item[]): Item {
    const [{ start }, { end }] = [children[0], children[children.length - 1]];
    const label = `${vertices[start].name} – ${vertices[end - 1].name}`;
    return children.length > 1 ? { start, end, label, type: "", children } : children[0];
  }

  /** Beside modules that do most of the work, a long run of loose ops (making a mask, say) becomes one range. */
  function tidy(items: Item[]): Item[] {
    const isLoose = (item: Item) => !item.label;
    const size = items.reduce((sum, item) => sum + item.end - item.start, 0);
    if (items.filter(isLoose).length > size / 4) return items;
    const runs: Item[][] = [];
    items.forEach((item, i) => {
      if (i && isLoose(item) && isLoose(items[i - 1])) runs[runs.length - 1].push(item);
      else runs.push([item]);
    });
    return runs.flatMap((run) => (run.length < LONG_RUN ? run : range(split(run))));
  }

  /** Too many to lay out or to read become ranges, and ranges of ranges. */
  function split(items: Item[]): Item[] {
    if (items.length <= MAX_CHILDREN) return items;
    const size = Math.ceil(items.length / Math.ceil(items.length / (MAX_CHILDREN / 2)));
    const ranges: Item[] = [];
    for (let i = 0; i < items.length; i += size) {
      ranges.push(range(items.slice(i, i + size)));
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
  const children = [0, 1, 2].flatMap((i) => split(tidy(itemsOf(bounds[i], bounds[i + 1], 0))));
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
    const room = !isMostOfModel ? FIRST_SIGHT : shown.length < FIRST_SIGHT / 2 ? Infinity : FIRST_SIGHT * 2;
    if (!largest || shown.length + largest.children.length > room) return open;
    open.add(largest);
  }
}
