/** Shows what `nbdl.graph` displayed. It needs no kernel, and is safe in a notebook that is not trusted. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { INotebookTracker } from '@jupyterlab/notebook';
import { IRenderMime, IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { Widget } from '@lumino/widgets';

import { jump } from './navigation';
import { followTheme, showStored } from './view/output';
import { Source } from './view/protocol';

const MIME_TYPE = 'application/vnd.nbdl.graph+json';

class GraphOutput extends Widget implements IRenderMime.IRenderer {
  private _release = (): void => undefined;

  constructor(
    private readonly _app: JupyterFrontEnd,
    private readonly _tracker: INotebookTracker | null
  ) {
    super();
  }

  renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this._release();
    const json = (model.data[MIME_TYPE] as { json?: unknown } | null)?.json;
    const view = showStored(this.node, json, { jump: (source, focus) => this._jump(source, focus) });
    const stop = view && followTheme(view);
    this._release = () => {
      stop?.();
      view?.dispose();
    };
    return Promise.resolve();
  }

  override dispose(): void {
    this._release();
    super.dispose();
  }

  /** Not on a mere click, which would scroll the graph itself out of sight. */
  private _jump(source: Source, focus: boolean): void {
    const notebook = this._tracker?.find(each => each.node.contains(this.node));
    if (notebook && focus) {
      jump(this._app, notebook, source, true).catch(console.warn);
    }
  }
}

export const mimePlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbdl:graph',
  description: 'Draws the graphs that nbdl.graph displays.',
  autoStart: true,
  requires: [IRenderMimeRegistry],
  optional: [INotebookTracker],
  activate: (app, registry: IRenderMimeRegistry, tracker: INotebookTracker | null) => {
    const createRenderer = () => new GraphOutput(app, tracker);
    registry.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer }, -20);
  }
};
