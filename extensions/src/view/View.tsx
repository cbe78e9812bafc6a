import { batch, signal } from "@preact/signals";
import { render } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { App } from "./App";
import { type CommandId, execute, isEnabled } from "./commands";
import { Connection, type Message, type Request } from "./connection";
import { Store, StoreContext } from "./store";
import { unpack } from "./trace";

declare const STYLES: string;

export const INLINE_STYLE = "height: clamp(420px, 100vh - 190px, 640px); border: 1px solid #8884; border-radius: 8px";

/** The whole workbench in one element. A host gives it a packed trace, a way to reach Python, or both. */
export class View {
  private readonly store = signal<Store | null>(null);
  private readonly placeholder = signal("");
  private readonly root: ShadowRoot;
  private readonly themeWatcher: MutationObserver;
  private connection: Connection | null = null;
  /** The conversion that is shown. */
  private id: string | undefined;
  /** Unpacking takes a while, and messages must keep their order. */
  private queue = Promise.resolve();

  constructor(element: HTMLElement) {
    // Keeps a notebook from taking the view's keys for its own shortcuts.
    element.dataset.lmSuppressShortcuts = "true";
    element.classList.add("trt-workbench");
    this.root = element.attachShadow({ mode: "open" });
    const followTheme = () => {
      element.style.colorScheme = hostScheme();
    };
    followTheme();
    this.themeWatcher = new MutationObserver(followTheme);
    this.themeWatcher.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
    render(<this.Root />, this.root);
  }

  show(packed: string, id?: string): void {
    this.enqueue(async () => {
      this.store.value = new Store(await unpack(packed));
      this.id = id;
    });
  }

  /** Settles once all that was asked for so far is on the screen. */
  async whenShown(): Promise<void> {
    await this.queue;
    await new Promise((resolve) => setTimeout(resolve));
  }

  /** Shows `text` in place of a trace. */
  clear(text: string): void {
    this.enqueue(() => {
      this.store.value = null;
      this.placeholder.value = text;
    });
  }

  /** The view goes live once Python answers with a state. */
  connect(send: (request: Request) => void): void {
    this.enqueue(() => {
      this.connection = new Connection(send);
      this.connection.request("sync").catch(this.fail);
    });
  }

  /** What is shown stays, and can still be replayed. */
  disconnect(reason: string): void {
    this.receive({ type: "closed", reason });
  }

  receive(message: Message): void {
    this.enqueue(() => this.handle(message));
  }

  isEnabled(command: CommandId): boolean {
    return this.store.value !== null && isEnabled(this.store.value, command);
  }

  execute(command: CommandId): void {
    if (this.store.value) execute(this.store.value, command);
  }

  focus(): void {
    this.root.querySelector<HTMLElement>(".app")?.focus();
  }

  dispose(): void {
    this.themeWatcher.disconnect();
    render(null, this.root);
  }

  private async handle(message: Message): Promise<void> {
    const shown = this.store.value;
    if (message.type === "reply") this.connection?.settle(message);
    else if (message.type === "state") {
      const trace = await unpack(message.packed);
      const store = shown && this.id === message.id ? shown : new Store(trace);
      if (store !== shown && shown) shown.connection.value = null;
      this.id = message.id;
      batch(() => {
        store.update(trace, message);
        store.connection.value = this.connection;
        store.methods.value = message.methods;
        store.notice.value = null;
        this.store.value = store;
      });
    } else if (message.type === "closed") {
      const notice = `${message.reason} You can still replay the recorded steps.`;
      this.connection?.close(shown ? notice : message.reason);
      this.placeholder.value = message.reason;
      if (shown) [shown.connection.value, shown.notice.value] = [null, notice];
    } else if (shown?.connection.value) {
      if (message.type === "patch") shown.patch(message);
      else if (shown.busy.value) shown.progress.value = message;
    }
  }

  private enqueue(task: () => void | Promise<void>): void {
    this.queue = this.queue.then(task).catch(this.fail);
  }

  private readonly fail = (error: Error) => {
    const text = error instanceof TypeError ? `This trace is damaged (${error.message}).` : error.message;
    (this.store.value?.notice ?? this.placeholder).value = text;
  };

  private readonly Root = () => {
    const store = this.store.value;
    const [error] = useErrorBoundary();
    return (
      <>
        <style>{STYLES}</style>
        {store && !error ? (
          <StoreContext.Provider value={store} key={this.id}>
            <App />
          </StoreContext.Provider>
        ) : (
          <p class="app placeholder" role="status">
            {error ? `This trace cannot be shown (${error.message}).` : this.placeholder.value}
          </p>
        )}
      </>
    );
  };
}

function hostScheme(): string {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return "light dark";
}
