import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { badness, clamp } from "../format";
import { useSize } from "../parts/useSize";
import { useStore } from "../store";

export interface Bar {
  /** Clicking the bar selects the first of these vertices. */
  ids: number[];
  value: number | undefined;
  /** The same figure in the report that this one is compared with. */
  other?: number;
  /** A second figure, drawn as a line across the bars, and the same in the other report. */
  line?: number;
  otherLine?: number;
}

interface Props {
  kind: "latency" | "error";
  title: ComponentChildren;
  bars: Bar[];
  /** From a value to its share of the height. */
  scale(value: number): number;
  ticks: [value: number, label: string][];
  describe(bar: Bar): ComponentChildren;
}

const MARGIN = { left: 50, right: 10, top: 8, bottom: 10 };

/** Bars in running order. Each series is one path, so twenty thousand bars cost little more than twenty. */
export function Chart({ kind, title, bars, scale, ticks, describe }: Props) {
  const store = useStore();
  const { ref, width, height } = useSize();
  const [hovered, setHovered] = useState(-1);
  const floor = height - MARGIN.bottom;
  const pitch = Math.min((width - MARGIN.left - MARGIN.right) / Math.max(bars.length, 1), 56);
  const thickness = Math.max(pitch * 0.76, 1);
  const x = (i: number) => +(MARGIN.left + (i + 0.5) * pitch).toFixed(1);
  const y = (value: number) => +(floor - clamp(scale(badness(value)), 0, 1) * (floor - MARGIN.top)).toFixed(1);
  const stem = (i: number, value = 0) => `M${x(i)},${floor}V${Math.min(y(value), floor - 0.5)}`;
  const paths = useMemo(() => {
    const series = (key: "value" | "other" | "line" | "otherLine", draw: (i: number, value: number) => string) =>
      bars.map((bar, i) => (bar[key] === undefined ? "" : draw(i, bar[key]))).join("");
    const line = (key: "line" | "otherLine") => series(key, (i, value) => `L${x(i)},${y(value)}`).replace("L", "M");
    return {
      bars: series("value", stem),
      broken: series("value", (i, value) => (Number.isFinite(value) ? "" : stem(i, value))),
      others: series("other", (i, value) => `M${x(i) - thickness / 2 - 0.5},${y(value)}h${thickness + 1}`),
      line: line("line"),
      otherLine: line("otherLine"),
    };
  }, [bars, width, height]);

  /** The bar under the pointer or, where bars are thinner than it, the tallest near it. */
  const barAt = (event: MouseEvent) => {
    const at = event.clientX - (ref.current?.getBoundingClientRect().left ?? 0) - MARGIN.left;
    const reach = pitch < 2 ? 1.5 : 0;
    let best = -1;
    for (let i = Math.max(Math.floor((at - reach) / pitch), 0); i <= (at + reach) / pitch && i < bars.length; i++) {
      if (best < 0 || badness(bars[i].value ?? 0) > badness(bars[best].value ?? 0)) best = i;
    }
    return best;
  };
  const choose = (event: MouseEvent) => {
    const bar = bars[barAt(event)];
    if (bar) store.pick(bar.ids[0], event);
  };
  const focus = store.focus.value ?? -1;
  const current = [...bars.keys()].filter((i) => bars[i].ids.includes(focus));
  const column = (i: number) => `M${x(i)},${floor + 4}V${MARGIN.top - 4}`;
  return (
    <figure class={`chart ${kind}`}>
      <figcaption>{title}</figcaption>
      <div ref={ref}>
        {width > 0 && (
          <svg
            role="img"
            aria-label={`${kind} per op; the table has the same figures`}
            onPointerMove={(event) => setHovered(barAt(event))}
            onPointerLeave={() => setHovered(-1)}
            onClick={choose}
          >
            {ticks.map(([value, label]) => (
              <g key={label} class="tick" transform={`translate(0,${y(value)})`}>
                <path d={`M${MARGIN.left},0H${width - MARGIN.right}`} />
                <text x={MARGIN.left - 6} y={3.5}>
                  {label}
                </text>
              </g>
            ))}
            <path
              class="column"
              d={[...current, ...(bars[hovered] ? [hovered] : [])].map(column).join("")}
              stroke-width={Math.max(pitch, 7)}
            />
            <path class="bars" d={paths.bars} stroke-width={thickness} />
            <path class="broken" d={paths.broken} stroke-width={Math.max(thickness, 2)} />
            <path
              class="chosen"
              d={current.map((i) => stem(i, bars[i].value)).join("")}
              stroke-width={Math.max(thickness, 2.5)}
            />
            <path class="others" d={paths.others} />
            <path class="trend other" d={paths.otherLine} />
            <path class="trend" d={paths.line} />
          </svg>
        )}
        {bars[hovered] && (
          <div
            class="tip floating"
            role="tooltip"
            style={
              x(hovered) < width / 2 ? { left: `${x(hovered) + 14}px` } : { right: `${width - x(hovered) + 14}px` }
            }
          >
            {describe(bars[hovered])}
          </div>
        )}
      </div>
    </figure>
  );
}
