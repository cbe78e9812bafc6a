// The offline page, which carries its trace in a script element.
import { View } from "../view/View";

const view = new View(document.getElementById("view") as HTMLElement);
view.show(document.getElementById("trace")?.textContent ?? "");
// Inside a frame, taking the focus would scroll the page around it.
if (window.parent === window) view.whenShown().then(() => view.focus());
