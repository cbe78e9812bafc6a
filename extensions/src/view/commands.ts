// One table serves the keys, the buttons, the help and JupyterLab's palette.
import { batch } from "@preact/signals";
import { type Item, isGroup, visible } from "./graph/groups";
import { panesOf } from "./panes";
import type { Colouring, Store } from "./store";

export interface Command {
  label: string;
  /** Values of KeyboardEvent.key. */
  keys: string[];
  enabled?(store: Store): boolean;
  run(store: Store, event?: KeyboardEvent): void;
}

const canAdvance = (store: Store) => store.position.value < store.limit.value;
const hasBegun = (store: Store) => store.position.value > 0;
const focusedStep = ({ focus, graph }: Store) => (focus.value ?? -1) - graph.firstOp;
const isOnOp = (store: Store) => focusedStep(store) >= 0 && focusedStep(store) < store.graph.opCount;

export const commands = {
  restart: { label: "Back to the start", keys: ["Home"], enabled: hasBegun, run: (store) => store.seek(0) },
  back: { label: "Step back", keys: ["ArrowLeft"], enabled: hasBegun, run: (store) => store.back() },
  step: { label: "Step forward", keys: ["ArrowRight"], enabled: canAdvance, run: (store) => store.step() },
  runTo: {
    label: "Run to the selected op",
    keys: ["h"],
    enabled: (store) => isOnOp(store) && focusedStep(store) + 1 !== store.position.value,
    run: (store) => store.seek(focusedStep(store) + 1),
  },
  run: {
    label: "Run to the end or a breakpoint",
    keys: ["r", "End"],
    enabled: canAdvance,
    run: (store) => store.run(),
  },
  breakpoint: {
    label: "Set or clear a breakpoint",
    keys: ["b"],
    enabled: isOnOp,
    run: (store) => store.toggleBreakpoint(store.focus.value as number),
  },
  measure: {
    label: "Measure latency and error",
    keys: ["m"],
    enabled: (store) => store.can("measure") && !store.progress.value,
    run: (store) => work(store, "measure", "Measuring"),
  },
  diagnose: {
    label: "Diagnose",
    keys: ["d"],
    enabled: (store) => store.can("diagnose") && !store.progress.value,
    run: (store) => work(store, "diagnose", "Diagnosing"),
  },
  up: { label: "Previous in the graph", keys: ["ArrowUp"], run: (store, event) => walk(store, -1, event) },
  down: { label: "Next in the graph", keys: ["ArrowDown"], run: (store, event) => walk(store, 1, event) },
  toggle: { label: "Open or close the group", keys: ["Enter", " "], run: activate },
  search: { label: "Find an op", keys: ["/"], run: (store) => toggleDialog(store, "search") },
  clear: { label: "Clear the selection", keys: ["Escape"], run: dismiss },
  fit: { label: "Fit the graph", keys: ["f"], run: ({ camera, outline }) => camera.fit(outline.scene.value.bounds) },
  zoomIn: { label: "Zoom in", keys: ["+", "="], run: (store) => store.camera.zoom(1.25) },
  zoomOut: { label: "Zoom out", keys: ["-"], run: (store) => store.camera.zoom(0.8) },
  colour: {
    label: "Colour by state, latency or error",
    keys: ["c"],
    run: (store) => {
      store.colouring.value = after(colouringsOf(store), store.colouring.value);
    },
  },
  pane: {
    label: "Next tab below the graph",
    keys: ["t"],
    run: (store) => {
      store.pane.value = after([...panesOf(store).map((pane) => pane.id), null], store.pane.value);
    },
  },
  help: { label: "Show the keys", keys: ["?"], run: (store) => toggleDialog(store, "help") },
} satisfies Record<string, Command>;

export type CommandId = keyof typeof commands;

export function isEnabled(store: Store, id: CommandId): boolean {
  return (commands[id] as Command).enabled?.(store) ?? true;
}

export function execute(store: Store, id: CommandId, event?: KeyboardEvent): void {
  // While Python has moves to answer, the position here is behind, so it cannot rule a move out.
  const isQueuedMove = store.busy.value > 0 && (id === "step" || id === "back");
  if (isQueuedMove ? !event?.repeat : isEnabled(store, id)) (commands[id] as Command).run(store, event);
}

export function colouringsOf({ report }: Store): Colouring[] {
  if (!report.value) return ["state"];
  return report.value.groups.length ? ["state", "latency", "error"] : ["state", "error"];
}

export function toggleGroup({ outline, camera }: Store, group: Item): void {
  const before = outline.scene.value.rects.get(group);
  batch(() => {
    outline.toggle(group);
    const now = outline.scene.value.rects.get(group);
    if (before && now) camera.hold(before, now);
  });
}

const after = <Value>(values: Value[], value: Value) => values[(values.indexOf(value) + 1) % values.length];

function work(store: Store, method: string, label: string): void {
  store.notice.value = null;
  store.progress.value = { done: 0, total: 0, label };
  store.request(method);
}

function toggleDialog({ dialog }: Store, name: "search" | "help"): void {
  dialog.value = dialog.value === name ? null : name;
}

function dismiss(store: Store): void {
  if (store.dialog.value) store.dialog.value = null;
  else store.select([]);
}

function walk(store: Store, direction: number, event?: KeyboardEvent): void {
  const { root, open, cursor, scene } = store.outline;
  const items = visible(root, open.value);
  const item = items[cursor.value ? items.indexOf(cursor.value) + direction : 0];
  const rect = scene.value.rects.get(item);
  if (!rect) return;
  if (isGroup(item)) cursor.value = item;
  else store.pick(item.start, event, false);
  store.camera.show(rect, scene.value.bounds);
}

/** On a group, opens or closes it; on an op, closes the group around it. */
function activate(store: Store): void {
  const { cursor, scene } = store.outline;
  const item = cursor.value;
  if (!item) return;
  const group = isGroup(item) ? item : [...scene.value.rects.keys()].find((each) => each.children.includes(item));
  if (!group) return;
  toggleGroup(store, group);
  const rect = scene.value.rects.get(group);
  if (rect) store.camera.show(rect, scene.value.bounds);
}
