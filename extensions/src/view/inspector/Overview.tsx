import { classes, number, time } from "../format";
import { append } from "../graph/dependencies";
import { StateIcon } from "../parts/Icon";
import { OpLinks } from "../parts/OpLink";
import { useStore } from "../store";

const KINDS_SHOWN = 12;

/** The inspector while no op is in focus: the model at a glance. */
export function Overview() {
  const store = useStore();
  const { graph, report, diagnosis } = store;
  const { steps, stages, versions } = store.trace.value;
  const done = steps.slice(0, store.position.value);
  const byOp = new Map<string, number[]>();
  for (let id = graph.firstOp; id < graph.firstOp + graph.opCount; id++) append(byOp, graph.vertices[id].op, id);
  const kinds = [...byOp].sort((a, b) => b[1].length - a[1].length);
  const fallbacks = done.filter((step) => step.state === "fallback").map((step) => step.name);
  const engines = stages?.filter((stage) => stage.kind === "engine").length;
  const tiles = [
    [graph.opCount.toLocaleString("en"), "ops"],
    [
      done.reduce((sum, step) => sum + step.layers.length, 0).toLocaleString("en"),
      store.isTransform ? "emitted" : "layers",
    ],
    stages?.length && [String(engines), engines === 1 ? "engine" : "engines"],
    report.value?.kernels.length && [String(report.value.kernels.length), "kernels"],
    report.value?.latency_ms && [time(report.value.latency_ms), "latency"],
    report.value && [
      number(report.value.output_error),
      report.value.errors_from === "gpu" ? "output error" : "error, emulated",
    ],
  ].filter((tile) => Array.isArray(tile));
  return (
    <div class="inspector overview">
      <dl class="tiles">
        {tiles.map(([value, label]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {diagnosis.value && (
        <p class={classes("callout", diagnosis.value.healthy ? "converted" : "failed")}>{diagnosis.value.verdict}</p>
      )}
      {fallbacks.length > 0 && (
        <p class="callout fallback">
          <StateIcon state="fallback" /> Left to PyTorch: <OpLinks names={fallbacks} />
        </p>
      )}
      <p class="hint">
        <kbd>→</kbd> steps forward, <kbd>↓</kbd> walks the graph and <kbd>/</kbd> finds an op. Select one to see what it
        became.
      </p>
      <div class="kinds">
        {kinds.slice(0, KINDS_SHOWN).map(([op, ids]) => (
          <button type="button" key={op} title={`Go to the first ${op}`} onClick={() => store.select([ids[0]])}>
            <span class="mono">{op.replace(/\.default$/, "")}</span>
            <span class="meter">
              <i style={{ width: `${(100 * ids.length) / kinds[0][1].length}%` }} />
            </span>
            <span class="muted">{ids.length.toLocaleString("en")}</span>
          </button>
        ))}
      </div>
      <p class="muted versions">
        {kinds.length > KINDS_SHOWN && `${KINDS_SHOWN} of ${kinds.length} kinds of op · `}
        {Object.entries(versions)
          .map((pair) => pair.join(" "))
          .join(" · ")}
      </p>
    </div>
  );
}
