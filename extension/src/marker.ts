import { ICellModel } from '@jupyterlab/cells';
import { INotebookModel } from '@jupyterlab/notebook';

import { Mark, Marks } from './marks';
import { findCell, Range, rangeIn } from './places';
import { Problem, severityOf, Spot } from './view/problems';

export interface MarkOptions {
  underlineProblems: boolean;
  showMessagesInCells: boolean;
}

/** Decides where one notebook's problems are marked. */
export class Marker {
  /** The marked expressions, in the notebook's order. */
  ranges: Range[] = [];

  /** Each cell's text when a problem was first seen in it. The mark shows while the text is the same. */
  private _first = new Map<string, string>();
  private _marked: ICellModel[] = [];

  constructor(
    private readonly _model: INotebookModel,
    private readonly _marks: Marks
  ) {}

  update(problems: Problem[], options: MarkOptions): void {
    const first = new Map<string, string>();
    const byCell = new Map<ICellModel, Mark[]>(this._marked.map(cell => [cell, []]));
    const ranges: Range[] = [];
    const locate = (problem: Problem, spot: Spot): Range | null => {
      const cell = findCell(this._model, spot);
      if (!cell) {
        return null;
      }
      const [key, text] = [`${problem.id} ${cell.id}`, cell.sharedModel.getSource()];
      first.set(key, this._first.get(key) ?? text);
      return spot.marked && first.get(key) === text ? rangeIn(cell, spot) : null;
    };
    for (const problem of problems) {
      // A mistake inside a library is marked on the nearest line of the notebook.
      const sites = problem.sites.filter(spot => spot.file === null);
      const found = sites.map(spot => locate(problem, spot));
      const shown: Range[] = [];
      found.forEach((range, i) => {
        // Related lines go with the guilty one, and none is drawn over another.
        const beside = shown.filter(other => other.cell === range?.cell);
        if (!range || !found[0] || beside.some(other => other.from < range.to && range.from < other.to)) {
          return;
        }
        const mark = markFor(problem, sites[i], sites[0], range);
        const wantsNote = i === 0 || (problem.kind === 'error' && beside.length === 0);
        if (options.underlineProblems) {
          const note = wantsNote && options.showMessagesInCells ? mark.note : '';
          byCell.set(range.cell, [...(byCell.get(range.cell) ?? []), { ...mark, note }]);
        }
        shown.push(range);
      });
      ranges.push(...shown);
    }
    byCell.forEach((marks, cell) => this._marks.set(cell, marks));
    const order = [...this._model.cells];
    this.ranges = ranges.sort((a, b) => order.indexOf(a.cell) - order.indexOf(b.cell) || a.from - b.from);
    this._marked = ranges.map(range => range.cell);
    this._first = first;
  }
}

function markFor(problem: Problem, spot: Spot, cause: Spot, { from, to }: Range): Mark {
  const guilty = spot === cause;
  const role = `${spot.role === 'at' ? 'involved' : spot.role.replace(/ at$/, '')} here`;
  const pointer = `${role} · see the ${problem.kind === 'error' ? 'error' : 'finding'} at ${cause.label}`;
  const lines = [guilty ? '' : pointer, problem.message, problem.fix && `Fix: ${problem.fix}`];
  const note = guilty ? problem.message.split('\n')[0] : pointer;
  return { from, to, severity: severityOf(problem), guilty, note, tooltip: lines.filter(Boolean).join('\n') };
}
