import { useMemo } from "preact/hooks";
import { number, percent, time, toNumber } from "../format";
import { decades, type Measures, timings } from "../measures";
import { useStore } from "../store";
import { type Bar, Chart } from "./Chart";
import { Missing } from "./Missing";

interface Props {
  measures: Measures;
  other: Measures | null;
}

export function Plots() {
  const { measures, compared } = useStore();
  if (!measures.value) return <Missing method="measure" />;
  return (
    <div class="plots">
      <Latency measures={measures.value} other={compared.value} />
      <Errors measures={measures.value} other={compared.value} />
    </div>
  );
}

function Latency({ measures, other }: Props) {
  const { graph } = useStore();
  const { report, kernelTime } = measures;
  const bars = useMemo(
    () => timings(other ? [measures, other] : [measures]).map(({ ids, ms }) => ({ ids, value: ms[0], other: ms[1] })),
    [measures, other],
  );
  if (!bars.length) return <p class="empty no-latency">{report.no_latency_reason ?? "Latency was not measured."}</p>;
  const most = bars.reduce((top, bar) => Math.max(top, bar.value ?? 0, bar.other ?? 0), 1e-6);
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const interval = unit * ([1, 2, 5].find((factor) => most / (unit * factor) <= 4) ?? 10);
  const ticks = Array.from({ length: Math.floor(most / interval) + 1 }, (_, i) => i * interval);
  const describe = (bar: Bar) => (
    <>
      <b>
        {bar.ids
          .slice(0, 5)
          .map((id) => graph.vertices[id].name)
          .join(" + ") + (bar.ids.length > 5 ? " + …" : "")}
      </b>
      <span class="muted">{graph.vertices[bar.ids[0]].module}</span>
      <span>
        {bar.value === undefined
          ? "Fused differently here"
          : `${time(bar.value)} · ${percent(bar.value / kernelTime)} of kernel time`}
      </span>
      {other && (
        <span>{`${other.report.label}: ${bar.other === undefined ? "fused differently" : time(bar.other)}`}</span>
      )}
    </>
  );
  const title = (
    <>
      <b>Latency</b>
      <span>
        <i class="swatch" /> {other ? `${report.label}, ${time(report.latency_ms)}` : "per group of fused ops"}
      </span>
      {other && (
        <span>
          <i class="line other" /> {other.report.label}, {time(other.report.latency_ms)}
        </span>
      )}
      {report.unattributed_ms !== null && <span class="muted">{time(report.unattributed_ms)} unattributed</span>}
    </>
  );
  return (
    <Chart
      kind="latency"
      title={title}
      bars={bars}
      scale={(ms) => ms / most}
      ticks={ticks.map((ms) => [ms, ms ? time(ms) : "0"])}
      describe={describe}
    />
  );
}

function Errors({ measures, other }: Props) {
  const { graph } = useStore();
  const { bars, low, high } = useMemo(() => {
    const bars = measures.ops.flatMap((op, id) => {
      const theirs = other?.ops[id];
      const bar = { ids: [id], value: toNumber(op?.local_error), line: toNumber(op?.error) };
      if (bar.value === undefined && bar.line === undefined) return [];
      return [{ ...bar, other: toNumber(theirs?.local_error), otherLine: toNumber(theirs?.error) }];
    });
    const [low, high] = decades(bars.flatMap((bar) => [bar.value, bar.line, bar.other, bar.otherLine]));
    return { bars, low, high };
  }, [measures, other]);
  const stride = Math.ceil((high - low) / 4);
  const powers = Array.from({ length: Math.floor((high - low) / stride) + 1 }, (_, i) => high - i * stride);
  const describe = (bar: Bar) => (
    <>
      <b>{graph.vertices[bar.ids[0]].name}</b>
      <span class="muted">{graph.vertices[bar.ids[0]].module}</span>
      <span>
        {number(bar.value)} local · {number(bar.line)} accumulated
      </span>
      {other && <span>{`${other.report.label}: ${number(bar.other)} · ${number(bar.otherLine)}`}</span>}
    </>
  );
  const title = (
    <>
      <b>Relative error</b>
      <span>
        <i class="swatch" /> local
      </span>
      <span>
        <i class="line" /> accumulated
      </span>
      {other && (
        <span>
          <i class="line other" /> {other.report.label}
        </span>
      )}
      {bars.some((bar) => !Number.isFinite(bar.value ?? 0)) && (
        <span>
          <i class="swatch broken" /> not finite
        </span>
      )}
      {measures.report.errors_from === "emulator" && <span class="chip">emulated</span>}
    </>
  );
  return (
    <Chart
      kind="error"
      title={title}
      bars={bars}
      scale={(error) => (Math.log10(error) - low) / (high - low)}
      ticks={powers.map((power) => [10 ** power, `1e${power}`])}
      describe={describe}
    />
  );
}
