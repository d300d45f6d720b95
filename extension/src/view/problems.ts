/** The list of errors and findings. `nbdl/notebook/problems.py` explains the fields. */

import { html } from './dom';
import { Source } from './protocol';

export const PROBLEMS_VERSION = 1;

export interface Spot extends Source {
  role: string;
  count: number | null;
  indent: number;
  end: [number, number] | null;
  marked: boolean;
}

export interface Problem {
  id: number;
  kind: string;
  message: string;
  fix: string;
  evidence: string[];
  sites: Spot[];
  path: Source[];
  cell: string | null;
}

export type Severity = 'error' | 'warning';

export function severityOf(...problems: Problem[]): Severity {
  return problems.some(problem => problem.kind === 'error') ? 'error' : 'warning';
}

/** The position in `text` of its UTF-8 byte `bytes`. Python counts bytes, and JavaScript UTF-16 units. */
export function unitsBefore(text: string, bytes: number): number {
  return new TextDecoder().decode(new TextEncoder().encode(text).subarray(0, Math.max(0, bytes))).length;
}

/** The list offers only what its host can do. */
export interface ProblemActions {
  jump?(spot: Spot): void;
  /** False if the graph has none of the problem's nodes. */
  showInGraph?(problem: Problem): boolean;
  dismiss?(problem: Problem): void;
}

export class ProblemList {
  private readonly _list = html('ul', '');
  private readonly _empty = html('p', 'nbdl-problems-empty');
  private _shown = new Map<string, HTMLElement>();

  readonly root = html('div', 'nbdl-problems', this._empty, this._list);

  constructor(
    private readonly _actions: ProblemActions,
    whenEmpty: string
  ) {
    this._empty.textContent = whenEmpty;
    this._list.setAttribute('aria-label', 'Errors and findings');
    this.root.tabIndex = -1;
    this.root.addEventListener('keydown', event => this._onKey(event));
  }

  /** Newest first. Items that have not changed stay as they are, with the focus and any selected text. */
  show(problems: Problem[], hasGraph: boolean): void {
    const wanted = new Map<string, HTMLElement>();
    for (const problem of problems.toReversed()) {
      const key = JSON.stringify(problem);
      wanted.set(key, this._shown.get(key) ?? this._item(problem));
    }
    const hadFocus = this.root.contains(document.activeElement);
    this._shown.forEach((item, key) => wanted.has(key) || item.remove());
    [...wanted.values()].forEach((item, i) => {
      if (this._list.children[i] !== item) {
        this._list.insertBefore(item, this._list.children[i] ?? null);
      }
    });
    this._shown = wanted;
    this._empty.hidden = problems.length > 0;
    this.root.dataset.graph = String(hasGraph);
    if (hadFocus && !this.root.contains(document.activeElement)) {
      this.focus();
    }
  }

  focus(): void {
    (this._stops()[0] ?? this.root).focus();
  }

  private _item(problem: Problem): HTMLElement {
    const severity = severityOf(problem);
    const glyph = html('span', 'nbdl-glyph');
    glyph.setAttribute('role', 'img');
    glyph.setAttribute('aria-label', severity);
    const head = html('div', 'nbdl-problem-head', glyph, html('span', 'nbdl-problem-kind', problem.kind));
    const item = html('li', 'nbdl-problem', head, html('p', 'nbdl-problem-message', problem.message));
    item.dataset.severity = severity;

    if (this._actions.showInGraph) {
      const link = button('nbdl-problem-graph', 'Show in graph');
      link.addEventListener('click', () => {
        link.textContent = this._actions.showInGraph?.(problem) ? 'Show in graph' : 'Not in the graph shown';
      });
      head.append(link);
    }
    if (this._actions.dismiss) {
      const close = button('nbdl-problem-dismiss', '×');
      close.title = close.ariaLabel = 'Dismiss';
      close.addEventListener('click', () => this._actions.dismiss?.(problem));
      head.append(close);
    }
    item.append(...problem.evidence.map(line => html('p', 'nbdl-problem-evidence', line)));
    item.append(...problem.sites.map(spot => this._site(spot)));
    if (problem.fix) {
      item.append(html('p', 'nbdl-problem-fix', html('strong', '', 'Fix: '), problem.fix));
    }
    return item;
  }

  private _site(spot: Spot): HTMLElement {
    const where = spot.file === null ? spot.label : `${spot.file.split(/[\\/]/).pop()}, line ${spot.line}`;
    const parts: HTMLElement[] = [
      html('span', '', `${spot.role} `, html('span', 'nbdl-problem-where', where))
    ];
    if (spot.text) {
      const [from, to] = spot.columns?.map(byte => unitsBefore(spot.text, byte - spot.indent)) ?? [
        0,
        Infinity
      ];
      const guilty = html('span', 'nbdl-problem-guilty', spot.text.slice(from, to));
      parts.push(html('code', '', spot.text.slice(0, from), guilty, spot.text.slice(to)));
    }
    const site = this._actions.jump ? button('nbdl-problem-site') : html('div', 'nbdl-problem-site');
    site.append(...parts);
    site.title = spot.label;
    site.addEventListener('click', () => this._actions.jump?.(spot));
    return site;
  }

  private _stops(): HTMLElement[] {
    return [...this.root.querySelectorAll<HTMLElement>('button.nbdl-problem-site')];
  }

  private _onKey(event: KeyboardEvent): void {
    const active = document.activeElement as HTMLElement;
    const stops = this._stops();
    const at = stops.indexOf(active);
    const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: stops.length - 1 }[event.key];
    if (next !== undefined) {
      stops[next]?.focus();
    } else if (event.key === 'Delete') {
      active.closest('li')?.querySelector<HTMLElement>('.nbdl-problem-dismiss')?.click();
    } else {
      return;
    }
    event.preventDefault();
  }
}

function button(className: string, ...text: string[]): HTMLButtonElement {
  const element = html('button', className, ...text);
  element.type = 'button';
  return element;
}
