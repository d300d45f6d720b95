import { button, html } from './dom';
import { Tab } from './host';

interface Entry {
  tab: HTMLButtonElement;
  content: HTMLElement;
  count: number;
}

/** The row of tabs. It says which one is open, and the view decides what that shows. */
export class Tabs {
  readonly root = html('div', 'nbdl-tabs');
  readonly entries = new Map<string, Entry>();
  current = 'graph';

  constructor(private readonly _changed: () => void) {
    this.root.setAttribute('role', 'tablist');
    this.root.dataset.lmSuppressShortcuts = 'true';
    this.root.addEventListener('keydown', event => {
      const move = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
      const visible = [...this.entries].filter(([, { tab }]) => !tab.hidden);
      const index = visible.findIndex(([, { tab }]) => tab === document.activeElement);
      if (move && index >= 0) {
        event.preventDefault();
        const [id, { tab }] = visible[(index + move + visible.length) % visible.length];
        this.open(id);
        tab.focus();
      }
    });
  }

  add(id: string, label: string, content: HTMLElement): Tab {
    const badge = html('span', 'nbdl-count');
    badge.hidden = true;
    const tab = button('nbdl-plain nbdl-tab', () => this.open(id), label, badge);
    tab.setAttribute('role', 'tab');
    tab.dataset.tab = id;
    const entry = { tab, content, count: 0 };
    this.entries.set(id, entry);
    this.root.append(tab);
    return {
      setCount: (count, severity = 'warning') => {
        badge.textContent = String(count);
        badge.hidden = count === 0;
        badge.dataset.tone = severity;
        if (count !== entry.count) {
          entry.count = count;
          this._changed();
        }
      },
      open: () => this.open(id)
    };
  }

  open(id: string): void {
    if (this.entries.has(id)) {
      this.current = id;
      this._changed();
    }
  }

  /** Show the `offered` tabs, with `open` among them selected. */
  show(offered: string[], open: string | undefined): void {
    this.root.hidden = offered.length === 0;
    this.entries.forEach(({ tab }, id) => {
      tab.hidden = !offered.includes(id);
      tab.tabIndex = id === open ? 0 : -1;
      tab.setAttribute('aria-selected', String(id === open));
    });
  }
}
