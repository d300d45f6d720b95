/** Taking the user to a place in their code. */

import { JupyterFrontEnd } from '@jupyterlab/application';
import { Notification } from '@jupyterlab/apputils';
import { CodeEditor } from '@jupyterlab/codeeditor';
import { PageConfig } from '@jupyterlab/coreutils';
import { IDocumentWidget } from '@jupyterlab/docregistry';
import { NotebookPanel } from '@jupyterlab/notebook';

import { findCell, Range, rangeIn, reveal } from './places';
import { Source } from './view/protocol';

export async function jump(
  app: JupyterFrontEnd,
  notebook: NotebookPanel,
  source: Source,
  focus: boolean
): Promise<void> {
  if (source.file) {
    // Opening a file would take the notebook, and so its graph, off the screen.
    return focus ? openFile(app, servedPath(source.file), source) : undefined;
  }
  const cell = notebook.model && findCell(notebook.model, source);
  if (!cell) {
    return focus ? tell(`The code of ${source.label} is no longer in this notebook.`) : undefined;
  }
  const before = cell.sharedModel.getSource().split('\n').slice(0, source.line);
  const start = before.join('\n').length - before[before.length - 1].length;
  if (focus) {
    await bringForward(app, notebook);
  }
  await reveal(notebook.content, rangeIn(cell, source) ?? { cell, from: start, to: start }, focus);
}

/** Go to the range after the cursor, or before it, and round from the last to the first. */
export async function step(app: JupyterFrontEnd, notebook: NotebookPanel, ranges: Range[], by: 1 | -1) {
  const { activeCell, activeCellIndex, widgets, mode } = notebook.content;
  const editor = mode === 'edit' ? activeCell?.editor : null;
  const cursor = editor ? editor.getOffsetAt(editor.getCursorPosition()) : -by * Infinity;
  const ordered = by === 1 ? ranges : ranges.toReversed();
  const beyond = (range: Range) => {
    const index = widgets.findIndex(widget => widget.model === range.cell);
    return by * (index - activeCellIndex || range.from - cursor) > 0;
  };
  const next = ordered.find(beyond) ?? ordered[0];
  if (next) {
    await bringForward(app, notebook);
    await reveal(notebook.content, next);
  }
}

/** Open `source`, which is at `path` among JupyterLab's files, or not among them. */
export async function openFile(app: JupyterFrontEnd, path: string | null, source: Source): Promise<void> {
  const found = path && (await app.serviceManager.contents.get(path, { content: false }).catch(() => null));
  if (!found) {
    return tell(`${source.file} is not in the folder that JupyterLab shows. The line is ${source.line}.`);
  }
  const opened = (await app.commands.execute('docmanager:open', { path, factory: 'Editor' })) as
    IDocumentWidget | undefined;
  await opened?.revealed;
  const editor = (opened?.content as { editor?: CodeEditor.IEditor } | undefined)?.editor;
  if (editor) {
    const position = { line: Math.min(source.line, editor.lineCount) - 1, column: 0 };
    editor.setCursorPosition(position);
    editor.revealPosition(position);
    editor.focus();
  }
}

/** Activating a notebook moves the focus to its cell a little later, which would take it from the editor. */
async function bringForward(app: JupyterFrontEnd, notebook: NotebookPanel): Promise<void> {
  if (!notebook.isVisible) {
    app.shell.activateById(notebook.id);
    for (let frames = 0; frames < 3; frames++) {
      await new Promise(requestAnimationFrame);
    }
  }
}

function servedPath(file: string): string | null {
  const [path, root] = [file, PageConfig.getOption('serverRoot')].map(each => each.replaceAll('\\', '/'));
  // The server writes its user's home as "~", and does not say where that is.
  const home = /^(?:[A-Za-z]:)?\/(?:root|(?:home|Users)\/[^/]+)/.exec(path)?.[0] ?? '';
  const folder = root.replace(/^~/, () => home).replace(/\/?$/, '/');
  return path.startsWith(folder) ? path.slice(folder.length) : null;
}

function tell(message: string): void {
  Notification.info(message, { autoClose: 5000 });
}
