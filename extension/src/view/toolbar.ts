import { button, html, tool } from './dom';
import { formatCount } from './format';
import { ExportFormat } from './host';
import { Target } from './tree';

export interface ToolbarActions {
  search(query: string): Target[];
  /** Light up the matches, and go to `current`. */
  found(matches: Target[], current: Target | null): void;
  zoom(factor: number): void;
  fit(): void;
  kernels(): void;
  export(format: ExportFormat): void;
}

export class Toolbar {
  readonly root: HTMLElement;
  readonly search = html('input', '');
  readonly kernels: HTMLButtonElement;

  private readonly _count = html('span', 'nbdl-matches');
  private _matches: Target[] = [];
  private _current = -1;

  constructor(private readonly _actions: ToolbarActions) {
    this.search.type = 'search';
    this.search.title = 'By name, class or shape. Enter goes to the next match.';
    this.search.setAttribute('aria-label', 'Search the graph');
    this.search.addEventListener('input', () => this.searchAgain());
    this.search.addEventListener('keydown', event => this._key(event));
    this._count.setAttribute('aria-live', 'polite');
    this.kernels = tool('kernels', 'Fused kernels and their times', () => _actions.kernels());
    this.root = html(
      'div',
      'nbdl-toolbar',
      html('span', 'nbdl-search', this.search, this._count),
      this.kernels,
      tool('out', 'Zoom out', () => _actions.zoom(0.8)),
      tool('in', 'Zoom in', () => _actions.zoom(1.25)),
      tool('fit', 'Fit the graph', () => _actions.fit()),
      this._exportMenu()
    );
  }

  searchAgain(): void {
    this._matches = this._actions.search(this.search.value);
    this._go(-1);
  }

  private _key(event: KeyboardEvent): void {
    const count = this._matches.length;
    if (event.key === 'Enter' && count) {
      event.preventDefault();
      this._go(
        event.shiftKey ? (Math.max(this._current, 0) + count - 1) % count : (this._current + 1) % count
      );
    }
  }

  private _go(index: number): void {
    this._current = index;
    const count = formatCount(this._matches.length);
    const text =
      index >= 0 ? `${formatCount(index + 1)} of ${count}` : this._matches.length ? `${count} ↵` : 'none';
    this._count.textContent = this.search.value.trim() ? text : '';
    this._actions.found(this._matches, this._matches[index] ?? null);
  }

  private _exportMenu(): HTMLElement {
    const menu = html('div', 'nbdl-menu');
    const show = (shown: boolean) => {
      menu.hidden = !shown;
      opener.setAttribute('aria-expanded', String(shown));
    };
    const opener = tool('save', 'Export the graph', () => show(Boolean(menu.hidden)));
    for (const format of ['svg', 'png', 'json'] as const) {
      const save = () => {
        show(false);
        opener.focus();
        this._actions.export(format);
      };
      menu.append(button('nbdl-plain', save, `Save as ${format.toUpperCase()}`));
    }
    show(false);
    const holder = html('span', 'nbdl-export', opener, menu);
    // Safari gives no focus to a clicked button, and would close the menu before the click.
    menu.addEventListener('mousedown', event => event.preventDefault());
    holder.addEventListener('focusout', event => holder.contains(event.relatedTarget as Node) || show(false));
    holder.addEventListener('keydown', event => event.key === 'Escape' && show(false));
    return holder;
  }
}
