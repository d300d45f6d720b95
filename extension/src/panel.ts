import { LabIcon } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { Host } from './view/host';
import { Runs } from './view/runs';
import { View } from './view/view';

const icon = new LabIcon({
  name: 'nbdl:graph',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16">
    <path class="jp-icon3" stroke="#616161" stroke-width="1.6" d="M5 5l7 7 7-7M12 12v8" fill="none"/>
    <g class="jp-icon3" fill="#616161">
      <circle cx="5" cy="4.5" r="3"/><circle cx="19" cy="4.5" r="3"/>
      <circle cx="12" cy="12" r="3"/><circle cx="12" cy="20.5" r="3"/>
    </g>
  </svg>`
});

/** The view, in JupyterLab's side bar. It draws at most once a frame, and only while it can be seen. */
export class Panel extends Widget {
  private readonly _view: View;
  private _runs: Runs | null = null;

  constructor(host: Host) {
    super();
    this._view = new View(host);
    this.id = 'nbdl-panel';
    this.title.icon = icon;
    this.title.caption = 'nbdl: graph, gradients and loss';
    this.addClass('nbdl-panel');
    this.node.dataset.nbdlPanel = '';
    this.node.append(this._view.root);
  }

  set runs(runs: Runs | null) {
    this._runs = runs;
    this.update();
  }

  restyle(): void {
    this._view.restyle();
  }

  protected override onAfterShow(): void {
    this.update();
  }

  protected override onAfterAttach(): void {
    this.update();
  }

  protected override onUpdateRequest(): void {
    if (this.isVisible) {
      this._view.show(this._runs);
    }
  }
}
