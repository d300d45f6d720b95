import { html, Memo, setText } from './dom';
import { Drawing, Item } from './drawing';
import { formatShortCount, plural } from './format';
import { ExportFormat } from './host';
import { Legend } from './legend';
import { annotate } from './marks';
import { Notices } from './notices';
import { Outline } from './outline';
import { Kernel } from './protocol';
import { Run } from './runs';
import { paletteOf } from './scale';
import { Toolbar } from './toolbar';
import { elementsOf, Target, Tree } from './tree';
import { Viewport } from './viewport';

export interface GraphActions {
  /** `how` is "click" for the pointer and "enter" for the key that follows a node to its line. */
  select(target: Target | null, how?: 'click' | 'enter'): void;
  kernels(): void;
  export(format: ExportFormat): void;
}

/** The classes that pick things out, by what asked for it. */
export type Light = 'selected' | 'lit' | 'match' | 'pointed';

const KEYS = 'Arrow keys move, open and close. Enter goes to the line. + and - zoom, 0 fits, / searches.';

/** The graph with its tools: which groups are open, what is lit, and the keyboard. */
export class GraphView {
  readonly root: HTMLElement;
  readonly toolbar: Toolbar;
  readonly viewport = new Viewport();
  drawing: Drawing | null = null;
  kernels: Kernel[] | null = null;

  private readonly _legend = new Legend('gradient', {
    none: 'none',
    zero: '0',
    cut: 'cut',
    broken: 'NaN, inf'
  });
  private readonly _note = html('span', 'nbdl-note');
  private readonly _notices: Notices;
  private readonly _lights = new Map<Light, Target[]>();
  private readonly _painted = new Memo();
  private _opened = new Map<string, boolean>();
  private _run: Run | null = null;
  private _tree: Tree | null = null;
  private _trail: unknown = null;

  constructor(private readonly _actions: GraphActions) {
    this._notices = new Notices(
      target => this.goTo(target),
      () => this.repaint()
    );
    this.toolbar = new Toolbar({
      search: query => this._tree?.search(query) ?? [],
      found: (matches, current) => {
        this.light('match', matches, !current);
        if (current) {
          this.goTo(current);
        }
      },
      zoom: factor => this.viewport.zoomBy(factor),
      fit: () => this.viewport.fit(),
      kernels: () => _actions.kernels(),
      export: format => _actions.export(format)
    });
    const canvas = this.viewport.root;
    canvas.tabIndex = 0;
    canvas.setAttribute('role', 'group');
    canvas.setAttribute('aria-label', `The graph. ${KEYS}`);
    canvas.dataset.lmSuppressShortcuts = 'true';
    canvas.addEventListener('keydown', event => this._key(event));
    this._legend.root.append(this._note);
    this.root = html(
      'section',
      'nbdl-graph',
      this.toolbar.root,
      this._notices.root,
      canvas,
      this._legend.root
    );
    this.root.setAttribute('aria-label', 'Graph');
  }

  show(run: Run, tree: Tree | null, opened: Map<string, boolean>): void {
    const [fresh, stale] = [run !== this._run, tree !== this._tree];
    [this._run, this._tree, this._opened] = [run, tree, opened];
    if (!tree) {
      this.drawing = null;
      this._notices.root.replaceChildren();
      this.viewport.say('Waiting for the next sample…');
    } else if (fresh || stale) {
      this._lights.clear();
      this._draw(fresh);
      this._notices.show(run, this.drawing!);
      this.toolbar.searchAgain();
      const size = tree.graph.nodes.reduce(
        (sum, node) => sum + (node.kind === 'parameter' ? elementsOf(node) : 0),
        0
      );
      setText(
        this._note,
        `${plural(tree.ops, 'op')} · ${formatShortCount(size)} ${size === 1 ? 'parameter' : 'parameters'}`
      );
      this.toolbar.search.placeholder = `Search ${plural(tree.ops, 'op')}`;
      if (tree.graph.failure) {
        this.reveal({ node: tree.graph.failure.node });
      }
    }
    if (tree && run.trail && (fresh || run.trail !== this._trail)) {
      this.reveal({ node: run.trail.path[0] });
    }
    this._trail = run.trail;
    this.repaint();
  }

  /** An output is first drawn before it is on the page, where its text cannot be measured. */
  restyle(): void {
    if (this.drawing && this.drawing.family !== this._family) {
      this._draw(false);
      this.repaint();
    }
  }

  repaint(): void {
    const [run, drawing] = [this._run, this.drawing];
    if (!run || !drawing) {
      return;
    }
    const sizes = run.sample?.nodes ?? null;
    const ramp = paletteOf(this.root).sizes;
    const changes = this._notices.changesOf(run);
    if (
      !this._painted.changed(drawing, run.sample, sizes, run.latest, ramp, run.trail, changes, this.kernels)
    ) {
      return;
    }
    drawing.paint(sizes, run.scale, ramp);
    annotate(drawing, run, changes, this.kernels);
    this._notices.show(run, drawing);
    const keys = drawing.edges.map(({ element }) =>
      element.classList.contains('nbdl-cut')
        ? 'cut'
        : element.classList.contains('nbdl-carrier')
          ? 'broken'
          : sizes
            ? element.dataset.flow
            : ''
    );
    this._legend.show(run.latest && run.scale.decades, ramp, new Set(keys));
  }

