import { useMemo } from "preact/hooks";
import { OpLinks } from "../parts/OpLink";
import { type Column, Table } from "../parts/Table";
import { useStore } from "../store";

type Family = [origin: string, ids: number[]];

/** Each op of the model, with what it became going forward beside what it became going backward. */
export function Derivative() {
  const { vertices, families } = useStore().graph;
  const rows = useMemo(() => [...families], []);
  const phases = useMemo(
    () => ["forward", "tangent", "backward"].filter((phase) => vertices.some((node) => node.phase === phase)),
    [],
  );
  const namesIn = ([, ids]: Family, phase: string) =>
    ids.filter((id) => vertices[id].phase === phase).map((id) => vertices[id].name);
  const columns: Column<Family>[] = [
    { title: "Model's op", value: ([origin]) => origin, width: "16%" },
    { title: "Module", value: ([, [first]]) => vertices[first].module, width: "18%" },
    ...phases.map((phase) => ({
      title: phase[0].toUpperCase() + phase.slice(1),
      value: (row: Family) => namesIn(row, phase).join(", "),
      show: (row: Family) => <OpLinks names={namesIn(row, phase)} limit={5} />,
    })),
  ];
  return <Table label="Forward beside backward" rows={rows} columns={columns} idsOf={([, ids]) => ids} />;
}
