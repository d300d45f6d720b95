/** The commands, and the button in a notebook's toolbar. `schema/panel.json` has their keys. */

import { ILabShell, JupyterFrontEnd } from '@jupyterlab/application';
import { ICommandPalette, showErrorMessage } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';
import { ToolbarButton } from '@jupyterlab/ui-components';

import { step } from './navigation';
import { Notebooks } from './notebooks';
import { icon, Panel } from './panel';
import { Pane } from './pane';
import { RecordView } from './record';
import { severityOf } from './view/problems';

const TOGGLE = 'nbdl:toggle-panel';

export function addCommands(
  app: JupyterFrontEnd,
  shell: ILabShell | null,
  palette: ICommandPalette | null,
  panel: Panel,
  notebooks: Notebooks
): void {
  const add = (id: string, label: string, execute: () => unknown, isEnabled?: () => boolean) => {
    const describedBy = { args: { type: 'object', properties: {} } };
    app.commands.addCommand(id, { label, describedBy, execute, isEnabled });
    palette?.addItem({ command: id, category: 'nbdl' });
  };
  const record = (): Pane | null => {
    const content = (app.shell.currentWidget as { content?: unknown } | null)?.content;
    return content instanceof RecordView ? content : null;
  };
  /** The recorded run that is in front, or else the panel, brought into sight. */
  const open = async (): Promise<Pane> => {
    const pane = record() ?? panel;
    if (pane === panel) {
      await panel.reveal();
    }
    pane.draw();
    return pane;
  };
  const hasGraph = () => (record() ?? panel).hasGraph;

  add('nbdl:open-panel', 'Show the nbdl Panel', async () => {
    await panel.reveal();
    panel.focus();
  });
  add(TOGGLE, 'Show or Hide the nbdl Panel', () => {
    if (!panel.isVisible) {
      return app.commands.execute('nbdl:open-panel');
    }
    if (shell && [...shell.widgets('left')].includes(panel)) {
      shell.collapseLeft();
    } else {
      shell?.collapseRight();
    }
    app.shell.currentWidget?.activate();
  });
  add('nbdl:show-problems', 'Show Errors and Findings', async () => (await open()).focusProblems());
  add('nbdl:show-flow', 'Show the Gradient Flow', async () => (await open()).view.openTab('flow'), hasGraph);
  add('nbdl:search-graph', 'Search the Graph', async () => (await open()).view.focusSearch(), hasGraph);
  add('nbdl:fit-graph', 'Fit the Graph to the Panel', async () => (await open()).view.fit(), hasGraph);
  for (const format of ['svg', 'png', 'json'] as const) {
    const save = async () =>
      (await open()).view
        .export(format)
        .catch((error: Error) => showErrorMessage('The graph could not be exported', error));
    add(`nbdl:export-graph-${format}`, `Export the Graph as ${format.toUpperCase()}`, save, hasGraph);
  }

  const hasMarks = () => Boolean(notebooks.current?.marker.ranges.length);
  const stepBy = (by: 1 | -1) => {
    const notebook = notebooks.tracker.currentWidget;
    return notebook && step(app, notebook, notebooks.of(notebook).marker.ranges, by);
  };
  add('nbdl:next-problem', 'Go to the Next Error or Finding', () => stepBy(1), hasMarks);
  add('nbdl:previous-problem', 'Go to the Previous Error or Finding', () => stepBy(-1), hasMarks);
  add(
    'nbdl:clear-problems',
    'Dismiss All Errors and Findings',
    () => notebooks.current?.feed.dismiss(null),
    () => Boolean(notebooks.current?.feed.problems.length)
  );
}

/** It opens and closes the panel, and wears the number of the notebook's problems. */
export function toolbarButton(app: JupyterFrontEnd, notebooks: Notebooks, notebook: NotebookPanel) {
  const { feed } = notebooks.of(notebook);
  const button = new ToolbarButton({
    icon,
    tooltip: 'Show or hide the nbdl panel',
    onClick: () => void app.commands.execute(TOGGLE)
  });
  button.addClass('nbdl-toolbar-button');
  const count = () =>
    Object.assign(button.node.dataset, {
      count: feed.problems.length,
      severity: severityOf(...feed.problems)
    });
  feed.problemsChanged.connect(count, button);
  count();
  return button;
}
