import type { FunctionComponent } from "preact";
import { RegionsPane } from "../regions/RegionsPane";
import type { Store } from "../store";
import { Derivative } from "./Derivative";
import { DiagnosisPane } from "./Diagnosis";
import { Engine } from "./Engine";
import { Ops } from "./Ops";
import { Plots } from "./Plots";

/** A tab below the graph. Its component gets the shared state from `useStore`, and asks Python by `store.request`. */
export interface Pane {
  id: string;
  title: string;
  applies(store: Store): boolean;
  Component: FunctionComponent;
}

const PANES: Pane[] = [
  { id: "plots", title: "Plots", applies: (store) => !store.isTransform, Component: Plots },
  { id: "ops", title: "Table", applies: () => true, Component: Ops },
  { id: "engine", title: "Engine", applies: (store) => !store.isTransform, Component: Engine },
  { id: "diagnosis", title: "Diagnosis", applies: (store) => !store.isTransform, Component: DiagnosisPane },
  { id: "regions", title: "Regions", applies: (store) => !store.isTransform, Component: RegionsPane },
  {
    id: "derivative",
    title: "Derivative",
    applies: ({ graph }) => graph.vertices.some(({ phase }) => phase && phase !== "forward"),
    Component: Derivative,
  },
];

export const panesOf = (store: Store) => PANES.filter((pane) => pane.applies(store));
