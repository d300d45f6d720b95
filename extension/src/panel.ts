import { JupyterFrontEnd } from '@jupyterlab/application';
import { LabIcon } from '@jupyterlab/ui-components';

import { Marks } from './marks';
import { jump } from './navigation';
import { Notebooks } from './notebooks';
import { Pane } from './pane';
import { Place } from './view/host';

export const icon = new LabIcon({
  name: 'nbdl:graph',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16">
    <path class="jp-icon3" stroke="#616161" stroke-width="1.6" d="M5 5l7 7 7-7M12 12v8" fill="none"/>
    <g class="jp-icon3" fill="#616161">
      <circle cx="5" cy="4.5" r="3"/><circle cx="19" cy="4.5" r="3"/>
      <circle cx="12" cy="12" r="3"/><circle cx="12" cy="20.5" r="3"/>
    </g>
  </svg>`
});

/** The pane in JupyterLab's side bar, which follows the active notebook. */
export class Panel extends Pane {
  /** Whether the cursor's line lights up its nodes. */
  followCursor = true;

  private _cursor: { cell: string; line: number; text: string } | null = null;

  constructor(
    private readonly _app: JupyterFrontEnd,
    notebooks: Notebooks,
    marks: Marks
  ) {
    const { tracker } = notebooks;
    super({
      request: (name, args) =>
        notebooks.current?.feed.request(name, args) ?? Promise.reject(new Error('No notebook is open')),
      jump: (source, focus) =>
        void (tracker.currentWidget && jump(_app, tracker.currentWidget, source, focus).catch(console.warn)),
      dismiss: problem => notebooks.current?.feed.dismiss(problem),
      noProblems: 'No errors or findings. When a cell has one, it is listed here and its line is underlined.'
    });
    this.id = 'nbdl-panel';
    this.title.icon = icon;
    this.title.caption = 'nbdl: graph, gradients and loss';
    this.addClass('nbdl-panel');
    this.node.dataset.nbdlPanel = '';

    notebooks.changed.connect(() => {
      const feed = notebooks.current?.feed;
      this.display(feed?.runs ?? null, feed?.problems ?? []);
    });
    marks.cursorMoved.connect((_, { model, line, text }) => {
      const cell = tracker.currentWidget?.content.widgets.find(widget => widget.model === model);
      this._cursor = cell ? { cell: cell.model.id, line, text } : null;
      this.update();
    });
    tracker.activeCellChanged.connect((_, cell) => {
      if (cell?.model.id !== this._cursor?.cell) {
        this._cursor = null;
        this.update();
      }
    });
  }

  /** Bring it into sight, once the page has loaded: restoring the saved layout would shut it again. */
  async reveal(): Promise<void> {
    await this._app.restored;
    this._app.shell.activateById(this.id);
  }

  /** The cell may have been edited since it ran, so the line is found by its text. */
  protected override cursor(): Place | null {
    const cursor = this.followCursor ? this._cursor : null;
    if (!cursor) {
      return null;
    }
    const sources = this.runs?.shown?.graph?.sources ?? [];
    const alike = sources.filter(source => source.cell === cursor.cell && source.text === cursor.text);
    const [nearest] = alike.sort((a, b) => Math.abs(a.line - cursor.line) - Math.abs(b.line - cursor.line));
    return nearest ? { cell: nearest.cell, line: nearest.line } : null;
  }
}
