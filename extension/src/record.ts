/** Opening the file that `nbdl run --record` writes. `nbdl/notebook/record.py` describes it. */

import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { IThemeManager, WidgetTracker } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';
import { ABCWidgetFactory, DocumentRegistry, DocumentWidget } from '@jupyterlab/docregistry';

import { openFile } from './navigation';
import { Pane } from './pane';
import { icon } from './panel';
import { html } from './view/dom';
import { Problem } from './view/problems';
import { Runs } from './view/runs';
import { checkRecord, load } from './view/stored';

const FORMAT = 'nbdl-record';
const GRAPH_FORMAT = 'nbdl-graph';
const VERSION = 1;
const FACTORY = 'nbdl Inspector';
const POLL_MILLISECONDS = 2000;

interface Recorded {
  format: string;
  version: number;
  command: string;
  folder: string;
  state: string;
  started: string;
  written: string;
  view: unknown;
  problems: Problem[];
}

/** A recorded run. It follows the file, so a script that is still training can be watched. */
export class RecordView extends Pane {
  private readonly _banner = html('div', 'nbdl-record-banner');
  private readonly _timer: number;
  private _folder = '';
  private _problemsText = '';
  private _recordedProblems: Problem[] = [];

  constructor(
    private readonly _app: JupyterFrontEnd,
    private readonly _context: DocumentRegistry.Context
  ) {
    super({
      jump: (source, focus) =>
        void (focus && openFile(_app, this._servedPath(source.file), source).catch(console.warn)),
      noProblems: 'No errors or findings were recorded.'
    });
    this.addClass('nbdl-record');
    this.node.prepend(this._banner);
    this.view.root.hidden = true;
    void _context.ready.then(() => {
      this._read();
      _context.model.contentChanged.connect(() => this._read(), this);
    });
    this._timer = window.setInterval(() => void this._follow(), POLL_MILLISECONDS);
  }

  override draw(): void {
    try {
      super.draw();
    } catch {
      this._refuse('This record is damaged: it does not hold a run that can be drawn.');
    }
  }

  override dispose(): void {
    window.clearInterval(this._timer);
    super.dispose();
  }

  private _read(): void {
    const text = this._context.model.toString();
    let record: Recorded | null;
    try {
      record = JSON.parse(text) as Recorded | null;
    } catch {
      return this._refuse('This file is not a whole record: it is empty, cut short or not JSON.');
    }
    if (record?.format === GRAPH_FORMAT) {
      return this._showGraph(record);
    }
    if (record?.format !== FORMAT) {
      return this._refuse("This file is neither a script's record nor a graph that nbdl saved.");
    }
    if (record.version !== VERSION) {
      const version = JSON.stringify(record.version);
      return this._refuse(
        `This record has version ${version}, and this nbdl reads ${VERSION}. Upgrade nbdl.`
      );
    }
    try {
      checkRecord(record);
    } catch (error) {
      return this._refuse(`This record cannot be shown. ${(error as Error).message}`);
    }
    try {
      this._show(record);
    } catch {
      this._refuse('This record is damaged: it does not hold a run that can be drawn.');
    }
  }

  private _show(record: Recorded): void {
    // One script's runs are kept from one version of the file to the next, with what the user has opened.
    const runs = (this._banner.dataset.started === record.started && this.runs) || new Runs();
    runs.receive(record.view);
    const problemsText = JSON.stringify(record.problems);
    if (problemsText !== this._problemsText) {
      [this._problemsText, this._recordedProblems] = [problemsText, [...record.problems]];
    }
    const time = new Date(record.written).toLocaleString();
    const state = record.state === 'running' ? `was running at ${time}` : `${record.state} at ${time}`;
    this._banner.replaceChildren(html('code', '', record.command), html('span', '', state));
    Object.assign(this._banner.dataset, { state: record.state, started: record.started });
    this._folder = record.folder.replaceAll('\\', '/');
    this.view.root.hidden = false;
    this.display(runs, this._recordedProblems);
  }

  private _showGraph(document: unknown): void {
    try {
      this.display(load(document), []);
      this._banner.replaceChildren('A saved graph');
      Object.assign(this._banner.dataset, { state: 'graph', started: '' });
      this.view.root.hidden = false;
    } catch (error) {
      this._refuse(`This graph cannot be shown. ${(error as Error).message}`);
    }
  }

  private _refuse(message: string): void {
    this._banner.replaceChildren(message);
    Object.assign(this._banner.dataset, { state: 'unreadable', started: '' });
    this.view.root.hidden = true;
    if (this.runs) {
      this.display(null, []);
    }
  }

  /** The script's files are looked for where they were in relation to the record. */
  private _servedPath(file: string | null): string | null {
    if (!file) {
      return null;
    }
    const relative = PathExt.relative(this._folder, file.replaceAll('\\', '/'));
    const path = PathExt.join(PathExt.dirname(this._context.path), relative);
    return path.startsWith('..') ? null : path;
  }

  private async _follow(): Promise<void> {
    const context = this._context;
    if (!this.isVisible || document.hidden || !context.isReady || context.model.dirty) {
      return;
    }
    try {
      const now = await this._app.serviceManager.contents.get(context.path, { content: false });
      if (!this.isDisposed && now.last_modified !== context.contentsModel?.last_modified) {
        await context.revert();
      }
    } catch {
      // The file has gone or the server is away. What was read last stays on show.
    }
  }
}

class Factory extends ABCWidgetFactory<DocumentWidget<RecordView>> {
  constructor(private readonly _app: JupyterFrontEnd) {
    super({ name: FACTORY, fileTypes: [FORMAT, 'json'], defaultFor: [FORMAT], readOnly: true });
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<RecordView> {
    const widget = new DocumentWidget({ content: new RecordView(this._app, context), context });
    widget.title.icon = icon;
    return widget;
  }
}

export const recordPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbdl:record',
  description: "Opens the record of a script's run.",
  autoStart: true,
  optional: [ILayoutRestorer, IThemeManager],
  activate: (app: JupyterFrontEnd, restorer: ILayoutRestorer | null, themes: IThemeManager | null) => {
    const factory = new Factory(app);
    const tracker = new WidgetTracker<DocumentWidget<RecordView>>({ namespace: FORMAT });
    app.docRegistry.addFileType({
      name: FORMAT,
      displayName: 'nbdl record',
      extensions: ['.nbdl'],
      mimeTypes: ['application/json'],
      icon
    });
    app.docRegistry.addWidgetFactory(factory);
    factory.widgetCreated.connect((_, widget) => {
      void tracker.add(widget);
      widget.context.pathChanged.connect(() => void tracker.save(widget));
    });
    void restorer?.restore(tracker, {
      command: 'docmanager:open',
      args: widget => ({ path: widget.context.path, factory: FACTORY }),
      name: widget => widget.context.path
    });
    themes?.themeChanged.connect(() => tracker.forEach(widget => widget.content.view.restyle()));
  }
};
