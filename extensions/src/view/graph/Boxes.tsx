import { toggleGroup } from "../commands";
import { classes, count, shape, shorten, tensorType } from "../format";
import { Glyph } from "../parts/Icon";
import { type State, useStore } from "../store";
import { Mark } from "./dependencies";
import { holds, type Item, isGroup } from "./groups";
import type { Heat } from "./heat";
import { NODE, type Rect } from "./scene";

export const MARK_CLASSES = ["dim", "upstream", "downstream", "on-path"];

export function OpenGroup({ item, rect }: { item: Item; rect: Rect }) {
  const store = useStore();
  const { x, y, width, height } = rect;
  return (
    <g class={classes("frame", store.outline.cursor.value === item && "cursor")} transform={`translate(${x},${y})`}>
      <rect width={width} height={height} rx={12} />
    </g>
  );
}

/** Drawn over the edges, which pass under it. */
export function GroupTitle({ item, rect }: { item: Item; rect: Rect }) {
  const store = useStore();
  // In a wide group the title stays by the main chain, where the user is looking.
  const indent = rect.spine > NODE.width ? rect.spine - NODE.width / 2 - 12 : 0;
  const room = Math.floor((rect.width - indent - 36) / 6.6);
  const label = shorten(item.label, room);
  return (
    <g class="frame-title" transform={`translate(${rect.x},${rect.y})`} onClick={() => toggleGroup(store, item)}>
      <title>{`Close ${item.label}`}</title>
      <rect width={rect.width} height={28} />
      <path class="chevron" d={`M${indent + 11} 13l3.5 3.5 3.5-3.5`} />
      <text x={indent + 25} y={19}>
        {label}
        {label.length + item.type.length < room && <tspan dx={7}>{item.type}</tspan>}
      </text>
    </g>
  );
}

interface BoxProps {
  item: Item;
  rect: Rect;
  heat: Heat | null;
  stubs: number[] | undefined;
  /** Vertices that share a kernel with the one in focus, or derive from the same op. */
  kin: number[];
}

/** An op, an input, an output or a closed group. */
export function Box({ item, rect, heat, stubs, kin }: BoxProps) {
  const store = useStore();
  const { graph } = store;
  const { start, end } = item;
  const { x, y, width, height } = rect;
  const group = isGroup(item);
  const node = graph.vertices[start];
  const states = store.states.value.slice(start, end);
  const state = group ? summarise(states) : states[0];
  const done = states.filter((each) => each !== "waiting" && each !== "failed").length;
  const mark = store.marks.value?.subarray(start, end).reduce((all, each) => all | each, Mark.None);
  const level = heat?.of.get(item);
  const inside = (ids: number[]) => ids.some((id) => holds(item, id));

  const isBoundary = !group && node.kind !== "op";
  const title = group ? item.label : node.name;
  const module = [item.label, item.label && !level && node.module_type].filter(Boolean).join(" · ");
  const detail = group
    ? [count(end - start, "op"), !level && item.type].filter(Boolean).join(" · ")
    : isBoundary
      ? node.outputs.map(tensorType).join(", ")
      : module || node.op.replace(/\.default$/, "");
  const results = isBoundary ? [] : graph.vertices[end - 1].outputs;
  const press = (event: MouseEvent) => (group ? toggleGroup(store, item) : store.pick(start, event, false));
  return (
    <g
      class={classes(
        "box",
        group ? "group" : node.phase,
        state,
        mark !== undefined && MARK_CLASSES[mark],
        inside(store.selected.value) && "selected",
        inside([store.focus.value ?? -1]) && "focused",
        inside(kin) && "kin",
        store.outline.cursor.value === item && "cursor",
        level && "heated",
      )}
      style={level && { "--level": `${Math.round(6 + level.level * 62)}%` }}
      transform={`translate(${x},${y})`}
      data-name={title}
      onClick={press}
    >
      <title>
        {[title, group ? detail : `${node.op}, ${state}`, !group && node.module].filter(Boolean).join("\n")}
      </title>
      {group && <rect class="stack" x={4} y={4} width={width - 8} height={height} rx={8} />}
      <rect class="ring" x={-3.5} y={-3.5} width={width + 7} height={height + 7} rx={isBoundary ? 23 : 11} />
      <rect class="face" width={width} height={height} rx={isBoundary ? 20 : 8} />
      {group && done > 0 && done < states.length && (
        <rect class="done" x={8} y={height - 3} width={((width - 16) * done) / states.length} height={2} />
      )}
      <Glyph state={state} x={17} y={20} />
      <text class="title" x={31} y={17.5}>
        {shorten(title, group ? 20 : 22)}
      </text>
      <text class="detail" x={31} y={31.5}>
        {shorten(detail, level ? 26 - level.text.length : 28)}
      </text>
      {level && (
        <text class="figure" x={width - 8} y={31.5}>
          {level.text}
        </text>
      )}
      {group && <path class="chevron" d={`M${width - 15} 10l3.5 3.5-3.5 3.5`} />}
      {inside(graph.find([...store.breakpoints.value])) && <path class="breakpoint" d="M0 14l6 6-6 6-6-6z" />}
      {holds(item, graph.firstOp + store.position.value) && state === "waiting" && (
        <path class="next" d="M-16 15l8 5-8 5z" />
      )}
      {results.length > 0 && (
        <text class="shape" x={width / 2 + 7} y={height + (group ? 16 : 13)}>
          {shorten(results.slice(0, 4).map(shape).join(", "), 26)}
        </text>
      )}
      {stubs && (
        <text class="stub" x={width / 2 - 9} y={-5}>
          {shorten(graph.vertices[stubs[0]].name, 14)}
          {stubs.length > 1 && ` +${stubs.length - 1}`} ↘
        </text>
      )}
    </g>
  );
}

const BY_URGENCY: State[] = ["failed", "fallback", "waiting", "converted", "folded", "boundary"];

const summarise = (states: State[]) => BY_URGENCY.find((state) => states.includes(state)) ?? "waiting";
