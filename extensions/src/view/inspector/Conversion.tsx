import type { Signal } from "@preact/signals";
import { useState } from "preact/hooks";
import { count } from "../format";
import { useStore } from "../store";
import type { Layer, Step } from "../trace";
import { CodeView } from "./Code";
import { Layers } from "./Layers";

const SUBSTEPS_SHOWN = 40;

/** What is picked in a step: one of its sub-steps, one line of that code, or one layer of that line. */
interface Pick {
  substep: number | null;
  line?: number | null;
  layer?: Layer;
}

/** A converter beside the layers that it emitted. Picking in either lights the other. */
export function Conversion({ step, foldShapes }: { step: Step; foldShapes: Signal<boolean> }) {
  const store = useStore();
  const firstWithCode = step.layers.find((layer) => !layer.is_shape)?.substep ?? null;
  const [pick, setPick] = useState<Pick>({ substep: step.code ? null : firstWithCode });
  const key = pick.substep === null ? step.code : step.substeps[pick.substep]?.code;
  const code = key ? store.trace.value.code[key] : undefined;
  const emitted = new Map<number, number>();
  for (const { line, substep } of step.layers) {
    if (line !== null && substep === pick.substep) emitted.set(line, (emitted.get(line) ?? 0) + 1);
  }
  const isLit = (layer: Layer) => {
    if (pick.layer) return layer === pick.layer;
    return (
      layer.substep === pick.substep && (pick.line === undefined ? pick.substep !== null : layer.line === pick.line)
    );
  };
  const shapes = step.layers.filter((layer) => layer.is_shape).length;
  const canFold = shapes > 0 && shapes < step.layers.length;
  const fold = canFold && foldShapes.value;
  const isRule = store.isTransform || (step.substeps.length > 0 && pick.substep === null);
  const tab = (substep: number | null, text: string) => (
    <button type="button" key={substep} aria-pressed={pick.substep === substep} onClick={() => setPick({ substep })}>
      {text}
    </button>
  );
  return (
    <>
      {step.substeps.length > 0 && (
        <div class="substeps">
          {step.code ? tab(null, "rule") : <span class="muted">decomposes</span>}
          <span class="muted">→</span>
          {step.substeps.slice(0, SUBSTEPS_SHOWN).map(({ op }, i) => tab(i, op.replace(/\.default$/, "")))}
          {step.substeps.length > SUBSTEPS_SHOWN && <span class="muted">of {step.substeps.length}</span>}
        </div>
      )}
      <div class="pair">
        {code && (
          <section class="panel wide">
            <h3>
              {isRule ? "Rule" : "Converter"} <span class="muted">{code.file}</span>
            </h3>
            <CodeView
              code={code}
              emitted={emitted}
              lit={pick.line}
              onLine={(line) => setPick({ substep: pick.substep, line })}
            />
          </section>
        )}
        {step.previous_layers && (
          <section class="panel before">
            <h3>
              Before <span class="muted">{count(step.previous_layers.length, "layer")}</span>
            </h3>
            <Layers layers={step.previous_layers} foldShapes={foldShapes.value} />
          </section>
        )}
        <section class="panel">
          <h3>
            {step.previous_layers ? "After" : store.isTransform ? "Emitted ops" : "Layers"}
            <span class="muted">{step.layers.length}</span>
            {canFold && (
              <label>
                <input
                  type="checkbox"
                  checked={!fold}
                  onKeyDown={(event) => event.key === " " && event.stopPropagation()}
                  onChange={() => {
                    foldShapes.value = !fold;
                  }}
                />
                {shapes} for shapes
              </label>
            )}
          </h3>
          {step.layers.length ? (
            <Layers
              layers={step.layers}
              foldShapes={fold}
              isLit={isLit}
              onPick={(layer) => setPick({ substep: layer.substep, line: layer.line, layer })}
            />
          ) : (
            <p class="empty">
              {store.isTransform
                ? "Nothing is emitted for this op."
                : "None: its result is known already, or is its input."}
            </p>
          )}
        </section>
      </div>
    </>
  );
}
