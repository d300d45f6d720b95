import { button, html, Memo, tool } from './dom';
import { Drawing, Item } from './drawing';
import { formatCount, plural } from './format';
import { targetOf } from './marks';
import { Changes } from './protocol';
import { Run } from './runs';
import { isSame, Target } from './tree';

const MOST_NAMES = 4;

/** Sentences above the graph that say what its marks mean. Clicking one goes to its node. */
export class Notices {
  readonly root = html('div', 'nbdl-notices');

  private readonly _shown = new Memo();
  private readonly _dismissed = new WeakSet<Run>();

  constructor(
    private readonly _go: (target: Target) => void,
    private readonly _changed: () => void
  ) {}

  /** Unless the user has seen enough of them. */
  changesOf(run: Run): Changes | null {
    return this._dismissed.has(run) ? null : run.changes;
  }

  show(run: Run, drawing: Drawing): void {
    const { tree } = drawing.outline;
    const changes = this.changesOf(run);
    if (!this._shown.changed(drawing, run.trail, changes)) {
      return;
    }
    const { nodes, groups, failure } = tree.graph;
    const where = (node: number) => {
      const module = tree.around(nodes[node].group).find(group => groups[group].role === 'module');
      return (
        nodes[node].name +
        (module === undefined || nodes[node].kind !== 'op' ? '' : ` in ${groups[module].name}`)
      );
    };
    this.root.replaceChildren();
    if (failure) {
      this._add('error', `${where(failure.node)} failed.`, failure.message, { node: failure.node });
    }
    if (run.trail) {
      const { path, what, backward, step } = run.trail;
      const origin = `${backward ? 'the gradient of ' : ''}${where(path[0])}`;
      const title = nodes[path[0]].kind === 'op' ? `${what} born in ${origin}.` : `${origin} holds ${what}.`;
      const spread = path.length > 1 ? `It passed through ${plural(path.length - 1, 'more node')}` : 'Found';
      this._add('error', title, `${spread}${run.passes ? ` at step ${formatCount(step)}` : ''}.`, {
        node: path[0]
      });
    }
    if (changes) {
      // By what is on the screen: a wider layer is one change, not its weight, its bias and its result.
      const isNew = new Map<Item, boolean>();
      for (const mark of changes.marks) {
        for (const item of drawing.itemsOf([targetOf(mark)])) {
          isNew.set(
            item,
            Boolean(isNew.get(item)) || (mark.was === null && isSame(item.target, targetOf(mark)))
          );
        }
      }
      const list = (verb: string, names: string[]) => {
        const shown =
          names.length > MOST_NAMES
            ? [...names.slice(0, MOST_NAMES - 1), `${names.length - MOST_NAMES + 1} more`]
            : names;
        return names.length ? [`${verb} ${shown.join(', ')}`] : [];
      };
      const named = (wanted: boolean) =>
        drawing.items.filter(item => isNew.get(item) === wanted).map(item => item.name);
      const parts = [
        ...list('added', named(true)),
        ...list('changed', named(false)),
        ...list('removed', changes.removed)
      ];
      const first = changes.marks.length ? targetOf(changes.marks[0]) : null;
      const dismiss = () => {
        this._dismissed.add(run);
        this._changed();
      };
      this._add('change', 'Since the last run:', `${parts.join('; ')}.`, first).append(
        tool('close', 'Hide what changed', dismiss)
      );
    }
  }

  private _add(tone: string, title: string, text: string, target: Target | null): HTMLElement {
    const words = button(
      'nbdl-plain',
      () => target && this._go(target),
      html('span', '', html('strong', '', title), ' ', text)
    );
    words.title = `${title} ${text}`;
    const notice = html('div', 'nbdl-notice', words);
    notice.dataset.tone = tone;
    this.root.append(notice);
    return notice;
  }
}
