import { clamp } from "../format";

/** Dragging it sets a CSS variable on the app: the graph's share of the width, or the dock's of the height. */
export function Splitter({ variable }: { variable: "--graph-width" | "--dock-height" }) {
  const across = variable === "--graph-width";
  const drag = (event: PointerEvent) => {
    const handle = event.currentTarget as HTMLElement;
    if (event.type === "pointerdown") handle.setPointerCapture(event.pointerId);
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const app = handle.closest(".app") as HTMLElement;
    const { left, bottom, width, height } = app.getBoundingClientRect();
    const share = across ? (event.clientX - left) / width : (bottom - event.clientY) / height;
    app.style.setProperty(variable, `${clamp(share, 0.15, 0.8) * 100}%`);
  };
  return <div class={`splitter ${across ? "across" : "down"}`} onPointerDown={drag} onPointerMove={drag} />;
}
