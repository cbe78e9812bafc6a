// The JupyterLab extension: a panel that follows the active notebook, cell outputs, and .trtrace files.
import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, WidgetTracker } from "@jupyterlab/apputils";
import { ABCWidgetFactory, type DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import { ILauncher } from "@jupyterlab/launcher";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { type IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { type CommandId, commands } from "../view/commands";
import { INLINE_STYLE, View } from "../view/View";
import { KernelLink } from "./kernel";

const NAME = "TensorRT Workbench";
const OPEN = "trt-workbench:open";
const MIME_TYPE = "application/vnd.trt-workbench+json";
const IN_PALETTE: CommandId[] = [
  "step",
  "back",
  "runTo",
  "run",
  "restart",
  "breakpoint",
  "measure",
  "diagnose",
  "search",
  "fit",
];

const icon = new LabIcon({
  name: "trt-workbench:icon",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke-width="1.8">
    <path d="M6.5 8v2.5l5.5 4 5.5-4V8" stroke="#8a93a0"/>
    <rect x="2" y="3" width="9" height="6" rx="2" fill="#3b82f6"/><rect x="13" y="3" width="9" height="6" rx="2" fill="#3b82f6"/>
    <rect x="5" y="14.5" width="14" height="7" rx="2" fill="#ee8420"/></svg>`,
});

class ViewWidget extends Widget {
  readonly view: View;
  protected link: KernelLink | null = null;

  constructor(style = "height: 100%") {
    super();
    const element = this.node.appendChild(document.createElement("div"));
    element.style.cssText = style;
    this.view = new View(element);
  }

  protected onActivateRequest(): void {
    this.view.focus();
  }

  dispose(): void {
    if (this.isDisposed) return;
    this.link?.dispose();
    this.view.dispose();
    super.dispose();
  }
}

class Panel extends ViewWidget {
  constructor(private readonly notebooks: INotebookTracker) {
    super();
    this.id = "trt-workbench-panel";
    this.title.icon = icon;
    this.title.closable = true;
    notebooks.currentChanged.connect(this.follow, this);
    this.follow();
  }

  private follow(): void {
    const notebook = this.notebooks.currentWidget;
    this.link?.dispose();
    this.title.label = notebook ? `Workbench: ${notebook.title.label}` : "Workbench";
    this.view.clear(
      notebook ? "Waiting for the notebook's kernel…" : "Open a notebook, and its conversion appears here.",
    );
    this.link = notebook && new KernelLink(this.view, notebook.sessionContext);
  }
}

/** A cell's output. It carries its trace, so a saved notebook can be explored with no kernel. */
class Output extends ViewWidget implements IRenderMime.IRenderer {
  private conversion = "";

  constructor(private readonly notebooks: INotebookTracker) {
    super(INLINE_STYLE);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const { packed, id } = model.data[MIME_TYPE] as { packed: string; id: string };
    this.link?.dispose();
    this.link = null;
    // Connecting runs an import in the kernel, which a notebook from a stranger must not set off.
    this.conversion = model.trusted ? id : "";
    this.view.show(packed, id);
    this.connect();
  }

  protected onAfterAttach(): void {
    this.connect();
  }

  private connect(): void {
    const holdsThis = ({ content }: NotebookPanel) => content.widgets.some((cell) => cell.node.contains(this.node));
    const isCopy = this.node.closest(".jp-LinkedOutputView"); // from "Create New View for Cell Output"
    const notebook = isCopy ? this.notebooks.currentWidget : this.notebooks.find(holdsThis);
    if (notebook && this.conversion) this.link ??= new KernelLink(this.view, notebook.sessionContext, this.conversion);
  }
}

class TraceFactory extends ABCWidgetFactory<DocumentWidget<ViewWidget>> {
  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<ViewWidget> {
    const content = new ViewWidget();
    const show = () => content.view.show(context.model.toString());
    context.ready.then(() => {
      show();
      context.model.contentChanged.connect(show, content);
      content.view.whenShown().then(() => content.isVisible && content.view.focus());
    });
    const widget = new DocumentWidget({ content, context });
    widget.title.icon = icon;
    widget.toolbar.hide();
    return widget;
  }
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  rendermime: IRenderMimeRegistry,
  palette: ICommandPalette | null,
  launcher: ILauncher | null,
  restorer: ILayoutRestorer | null,
): void {
  // Safe in an untrusted notebook: the view only ever shows a trace's strings as text.
  rendermime.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new Output(notebooks) }, -20);

  const files = new WidgetTracker<DocumentWidget<ViewWidget>>({ namespace: "trt-workbench-files" });
  const fileTypes = ["trtrace"];
  const factory = new TraceFactory({
    name: NAME,
    modelName: "base64",
    fileTypes,
    defaultFor: fileTypes,
    readOnly: true,
  });
  factory.widgetCreated.connect((_, widget) => files.add(widget));
  app.docRegistry.addFileType({
    name: "trtrace",
    displayName: "Trace",
    extensions: [".trtrace"],
    fileFormat: "base64",
    icon,
  });
  app.docRegistry.addWidgetFactory(factory);
  restorer?.restore(files, {
    command: "docmanager:open",
    args: ({ context }) => ({ path: context.path, factory: NAME }),
    name: ({ context }) => context.path,
  });

  const panels = new WidgetTracker<Panel>({ namespace: "trt-workbench" });
  const openPanel = () => {
    let panel = panels.currentWidget;
    if (!panel) {
      panel = new Panel(notebooks);
      panels.add(panel);
      app.shell.add(panel, "main", { mode: "split-right", ref: notebooks.currentWidget?.id });
    }
    app.shell.activateById(panel.id);
    return panel;
  };
  app.commands.addCommand(OPEN, {
    label: ({ isPalette }) => (isPalette ? `Open ${NAME}` : NAME),
    caption: "Follow the active notebook's conversion",
    icon: ({ isPalette }) => (isPalette ? undefined : icon),
    execute: openPanel,
  });
  restorer?.restore(panels, { command: OPEN, name: () => "panel" });
  launcher?.add({ command: OPEN, category: "Other" });
  palette?.addItem({ command: OPEN, category: NAME, args: { isPalette: true } });

  const target = () => (files.find((file) => file === app.shell.currentWidget)?.content ?? panels.currentWidget)?.view;
  for (const id of IN_PALETTE) {
    const command = `trt-workbench:${id}`;
    app.commands.addCommand(command, {
      label: `Workbench: ${commands[id].label}`,
      isEnabled: () => target()?.isEnabled(id) ?? false,
      execute: () => target()?.execute(id),
    });
    palette?.addItem({ command, category: NAME });
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "trt-workbench:plugin",
  description: "Step models into TensorRT, and see latency and error per op.",
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry],
  optional: [ICommandPalette, ILauncher, ILayoutRestorer],
  activate,
};

export default plugin;
