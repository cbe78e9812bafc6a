// The trace, field for field as in workbench/trace/schema.py.

export type Num = number | "inf" | "-inf" | "nan";

export interface TensorType {
  dtype: string;
  shape: (number | string)[];
}

export interface Node {
  name: string;
  kind: "input" | "weight" | "op" | "output";
  op: string;
  module: string;
  module_type: string;
  source: { file: string; line: number; text: string } | null;
  inputs: string[];
  arguments: Record<string, string>;
  outputs: TensorType[];
  values?: string;
  derived_from?: string;
  phase?: string;
}

export interface Code {
  name: string;
  file: string;
  first_line: number;
  text: string;
}

export interface Layer {
  name: string;
  type: string;
  attributes: Record<string, string>;
  inputs: string[];
  outputs: (TensorType & { name: string; values?: string })[];
  line: number | null;
  substep: number | null;
  is_shape: boolean;
  on_host?: boolean;
}

export interface Step {
  name: string;
  state: "converted" | "folded" | "fallback";
  code: string | null;
  layers: Layer[];
  substeps: { op: string; code: string | null }[];
  precision?: string;
  note?: string;
  previous_layers?: Layer[];
}

export interface OpMeasurement {
  name: string;
  local_error: Num | null;
  error: Num | null;
  min: Num | null;
  max: Num | null;
  nonfinite: number | null;
  group: number | null;
}

export interface Kernel {
  name: string;
  ms: number;
  ops: string[];
  group: number | null;
}

export interface Report {
  label: string;
  errors_from: "gpu" | "emulator";
  device: string | null;
  reference: string;
  output_error: Num;
  latency_ms: number | null;
  unattributed_ms: number | null;
  no_latency_reason: string | null;
  tapping_changed_result: boolean | null;
  notes: string[];
  ops: OpMeasurement[];
  kernels: Kernel[];
  groups: { ops: string[]; ms: number }[];
}

export interface Diagnosis {
  healthy: boolean;
  verdict: string;
  suspects: { step: string; cause: string; share: Num | null; explanation: string; path: string[] }[];
  worst_output?: string;
  worst_index?: number[];
  errors_from?: "gpu" | "emulator";
  shares?: Record<string, Num>;
  subgraph?: string[];
  notes?: string[];
}

export interface Regions {
  shapes: Record<string, number[]>;
  numbers: Record<string, number>;
  hops: { results: number; sources: number; inner: number; pairs: string }[];
  edges: { result: number; source: number; hops: number[]; note?: string }[];
  note: string | null;
}

export interface Trace {
  format: string;
  version: number;
  name: string;
  kind: string;
  precision: string | null;
  versions: Record<string, string>;
  nodes: Node[];
  steps: Step[];
  code: Record<string, Code>;
  failure: { name: string; message: string; code: string | null; line: number | null } | null;
  report: Report | null;
  compared_with: Report | null;
  diagnosis: Diagnosis | null;
  regions?: Regions | null;
  stages?: { kind: string; ops: string[] }[];
}

const VERSION = 1;
const MAX_MEBIBYTES = 128;

/** Reads a .trtrace file's bytes, given as base64. */
export async function unpack(base64: string): Promise<Trace> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  let room = MAX_MEBIBYTES * 2 ** 20;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, output) {
      room -= chunk.length;
      if (room < 0) output.terminate();
      else output.enqueue(chunk);
    },
  });
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")).pipeThrough(limit);
  const trace: Trace | null = await new Response(stream).json().catch(() => null);
  if (room < 0) throw new Error(`This trace is too large: the limit is ${MAX_MEBIBYTES} MiB unpacked.`);
  if (trace?.format !== "trtrace") throw new Error("This file is cut short, damaged or not a trace.");
  if (trace.version > VERSION) throw new Error("This trace is from a newer release. Upgrade trt-workbench.");
  return trace;
}
