import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { badness, classes } from "../format";
import { useStore } from "../store";
import { useSize } from "./useSize";

export interface Column<Row> {
  title: string;
  /** What it sorts by, and shows unless there is a `show`. */
  value(row: Row): string | number | undefined;
  show?(row: Row): ComponentChildren;
  numeric?: boolean;
  width?: string;
}

interface Props<Row> {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  /** The vertices that a row stands for. Choosing the row selects the first. */
  idsOf(row: Row): number[];
}

const ROW_HEIGHT = 25;

/** Sorts by any column, and draws only the rows in sight. */
export function Table<Row>({ label, rows, columns, idsOf }: Props<Row>) {
  const store = useStore();
  const { ref, height } = useSize();
  const [top, setTop] = useState(0);
  const [order, setOrder] = useState({ title: "", sign: 1 });
  const [chosen, setChosen] = useState<Row>();
  const sorted = useMemo(() => {
    const column = columns.find(({ title }) => title === order.title);
    return column ? rows.toSorted((a, b) => compare(column.value(a), column.value(b), order.sign)) : rows;
  }, [rows, order]);
  const isCurrent = (row: Row) => idsOf(row).includes(store.focus.value ?? -1);
  const current = chosen !== undefined && isCurrent(chosen) ? sorted.indexOf(chosen) : sorted.findIndex(isCurrent);

  useLayoutEffect(() => {
    const element = ref.current;
    if (!element || current < 0 || !height) return;
    element.scrollTop = Math.min(
      Math.max(element.scrollTop, (current + 2) * ROW_HEIGHT - height),
      current * ROW_HEIGHT,
    );
  }, [current >= 0 && sorted[current], height]);

  const choose = (row: Row | undefined, event?: MouseEvent) => {
    if (row === undefined) return;
    setChosen(row);
    if (idsOf(row).length) store.pick(idsOf(row)[0], event);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    const ahead =
      event.key === "ArrowDown" ? sorted.slice(current + 1) : sorted.slice(0, Math.max(current, 0)).reverse();
    choose(ahead.find((row) => idsOf(row).length));
  };
  const sortBy = ({ title, numeric }: Column<Row>) => {
    setOrder({ title, sign: title === order.title ? -order.sign : numeric ? -1 : 1 });
    ref.current?.scrollTo(0, 0);
  };
  const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - 4);
  const shown = sorted.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 8);
  const direction = order.sign > 0 ? "ascending" : "descending";
  return (
    <div
      class="table"
      ref={ref}
      tabIndex={0}
      onScroll={() => setTop(ref.current?.scrollTop ?? 0)}
      onKeyDown={onKeyDown}
    >
      <table aria-label={label} aria-rowcount={rows.length + 1}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.title}
                class={classes(column.numeric && "numeric")}
                style={{ width: column.width ?? (column.numeric ? "7.5em" : "auto") }}
                aria-sort={column.title === order.title ? direction : undefined}
              >
                <button type="button" onClick={() => sortBy(column)}>
                  {column.title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody
          style={{
            "--above": `${first * ROW_HEIGHT}px`,
            "--below": `${(rows.length - first - shown.length) * ROW_HEIGHT}px`,
          }}
        >
          {shown.map((row, i) => (
            <tr key={first + i} class={classes(isCurrent(row) && "current")} onClick={(event) => choose(row, event)}>
              {columns.map(({ title, value, show, numeric }) => (
                <td
                  key={title}
                  class={classes(numeric && "numeric")}
                  title={numeric ? undefined : String(value(row) ?? "")}
                >
                  {show ? show(row) : value(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

const collator = new Intl.Collator("en", { numeric: true });

/** Missing values go last in both directions. */
function compare(a: string | number | undefined, b: string | number | undefined, sign: number): number {
  if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
  if (typeof a === "string" || typeof b === "string") return sign * collator.compare(String(a), String(b));
  return sign * (badness(a) - badness(b) || 0);
}
