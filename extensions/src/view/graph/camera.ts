import { signal } from "@preact/signals";
import { clamp } from "../format";
import type { Rect } from "./scene";

const READABLE = 0.9;
const MARGIN = 48;

/** Where the graph is looked at from: a point of the scene is drawn at (x, y) + scale × point. */
export class Camera {
  readonly view = signal({ x: 0, y: 0, scale: 1, glide: false });
  private width = 0;
  private height = 0;
  /** The last aim, to be taken again at a new size. Moving by hand drops it. */
  private aim: (() => void) | null = null;

  resize(width: number, height: number, bounds: Rect): void {
    if (!width || !height) return;
    const [isFirst, growth] = [!this.width, width - this.width];
    [this.width, this.height] = [width, height];
    if (isFirst) this.frame(bounds, this.readable(bounds));
    else this.view.value = { ...this.view.peek(), x: this.view.peek().x + growth / 2 };
    this.aim?.();
    this.view.value = { ...this.view.peek(), glide: false };
  }

  pan(dx: number, dy: number): void {
    const { x, y, scale } = this.view.peek();
    this.aim = null;
    this.view.value = { x: x + dx, y: y + dy, scale, glide: false };
  }

  /** Pans so that what was at `before` in the scene, and is now at `after`, stays still on the screen. */
  hold(before: Rect, after: Rect): void {
    const { scale } = this.view.peek();
    this.pan((before.x + before.width / 2 - after.x - after.width / 2) * scale, (before.y - after.y) * scale);
  }

  zoom(factor: number, atX = this.width / 2, atY = this.height / 2): void {
    const { x, y, scale } = this.view.peek();
    const change = clamp(scale * factor, 0.02, 3) / scale;
    this.aim = null;
    this.view.value = { x: atX - (atX - x) * change, y: atY - (atY - y) * change, scale: scale * change, glide: false };
  }

  fit(bounds: Rect): void {
    this.aim = () => this.frame(bounds, 0.02);
    this.aim();
  }

  /** Moves only if `rect` is out of sight or too small to read. */
  show(rect: Rect, bounds: Rect): void {
    this.aim = () => {
      const view = this.view.peek();
      const scale = Math.max(view.scale, this.readable(bounds));
      const along = (offset: number, start: number, size: number, room: number, margin: number) => {
        const inSight = offset + start * scale >= margin && offset + (start + size) * scale <= room - margin;
        return inSight && scale === view.scale ? offset : room / 2 - (start + size / 2) * scale;
      };
      const across = bounds.width * scale <= this.width - 16 ? bounds : rect;
      const x = along(view.x, across.x, across.width, this.width, 8);
      const y = along(view.y, rect.y, Math.min(rect.height, MARGIN), this.height, MARGIN);
      // No blank space above the first box or below the last, unless the whole graph has room.
      const spare = this.height - MARGIN - bounds.height * scale;
      const inBounds = spare > 0 ? spare / 2 + 12 : clamp(y, spare, 16);
      this.view.value = { x, y: y === view.y ? y : inBounds, scale, glide: true };
    };
    if (this.width) this.aim();
  }

  /** The smallest scale to choose unasked: a little smaller, if that brings the whole width into sight. */
  private readable(bounds: Rect): number {
    const fitting = (this.width - 17) / bounds.width;
    return fitting > 0.7 ? Math.min(fitting, READABLE) : READABLE;
  }

  private frame(bounds: Rect, smallest: number): void {
    const scale = clamp(Math.min(this.width / bounds.width, (this.height - 24) / bounds.height), smallest, 1.1);
    const tooWide = bounds.width * scale > this.width + 1;
    const x = this.width / 2 - (tooWide ? 0 : (bounds.x + bounds.width / 2) * scale);
    this.view.value = { x, y: Math.max((this.height - bounds.height * scale) / 2 - 8, 12), scale, glide: true };
  }
}
