import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { clamp, classes } from "../format";
import { StateIcon } from "../parts/Icon";
import { useStore } from "../store";

const SHOWN = 8;

export function Search() {
  const store = useStore();
  const { vertices, ids } = store.graph;
  const input = useRef<HTMLInputElement>(null);
  const [query, setQuery] = useState("");
  const [active, setActive] = useState(0);
  const texts = useMemo(
    () =>
      vertices.map((each) =>
        [each.name, each.op, each.module, each.module_type, each.source?.text].join(" ").toLowerCase(),
      ),
    [],
  );
  const found = useMemo(() => {
    const words = query.toLowerCase().split(/\s+/);
    const exact = ids.get(query.trim());
    const rank = (id: number) => (id === exact ? 0 : vertices[id].name.includes(words[0]) ? 1 : 2);
    const matches = [...texts.keys()].filter((id) => words.every((word) => texts[id].includes(word)));
    return matches.sort((a, b) => rank(a) - rank(b));
  }, [query]);
  useLayoutEffect(() => input.current?.focus(), []);

  const close = () => {
    input.current?.closest<HTMLElement>(".app")?.focus({ preventScroll: true });
    store.dialog.value = null;
  };
  const choose = (id: number | undefined, event: { shiftKey: boolean }) => {
    if (id === undefined) return;
    close();
    store.pick(id, event);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    event.stopPropagation();
    if (event.key === "Enter") choose(found[active], event);
    else if (event.key === "Escape") close();
    else if (event.key === "ArrowDown") setActive(Math.min(active + 1, found.length - 1));
    else if (event.key === "ArrowUp") setActive(Math.max(active - 1, 0));
    else return;
    event.preventDefault();
  };
  const first = clamp(active - SHOWN + 1, 0, found.length);
  return (
    <div class="search floating">
      <input
        ref={input}
        type="text"
        aria-label="Find an op"
        placeholder="Name, op, module or source text"
        spellcheck={false}
        value={query}
        onInput={(event) => {
          setQuery(event.currentTarget.value);
          setActive(0);
        }}
        onKeyDown={onKeyDown}
      />
      {found.slice(first, first + SHOWN).map((id, i) => (
        <button
          type="button"
          key={id}
          tabIndex={-1}
          class={classes(first + i === active && "current")}
          onClick={(event) => choose(id, event)}
        >
          <StateIcon state={store.states.value[id]} />
          <b>{vertices[id].name}</b>
          <span class="muted">{vertices[id].module || vertices[id].op}</span>
        </button>
      ))}
      <p class="muted" role="status">
        {found.length.toLocaleString("en")} found · <kbd>Shift</kbd> <kbd>Enter</kbd> for the paths to it
      </p>
    </div>
  );
}
