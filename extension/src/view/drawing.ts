import { Point, Rectangle } from './arrange';
import { setText, svg } from './dom';
import { formatSize } from './format';
import { BOX_HEIGHT, layOut } from './layout';
import { Box, Link, Outline } from './outline';
import { Sizes } from './runs';
import { paint, Ramp, SizeScale } from './scale';
import { shapeText, Target } from './tree';

const PADDING = 9;
const SPACING = 6;
const ARROW = 6;
const TOGGLE = 13;
const MOST_CELLS = 32;

export interface Actions {
  click(target: Target): void;
  /** Open a closed group, or close an open one. */
  toggle(group: number): void;
}

/** A box or a frame on the screen. */
export interface Item {
  target: Target;
  name: string;
  element: SVGElement;
  place: Rectangle;
  open: boolean;
}

export interface Badge {
  text: string;
  tone: 'error' | 'warning' | 'change' | 'time';
}

const ruler = document.createElement('canvas').getContext('2d')!;

/** An outline as SVG. It is made when the structure changes, and only recoloured for each sample. */
export class Drawing {
  readonly root: SVGSVGElement;
  readonly width: number;
  readonly height: number;
  /** From top to bottom, as the keyboard goes through them. */
  readonly items: Item[];
  readonly edges: (Link & { element: SVGElement })[];

  private readonly _boxes = new Map<Box, Item>();
  private readonly _frames = new Map<number, Item>();
  private readonly _cells: { element: SVGElement; node: number }[] = [];
  private readonly _badges = svg('g', { class: 'nbdl-badges' });

  constructor(
    readonly outline: Outline,
    readonly family: string,
    private readonly _actions: Actions
  ) {
    const columns = new Map<number, number>();
    const depthOf = (box: Box) => outline.tree.around(box.parent).length;
    const isModule = (box: Box) => box.kind === 'layer' || box.kind === 'stack';
    for (const box of outline.boxes.filter(isModule)) {
      columns.set(depthOf(box), Math.max(columns.get(depthOf(box)) ?? 0, this._naturalWidth(box, false)));
    }
    // Modules in a chain share a width, so that their names and shapes read as columns.
    const widthOf = (box: Box, twoLines: boolean) =>
      isModule(box) && !twoLines ? columns.get(depthOf(box))! : this._naturalWidth(box, twoLines);
    const layout = layOut(outline, widthOf, group => this._titleWidth(group));
    [this.width, this.height] = [layout.width, layout.height];

    outline.frames.forEach((group, i) =>
      this._frames.set(group, this._frame(group, layout.frames[i], layout.routes))
    );
    outline.boxes.forEach((box, i) => this._boxes.set(box, this._box(box, layout.boxes[i])));
    this.edges = outline.links.map((link, i) => ({ ...link, element: this._edge(link, layout.routes[i]) }));
    const [frames, boxes] = [[...this._frames.values()], [...this._boxes.values()]];
    const top = ({ place }: Item) => place.y - place.height / 2;
    this.items = [...frames, ...boxes].sort((a, b) => top(a) - top(b) || a.place.x - b.place.x);
    const elements = [...frames, ...this.edges, ...boxes].map(each => each.element);
    this.root = svg('svg', { viewBox: `0 0 ${this.width} ${this.height}` }, ...elements, this._badges);
  }

  /** What shows the targets: their own boxes and frames, or the closed groups that hide them. */
  itemsOf(targets: Target[]): Set<Item> {
    const found = new Set<Item>();
    for (const target of targets) {
      this.outline.holding(target).forEach(box => this._boxes.has(box) && found.add(this._boxes.get(box)!));
      target.groups?.forEach(group => this._frames.has(group) && found.add(this._frames.get(group)!));
    }
    return found;
  }

  /** Give a class to what shows the targets, and take it from all else. */
  mark(className: string, targets: Target[]): void {
    const marked = this.itemsOf(targets);
    this.items.forEach(item => item.element.classList.toggle(className, marked.has(item)));
  }

  /** `sizes` is null where nothing was measured, and then no link claims to have no gradient. */
  paint(sizes: Sizes | null, scale: SizeScale, ramp: Ramp): void {
    const { nodes } = this.outline.tree.graph;
    this.root.classList.toggle('nbdl-unmeasured', sizes === null);
    for (const { element, node } of [...this.edges, ...this._cells]) {
      const cut = element.classList.contains('nbdl-cut');
      paint(element, cut ? null : (sizes?.[node] ?? null), scale, ramp);
      if (element.classList.contains('nbdl-edge')) {
        const gradient = cut
          ? ', no gradient flows back from here'
          : sizes
            ? `, gradient norm: ${formatSize(sizes[node] ?? null)}`
            : '';
        setText(element.firstElementChild!, shapeText(nodes[node]) + gradient);
      }
    }
  }

