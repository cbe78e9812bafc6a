// The offline page, which carries its trace in a script element.
import { View } from "../view/View";

const view = new View(document.getElementById("view") as HTMLElement);
view.show(document.getElementById("trace")?.textContent ?? "");
view.whenShown().then(() => view.focus());
