import { useMemo } from "preact/hooks";
import { number, shape, time, toNumber } from "../format";
import type { Measures } from "../measures";
import { StateIcon } from "../parts/Icon";
import { type Column, Table } from "../parts/Table";
import { useStore } from "../store";

export function Ops() {
  const store = useStore();
  const { vertices, firstOp, opCount } = store.graph;
  const [measures, other, states] = [store.measures.value, store.compared.value, store.states.value];
  const rows = useMemo(() => Array.from({ length: opCount }, (_, i) => firstOp + i), [measures, other]);
  const columns: Column<number>[] = [
    { title: "#", value: (id) => id, show: (id) => id - firstOp + 1, width: "4em" },
    {
      title: "Step",
      value: (id) => vertices[id].name,
      show: (id) => (
        <>
          <StateIcon state={states[id]} /> {vertices[id].name}
        </>
      ),
    },
    { title: "Op", value: (id) => vertices[id].op },
    { title: "Module", value: (id) => vertices[id].module },
    ...(other ? [] : [{ title: "Shape", value: (id: number) => vertices[id].outputs.map(shape).join(", ") }]),
    {
      title: store.isTransform ? "Emitted" : "Layers",
      value: (id) => store.stepOf(id)?.layers.length,
      numeric: true,
      width: "5.5em",
    },
  ];
  const suffixes = [other ? `, ${measures?.report.label}` : "", `, ${other?.report.label} `];
  const measured = [measures, other].map((each, i) => (each ? measuredColumns(each, suffixes[i]) : []));
  for (const i of [0, 1, 2]) {
    for (const each of measured) if (each[i]) columns.push({ ...each[i], width: other ? "9.5em" : "8em" });
  }
  return <Table label="Ops" rows={rows} columns={columns} idsOf={(id) => [id]} />;
}

function measuredColumns(measures: Measures, suffix: string): Column<number>[] {
  const error = (title: string, key: "local_error" | "error"): Column<number> => ({
    title: title + suffix,
    value: (id) => toNumber(measures.ops[id]?.[key]),
    show: (id) => number(measures.ops[id]?.[key]),
    numeric: true,
  });
  const latency: Column<number> = {
    title: `Time${suffix}`,
    value: (id) => measures.latency(id)?.ms,
    show: (id) => `${measures.latency(id)?.shared ? "≤ " : ""}${time(measures.latency(id)?.ms)}`,
    numeric: true,
  };
  return [
    error(suffix ? "Local" : "Local error", "local_error"),
    error(suffix ? "Accum." : "Accumulated", "error"),
    ...(measures.members.length ? [latency] : []),
  ];
}
