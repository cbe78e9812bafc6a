import { batch, computed, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Connection, Patch, Progress, Request, Shared } from "./connection";
import { clamp } from "./format";
import { Camera } from "./graph/camera";
import { Graph } from "./graph/dependencies";
import { Outline } from "./graph/outline";
import { Measures } from "./measures";
import type { Step, Trace } from "./trace";

export type State = Step["state"] | "waiting" | "failed" | "boundary";
export type Colouring = "state" | "latency" | "error";

/** All that the panes share. With a connection it mirrors a live conversion; without one it replays the trace. */
export class Store {
  readonly graph: Graph;
  readonly outline: Outline;
  readonly camera = new Camera();
  readonly trace;
  /** How many steps are shown as done. */
  readonly position = signal(0);
  readonly selection = signal<string[]>([]);
  readonly breakpoints = signal(new Set<string>());
  /** The vertex in the inspector: the last one selected or stepped to. */
  readonly focus = signal<number | null>(null);
  readonly colouring = signal<Colouring>("state");
  /** The id of the open pane below the graph. */
  readonly pane = signal<string | null>(null);
  readonly dialog = signal<"search" | "help" | null>(null);
  readonly connection = signal<Connection | null>(null);
  /** The requests that the live conversion answers. */
  readonly methods = signal<string[]>([]);
  readonly busy = signal(0);
  readonly progress = signal<Progress | null>(null);
  readonly notice = signal<string | null>(null);
  /** A pane may set this to light vertices in the graph in place of the selection's dependencies. */
  readonly spotlight = signal<Uint8Array | null>(null);

  readonly report = computed(() => this.trace.value.report);
  readonly comparedWith = computed(() => this.trace.value.compared_with);
  readonly diagnosis = computed(() => this.trace.value.diagnosis);
  readonly measures = computed(() => this.report.value && new Measures(this.report.value, this.graph));
  readonly compared = computed(() => this.comparedWith.value && new Measures(this.comparedWith.value, this.graph));
  readonly selected = computed(() => this.graph.find(this.selection.value));
  readonly marks = computed(
    () => this.spotlight.value ?? (this.selected.value.length ? this.graph.marks(this.selected.value) : null),
  );
  readonly failure = computed(() => {
    const { failure, steps } = this.trace.value;
    return this.position.value === steps.length ? failure : null;
  });
  readonly states = computed(() => {
    const { firstOp, opCount, vertices, ids } = this.graph;
    const { steps } = this.trace.value;
    const states = Array<State>(vertices.length)
      .fill("boundary")
      .fill("waiting", firstOp, firstOp + opCount);
    for (let i = 0, done = this.position.value; i < done; i++) states[firstOp + i] = steps[i].state;
    const failed = ids.get(this.failure.value?.name ?? "");
    if (failed !== undefined) states[failed] = "failed";
    return states;
  });
  /** The furthest position that stepping can reach. */
  readonly limit = computed(() => (this.connection.value ? this.graph.opCount : this.trace.value.steps.length));

  constructor(trace: Trace) {
    this.graph = new Graph(trace.nodes);
    this.outline = new Outline(this.graph);
    this.trace = signal(trace);
    this.position.value = trace.steps.length;
    this.showResults(trace);
    if (trace.failure || (trace.steps.length && trace.steps.length < this.graph.opCount)) this.followStep();
  }

  get isTransform(): boolean {
    return this.trace.peek().kind !== "conversion";
  }

  stateName(state: State): string {
    if (!this.isTransform) return state;
    return state === "converted" ? "rewritten" : state === "folded" ? "emits nothing" : state;
  }

  stepOf(id: number): Step | undefined {
    const index = id - this.graph.firstOp;
    return index < this.position.value ? this.trace.value.steps[index] : undefined;
  }

  can(method: string): boolean {
    return this.connection.value !== null && this.methods.value.includes(method);
  }

