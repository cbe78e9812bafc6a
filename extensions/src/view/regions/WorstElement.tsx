import { batch } from "@preact/signals";
import { useStore } from "../store";
import { Explorer } from "./explorer";

/** Goes from a diagnosis to the region of its worst output element. */
export function WorstElement() {
  const store = useStore();
  const explorer = Explorer.of(store);
  const { healthy, worst_output: name, worst_index: index } = store.diagnosis.value ?? {};
  const ids = store.graph.find(name ? [name] : []);
  if (healthy || !name || !index || !ids.length || !explorer.source.value) return null;
  const show = () =>
    batch(() => {
      store.select(ids);
      explorer.pinned.value = { name, box: index.map((at) => [at, at + 1]) };
      store.pane.value = "regions";
    });
  return (
    <p class="worst-element">
      <span>
        The worst element is <code>{`${name}[${index.join(", ")}]`}</code>
      </span>
      <button type="button" class="tool labelled" onClick={show}>
        Show its region
      </button>
    </p>
  );
}
