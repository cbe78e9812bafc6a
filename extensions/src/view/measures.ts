import { badness, toNumber } from "./format";
import { append, type Graph } from "./graph/dependencies";
import type { Kernel, OpMeasurement, Report } from "./trace";

/** A report, indexed by vertex. */
export class Measures {
  readonly ops: (OpMeasurement | undefined)[];
  /** The vertices of each group of fused ops. */
  readonly members: number[][];
  readonly kernels = new Map<number | null, Kernel[]>();
  readonly kernelTime: number;
  private readonly groupsOf = new Map<number, number[]>();

  constructor(
    readonly report: Report,
    graph: Graph,
  ) {
    const byName = new Map(report.ops.map((op) => [op.name, op]));
    this.ops = graph.vertices.map((node) => byName.get(node.name));
    this.members = report.groups.map((group) => graph.find(group.ops).sort((a, b) => a - b));
    this.members.forEach((ids, group) => {
      for (const id of ids) append(this.groupsOf, id, group);
    });
    for (const kernel of report.kernels) append(this.kernels, kernel.group, kernel);
    this.kernelTime = report.groups.reduce((sum, group) => sum + group.ms, report.unattributed_ms ?? 0);
  }

  /** An op's layers may be spread over several kernels, each shared with different ops. */
  groups(id: number): number[] {
    return this.groupsOf.get(id) ?? [];
  }

  /** The time of all kernels that work for these vertices. It is `shared` if they work for others too. */
  latency(start: number, end = start + 1): { ms: number; shared: boolean } | undefined {
    const groups = [...new Set(Array.from({ length: end - start }, (_, i) => this.groups(start + i)).flat())];
    if (!groups.length) return undefined;
    return {
      ms: groups.reduce((sum, group) => sum + this.report.groups[group].ms, 0),
      shared: groups.some((group) => this.members[group].some((id) => id < start || id >= end)),
    };
  }

  /** The worst local error among these vertices. */
  error(start: number, end = start + 1): number | undefined {
    let worst: number | undefined;
    for (let id = start; id < end; id++) {
      const error = toNumber(this.ops[id]?.local_error);
      if (error !== undefined && (worst === undefined || badness(error) > badness(worst))) worst = error;
    }
    return worst;
  }
}

/** Ops that are timed together, and their time in each report that has such a group. */
export interface Timing {
  ids: number[];
  ms: (number | undefined)[];
}

/** Two engines may fuse differently. Only groups of the very same ops are paired: no time is ever split. */
export function timings(reports: Measures[]): Timing[] {
  const found = new Map<string, Timing>();
  reports.forEach(({ members, report }, i) => {
    members.forEach((ids, group) => {
      const timing = found.get(String(ids)) ?? { ids, ms: [] };
      timing.ms[i] = (timing.ms[i] ?? 0) + report.groups[group].ms;
      if (ids.length) found.set(String(ids), timing);
    });
  });
  return [...found.values()].sort((a, b) => a.ids[0] - b.ids[0]);
}

/** Whole decades that cover the positive, finite values: at most eight. */
export function decades(values: (number | undefined)[]): [number, number] {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value && Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) return [-8, 0];
  const top = Math.ceil(Math.log10(high));
  return [Math.max(Math.floor(Math.log10(low) - 0.5), top - 8), top];
}
