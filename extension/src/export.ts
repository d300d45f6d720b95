/** The command that turns a notebook into a script. `nbdl/notebook/exporting.py` is the other half. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { Dialog, ICommandPalette, showDialog, showErrorMessage } from '@jupyterlab/apputils';
import { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { PathExt } from '@jupyterlab/coreutils';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { Contents, ServerConnection } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';

import { request } from './requests';
import { html } from './view/dom';

const COMMAND = 'nbdl:export-script';

interface Exported {
  script?: string;
  notes?: { text: string; warning: boolean }[];
  error?: string;
  /** Whether it follows the kernel. */
  live?: boolean;
}

/** The dialog's body. Its value is the script that it shows. */
class Preview extends Widget {
  readonly file = html('input', 'jp-mod-styled');
  private readonly _source = html(
    'select',
    '',
    html('option', '', 'What ran in the kernel'),
    html('option', '', 'The cells, top to bottom')
  );
  private readonly _distributed = html('input', '');
  private readonly _notes = html('ul', 'nbdl-export-notes');
  private readonly _code = html('pre', 'nbdl-export-script');
  private _script: string | null = null;
  private _requests = 0;

  constructor(
    private readonly _notebook: NotebookPanel,
    private readonly _languages: IEditorLanguageRegistry
  ) {
    super();
    this.addClass('nbdl-export');
    this.file.value = `${PathExt.basename(_notebook.context.path, '.ipynb')}.py`;
    this.file.required = true;
    this.file.pattern = String.raw`.*\.py`;
    this._distributed.type = 'checkbox';
    this._code.tabIndex = 0;
    this._code.setAttribute('aria-label', 'The script');
    this._notes.setAttribute('aria-live', 'polite');
    const options = html(
      'div',
      'nbdl-export-options',
      html('label', '', 'File', this.file),
      html('label', '', 'Follow', this._source),
      html('label', '', this._distributed, 'For several processes')
    );
    this.node.append(options, this._notes, this._code);
    for (const control of [this._source, this._distributed]) {
      control.addEventListener('change', () => void this._refresh(this._source.selectedIndex === 0));
    }
    void this._refresh(null);
  }

  getValue(): string | null {
    return this._script;
  }

  /** With `live` null, the kernel is followed if it has trained anything. */
  private async _refresh(live: boolean | null): Promise<void> {
    const mine = ++this._requests;
    this._setState('waiting', 'The script is not ready');
    const result = await this._ask(live).catch((failure: Error): Exported => ({ error: failure.message }));
    const code = html('code', '');
    await this._languages.highlight(result.script ?? '', this._languages.findByName('Python'), code);
    if (mine !== this._requests) {
      return;
    }
    this._script = result.script ?? null;
    this._source.selectedIndex = (result.live ?? live) ? 0 : 1;
    const notes = (result.notes ?? []).map(note =>
      html('li', note.warning ? 'nbdl-export-warning' : '', note.text)
    );
    this._notes.replaceChildren(...(result.error ? [html('li', 'nbdl-export-error', result.error)] : notes));
    this._code.replaceChildren(code);
    this._setState(result.error ? 'failed' : 'ready', result.error ?? '');
  }

  /** The dialog disables its button while an input is invalid, which it checks on `input` events. */
  private _setState(state: string, problem: string): void {
    this.node.dataset.state = state;
    this._distributed.setCustomValidity(problem);
    this._distributed.dispatchEvent(new Event('input', { bubbles: true }));
  }

  private async _ask(live: boolean | null): Promise<Exported> {
    await this._notebook.sessionContext.ready;
    const kernel = this._notebook.sessionContext.session?.kernel ?? null;
    const notebook = this._notebook.model?.toJSON() as { cells: { outputs?: { ename?: string }[] }[] };
    for (const cell of notebook.cells) {
      cell.outputs = cell.outputs?.filter(output => output.ename);
    }
    const args = { notebook, live, path: this.file.value, distributed: this._distributed.checked };
    const ask = () => request(kernel, 'export', args) as Promise<Exported>;
    return ask().catch(async () => {
      // Only a kernel that has imported nbdl answers.
      const content = {
        code: "__import__('nbdl')",
        silent: true,
        store_history: false,
        stop_on_error: false
      };
      await kernel?.requestExecute(content).done;
      return ask();
    });
  }
}

async function exists(contents: Contents.IManager, path: string): Promise<boolean> {
  try {
    await contents.get(path, { content: false });
    return true;
  } catch (failure) {
    if (failure instanceof ServerConnection.ResponseError && failure.response.status === 404) {
      return false;
    }
    throw failure;
  }
}

async function exportScript(
  app: JupyterFrontEnd,
  notebook: NotebookPanel,
  languages: IEditorLanguageRegistry
): Promise<void> {
  const preview = new Preview(notebook, languages);
  const { button, value } = await showDialog({
    title: 'Export as a Training Script',
    body: preview,
    focusNodeSelector: 'input',
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: 'Save' })]
  });
  if (!button.accept || !value || !preview.file.checkValidity()) {
    return;
  }
  const contents = app.serviceManager.contents;
  const path = contents.resolvePath(PathExt.dirname(notebook.context.path), preview.file.value);
  if (await exists(contents, path)) {
    const answer = await showDialog({
      title: 'Replace the File?',
      body: `${path} exists already.`,
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: 'Replace' })],
      defaultButton: 0
    });
    if (!answer.button.accept) {
      return;
    }
  }
  await contents.save(path, { type: 'file', format: 'text', content: value });
  const opened = (await app.commands.execute('docmanager:open', { path })) as {
    context?: NotebookPanel['context'];
  };
  if (opened.context?.isReady && !opened.context.model.dirty) {
    await opened.context.revert();
  }
}

export const exportPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbdl:export',
  description: 'Exports a notebook as a training script.',
  autoStart: true,
  requires: [INotebookTracker, IEditorLanguageRegistry],
  optional: [ICommandPalette],
  activate: (
    app: JupyterFrontEnd,
    tracker: INotebookTracker,
    languages: IEditorLanguageRegistry,
    palette: ICommandPalette | null
  ) => {
    app.commands.addCommand(COMMAND, {
      label: 'Export as a Training Script…',
      describedBy: { args: { type: 'object', properties: {} } },
      isEnabled: () => tracker.currentWidget !== null && tracker.currentWidget === app.shell.currentWidget,
      execute: () =>
        tracker.currentWidget &&
        exportScript(app, tracker.currentWidget, languages).catch((failure: Error) =>
          showErrorMessage('The Script Was Not Saved', failure)
        )
    });
    palette?.addItem({ command: COMMAND, category: 'nbdl' });
  }
};
