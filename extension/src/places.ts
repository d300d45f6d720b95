/** Finding, in a notebook as it is now, a place that the kernel saw in it. */

import { EditorView } from '@codemirror/view';
import { ICellModel, ICodeCellModel } from '@jupyterlab/cells';
import { CodeMirrorEditor } from '@jupyterlab/codemirror';
import { INotebookModel, Notebook } from '@jupyterlab/notebook';

import { Spot, unitsBefore } from './view/problems';
import { Source } from './view/protocol';

type Wanted = Source & Partial<Spot>;

export interface Range {
  cell: ICellModel;
  /** Offsets in the cell's text. */
  from: number;
  to: number;
}

export function findCell(model: INotebookModel, place: Wanted): ICellModel | null {
  if (place.file) {
    return null;
  }
  const cells = [...model.cells].filter(cell => cell.type === 'code') as ICodeCellModel[];
  // A cell that ran before `import nbdl` has no id, and a notebook of an old format gets new ids as it opens.
  const count = place.count ?? Number(/\[(\d+)\]/.exec(place.label)?.[1]);
  return (
    cells.find(cell => cell.id === place.cell) ??
    cells.find(cell => cell.executionCount === count && rangeIn(cell, place)) ??
    null
  );
}

/** The expression, if its line is still in the cell: where it was, or else in just one other place. */
export function rangeIn(cell: ICellModel, place: Wanted): Range | null {
  const lines = cell.sharedModel.getSource().split('\n');
  const alike = lines.flatMap((line, i) => (line.trim() === place.text ? [i] : []));
  const row = alike.includes(place.line - 1) ? place.line - 1 : alike.length === 1 ? alike[0] : -1;
  if (row < 0 || !place.text) {
    return null;
  }
  const startOf = (row: number) => lines.slice(0, row).reduce((sum, line) => sum + line.length + 1, 0);
  const indent = lines[row].length - lines[row].trimStart().length;
  const shift = indent - (place.indent ?? indent);
  const offset = (row: number, byte: number) => startOf(row) + unitsBefore(lines[row], byte + shift);

  const whole = [startOf(row) + indent, startOf(row) + lines[row].trimEnd().length];
  const [from, to] = place.columns?.map(byte => offset(row, byte)) ?? whole;
  const last = place.end ? row + place.end[0] - place.line : row;
  if (place.end && last < lines.length) {
    return { cell, from, to: Math.max(to, offset(last, place.end[1])) };
  }
  return from < to ? { cell, from, to } : { cell, from: whole[0], to: whole[1] };
}

/** Scroll to the range and select it. */
export async function reveal(notebook: Notebook, range: Range, focus = true): Promise<void> {
  const index = notebook.widgets.findIndex(widget => widget.model === range.cell);
  const widget = notebook.widgets[index];
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  widget.inputHidden = false;
  if (!widget.inViewport) {
    // A later scroll cancels this one, and then the user has moved on.
    await notebook.scrollToItem(index, 'center').catch(() => undefined);
  }
  await widget.ready;
  const { editor } = widget;
  const [start, end] = [range.from, range.to].map(offset => editor?.getPositionAt(offset));
  if (editor && start && end && notebook.activeCell === widget) {
    if (focus) {
      notebook.mode = 'edit';
      editor.focus();
    }
    editor.setSelection({ start: end, end: start });
    // The margin leaves room for the message under the line.
    const effects = EditorView.scrollIntoView(range.from, { yMargin: 100 });
    (editor as CodeMirrorEditor).editor.dispatch({ effects });
  }
}
