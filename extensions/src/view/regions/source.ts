// Where regions come from. A live conversion answers in workbench/views/regions.py.
import type { Connection } from "../connection";
import { type Box, bytesOf, type Mask, product } from "./mask";

export interface Tile {
  name: string;
  box: Box;
}

export interface Layout {
  shapes: Record<string, number[]>;
  /** Example inputs that are images, as base64 of a PNG. */
  pictures: Record<string, string>;
}

export interface Answer {
  needs: string[];
  affects: string[];
  masks: Map<string, Mask>;
  notes: string[];
}

export interface Source {
  layout(): Promise<Layout>;
  ask(tile: Tile, shown: string[], follow: boolean): Promise<Answer>;
}

type Packed = Omit<Answer, "masks"> & { masks: Record<string, { shape: number[]; bits: string }> };

/** Goes past the store's `request`, which would mark the whole view as busy at every move of the pointer. */
export const liveSource = (connection: Connection): Source => ({
  layout: () => connection.request("region_layout"),
  async ask({ name, box }, shown, follow) {
    const answer = await connection.request<Packed>("region", { name, box, shown, follow });
    const masks = Object.entries(answer.masks).map(([each, { shape, bits }]): [string, Mask] => {
      const bytes = bytesOf(bits);
      return [
        each,
        { shape, data: new Uint8Array(product(shape)).map((_, i) => (bytes[i >> 3] >> (7 - (i & 7))) & 1) },
      ];
    });
    return { ...answer, masks: new Map(masks) };
  },
});
