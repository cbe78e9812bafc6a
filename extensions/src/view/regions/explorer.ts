import { computed, signal } from "@preact/signals";
import type { Connection } from "../connection";
import type { Store } from "../store";
import { type Plane, planeOf } from "./mask";
import { type Answer, type Layout, liveSource, type Source, type Tile } from "./source";
import { storedSource } from "./stored";

const explorers = new WeakMap<Store, Explorer>();

/** The regions pane's state, which outlasts the pane. */
export class Explorer {
  readonly layout = signal<Layout | null>(null);
  readonly pinned = signal<Tile | null>(null);
  readonly hovered = signal<Tile | null>(null);
  readonly follow = signal(false);
  /** The axes that the user chose to see. */
  readonly planes = signal(new Map<string, Plane>());
  readonly answer = signal<(Answer & { tile: Tile }) | null>(null);
  readonly problem = signal<string | null>(null);
  readonly source;
  private next: (() => Promise<void>) | null = null;
  private isAsking = false;

  static of(store: Store): Explorer {
    if (!explorers.has(store)) explorers.set(store, new Explorer(store));
    return explorers.get(store) as Explorer;
  }

  private constructor(store: Store) {
    const stored = computed(() => store.trace.value.regions);
    this.source = computed((): Source | null => {
      if (store.can("region")) return liveSource(store.connection.value as Connection);
      return stored.value ? storedSource(stored.value) : null;
    });
  }

  shapeOf(name: string): number[] | undefined {
    const shapes = this.layout.value?.shapes ?? {};
    return Object.hasOwn(shapes, name) && !shapes[name].includes(0) ? shapes[name] : undefined;
  }

  planeOf(name: string): Plane {
    return this.planes.value.get(name) ?? planeOf(this.shapeOf(name) ?? []);
  }

  /** Shows `axis` in place of the nearer of the two that are shown. */
  showAxis(name: string, axis: number): void {
    const plane = this.planeOf(name);
    if (plane.includes(axis)) return;
    const kept = Math.abs(axis - plane[0]) <= Math.abs(axis - plane[1]) ? plane[1] : plane[0];
    this.planes.value = new Map(this.planes.value).set(name, [Math.min(kept, axis), Math.max(kept, axis)]);
  }

  load(source: Source): void {
    this.problem.value = null;
    source.layout().then((layout) => {
      this.layout.value = layout;
    }, this.fail);
  }

  /** One question at a time. Of those that come up meanwhile, only the last is asked. */
  async ask(source: Source, tile: Tile, shown: string[], follow: boolean): Promise<void> {
    this.next = async () => {
      this.answer.value = { ...(await source.ask(tile, shown, follow)), tile };
      this.problem.value = null;
    };
    if (this.isAsking) return;
    this.isAsking = true;
    while (this.next) {
      const question: () => Promise<void> = this.next;
      this.next = null;
      await question().catch(this.fail);
    }
    this.isAsking = false;
  }

  private readonly fail = (error: Error) => {
    this.answer.value = null;
    this.problem.value = error.message;
  };
}
