import { Widget } from '@lumino/widgets';

import { Host, Place, Tab } from './view/host';
import { Problem, ProblemList, severityOf } from './view/problems';
import { Runs } from './view/runs';
import { View } from './view/view';

export interface PaneOptions extends Host {
  dismiss?: (problem: Problem) => void;
  noProblems: string;
}

/** The view with the list of problems. It draws at most once a frame, and only while it can be seen. */
export class Pane extends Widget {
  readonly view: View;

  protected runs: Runs | null = null;

  private readonly _list: ProblemList;
  private readonly _tab: Tab;
  private _problems: Problem[] = [];
  private _listed: [Problem[], boolean] | null = null;
  private _pointedAt = '';
  private _lit = '';

  constructor(options: PaneOptions) {
    super();
    this.view = new View(options);
    this._list = new ProblemList(
      {
        jump: spot => options.jump?.(spot, true),
        dismiss: options.dismiss,
        showInGraph: problem => {
          const found = this.view.selectFinding(problem, true);
          if (found) {
            this.view.openTab('graph');
          }
          return found;
        }
      },
      options.noProblems
    );
    this._tab = this.view.addTab('problems', 'Problems', this._list.root);
    this.node.append(this.view.root);
  }

  get hasGraph(): boolean {
    return Boolean(this.runs?.shown?.graph);
  }

  display(runs: Runs | null, problems: Problem[]): void {
    [this.runs, this._problems] = [runs, problems];
    this.update();
  }

  /** Draw now, even if hidden. */
  draw(): void {
    const [view, problems] = [this.view, this._problems];
    view.show(this.runs);
    // Lighting a line scrolls to its nodes, so it is done once and not with every message.
    const cursor = this.cursor();
    if (JSON.stringify(cursor) !== this._lit) {
      this._lit = JSON.stringify(cursor);
      view.highlight(cursor);
    }
    if (this._listed?.[0] !== problems || this._listed[1] !== view.hasGraph) {
      this._listed = [problems, view.hasGraph];
      this._list.show(problems, view.hasGraph);
      this._tab.setCount(problems.length, severityOf(...problems));
    }
    // The newest problem is pointed at once in each run, so that the user is then free to look elsewhere.
    const newest = problems.at(-1) ?? null;
    const pointer = newest ? `${newest.id} ${newest.message} ${this.runs?.shown?.id} ${view.hasGraph}` : '';
    if (pointer !== this._pointedAt) {
      this._pointedAt = pointer;
      view.selectFinding(newest);
    }
  }

  focus(): void {
    const controls = this.node.querySelectorAll<HTMLElement>('button, select, input, [tabindex="0"]');
    [...controls].find(control => control.tabIndex === 0 && control.offsetParent)?.focus();
  }

  focusProblems(): void {
    this._tab.open();
    this._list.focus();
  }

  override dispose(): void {
    if (!this.isDisposed) {
      this.view.dispose();
    }
    super.dispose();
  }

  /** The line whose nodes are lit. */
  protected cursor(): Place | null {
    return null;
  }

  protected override onAfterShow(): void {
    this.update();
  }

  protected override onAfterAttach(): void {
    this.update();
  }

  protected override onUpdateRequest(): void {
    if (this.isVisible) {
      this.draw();
    }
  }
}
