import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { clamp, classes, count, tensorType } from "../format";
import { layered, type Wire } from "../graph/layered";
import { useSize } from "../parts/useSize";
import type { Layer } from "../trace";

interface Card {
  title: string;
  lines: string[];
  results: string[];
  layer?: Layer;
}

interface Props {
  layers: Layer[];
  foldShapes: boolean;
  isLit?(layer: Layer): boolean;
  onPick?(layer: Layer): void;
}

const PAGE = 120;
const [LINE_HEIGHT, CHARACTER_WIDTH] = [15, 6.4];
const SPACING = { top: 10, bottom: 10, side: 10, row: 20 };

/** A step's layers as a small graph, under the tensors that they read. */
export function Layers({ layers, foldShapes, isLit, onPick }: Props) {
  const [limit, setLimit] = useState(PAGE);
  const { ref, width: room } = useSize();
  const shown = foldShapes ? layers.filter((layer) => !layer.is_shape) : layers;
  const { cards, boxes, layout } = useMemo(() => arrange(shown.slice(0, limit), layers), [layers, foldShapes, limit]);
  const width = layout.right - layout.left;
  const zoom = clamp((room - 1) / width, 0.8, 1);
  // A wide graph may have nothing in its top left corner, so it opens on its first row.
  useLayoutEffect(() => {
    const first = layout.y.indexOf(Math.min(...layout.y));
    ref.current?.scrollTo(first < 0 ? 0 : (layout.x[first] - layout.left) * zoom - room / 2, 0);
  }, [layers, foldShapes, room]);
  return (
    <div class="layers" ref={ref}>
      <div class="sheet" style={{ width: `${width}px`, height: `${layout.height}px`, zoom }}>
        <svg viewBox={`${layout.left} 0 ${width} ${layout.height}`} aria-hidden="true">
          <path class="edge" d={layout.paths.join("")} />
        </svg>
        {cards.map(({ title, lines, results, layer }, i) => {
          const { left, right, height } = boxes[i];
          const style = {
            left: `${layout.x[i] + left - layout.left}px`,
            top: `${layout.y[i]}px`,
            width: `${right - left}px`,
            height: `${height}px`,
          };
          if (!layer) {
            return (
              <span class="card given" style={style} title={title}>
                {title}
              </span>
            );
          }
          return (
            <button
              type="button"
              class={classes("card", (layer.is_shape || !layer.inputs.length) && "minor", layer.on_host && "host")}
              style={style}
              title={[layer.name, ...lines, ...results].join("\n")}
              aria-pressed={isLit?.(layer) ?? false}
              onClick={() => onPick?.(layer)}
            >
              <b>{title}</b>
              {lines.map((line) => (
                <span>{line}</span>
              ))}
              {results.map((line) => (
                <span class="result">{line}</span>
              ))}
            </button>
          );
        })}
      </div>
      {shown.length > limit && (
        <button type="button" class="tool labelled" onClick={() => setLimit(limit + PAGE)}>
          Show more of the {count(shown.length, "layer")}
        </button>
      )}
    </div>
  );
}

function arrange(shown: Layer[], all: Layer[]) {
  const tensors = new Map(all.flatMap((layer) => layer.outputs.map((output) => [output.name, output] as const)));
  const cards: Card[] = [];
  const wires: Wire[] = [];
  const makers = new Map<string, number>();
  for (const layer of shown) {
    for (const name of layer.inputs) {
      if (makers.has(name)) continue;
      // What a folded layer made stands in for the whole calculation.
      const folded = tensors.get(name);
      makers.set(name, cards.push({ title: folded ? (folded.values ?? "sizes") : name, lines: [], results: [] }) - 1);
    }
    const to = cards.length;
    for (const from of new Set(layer.inputs.map((name) => makers.get(name) as number)))
      wires.push({ from, to, lane: from });
    cards.push({
      title: layer.on_host ? `${layer.type} (on the host)` : layer.type,
      lines: Object.entries(layer.attributes).map(([name, value]) => `${name} = ${value}`),
      results: layer.outputs.slice(0, 4).map((output) => output.values ?? tensorType(output)),
      layer,
    });
    for (const output of layer.outputs) makers.set(output.name, to);
  }
  // The chain from the step's first input runs straight down.
  const input = cards.findIndex(({ layer }) => !layer);
  const boxes = cards.map(({ title, lines, results, layer }, i) => {
    const longest = Math.max(title.length * (layer ? 1.15 : 1), ...[...lines, ...results].map((line) => line.length));
    const half = clamp(longest * CHARACTER_WIDTH + 20, 36, layer?.inputs.length ? 250 : 170) / 2;
    const height = layer ? 27 + LINE_HEIGHT * (lines.length + results.length) : 22;
    return { left: -half, right: half, height, pinned: i === input };
  });
  return { cards, boxes, layout: layered(boxes, wires, SPACING, Infinity) };
}
