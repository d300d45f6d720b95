import { DocumentRegistry } from '@jupyterlab/docregistry';
import { INotebookModel, INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { Signal } from '@lumino/signaling';

import { KernelFeed } from './feed';
import { Marker, MarkOptions } from './marker';
import { Marks } from './marks';

export interface Followed {
  feed: KernelFeed;
  marker: Marker;
}

/** Each open notebook's kernel traffic and marks. Two views of one notebook share them. */
export class Notebooks {
  /** Something changed in one of the notebooks, or another became the active one. */
  readonly changed = new Signal<this, void>(this);

  private readonly _followed = new Map<DocumentRegistry.IContext<INotebookModel>, Followed>();
  private _options: MarkOptions = { underlineProblems: true, showMessagesInCells: true };

  constructor(
    readonly tracker: INotebookTracker,
    private readonly _marks: Marks
  ) {
    tracker.forEach(notebook => this.of(notebook));
    tracker.widgetAdded.connect((_, notebook) => this.of(notebook));
    tracker.currentChanged.connect(() => this.changed.emit());
  }

  get current(): Followed | null {
    const notebook = this.tracker.currentWidget;
    return notebook && !notebook.context.isDisposed ? this.of(notebook) : null;
  }

  set options(options: MarkOptions) {
    this._options = options;
    this._followed.forEach(({ feed, marker }) => marker.update(feed.problems, options));
  }

  of({ context }: NotebookPanel): Followed {
    return this._followed.get(context) ?? this._follow(context);
  }

  private _follow(context: DocumentRegistry.IContext<INotebookModel>): Followed {
    const feed = new KernelFeed(context.sessionContext);
    const marker = new Marker(context.model, this._marks);
    let due = false;
    // An edit is announced from inside the editor's update, which must end before the marks can change.
    const mark = () => {
      if (!due) {
        due = true;
        queueMicrotask(() => {
          due = false;
          if (!context.isDisposed) {
            marker.update(feed.problems, this._options);
            this.changed.emit();
          }
        });
      }
    };
    feed.changed.connect(() => this.changed.emit());
    feed.problemsChanged.connect(mark);
    context.model.contentChanged.connect(() => feed.problems.length && mark());
    context.disposed.connect(() => {
      feed.dispose();
      this._followed.delete(context);
    });
    this._followed.set(context, { feed, marker });
    return { feed, marker };
  }
}
