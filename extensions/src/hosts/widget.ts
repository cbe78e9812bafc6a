// The inline widget, for any notebook that runs ipywidgets.
import type { RenderProps } from "@anywidget/types";
import { INLINE_STYLE, View } from "../view/View";

function render({ model, el }: RenderProps<{ packed: string; conversion_id: string }>) {
  const element = el.appendChild(document.createElement("div"));
  element.style.cssText = INLINE_STYLE;
  el.style.cssText = "flex: 1 1 auto; min-width: 0";
  const view = new View(element);
  const id = model.get("conversion_id");
  view.show(model.get("packed"), id);
  if (id) {
    model.on("msg:custom", (message) => view.receive(message));
    model.on("comm_live_update", () => view.disconnect("The kernel has restarted or stopped."));
    view.connect((request) => model.send(request));
  }
  return () => view.dispose();
}

export default { render };
