import { useEffect, useMemo, useState } from "preact/hooks";
import { clamp, classes, percent } from "../format";
import { Mark } from "../graph/dependencies";
import { OpLink } from "../parts/OpLink";
import { useSize } from "../parts/useSize";
import { useStore } from "../store";
import { Explorer } from "./explorer";
import { Grid } from "./Grid";
import { type Box, boxText, parseBox, product, summarise } from "./mask";
import { route } from "./route";
import type { Source, Tile } from "./source";

const CARD = { narrowest: 150, gap: 26, captions: 84, margin: 28 };

/** Tensors along a path, side by side. Those before the one pointed at show what it needs, those after what it affects. */
export function RegionsPane() {
  const explorer = Explorer.of(useStore());
  const source = explorer.source.value;
  useEffect(() => {
    if (source) explorer.load(source);
  }, [source]);
  if (!source) {
    return (
      <div class="empty">
        <p>This trace holds no regions.</p>
        <p>
          They come from a live conversion or, for a small model, are stored by <code>c.save()</code>.
        </p>
      </div>
    );
  }
  if (!explorer.layout.value) return <p class="empty">{explorer.problem.value ?? "Working out what reads what…"}</p>;
  return <Strip explorer={explorer} source={source} />;
}

function Strip({ explorer, source }: { explorer: Explorer; source: Source }) {
  const store = useStore();
  const { graph } = store;
  const { ref, width, height } = useSize();
  const isTensor = (name: string) => explorer.shapeOf(name) !== undefined;
  const candidates = [store.focus.value ?? -1, ...graph.inputs[graph.vertices.length - 1]];
  const anchor = candidates.find((id) => id >= 0 && isTensor(graph.vertices[id].name));
  const room = Math.floor((width - CARD.margin + CARD.gap) / (CARD.narrowest + CARD.gap));
  const shown = useMemo(() => (anchor === undefined ? [] : route(graph, isTensor, anchor, room)), [anchor, room]);

  useEffect(() => {
    const name = graph.vertices[anchor ?? -1]?.name;
    if (name && explorer.pinned.value?.name !== name) explorer.pinned.value = centre(explorer, name);
  }, [anchor]);
  const [tile, follow] = [explorer.hovered.value ?? explorer.pinned.value, explorer.follow.value];
  useEffect(() => {
    if (tile) explorer.ask(source, tile, shown, follow);
  }, [source, tile, shown, follow]);
  const answer = explorer.answer.value;
  useEffect(() => {
    const marks = new Uint8Array(graph.vertices.length);
    for (const id of graph.find(answer?.needs ?? [])) marks[id] |= Mark.Upstream;
    for (const id of graph.find(answer?.affects ?? [])) marks[id] |= Mark.Downstream;
    store.spotlight.value = answer && marks;
    return () => {
      store.spotlight.value = null;
    };
  }, [answer]);

  const cardWidth = clamp((width - CARD.margin + CARD.gap) / shown.length - CARD.gap, CARD.narrowest, 300);
  const remarks = explorer.problem.value ? [explorer.problem.value] : (answer?.notes ?? []);
  return (
    <div class="regions">
      <header>
        {tile && <IndexField explorer={explorer} tile={tile} />}
        <span class="key needs">needs</span>
        <span class="key affects">affects</span>
        <span class="remarks muted" title={remarks.join("\n")}>
          {!!remarks.length && (
            <span class="chip fallback">{explorer.problem.value ? "failed" : "may cover more"}</span>
          )}{" "}
          {remarks.join(" ").replaceAll(/ Pass follow=True[^.]*\./g, "") || "Point at an element, or drag over a tile."}
        </span>
        {store.can("region") && (
          <label title="Take indices and masks that depend on the data from the example inputs">
            <input
              type="checkbox"
              checked={follow}
              onChange={() => {
                explorer.follow.value = !follow;
              }}
            />{" "}
            Follow the example
          </label>
        )}
      </header>
      <div class="strip" ref={ref}>
        {shown.map((name) => (
          <Card
            key={name}
            explorer={explorer}
            name={name}
            width={cardWidth}
            height={Math.max(height - CARD.captions, 48)}
          />
        ))}
        {!shown.length && <p class="empty">No output depends on an input.</p>}
      </div>
    </div>
  );
}

/** The middle of the grid, across all that lies behind it. */
function centre(explorer: Explorer, name: string): Tile {
  const plane = explorer.planeOf(name);
  const span = (size: number, axis: number): Box[number] =>
    plane.includes(axis) ? [size >> 1, (size >> 1) + 1] : [0, size];
  return { name, box: (explorer.shapeOf(name) ?? []).map(span) };
}

function IndexField({ explorer, tile }: { explorer: Explorer; tile: Tile }) {
  const shape = explorer.shapeOf(tile.name) ?? [];
  const [draft, setDraft] = useState<string | null>(null);
  const text = draft ?? boxText(tile.box, shape);
  const onInput = (event: Event) => {
    const typed = (event.target as HTMLInputElement).value;
    const box = parseBox(typed, shape);
    setDraft(typed);
    if (box) [explorer.hovered.value, explorer.pinned.value] = [null, { name: tile.name, box }];
  };
  useEffect(() => setDraft(null), [explorer.hovered.value && tile]);
  return (
    <label class="index mono">
      <b>{tile.name}</b>[
      <input
        type="text"
        aria-label="Index"
        aria-invalid={!parseBox(text, shape)}
        spellcheck={false}
        value={text}
        style={{ width: `${Math.max(text.length, 1) + 0.2}ch` }}
        onInput={onInput}
        onBlur={() => setDraft(null)}
      />
      ]
    </label>
  );
}

function Card({ explorer, name, width, height }: { explorer: Explorer; name: string; width: number; height: number }) {
  const shape = explorer.shapeOf(name) ?? [];
  const plane = explorer.planeOf(name);
  const answer = explorer.answer.value;
  const mask = answer?.masks.get(name);
  const summary = useMemo(() => mask && summarise(mask, shape, plane), [mask, String(plane)]);
  const role = answer?.tile.name === name ? "chosen" : answer?.needs.includes(name) ? "needs" : "affects";
  const kind = useStore().graph.nodes.get(name)?.kind === "input" && "given";
  const share = summary ? summary.count / product(shape) : 0;
  return (
    <figure class={classes("tensor", kind, summary && role)} style={{ width: `${width}px` }} aria-label={name}>
      <figcaption>
        <OpLink name={name} />
        <span class="axes">
          {shape.map((size, axis) => (
            <button
              type="button"
              key={axis}
              title={`Show axis ${axis}`}
              aria-pressed={plane.includes(axis)}
              disabled={size === 1}
              onClick={() => explorer.showAxis(name, axis)}
            >
              {size}
            </button>
          ))}
        </span>
      </figcaption>
      <div style={{ height: `${height}px` }}>
        <Grid {...{ explorer, name, shape, summary, width, height }} />
      </div>
      <output>
        <span class="mono">{summary ? `[${boxText(summary.box, shape)}]` : answer && "nothing"}</span>
        {summary && (
          <span class="muted">
            {summary.count.toLocaleString("en")} · {share < 0.001 ? "under 0.1%" : percent(share)}
          </span>
        )}
      </output>
    </figure>
  );
}
