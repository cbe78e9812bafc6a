import { CommandButton } from "../parts/CommandButton";
import { useStore } from "../store";

/** Stands in for results that do not exist yet, with the way to get them. */
export function Missing({ method }: { method: "measure" | "diagnose" }) {
  const store = useStore();
  const text = method === "measure" ? "Measure" : "Diagnose";
  return (
    <div class="empty">
      <p>Not {method}d yet.</p>
      {store.can(method) ? (
        <CommandButton id={method} icon={method} text={text} />
      ) : (
        <p>
          Call <code>c.{method}()</code> before saving or showing the conversion.
        </p>
      )}
    </div>
  );
}
