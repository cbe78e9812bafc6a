// Bundles the one view three times, once for each host.
import { readFileSync } from "node:fs";
import { build } from "esbuild";

const styles = await build({ entryPoints: ["src/view/styles/index.css"], bundle: true, minify: true, write: false });
const notices = ["preact", "@preact/signals", "@preact/signals-core"].map(
  (name) => `${name}\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8")}`,
);
const shared = {
  bundle: true,
  minify: true,
  target: "es2022",
  define: { STYLES: JSON.stringify(styles.outputFiles[0].text) },
  footer: { js: `/*! Bundled libraries:\n\n${notices.join("\n")}*/` },
  external: ["@jupyterlab/*", "@lumino/*"],
};
const hosts = [
  ["lab", "esm", "lib/lab.js"],
  ["widget", "esm", "../workbench/views/bundles/widget.js"],
  ["page", "iife", "../workbench/views/bundles/page.js"],
];
await Promise.all(
  hosts.map(([host, format, outfile]) => build({ ...shared, entryPoints: [`src/hosts/${host}.ts`], format, outfile })),
);