  showBadges(badges: Map<Item, Badge>): void {
    const drawn = [...badges].map(([{ place }, { text, tone }]) => {
      const width = this._measure(text, '600 9.5px') + 4;
      // To the right of where a link comes in, as far as the drawing has room.
      const x = Math.min(Math.max(place.x + place.width / 2 - width + 5, place.x + 8), this.width - width);
      const y = place.y - place.height / 2 - 8;
      const pill = svg('rect', { x, y, width, height: 13, rx: 6.5 });
      return svg(
        'g',
        { class: 'nbdl-badge', 'data-tone': tone },
        pill,
        svg('text', { x: x + width / 2, y: y + 9.8 }, text)
      );
    });
    this._badges.replaceChildren(...drawn);
  }

  private _measure(text: string, font: string): number {
    ruler.font = `${font} ${this.family}`;
    return text ? ruler.measureText(text).width + SPACING : 0;
  }

  private _naturalWidth({ name, detail, variable, shape, target }: Box, twoLines: boolean): number {
    const title =
      this._measure(name, '600 12px') + this._measure(detail, '11px') + (target.groups ? TOGGLE : 0);
    const result = this._measure(variable, '11px') + this._measure(shape, '11px');
    return (twoLines || !shape ? Math.max(title, result) - SPACING : title + result) + 2 * PADDING;
  }

  private _titleWidth(group: number): number {
    return this._measure(this.outline.title(group), '600 11px') + TOGGLE;
  }

  private _frame(group: number, place: Rectangle, routes: Point[][]): Item {
    const { name, kind } = this.outline.tree.graph.groups[group];
    const { x, y } = titleCorner(place, this._titleWidth(group), routes);
    const title = svg('text', { x: x + TOGGLE, y }, this.outline.title(group));
    const parts = [rectangle(place, 8), title, this._toggle(group, x, y - 4, true)];
    return this._item({ groups: [group] }, 'nbdl-frame', name, `${name}: ${kind}`, place, true, parts);
  }

  private _box(box: Box, place: Rectangle): Item {
    const { tree } = this.outline;
    const { groups, node } = box.target;
    const [left, top] = [place.x - place.width / 2, place.y - place.height / 2];
    const y = top + BOX_HEIGHT / 2 + 4;
    const label = svg(
      'text',
      { x: left + PADDING + (groups ? TOGGLE : 0), y },
      svg('tspan', { class: 'nbdl-name' }, box.name),
      svg('tspan', { class: 'nbdl-detail', dx: SPACING }, box.detail)
    );
    const result = svg(
      'text',
      {
        class: 'nbdl-result',
        x: left + place.width - PADDING,
        y: box.kind === 'stack' ? y : y + place.height - BOX_HEIGHT
      },
      svg('tspan', { class: 'nbdl-variable' }, box.variable),
      svg('tspan', { class: 'nbdl-shape', dx: box.variable ? SPACING : 0 }, box.shape)
    );
    const parts = [rectangle(place, box.kind === 'op' ? BOX_HEIGHT / 2 : 5), label, result];
    if (groups) {
      parts.push(this._toggle(groups[0], left + PADDING - 1, y - 4, false));
    }
    if (box.kind === 'stack') {
      const behind = (by: number) =>
        rectangle({ ...place, x: place.x + by, y: place.y + by }, 5, 'nbdl-behind');
      parts.unshift(behind(5), behind(2.5));
      parts.push(...this._strip(groups!, left + PADDING, top + BOX_HEIGHT + 1, place.width - 2 * PADDING));
    }
    const group = groups && tree.graph.groups[groups[0]];
    const name = box.kind === 'stack' ? box.name : (group?.name ?? tree.graph.nodes[node!].name);
    const source = tree.sourceOf(box.target);
    const tooltip = [
      group?.role === 'module' ? `${name}: ${group.kind}(${group.settings})` : name,
      ...(source ? [`${source.label}: ${source.text}`] : [])
    ];
    const classes = `nbdl-box nbdl-${box.kind}${box.learns ? ' nbdl-learns' : ''}`;
    return this._item(box.target, classes, name, tooltip.join('\n'), place, false, parts);
  }

