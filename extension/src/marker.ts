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
    for (const problem of problems) {
      // A mistake inside a library is marked on the nearest line of the notebook.
      const sites = problem.sites.filter(spot => spot.file === null);
      for (const spot of sites) {
        const cell = findCell(this._model, spot);
        if (!cell) {
          continue;
        }
        const [key, text] = [`${problem.id} ${cell.id}`, cell.sharedModel.getSource()];
        first.set(key, this._first.get(key) ?? text);
        const range = spot.marked && first.get(key) === text ? rangeIn(cell, spot) : null;
        if (range) {
          ranges.push(range);
          const mark = markFor(problem, spot, sites[0], range, options);
          byCell.set(cell, [...(byCell.get(cell) ?? []), ...(options.underlineProblems ? [mark] : [])]);
        }
      }
    }
    byCell.forEach((marks, cell) => this._marks.set(cell, marks));
    const order = [...this._model.cells];
    this.ranges = ranges.sort((a, b) => order.indexOf(a.cell) - order.indexOf(b.cell) || a.from - b.from);
    this._marked = ranges.map(range => range.cell);
    this._first = first;
  }
}

function markFor(problem: Problem, spot: Spot, cause: Spot, range: Range, options: MarkOptions): Mark {
  const role = spot.role === 'at' ? 'involved' : spot.role.replace(/\b(at|in|on)$/, 'here');
  const what = problem.kind === 'error' ? 'error' : 'finding';
  const note =
    spot === cause ? problem.message.split('\n')[0] : `${role} · see the ${what} at ${cause.label}`;
  return {
    from: range.from,
    to: range.to,
    severity: severityOf(problem),
    guilty: spot === cause,
    note: options.showMessagesInCells ? note : '',
    tooltip: problem.fix ? `${problem.message}\nFix: ${problem.fix}` : problem.message
  };
}
