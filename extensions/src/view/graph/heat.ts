import { badness, clamp, number, time } from "../format";
import { decades, type Measures } from "../measures";
import type { Colouring } from "../store";
import { type Item, isGroup } from "./groups";

/** How strongly each box is coloured, from 0 to 1, with its figure and the legend's words. */
export interface Heat {
  of: Map<Item, { level: number; text: string }>;
  low: string;
  high: string;
  caption: string;
}

export function heatOf(colouring: Colouring, measures: Measures | null, boxes: Item[]): Heat | null {
  if (!measures || colouring === "state") return null;
  const of: Heat["of"] = new Map();
  if (colouring === "latency") {
    const latencies = boxes.map((item) => measures.latency(item.start, item.end));
    const most = Math.max(0, ...latencies.map((each) => each?.ms ?? 0));
    latencies.forEach((each, i) => {
      if (each) of.set(boxes[i], { level: each.ms / (most || 1), text: `${each.shared ? "≤ " : ""}${time(each.ms)}` });
    });
    return { of, low: "0", high: time(most), caption: "≤ if fused" };
  }
  const [low, high] = decades(measures.ops.map((_, id) => measures.error(id)));
  for (const item of boxes) {
    const error = measures.error(item.start, item.end);
    if (error === undefined) continue;
    const level = clamp((Math.log10(badness(error)) - low) / (high - low), 0, 1);
    of.set(item, { level, text: number(error) });
  }
  const kind = boxes.some(isGroup) ? "worst local error" : "local error";
  const caption = measures.report.errors_from === "emulator" ? `${kind}, emulated` : kind;
  return { of, low: `1e${low}`, high: `1e${high}`, caption };
}
