import { html, Memo } from './dom';
import { HeatMap } from './heatmap';
import { Layer } from './protocol';
import { Run } from './runs';
import { paletteOf } from './scale';

/** Around 1e-3, where a layer usually learns well. */
const RATIO_DECADES: [number, number] = [-6, 0];

/** Each layer's gradient and update over the run. */
export class FlowView {
  readonly root: HTMLElement;

  private readonly _gradients: HeatMap;
  private readonly _ratios: HeatMap;
  private readonly _shown = new Memo();
  private readonly _note = html('p', 'nbdl-waiting');

  constructor(choose: (layer: Layer, step: number | null) => void) {
    this._gradients = new HeatMap(
      {
        className: 'nbdl-gradients',
        title: 'Gradient',
        note: 'norm, by layer and step',
        of: sample => sample.layers
      },
      choose
    );
    this._ratios = new HeatMap(
      {
        className: 'nbdl-ratios',
        title: 'Update ÷ weight',
        note: 'about 0.001 is usual',
        of: sample => sample.ratios
      },
      choose
    );
    this.root = html('div', 'nbdl-flow', this._gradients.root, this._ratios.root, this._note);
  }

  /** `width` is the view's, or 0 while the maps are out of sight. */
  show(run: Run, width: number): void {
    const palette = paletteOf(this.root);
    if (!this._shown.changed(run, run.graph, run.latest, run.sample, run.step, palette, width)) {
      return;
    }
    const measured = run.samples.length > 0 && Boolean(run.graph?.layers.length);
    const updated = measured && run.samples.some(sample => sample.ratios.some(ratio => ratio !== null));
    this._gradients.root.hidden = !measured;
    this._ratios.root.hidden = !updated;
    this._note.hidden = updated || run.passes === 0;
    this._note.textContent = measured
      ? "Update-to-weight ratios appear here once an optimizer's step follows the backward pass."
      : "Each layer's gradient appears here once backward() has run.";
    this._gradients.show(run, run.layerScale.decades, palette.sizes, width > 0);
    if (updated) {
      this._ratios.show(run, RATIO_DECADES, palette.ratios, width > 0);
    }
  }
}
