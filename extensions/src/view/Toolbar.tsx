import { CommandButton } from "./parts/CommandButton";
import { useStore } from "./store";

export function Toolbar() {
  const store = useStore();
  const { name, precision, kind } = store.trace.value;
  const isLive = store.connection.value !== null;
  return (
    <header class="toolbar">
      <h1 title={name}>{name}</h1>
      {precision && <span class="chip">{precision}</span>}
      {store.isTransform && <span class="chip">{kind}</span>}
      <div class="buttons">
        <CommandButton id="restart" icon="restart" />
        <CommandButton id="back" icon="back" />
        <CommandButton id="step" icon="step" text="Step" primary />
        <CommandButton id="runTo" icon="runTo" />
        <CommandButton id="run" icon="run" />
      </div>
      {store.progress.value ? <Progress /> : <Timeline />}
      {store.can("measure") && <CommandButton id="measure" icon="measure" text="Measure" />}
      {store.can("diagnose") && <CommandButton id="diagnose" icon="diagnose" text="Diagnose" />}
      <span
        class={`link-state ${isLive ? "live" : ""}`}
        title={isLive ? "Moves here move the conversion in Python" : "Moves here replay the recorded steps"}
      >
        {isLive ? "live" : "replay"}
      </span>
      <CommandButton id="help" icon="help" />
    </header>
  );
}

function Progress() {
  const { done, total, label } = useStore().progress.value ?? { done: 0, total: 0, label: "" };
  return (
    <div class="timeline" role="status">
      {total ? <progress value={done} max={total} /> : <progress />}
      <span class="position">{label}…</span>
    </div>
  );
}

function Timeline() {
  const store = useStore();
  const { firstOp, opCount } = store.graph;
  const position = store.position.value;
  const at = (step: number) => `${(100 * step) / Math.max(opCount, 1)}%`;
  const ticks = new Map<number, string>();
  const tick = (id: number, kind: string) => ticks.set(Math.round((500 * (id - firstOp + 0.5)) / opCount) / 5, kind);
  store.states.value.forEach((state, id) => {
    if (state === "fallback" || state === "failed") tick(id, state);
  });
  for (const id of store.graph.find([...store.breakpoints.value])) tick(id, "breakpoint");
  const seek = (event: Event) => {
    const input = event.currentTarget as HTMLInputElement;
    // A replay follows the drag; Python is asked once, at its end.
    if (event.type === "change" || !store.connection.value) store.seek(input.valueAsNumber);
  };
  return (
    <div class="timeline">
      <div class="track" style={{ "--done": at(position) }}>
        {[...ticks].map(([left, kind]) => (
          <i key={left} class={kind} style={{ left: `${left}%` }} />
        ))}
        <input type="range" aria-label="Steps done" max={opCount} value={position} onInput={seek} onChange={seek} />
      </div>
      <span class="position" role="status">
        {position.toLocaleString("en")} / {opCount.toLocaleString("en")}
      </span>
    </div>
  );
}
