import { html, setText } from './dom';
import { formatTick } from './format';
import { Ramp, rampCss } from './scale';

/** A ramp between two powers of ten, and keys for what is not on it. */
export class Legend {
  readonly root: HTMLElement;

  private readonly _low = html('span', '');
  private readonly _high = html('span', '');
  private readonly _ramp = html('span', 'nbdl-ramp');
  private readonly _sizes: HTMLElement;
  private readonly _keys = new Map<string, HTMLElement>();

  /** `keys` maps the names that the style sheet knows to their labels. */
  constructor(label: string, keys: Record<string, string>) {
    this._sizes = html('span', 'nbdl-sizes', label, this._low, this._ramp, this._high);
    for (const [name, text] of Object.entries(keys)) {
      this._keys.set(name, html('span', `nbdl-key nbdl-key-${name}`, text));
    }
    this.root = html('div', 'nbdl-legend', this._sizes, ...this._keys.values());
  }

  /** Only the keys that are in use are shown. */
  show(decades: [number, number] | null, ramp: Ramp, inUse: Set<string | undefined>): void {
    this._sizes.hidden = decades === null;
    setText(this._low, formatTick(10 ** (decades?.[0] ?? 0)));
    setText(this._high, formatTick(10 ** (decades?.[1] ?? 0)));
    this._ramp.style.background = rampCss(ramp);
    this._keys.forEach((key, name) => (key.hidden = !inUse.has(name)));
  }
}
