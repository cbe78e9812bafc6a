import { clamp, classes, percent, toNumber } from "../format";
import { StateIcon } from "../parts/Icon";
import { OpLink, OpLinks } from "../parts/OpLink";
import { WorstElement } from "../regions/WorstElement";
import { useStore } from "../store";
import { Missing } from "./Missing";

export function DiagnosisPane() {
  const store = useStore();
  const diagnosis = store.diagnosis.value;
  if (!diagnosis) return <Missing method="diagnose" />;
  const { healthy, verdict, suspects, subgraph, notes, errors_from } = diagnosis;
  return (
    <div class="diagnosis">
      <p class={classes("callout", healthy ? "converted" : "failed")}>
        <StateIcon state={healthy ? "converted" : "failed"} /> {verdict}{" "}
        {errors_from === "emulator" && <span class="chip">emulated</span>}
      </p>
      <ol>
        {suspects.map(({ step, cause, share, explanation, path }) => {
          const part = toNumber(share);
          const ends = store.graph.find([path[path.length - 1], step]);
          return (
            <li key={step}>
              <OpLink name={step} />
              <span class="chip fallback">{cause}</span>
              <span class="share" title="Its share of the output error">
                {part !== undefined && Number.isFinite(part) && (
                  <>
                    <span class="meter error">
                      <i style={{ width: `${100 * clamp(part, 0, 1)}%` }} />
                    </span>
                    {percent(part)}
                  </>
                )}
              </span>
              <span>{explanation}</span>
              {path.length > 1 ? (
                <button type="button" class="tool labelled" onClick={() => store.select(ends)}>
                  Path to output
                </button>
              ) : (
                <span />
              )}
            </li>
          );
        })}
      </ol>
      <WorstElement />
      {!!subgraph?.length && (
        <p>
          The fewest steps that show the fault: <OpLinks names={subgraph} limit={20} />
        </p>
      )}
      {notes?.map((note) => (
        <p key={note} class="muted">
          {note}
        </p>
      ))}
    </div>
  );
}