  /** Asks the live conversion. A refusal is shown to the user, and gives undefined. */
  async request<Result>(method: string, params?: Request["params"]): Promise<Result | undefined> {
    this.busy.value++;
    try {
      return await this.connection.value?.request<Result>(method, params);
    } catch (error) {
      this.notice.value = (error as Error).message;
    } finally {
      if (!--this.busy.value) this.progress.value = null;
    }
  }

  /** Makes a move in Python if it is there; otherwise replays up to `position`. */
  private move(position: number, method: string, params?: Request["params"]): void {
    if (this.connection.value) {
      this.notice.value = null;
      this.request(method, params);
      return;
    }
    batch(() => {
      this.position.value = clamp(position, 0, this.limit.value);
      this.followStep();
    });
  }

  step = () => this.move(this.position.value + 1, "step");
  back = () => this.move(this.position.value - 1, "back");
  seek = (position: number) => this.move(position, "seek", { position });

  run(): void {
    const stops = this.graph.find([...this.breakpoints.value]).map((id) => id - this.graph.firstOp);
    this.move(Math.min(this.limit.value, ...stops.filter((stop) => stop > this.position.value)), "run");
  }

  /** The last of `ids` goes to the inspector. `reveal` brings it into sight in the graph. */
  select(ids: number[], reveal = true): void {
    const names = ids.map((id) => this.graph.vertices[id].name);
    batch(() => {
      this.selection.value = names;
      this.spotlight.value = null;
      this.lookAt(ids.at(-1) ?? null, reveal);
    });
    if (this.connection.value) this.request("select", { names });
  }

  /** Selects `id` alone or, with shift held, as the far end of a path. */
  pick(id: number, event?: { shiftKey: boolean }, reveal = true): void {
    const anchor = this.selected.value[0] ?? this.focus.value;
    this.select(event?.shiftKey && anchor !== null && anchor !== id ? [anchor, id] : [id], reveal);
  }

  toggleBreakpoint(id: number): void {
    const names = new Set(this.breakpoints.value);
    const { name } = this.graph.vertices[id];
    if (!names.delete(name)) names.add(name);
    this.breakpoints.value = names;
    if (this.connection.value) this.request("breakpoints", { names: [...names] });
  }

  patch(patch: Patch): void {
    const { steps, code } = this.trace.value;
    const changed = { steps: steps.slice(0, patch.keep).concat(patch.steps), code: { ...code, ...patch.code } };
    batch(() => {
      this.showResults(patch.fields);
      this.update({ ...this.trace.value, ...changed, ...patch.fields }, patch);
    });
  }

  /** Takes on the live conversion's state. */
  update(trace: Trace, { selection, breakpoints }: Shared): void {
    const moved =
      trace.steps.length !== this.position.value || trace.failure?.message !== this.trace.value.failure?.message;
    batch(() => {
      this.trace.value = trace;
      this.position.value = trace.steps.length;
      if (!trace.report) this.colouring.value = "state";
      if (breakpoints) this.breakpoints.value = new Set(breakpoints);
      if (selection && String(selection) !== String(this.selection.value)) {
        this.selection.value = selection;
        this.lookAt(this.selected.value.at(-1) ?? null, true);
      }
      if (moved) this.followStep();
    });
  }

  private showResults({ report, diagnosis }: Partial<Trace>): void {
    if (diagnosis && !(report && diagnosis.healthy)) this.pane.value = "diagnosis";
    else if (report) this.pane.value = "plots";
    if (report?.groups.length) this.colouring.value = "latency";
  }

  private followStep(): void {
    const last = this.position.value ? this.graph.firstOp + this.position.value - 1 : null;
    this.lookAt(this.graph.ids.get(this.failure.value?.name ?? "") ?? last, true);
  }

  private lookAt(id: number | null, reveal: boolean): void {
    this.focus.value = id;
    this.outline.moveTo(id, reveal ? this.selected.value : null);
    const { cursor, scene } = this.outline;
    const rect = cursor.value && scene.value.rects.get(cursor.value);
    if (reveal && rect) this.camera.show(rect, scene.value.bounds);
  }
}

export const StoreContext = createContext<Store>(undefined as never);
export const useStore = () => useContext(StoreContext);
