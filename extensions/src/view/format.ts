import type { Num, TensorType } from "./trace";

const NONFINITE = { inf: Infinity, "-inf": -Infinity, nan: NaN };

export function toNumber(value: Num | null | undefined): number | undefined {
  return typeof value === "string" ? NONFINITE[value] : (value ?? undefined);
}

/** A size for comparing errors, in which NaN is the worst. */
export const badness = (value: number) => (Number.isNaN(value) ? Infinity : value);

export function number(value: Num | null | undefined): string {
  const x = toNumber(value);
  if (x === undefined) return "–";
  if (!Number.isFinite(x)) return String(x).replace("Infinity", "∞");
  return x === 0 || (Math.abs(x) >= 0.01 && Math.abs(x) < 1e5) ? String(+x.toPrecision(3)) : x.toExponential(1);
}

export function time(ms: number | null | undefined): string {
  if (ms == null) return "–";
  return ms < 1 ? `${+(ms * 1000).toPrecision(3)} µs` : `${+ms.toPrecision(3)} ms`;
}

export const percent = (share: number) => `${(share * 100).toFixed(Math.abs(share) < 0.1 ? 1 : 0)}%`;

export const count = (n: number, noun: string) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const shape = (tensor: TensorType) => tensor.shape.join("×") || "scalar";

export const tensorType = (tensor: TensorType) => `${tensor.dtype}[${tensor.shape.join(", ")}]`;

/** Keeps the end, which is what tells `attention_11` from `attention_12`. */
export const shorten = (text: string, length: number) =>
  text.length > length ? `${text.slice(0, length - 5)}…${text.slice(-4)}` : text;

/** Joins the class names that apply. */
export const classes = (...names: (string | false | null | undefined)[]) => names.filter(Boolean).join(" ");

export const clamp = (x: number, low: number, high: number) => Math.min(Math.max(x, low), high);