  /** A cell for each turn, coloured by the gradient of its result, so that folding hides no fading. */
  private _strip(groups: number[], x: number, y: number, width: number): SVGElement[] {
    const count = Math.min(groups.length, MOST_CELLS);
    const step = (width + 1.5) / count;
    return Array.from({ length: count }, (_, i) => {
      const group = groups[Math.round((i * (groups.length - 1)) / (count - 1))];
      const place = { class: 'nbdl-cell', x: x + i * step, y, width: step - 1.5, height: 9, rx: 2 };
      const element = svg('rect', place, svg('title', {}, `Open ${this.outline.title(group)}`));
      this._toggling(element, group);
      this._cells.push({ element, node: this.outline.tree.output[group] });
      return element;
    });
  }

  private _toggle(group: number, x: number, y: number, open: boolean): SVGElement {
    const d = open ? `M${x} ${y - 2}l4 4 4-4` : `M${x + 2} ${y - 4}l4 4-4 4`;
    const reach = svg('circle', { cx: x + 4, cy: y, r: 11 });
    const element = svg(
      'g',
      { class: 'nbdl-toggle' },
      svg('title', {}, open ? 'Close' : 'Open'),
      reach,
      svg('path', { d })
    );
    return this._toggling(element, group);
  }

  private _toggling(element: SVGElement, group: number): SVGElement {
    element.addEventListener('click', event => {
      event.stopPropagation();
      if (event.detail < 2) {
        this._actions.toggle(group);
      }
    });
    element.addEventListener('dblclick', event => event.stopPropagation());
    return element;
  }

  private _item(
    target: Target,
    classes: string,
    name: string,
    tooltip: string,
    place: Rectangle,
    open: boolean,
    parts: SVGElement[]
  ): Item {
    const element = svg(
      'g',
      { class: classes, role: 'button', 'aria-label': name, tabindex: -1 },
      svg('title', {}, tooltip),
      ...parts
    );
    element.addEventListener('click', event => event.detail < 2 && this._actions.click(target));
    if (target.groups) {
      element.setAttribute('aria-expanded', String(open));
      element.addEventListener('dblclick', () => this._actions.toggle(target.groups[0]));
    }
    return { target, name, element, place, open };
  }

  private _edge({ node, user }: Link, route: Point[]): SVGElement {
    const tip = route[route.length - 1];
    const base = { x: tip.x, y: tip.y - ARROW * Math.sign(tip.y - route[0].y || 1) };
    const points = [...route.slice(0, -1), base];
    const curves = points.slice(1).map((to, i) => {
      const middle = (points[i].y + to.y) / 2;
      return `C${points[i].x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
    });
    const line = svg('path', { d: `M${points[0].x} ${points[0].y}${curves.join('')}` });
    const head = svg('polygon', {
      points: `${tip.x},${tip.y} ${tip.x - 4.5},${base.y} ${tip.x + 4.5},${base.y}`
    });
    const element = svg('g', { class: 'nbdl-edge' }, svg('title', {}), line, head);

    const { tree } = this.outline;
    if (tree.isCut(node, user)) {
      // Cutting the gradient of a metric is harmless, and is drawn more quietly.
      element.classList.add('nbdl-cut', ...(tree.matters[user] ? ['nbdl-costly'] : []));
      element.append(svg('path', { class: 'nbdl-slash', d: `M${base.x - 7} ${base.y - 2}l14-4m-14 0l14-4` }));
    }
    return element;
  }
}

function rectangle({ x, y, width, height }: Rectangle, radius: number, more = ''): SVGElement {
  return svg('rect', {
    class: `nbdl-outline ${more}`,
    x: x - width / 2,
    y: y - height / 2,
    width,
    height,
    rx: radius
  });
}

/** A frame's title goes top left, unless a link comes in there and the right is free. */
function titleCorner(frame: Rectangle, width: number, routes: Point[][]): Point {
  const y = frame.y - frame.height / 2 + 15;
  const entries = routes.flatMap(route => route.filter((to, i) => i > 0 && route[i - 1].y < y && to.y >= y));
  const isFree = (x: number) => entries.every(entry => entry.x < x - 4 || entry.x > x + width);
  const [left, right] = [frame.x - frame.width / 2 + PADDING, frame.x + frame.width / 2 - PADDING - width];
  return { x: isFree(left) || !isFree(right) ? left : right, y };
}
