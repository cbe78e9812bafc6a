import { computed, signal } from "@preact/signals";
import type { Graph } from "./dependencies";
import { groupByModule, holds, type Item, lineage, openAtFirst } from "./groups";
import { buildScene } from "./scene";

/** Which groups are open, and where the keyboard is among them. */
export class Outline {
  readonly root: Item;
  readonly open;
  readonly scene;
  readonly cursor = signal<Item | null>(null);
  /** Groups opened only to show an op. They close again when the view moves on. */
  private readonly borrowed = new Set<Item>();

  constructor(graph: Graph) {
    this.root = groupByModule(graph);
    this.open = signal(openAtFirst(this.root));
    this.scene = computed(() => buildScene(graph, this.root, this.open.value));
  }

  toggle(group: Item): void {
    const open = new Set(this.open.value);
    if (!open.delete(group)) open.add(group);
    this.borrowed.delete(group);
    this.open.value = open;
    this.cursor.value = group;
  }

  /** Puts the cursor on a vertex. Given `keep`, the other vertices to leave in sight, it also opens the way there. */
  moveTo(id: number | null, keep: number[] | null): void {
    const items = id === null ? [] : lineage(this.root, id);
    this.cursor.value = items.pop() ?? null;
    if (id === null || !keep) return;
    const stale = [...this.borrowed].filter((group) => ![id, ...keep.slice(0, 2)].some((each) => holds(group, each)));
    const closed = items.filter((group) => !this.open.value.has(group));
    if (!stale.length && !closed.length) return;
    for (const group of stale) this.borrowed.delete(group);
    for (const group of closed) this.borrowed.add(group);
    this.open.value = new Set([...this.open.value, ...closed].filter((group) => !stale.includes(group)));
  }
}
