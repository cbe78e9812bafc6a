import { classes, time } from "../format";
import { Splitter } from "../parts/Splitter";
import { useStore } from "../store";
import { panesOf } from ".";

export function Dock() {
  const store = useStore();
  const panes = panesOf(store);
  const open = panes.find((pane) => pane.id === store.pane.value);
  const report = store.report.value;
  return (
    <>
      {open && <Splitter variable="--dock-height" />}
      <div class={classes("dock", open && "open")}>
        <nav>
          <div role="tablist">
            {panes.map(({ id, title }) => (
              <button
                type="button"
                role="tab"
                key={id}
                aria-selected={id === open?.id}
                onClick={() => {
                  store.pane.value = id === open?.id ? null : id;
                }}
              >
                {title}
              </button>
            ))}
          </div>
          {report && (
            <span class="muted" title={report.notes.join("\n")}>
              {report.tapping_changed_result && <span class="chip fallback">op errors are from an unfused engine</span>}{" "}
              {report.latency_ms !== null && <b>{time(report.latency_ms)} </b>}
              {report.errors_from === "gpu" ? `on ${report.device}` : "Emulated"} · errors against {report.reference}
            </span>
          )}
        </nav>
        {open && (
          <div class="pane" role="tabpanel" aria-label={open.title}>
            <open.Component />
          </div>
        )}
      </div>
    </>
  );
}
