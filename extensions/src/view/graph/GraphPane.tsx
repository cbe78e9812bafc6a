import { useComputed, useSignalEffect } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { colouringsOf } from "../commands";
import { clamp, classes } from "../format";
import { CommandButton } from "../parts/CommandButton";
import { StateIcon } from "../parts/Icon";
import { useSize } from "../parts/useSize";
import { type State, useStore } from "../store";
import { Box, GroupTitle, MARK_CLASSES, OpenGroup } from "./Boxes";
import { Mark } from "./dependencies";
import { type Heat, heatOf } from "./heat";
import { Search } from "./Search";

export function GraphPane() {
  const store = useStore();
  const { camera, outline } = store;
  const { ref, width, height } = useSize();
  const world = useRef<SVGGElement>(null);
  const dragged = useRef(0);
  const heat = useComputed(() => {
    const boxes = [...outline.scene.value.rects.keys()].filter((item) => !outline.open.value.has(item));
    return heatOf(store.colouring.value, store.measures.value, boxes);
  }).value;

  const look = () => {
    const { x, y, scale, glide } = camera.view.value;
    world.current?.setAttribute("style", `transform:translate(${x}px,${y}px) scale(${scale})`);
    world.current?.classList.toggle("glide", glide);
  };
  useSignalEffect(look);
  useLayoutEffect(() => {
    camera.resize(width, height, outline.scene.peek().bounds);
    look();
  }, [width, height]);

  const onPointerMove = (event: PointerEvent) => {
    if (event.buttons !== 1) return;
    dragged.current += Math.abs(event.movementX) + Math.abs(event.movementY);
    if (dragged.current < 5) return;
    // Capturing also keeps the end of a drag from clicking the box under it.
    (event.currentTarget as Element).setPointerCapture(event.pointerId);
    camera.pan(event.movementX, event.movementY);
  };
  const onWheel = (event: WheelEvent) => {
    const pane = ref.current as HTMLElement;
    const zooms = event.ctrlKey || event.metaKey;
    // Until the view is clicked, the wheel scrolls the notebook around it.
    if (!zooms && !pane.closest(".app")?.matches(":focus-within")) return;
    event.preventDefault();
    const { left, top } = pane.getBoundingClientRect();
    if (zooms) camera.zoom(1.005 ** -clamp(event.deltaY, -40, 40), event.clientX - left, event.clientY - top);
    else camera.pan(-event.deltaX, -event.deltaY);
  };
  return (
    <div class={`graph by-${store.colouring.value}`} ref={ref}>
      <svg
        aria-label="Source graph"
        onPointerDown={() => {
          dragged.current = 0;
        }}
        onPointerMove={onPointerMove}
        onClick={(event) => event.target === event.currentTarget && dragged.current < 5 && store.select([])}
        onWheel={onWheel}
      >
        <g ref={world}>
          <World heat={heat} />
        </g>
      </svg>
      <div class="graph-tools floating">
        <CommandButton id="search" icon="search" />
        <CommandButton id="fit" icon="fit" />
        <CommandButton id="zoomIn" icon="zoomIn" />
        <CommandButton id="zoomOut" icon="zoomOut" />
      </div>
      {store.dialog.value === "search" && <Search />}
      <Legend heat={heat} />
    </div>
  );
}

function World({ heat }: { heat: Heat | null }) {
  const { outline, marks, focus, measures, graph } = useStore();
  const { rects, edges, stubs } = outline.scene.value;
  const kin = useComputed(() => {
    const id = focus.value ?? -1;
    const fused = measures.value?.groups(id).flatMap((group) => measures.value?.members[group] ?? []) ?? [];
    return [...fused, ...(graph.families.get(graph.vertices[id]?.derived_from ?? "") ?? [])];
  }).value;
  const lit = marks.value;
  const marked = edges.map((edge) => ({
    edge,
    mark: lit ? edge.pairs.reduce((all, [from, to]) => all | (lit[from] & lit[to]), Mark.None) : -1,
  }));
  const groups = [...rects].filter(([item]) => outline.open.value.has(item));
  const boxes = [...rects].filter(([item]) => !outline.open.value.has(item));
  return (
    <>
      {groups.map(([item, rect]) => (
        <OpenGroup key={item} item={item} rect={rect} />
      ))}
      <g>
        {marked
          .sort((a, b) => a.mark - b.mark)
          .map(({ edge, mark }) => (
            <path
              class={classes("edge", MARK_CLASSES[mark])}
              d={edge.path}
              transform={`translate(${edge.x},${edge.y})`}
            />
          ))}
      </g>
      {groups.map(([item, rect]) => (
        <GroupTitle key={item} item={item} rect={rect} />
      ))}
      {boxes.map(([item, rect]) => (
        <Box key={item} item={item} rect={rect} heat={heat} stubs={stubs.get(item)} kin={kin} />
      ))}
    </>
  );
}

const STATES: State[] = ["waiting", "converted", "folded", "fallback", "failed"];

function Legend({ heat }: { heat: Heat | null }) {
  const store = useStore();
  const colourings = colouringsOf(store);
  const present = STATES.filter((state) => store.states.value.includes(state));
  return (
    <div class="legend">
      {colourings.length > 1 && (
        <span class="segments" title="Colour by (c)">
          {colourings.map((each) => (
            <button
              type="button"
              key={each}
              aria-pressed={store.colouring.value === each}
              onClick={() => {
                store.colouring.value = each;
              }}
            >
              {each}
            </button>
          ))}
        </span>
      )}
      {heat ? (
        <span>
          {heat.low} <i class="ramp" /> {heat.high} <span class="muted">{heat.caption}</span>
        </span>
      ) : (
        present.map((state) => (
          <span key={state}>
            <StateIcon state={state} /> {store.stateName(state)}
          </span>
        ))
      )}
      {store.selected.value.length === 1 && !store.spotlight.value && (
        <span>
          <i class="line upstream" /> needs <i class="line downstream" /> feeds
        </span>
      )}
    </div>
  );
}
