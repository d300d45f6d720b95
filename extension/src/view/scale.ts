export type Ramp = readonly (readonly [number, number, number])[];

export interface Palette {
  /** Grows lighter all the way, so it needs no colour vision, and leaves red and orange to trouble. */
  sizes: Ramp;
  /** Blue for too small and orange for too large, around a quiet middle. */
  ratios: Ramp;
}

// prettier-ignore
const LIGHT: Palette = {
  sizes: [[72, 40, 140], [50, 100, 168], [28, 150, 144], [104, 186, 76], [204, 186, 16]],
  ratios: [[24, 78, 160], [112, 166, 216], [222, 226, 224], [240, 164, 84], [176, 72, 8]]
};

// prettier-ignore
const DARK: Palette = {
  sizes: [[112, 76, 196], [70, 126, 204], [40, 172, 160], [126, 208, 92], [250, 228, 56]],
  ratios: [[120, 184, 255], [58, 110, 170], [76, 80, 82], [182, 112, 44], [255, 176, 88]]
};

export function paletteOf(element: Element): Palette {
  return element.closest('.nbdl-view')?.getAttribute('data-theme') === 'dark' ? DARK : LIGHT;
}

const MIN_DECADES = 2;
const MAX_DECADES = 12;

/**
 * A logarithmic scale for gradient sizes, in whole decades.
 *
 * It only widens, so that a gradient that shrinks is seen to shrink and does not take the scale with it.
 */
export class SizeScale {
  private _least = Infinity;
  private _most = 0;

  cover(sizes: (number | null)[]): void {
    for (const size of sizes) {
      if (size !== null && size > 0 && Number.isFinite(size)) {
        this._least = Math.min(this._least, size);
        this._most = Math.max(this._most, size);
      }
    }
  }

  /** The exponents of ten at the two ends. */
  get decades(): [number, number] {
    const high = this._most ? Math.ceil(Math.log10(this._most)) : 0;
    const low = Math.floor(Math.log10(this._least));
    return [Math.max(Math.min(low, high - MIN_DECADES), high - MAX_DECADES), high];
  }
}

/** From 0 to 1. */
export function positionIn([low, high]: [number, number], size: number): number {
  return Math.min(Math.max((Math.log10(size) - low) / (high - low), 0), 1);
}

export function colourAt(ramp: Ramp, position: number): string {
  const along = position * (ramp.length - 1);
  const stop = Math.min(Math.floor(along), ramp.length - 2);
  const mixed = ramp[stop].map((from, i) => Math.round(from + (ramp[stop + 1][i] - from) * (along - stop)));
  return `rgb(${mixed.join(', ')})`;
}

export function rampCss(ramp: Ramp): string {
  return `linear-gradient(to right, ${ramp.map(rgb => `rgb(${rgb.join(', ')})`).join(', ')})`;
}

export type Flow = 'none' | 'zero' | 'broken' | 'flowing';

export function flowOf(size: number | null): Flow {
  if (size === null) {
    return 'none';
  }
  return size === 0 ? 'zero' : Number.isFinite(size) ? 'flowing' : 'broken';
}

/** Give an element the `data-flow`, `color` and `--nbdl-position` that the style sheet draws a size with. */
export function paint(
  target: HTMLElement | SVGElement,
  size: number | null,
  scale: SizeScale,
  ramp: Ramp
): void {
  const flow = flowOf(size);
  const position =
    size !== null && flow === 'flowing' ? positionIn(scale.decades, size) : Number(flow === 'broken');
  target.dataset.flow = flow;
  target.style.color = flow === 'flowing' ? colourAt(ramp, position) : '';
  target.style.setProperty('--nbdl-position', position.toFixed(3));
}