  /** With `scroll`, the first of them is brought into sight. */
  light(name: Light, targets: Target[], scroll = false): void {
    this._lights.set(name, targets);
    this.drawing?.mark(`nbdl-${name}`, targets);
    const [first] = scroll ? (this.drawing?.itemsOf(targets.slice(0, 1)) ?? []) : [];
    if (first) {
      this.viewport.reveal(first.place);
    }
  }

  /** Open the groups around the target and scroll to it. */
  reveal(target: Target): void {
    const { nodes, groups } = this._tree!.graph;
    const closed = this._tree!.around(
      target.groups ? groups[target.groups[0]].parent : nodes[target.node].group
    ).filter(group => !this._isOpen(group));
    if (closed.length) {
      closed.forEach(group => this._opened.set(this._tree!.keys[group], true));
      this._draw(false);
      this.repaint();
    }
    const [item] = this.drawing!.itemsOf([target]);
    if (item) {
      this.viewport.reveal(item.place);
    }
  }

  goTo(target: Target): void {
    this._actions.select(target);
    this.reveal(target);
  }

  toggle(group: number): void {
    const [before] = this.drawing!.itemsOf([{ groups: [group] }]);
    const focused = this.viewport.root.contains(document.activeElement);
    this._opened.set(this._tree!.keys[group], !this._isOpen(group));
    this._draw(false, before && [before, group]);
    this.repaint();
    const [after] = this.drawing!.itemsOf([{ groups: [group] }]);
    if (after) {
      this.viewport.reveal(after.place);
      if (focused) {
        after.element.focus({ preventScroll: true });
      }
    }
  }

  private get _family(): string {
    return getComputedStyle(this.root).fontFamily || 'sans-serif';
  }

  private _isOpen(group: number): boolean {
    return this._opened.get(this._tree!.keys[group]) ?? this._tree!.graph.groups[group].open;
  }

  private _draw(fresh: boolean, anchor?: [Item, number]): void {
    const outline = new Outline(this._tree!, group => this._isOpen(group));
    const focused = this.viewport.root.contains(document.activeElement);
    const drawing = new Drawing(outline, this._family, {
      click: target => this._actions.select(target, 'click'),
      toggle: group => this.toggle(group)
    });
    const [twin] = anchor ? drawing.itemsOf([{ groups: [anchor[1]] }]) : [];
    this.drawing = drawing;
    this.viewport.show(drawing, fresh, twin && [anchor![0].place, twin.place]);
    this._lights.forEach((targets, name) => drawing.mark(`nbdl-${name}`, targets));
    if (focused) {
      this.viewport.root.focus({ preventScroll: true });
    }
  }

  private _key(event: KeyboardEvent): void {
    const items = this.drawing?.items;
    if (!items || event.ctrlKey || event.metaKey || event.altKey) {
      return;
    }
    const [selected] = this.drawing!.itemsOf(this._lights.get('selected') ?? []);
    const item = items.find(each => each.element === document.activeElement) ?? selected;
    const index = item ? items.indexOf(item) : -1;
    const move = (to: Item | undefined) => {
      if (to) {
        this._actions.select(to.target);
        to.element.focus({ preventScroll: true });
        this.viewport.reveal(to.place);
      }
    };
    const toggle = () => item?.target.groups && this.toggle(item.target.groups[0]);
    const outer = () => {
      const { nodes, groups } = this._tree!.graph;
      const group =
        item && (item.target.groups ? groups[item.target.groups[0]].parent : nodes[item.target.node].group);
      return items.find(each => each.open && each.target.groups![0] === group);
    };
    const keys: Record<string, () => void> = {
      ArrowDown: () => move(items[index + 1]),
      ArrowUp: () => move(items[index - 1]),
      Home: () => move(items[0]),
      End: () => move(items.at(-1)),
      ArrowRight: () => (item?.open ? move(items[index + 1]) : toggle()),
      ArrowLeft: () => (item?.open ? toggle() : move(outer())),
      ' ': toggle,
      Enter: () => item && this._actions.select(item.target, 'enter'),
      Escape: () => this._actions.select(null),
      '+': () => this.viewport.zoomBy(1.25),
      '=': () => this.viewport.zoomBy(1.25),
      '-': () => this.viewport.zoomBy(0.8),
      '0': () => this.viewport.fit(),
      '/': () => this.toolbar.search.focus()
    };
    if (Object.hasOwn(keys, event.key)) {
      event.preventDefault();
      event.stopPropagation();
      keys[event.key]();
    }
  }
}
