import { useSignal } from "@preact/signals";
import { count, number, tensorType, time } from "../format";
import { Mark } from "../graph/dependencies";
import { CommandButton } from "../parts/CommandButton";
import { StateIcon } from "../parts/Icon";
import { OpLink, OpLinks } from "../parts/OpLink";
import { useStore } from "../store";
import type { Node } from "../trace";
import { CodeView, highlight } from "./Code";
import { Conversion } from "./Conversion";
import { Overview } from "./Overview";

export function Inspector() {
  const store = useStore();
  const foldShapes = useSignal(true);
  const id = store.focus.value;
  if (id === null) return <Overview />;
  const node = store.graph.vertices[id];
  const state = store.states.value[id];
  const step = store.stepOf(id);
  const suspect = store.diagnosis.value?.suspects.find((each) => each.step === node.name);
  return (
    <div class="inspector" key={id}>
      {store.selected.value.length === 2 && <Between />}
      <header>
        <StateIcon state={state} />
        <h2>{node.name}</h2>
        <span class="mono muted op">{node.kind === "op" ? node.op : node.kind}</span>
        {node.kind === "op" && state !== "converted" && <span class={`chip ${state}`}>{store.stateName(state)}</span>}
        {step?.precision && <span class="chip">kept in {step.precision}</span>}
        {node.phase && (
          <span class="chip">
            {node.phase}
            {node.derived_from && ` of ${node.derived_from}`}
          </span>
        )}
        <span class="spacer" />
        {node.kind === "op" && <CommandButton id="breakpoint" icon="breakpoint" />}
      </header>
      {node.source && (
        <div class="source">
          <code>{highlight(node.source.text)[0]}</code>
          <span class="muted" title={node.module}>
            {node.source.file}:{node.source.line}
          </span>
        </div>
      )}
      <Facts id={id} node={node} />
      {suspect && (
        <p class="callout fallback">
          <b>Suspect: {suspect.cause}.</b> {suspect.explanation}
        </p>
      )}
      {step?.note && (
        <p class={`callout ${state}`}>{state === "fallback" ? `Left to PyTorch: ${step.note}` : step.note}</p>
      )}
      {step && <Conversion key={step} step={step} foldShapes={foldShapes} />}
      {state === "failed" && <Failure />}
      {state === "waiting" && (
        <div class="empty">
          <p>This op has not been reached yet.</p>
          {id - store.graph.firstOp < store.limit.value && <CommandButton id="runTo" icon="runTo" text="Run to here" />}
        </div>
      )}
    </div>
  );
}

function Between() {
  const { graph, selected, marks } = useStore();
  const [from, to] = selected.value.toSorted((a, b) => a - b);
  const between = (marks.value?.filter((mark) => mark === Mark.Path).length ?? 2) - 2;
  const isJoined = between > 0 || graph.inputs[to].includes(from);
  return (
    <p class="callout path" role="status">
      <OpLink name={graph.vertices[from].name} /> {isJoined ? "reaches" : "does not reach"}{" "}
      <OpLink name={graph.vertices[to].name} />
      {isJoined && (between ? ` through ${count(between, "op")}` : " directly")}
    </p>
  );
}

function Facts({ id, node }: { id: number; node: Node }) {
  const { graph } = useStore();
  const given =
    node.kind === "output" ? node.inputs.map((name, i) => [String(i), name]) : Object.entries(node.arguments);
  const argument = (text: string) => {
    const source = node.inputs.includes(text) ? graph.nodes.get(text) : undefined;
    if (!source) return text;
    return (
      <span title={source.kind === "weight" ? source.op : undefined}>
        {source.kind !== "weight" && (
          <>
            <OpLink name={text} />{" "}
          </>
        )}
        <span class="type">{source.outputs.map(tensorType).join(", ")}</span>
      </span>
    );
  };
  const tensors = [...node.inputs.map((name) => graph.nodes.get(name)), node].filter((each) => each?.values);
  return (
    <dl class="facts">
      {node.module && (
        <>
          <dt>Module</dt>
          <dd>
            <span class="mono">{node.module}</span> <span class="muted">{node.module_type}</span>
          </dd>
        </>
      )}
      <dt>{node.kind === "op" ? "Call" : "Type"}</dt>
      <dd class="mono">
        {given.slice(0, 24).map(([name, text]) => (
          <span key={name}>
            {!/^\d+$/.test(name) && <span class="muted">{name}=</span>}
            {argument(text)}
          </span>
        ))}
        {node.kind !== "output" && node.outputs.length > 0 && (
          <span class="type">
            {node.kind === "op" && "→ "}
            {node.outputs.slice(0, 8).map(tensorType).join(", ")}
          </span>
        )}
      </dd>
      {tensors.length > 0 && (
        <>
          <dt title="PyTorch's, at the example inputs">Values</dt>
          <dd class="values">
            {tensors.slice(-4).map((each) => (
              <figure key={each?.name}>
                <figcaption>{each?.name}</figcaption>
                <pre>{each?.values}</pre>
              </figure>
            ))}
          </dd>
        </>
      )}
      <Measured id={id} />
    </dl>
  );
}

function Measured({ id }: { id: number }) {
  const { measures, compared, graph } = useStore();
  if (!measures.value) return null;
  const { report, members, kernels, ops } = measures.value;
  const [op, other] = [ops[id], compared.value?.ops[id]];
  const groups = measures.value.groups(id).toSorted((a, b) => report.groups[b].ms - report.groups[a].ms);
  return (
    <>
      {op && op.error !== null && (
        <>
          <dt>Error</dt>
          <dd>
            <span>
              <b>{number(op.local_error)}</b> local
            </span>
            <span>
              <b>{number(op.error)}</b> accumulated
            </span>
            {other && (
              <span class="muted">
                {compared.value?.report.label}: {number(other.local_error)}, {number(other.error)}
              </span>
            )}
            <span class="muted">
              range {number(op.min)} to {number(op.max)}
            </span>
            {!!op.nonfinite && <span class="chip failed">{op.nonfinite.toLocaleString("en")} not finite</span>}
            {report.errors_from === "emulator" && <span class="chip">emulated</span>}
          </dd>
        </>
      )}
      {groups.slice(0, 3).map((group, i) => {
        const names = kernels.get(group)?.map((kernel) => kernel.name) ?? [];
        const others = members[group].filter((each) => each !== id).map((each) => graph.vertices[each].name);
        return (
          <>
            <dt>{i ? "" : "Kernel"}</dt>
            <dd class="kernel">
              <b>{time(report.groups[group].ms)}</b>
              {others.length > 0 && (
                <span>
                  with <OpLinks names={others} limit={3} />
                </span>
              )}
              <span class="mono muted name" title={names.join("\n")}>
                {names.join(", ")}
              </span>
            </dd>
          </>
        );
      })}
    </>
  );
}

function Failure() {
  const store = useStore();
  const failure = store.failure.value;
  const code = failure?.code ? store.trace.value.code[failure.code] : undefined;
  return (
    <>
      <p class="callout failed" role="alert">
        <b>Cannot convert this op:</b> {failure?.message}
      </p>
      {code && (
        <div class="pair">
          <section class="panel wide">
            <h3>
              Converter <span class="muted">{code.file}</span>
            </h3>
            <CodeView code={code} failed={failure?.line} />
          </section>
        </div>
      )}
    </>
  );
}
