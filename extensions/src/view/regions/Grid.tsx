import { useRef } from "preact/hooks";
import { clamp } from "../format";
import type { Explorer } from "./explorer";
import { type Box, cellsAlong, type Summary } from "./mask";

interface Props {
  explorer: Explorer;
  name: string;
  shape: number[];
  summary?: Summary;
  /** The room that it has, in pixels. */
  width: number;
  height: number;
}

const LARGEST_CELL = 26;
const SMALLEST_RULED_CELL = 6;
const ARROWS: Record<string, number[]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

/** Two axes of a tensor, to point at and to light up. */
export function Grid({ explorer, name, shape, summary, width, height }: Props) {
  const plane = explorer.planeOf(name);
  const [rows, columns] = plane.map((axis) => cellsAlong(shape, axis));
  const sizes = plane.map((axis) => shape[axis] ?? 1);
  const picture =
    plane[0] === shape.length - 2 && plane[1] === shape.length - 1 && explorer.layout.value?.pictures[name];
  // Cells are square, unless that would leave a side too thin to point at.
  const scale = Math.min(height / sizes[0], width / sizes[1], LARGEST_CELL);
  const [high, wide] = [height, width].map((room, i) =>
    Math.round(picture ? sizes[i] * scale : Math.max(sizes[i] * scale, Math.min(sizes[i] * 14, room * 0.6))),
  );
  const start = useRef<number[] | null>(null);

  const placeOf = (event: PointerEvent) => {
    const { top, left } = (event.currentTarget as Element).getBoundingClientRect();
    const shares = [(event.clientY - top) / high, (event.clientX - left) / wide];
    return shares.map((share, i) => clamp(Math.floor(share * sizes[i]), 0, sizes[i] - 1));
  };
  /** The axes that are not shown stay as they are pinned. */
  const tileBetween = (a: number[], b: number[]) => {
    const pinned = explorer.pinned.value;
    const box = shape.map((size, axis): Box[number] => {
      const i = plane.indexOf(axis);
      if (i >= 0) return [Math.min(a[i], b[i]), Math.max(a[i], b[i]) + 1];
      return pinned?.name === name ? pinned.box[axis] : [0, size];
    });
    return { name, box };
  };
  const onPointerMove = (event: PointerEvent) => {
    const place = placeOf(event);
    const tile = tileBetween(start.current ?? place, place);
    if (JSON.stringify(tile) !== JSON.stringify(explorer.hovered.value)) explorer.hovered.value = tile;
  };
  const onPointerDown = (event: PointerEvent) => {
    if (event.button) return;
    (event.currentTarget as Element).setPointerCapture(event.pointerId);
    start.current = placeOf(event);
  };
  const onPointerUp = (event: PointerEvent) => {
    if (start.current) explorer.pinned.value = tileBetween(start.current, placeOf(event));
    onPointerLeave();
  };
  const onPointerLeave = () => {
    start.current = explorer.hovered.value = null;
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = ARROWS[event.key];
    if (!move) return;
    event.preventDefault();
    const pinned = explorer.pinned.value;
    const spans = plane.map((axis) => (pinned?.name === name && pinned.box[axis]) || null);
    const last = spans.map((span, i) => (span ? clamp(span[1] - 1 + move[i], 0, sizes[i] - 1) : 0));
    const first = spans.map((span, i) =>
      !span ? 0 : event.shiftKey ? span[0] : Math.max(last[i] - span[1] + 1 + span[0], 0),
    );
    explorer.hovered.value = null;
    explorer.pinned.value = tileBetween(first, last);
  };

  const lines = (count: number, pixels: number, line: (at: number) => string) =>
    pixels / count < SMALLEST_RULED_CELL ? "" : Array.from({ length: count - 1 }, (_, i) => line(i + 1)).join("");
  const [[top, bottom], [left, right]] = plane.map((axis, i) =>
    (summary?.box[axis] ?? [0, 1]).map((end) => (end / sizes[i]) * [rows, columns][i]),
  );
  return (
    <svg
      class="grid"
      role="application"
      aria-label={`The elements of ${name}. Arrows move the tile, and with Shift resize it.`}
      tabindex={0}
      width={wide}
      height={high}
      viewBox={`0 0 ${columns} ${rows}`}
      preserveAspectRatio="none"
      onPointerCancel={onPointerLeave}
      {...{ onPointerMove, onPointerDown, onPointerUp, onPointerLeave, onKeyDown }}
    >
      {picture ? (
        <>
          <image href={`data:image/png;base64,${picture}`} width={columns} height={rows} preserveAspectRatio="none" />
          <path class="veil" d={`M0 0H${columns}V${rows}H0z${summary?.lit ?? ""}`} />
        </>
      ) : (
        <>
          <path class="lit" d={summary?.lit} />
          <path
            class="rules"
            d={lines(rows, high, (y) => `M0 ${y}H${columns}`) + lines(columns, wide, (x) => `M${x} 0V${rows}`)}
          />
        </>
      )}
      {summary && <path class="bounds" d={`M${left} ${top}H${right}V${bottom}H${left}z`} />}
    </svg>
  );
}
