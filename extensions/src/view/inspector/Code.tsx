import { useLayoutEffect, useRef } from "preact/hooks";
import { classes } from "../format";
import type { Code } from "../trace";

const KEYWORDS =
  "and as assert break class continue def del elif else except finally for from if import in is lambda not or pass raise return try while with yield";
const KINDS = ["comment", "string", "keyword", "constant", "call"];
const TOKEN = new RegExp(
  [
    /(#.*|"""[\s\S]*?""")/.source,
    /("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/.source,
    `(^@[\\w.]+|\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
    /\b(\d[\d._e]*|None|True|False)\b/.source,
    /\b(\w+)(?=\()/.source,
  ].join("|"),
  "gm",
);

/** Python as coloured pieces, line by line. */
export function highlight(text: string) {
  const lines: preact.ComponentChild[][] = [[]];
  // Splitting gives the plain text before each token, and then one slot for each kind of token.
  text.split(TOKEN).forEach((piece, slot) => {
    const kind = KINDS[(slot % (KINDS.length + 1)) - 1];
    piece?.split("\n").forEach((part, i) => {
      if (i) lines.push([]);
      if (part) lines[lines.length - 1].push(kind ? <span class={kind}>{part}</span> : part);
    });
  });
  return lines;
}

interface Props {
  code: Code;
  /** How many layers each line emitted. */
  emitted?: Map<number, number>;
  lit?: number | null;
  failed?: number | null;
  onLine?(line: number): void;
}

export function CodeView({ code, emitted, lit, failed, onLine }: Props) {
  const ref = useRef<HTMLDivElement>(null);
  const texts = code.text.split("\n");
  useLayoutEffect(() => {
    const element = ref.current as HTMLElement;
    const line = element.querySelector<HTMLElement>(".lit, .failed") ?? element.querySelector<HTMLElement>(".emits");
    const top = line?.offsetTop ?? 0;
    if (top < element.scrollTop || top > element.scrollTop + element.clientHeight - 24) {
      element.scrollTop = top - element.clientHeight / 2;
    }
  }, [code, lit, failed]);
  return (
    <div class="code" ref={ref}>
      {highlight(code.text).map((pieces, i) => {
        const number = code.first_line + i;
        const layers = emitted?.get(number);
        return (
          <div
            key={number}
            class={classes("line", !!layers && "emits", number === lit && "lit", number === failed && "failed")}
            onClick={() => layers && onLine?.(number)}
          >
            <span class="number">{number}</span>
            <code style={{ "--hang": `${Math.max(texts[i].search(/\S/), 0) + 4}ch` }}>{pieces}</code>
            {layers && (
              <span class="emitted" title={`This line emitted ${layers}`}>
                {layers}
              </span>
            )}
          </div>
        );
      })}
    </div>
  );
}
