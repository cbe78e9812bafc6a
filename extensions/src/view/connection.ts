// The view's half of the protocol in workbench/views/session.py.
import type { Trace } from "./trace";

export interface Shared {
  selection?: string[];
  breakpoints?: string[];
}

export interface Patch extends Shared {
  type: "patch";
  /** How many steps stay; `steps` follow them. */
  keep: number;
  steps: Trace["steps"];
  code: Trace["code"];
  fields: Partial<Trace>;
}

export interface Progress {
  done: number;
  total: number;
  label: string;
}

export type Message =
  | Patch
  | (Shared & { type: "state"; id: string; packed: string; methods: string[] })
  | (Progress & { type: "progress" })
  | { type: "reply"; id: string; result?: unknown; error?: string }
  | { type: "closed"; reason: string };

export type Request = { id: string; method: string; params: Record<string, unknown> };

/** Requests to a live conversion, each answered once. */
export class Connection {
  // Several views of one widget all hear every reply.
  private readonly prefix = Math.random().toString(36);
  private sent = 0;
  private readonly pending = new Map<string, { resolve(result: unknown): void; reject(error: Error): void }>();

  constructor(private readonly send: (request: Request) => void) {}

  request<Result>(method: string, params: Request["params"] = {}): Promise<Result> {
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      this.pending.set(id, { resolve: (result) => resolve(result as Result), reject });
      this.send({ id, method, params });
    });
  }

  settle({ id, result, error }: { id: string; result?: unknown; error?: string }): void {
    const waiting = this.pending.get(id);
    this.pending.delete(id);
    if (error === undefined) waiting?.resolve(result);
    else waiting?.reject(new Error(error));
  }

  close(reason: string): void {
    for (const id of this.pending.keys()) this.settle({ id, error: reason });
  }
}
