import { classes } from "../format";
import { useStore } from "../store";

/** A node's name, which selects it if it is in the graph. */
export function OpLink({ name }: { name: string }) {
  const store = useStore();
  const id = store.graph.ids.get(name);
  if (id === undefined) return <span class="mono">{name}</span>;
  const pick = (event: MouseEvent) => {
    event.stopPropagation();
    store.pick(id, event);
  };
  return (
    <button type="button" class={classes("op-link", store.focus.value === id && "current")} onClick={pick}>
      {name}
    </button>
  );
}

export function OpLinks({ names, limit = 8 }: { names: string[]; limit?: number }) {
  return (
    <span class="op-links">
      {names.slice(0, limit).map((name) => (
        <OpLink key={name} name={name} />
      ))}
      {names.length > limit && <span class="muted">and {names.length - limit} more</span>}
    </span>
  );
}
