import type { State } from "../store";

const ICONS = {
  restart: "M4 3.5v9M12 3.5 7 8l5 4.5",
  back: "M10.5 3.5 5.5 8l5 4.5",
  step: "M5.5 3.5l5 4.5-5 4.5",
  runTo: "M1.5 8h7M6 5l3 3-3 3M12.8 6.4a1.6 1.6 0 1 0 .01 0",
  run: "M3 3.5 8 8l-5 4.5M8.5 3.5l5 4.5-5 4.5",
  measure: "M3 13V8M6.4 13V3M9.7 13V6.5M13 13v-3",
  diagnose: "M1.5 8.5h3l2-5 3 9 2-4h3",
  help: "M5.6 5.8a2.4 2.4 0 1 1 3.6 2.1c-.8.5-1.2.9-1.2 1.8M8 12.4v.1",
  close: "M4 4l8 8M12 4l-8 8",
  search: "M7 2.5a4.5 4.5 0 1 0 .01 0M10.4 10.4l3.3 3.3",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  zoomIn: "M3.5 8h9M8 3.5v9",
  zoomOut: "M3.5 8h9",
  breakpoint: "M8 3.5 12.5 8 8 12.5 3.5 8z",
};

export type IconName = keyof typeof ICONS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

// Each state has a shape of its own, so that colour is never the only sign.
const GLYPHS: Record<State, string> = {
  waiting: "",
  boundary: "M0-3v6M-2.5.5 0 3 2.5.5",
  converted: "M-3 .2l2 2 4-4.4",
  folded: "M-2.8-1.5h5.6M-2.8 1.5h5.6",
  fallback: "M0-3.2v3.6M0 3v.1",
  failed: "M-2.5-2.5l5 5M2.5-2.5l-5 5",
};

/** For use inside an SVG. */
export function Glyph({ state, x, y }: { state: State; x: number; y: number }) {
  return (
    <g class={`glyph ${state}`} transform={`translate(${x},${y})`}>
      <circle r={state === "waiting" ? 5.5 : 7} />
      <path d={GLYPHS[state]} />
    </g>
  );
}

export function StateIcon({ state }: { state: State }) {
  return (
    <svg class="state-icon" viewBox="0 0 16 16" aria-hidden="true">
      <Glyph state={state} x={8} y={8} />
    </svg>
  );
}
