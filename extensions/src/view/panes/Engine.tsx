import { count, percent, time } from "../format";
import { OpLinks } from "../parts/OpLink";
import { type Column, Table } from "../parts/Table";
import { useStore } from "../store";
import type { Kernel } from "../trace";
import { Missing } from "./Missing";

export function Engine() {
  const { trace, report } = useStore();
  return (
    <div class="engine">
      {!!trace.value.stages?.length && <Stages />}
      {!report.value ? (
        <Missing method="measure" />
      ) : report.value.kernels.length ? (
        <Kernels kernels={report.value.kernels} />
      ) : (
        <p class="empty">Kernels are known only once the engine has run. {report.value.no_latency_reason}</p>
      )}
    </div>
  );
}

/** Where the engine is split, and what runs in each gap. */
function Stages() {
  const store = useStore();
  let engines = 0;
  return (
    <ol class="stages" aria-label="Engines and what runs between them">
      {store.trace.value.stages?.map(({ kind, ops }) => {
        const kernels = store.report.value?.kernels.filter((each) => each.name === kind && each.ops.includes(ops[0]));
        const cost = kernels?.length ? ` · ${time(kernels.reduce((sum, each) => sum + each.ms, 0))}` : "";
        const ids = store.graph.find(ops);
        const title = kind === "engine" ? `Engine ${++engines}` : kind === "ReadSize" ? "Reads a size" : kind;
        return (
          <li class={kind === "engine" ? "converted" : "fallback"}>
            <button type="button" onClick={() => store.select(ids)}>
              <b>{title}</b> {kind === "engine" ? count(ids.length, "op") : `${ops[0]}${cost}`}
            </button>
          </li>
        );
      })}
    </ol>
  );
}

function Kernels({ kernels }: { kernels: Kernel[] }) {
  const { graph } = useStore();
  const total = kernels.reduce((sum, kernel) => sum + kernel.ms, 0);
  const most = kernels.reduce((top, kernel) => Math.max(top, kernel.ms), 0);
  const columns: Column<Kernel>[] = [
    {
      title: "Kernel",
      value: (kernel) => kernel.name,
      show: (kernel) => <span class="mono">{kernel.name}</span>,
      width: "32%",
    },
    {
      title: "Ops in it",
      value: (kernel) => kernel.ops.join(", "),
      show: ({ ops }) => (ops.length ? <OpLinks names={ops} limit={6} /> : <span class="muted">unattributed</span>),
    },
    { title: "Time", value: (kernel) => kernel.ms, show: (kernel) => time(kernel.ms), numeric: true, width: "6em" },
    {
      title: "Share",
      value: (kernel) => kernel.ms,
      show: ({ ms }) => (
        <span class="share">
          <span class="meter latency">
            <i style={{ width: `${(100 * ms) / most}%` }} />
          </span>
          {percent(ms / total)}
        </span>
      ),
      numeric: true,
      width: "11em",
    },
  ];
  return <Table label="Kernels" rows={kernels} columns={columns} idsOf={(kernel) => graph.find(kernel.ops)} />;
}
