import { useRef } from "preact/hooks";
import { type CommandId, commands, execute } from "./commands";
import { GraphPane } from "./graph/GraphPane";
import { Inspector } from "./inspector/Inspector";
import { Dock } from "./panes/Dock";
import { CommandButton, keyName } from "./parts/CommandButton";
import { Icon } from "./parts/Icon";
import { Splitter } from "./parts/Splitter";
import { useStore } from "./store";
import { Toolbar } from "./Toolbar";

const ids = Object.keys(commands) as CommandId[];

export function App() {
  const store = useStore();
  const app = useRef<HTMLElement>(null);
  const onKeyDown = (event: KeyboardEvent) => {
    const target = event.target as HTMLElement;
    const isPress = target.matches("button, summary") && ["Enter", " "].includes(event.key);
    if (event.defaultPrevented || isPress || target.matches("input[type=text]")) return;
    const id = ids.find((each) => commands[each].keys.includes(event.key));
    if (!id || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    execute(store, id, event);
  };
  // A control that has the focus may vanish as the view changes, and the keys must go on working.
  const keepFocus = () =>
    setTimeout(() => {
      if (document.activeElement === document.body) app.current?.focus({ preventScroll: true });
    }, 50);
  return (
    <section
      class="app"
      ref={app}
      role="application"
      aria-label="TensorRT workbench. Press ? for the keys."
      tabIndex={0}
      onKeyDown={onKeyDown}
      onKeyUp={keepFocus}
      onClick={keepFocus}
    >
      <Toolbar />
      <Notice />
      <div class="main">
        <GraphPane />
        <Splitter variable="--graph-width" />
        <Inspector />
      </div>
      <Dock />
      <Help />
    </section>
  );
}

function Notice() {
  const { notice } = useStore();
  if (!notice.value) return null;
  const dismiss = () => {
    notice.value = null;
  };
  return (
    <div class="notice" role="alert">
      <span>{notice.value}</span>
      <button type="button" class="tool" aria-label="Dismiss" onClick={dismiss}>
        <Icon name="close" />
      </button>
    </div>
  );
}

function Help() {
  if (useStore().dialog.value !== "help") return null;
  return (
    <aside class="help floating" aria-label="Keys">
      <h2>
        Keys <CommandButton id="help" icon="close" />
      </h2>
      <dl>
        {ids.map((id) => (
          <div key={id}>
            <dt>
              <kbd>{keyName(id)}</kbd>
            </dt>
            <dd>{commands[id].label}</dd>
          </div>
        ))}
        <div>
          <dt>
            <kbd>Shift</kbd>
          </dt>
          <dd>With a click, ↑, ↓ or a search: paths between two ops</dd>
        </div>
      </dl>
    </aside>
  );
}
