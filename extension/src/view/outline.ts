import { formatCount, formatRange, shorten } from './format';
import { shapeText, Target, Tree } from './tree';

/** A node, a closed group, or a stack of closed groups that repeat each other. */
export interface Box {
  id: string;
  kind: 'op' | 'parameter' | 'buffer' | 'input' | 'layer' | 'stack';
  target: Target;
  name: string;
  detail: string;
  variable: string;
  shape: string;
  /** The open group around it. */
  parent: number | null;
  learns: boolean;
}

export interface Link {
  from: string;
  to: string;
  /** The node whose value travels along the link, and the op that takes it. */
  node: number;
  user: number;
}

/** What is visible of a graph, once closed groups have swallowed their contents. */
export class Outline {
  /** In the order that they ran. */
  readonly boxes: Box[];
  readonly links: Link[];
  /** The open groups, parents first. */
  readonly frames: number[] = [];

  private readonly _covers: (Box | null)[] = [];
  private readonly _homes: Box[][];

  constructor(
    readonly tree: Tree,
    isOpen: (group: number) => boolean
  ) {
    const { nodes, failure } = tree.graph;
    this._coverGroups(isOpen);
    this._homes = nodes.map(() => []);
    const shown = new Set<Box>();
    const links = new Map<string, Link>();
    const isState = (i: number) => nodes[i].kind === 'parameter' || nodes[i].kind === 'buffer';
    nodes.forEach((node, i) => {
      if (isState(i) && tree.used[i]) {
        return;
      }
      const box = this._place(i, node.group);
      for (const input of node.inputs) {
        // A tied weight is drawn at each use. A link from its first would look like a path for data.
        const from = isState(input) ? this._place(input, node.group) : this._homes[input][0];
        shown.add(from);
        const key = `${from.id} ${box.id}`;
        // Of the links between two boxes, the one that a gradient takes says most.
        if (from !== box && (!links.has(key) || (nodes[input].tracked && node.tracked))) {
          links.set(key, { from: from.id, to: box.id, node: input, user: i });
        }
      }
      shown.add(box);
    });
    [this.boxes, this.links] = [[...shown], [...links.values()]];
    for (const box of this.boxes) {
      const output = tree.outputOf(box.target);
      if (output >= 0 && output !== failure?.node) {
        box.shape = shapeText(nodes[output]);
        box.variable = nodes[output].variable === box.name ? '' : shorten(nodes[output].variable, 12);
      }
    }
  }

  /** The boxes that are, or hide, the target. None for an open group. */
  holding(target: Target): Box[] {
    return target.groups
      ? target.groups.flatMap(group => this._covers[group] ?? [])
      : this._homes[target.node];
  }

  title(group: number): string {
    const { name, parent } = this.tree.graph.groups[group];
    return this.tree.localName(name, parent);
  }

  private _coverGroups(isOpen: (group: number) => boolean): void {
    const stacks = new Map<number | null, Box>();
    const made: Box[] = [];
    this.tree.graph.groups.forEach(({ parent, series, kind, role }, i) => {
      let box = parent === null ? null : this._covers[parent];
      if (!box && isOpen(i)) {
        this.frames.push(i);
        stacks.delete(series);
      } else if (!box) {
        box = stacks.get(series) ?? null;
        if (!box) {
          box = {
            ...BLANK,
            id: `g${i}`,
            kind: role === 'data' ? 'input' : role === 'function' ? 'op' : 'layer',
            target: { groups: [] },
            detail: kind,
            parent
          };
          made.push(box);
        }
        box.target.groups!.push(i);
        if (series !== null) {
          stacks.set(series, box);
        }
      }
      this._covers.push(box);
    });
    for (const box of made) {
      const groups = box.target.groups!;
      box.name = shorten(formatRange(this.title(groups[0]), this.title(groups.at(-1)!)), 28);
      box.detail = box.detail === box.name ? '' : clip(box.detail, 20);
      if (groups.length > 1) {
        box.kind = 'stack';
        box.detail = `${box.detail} ×${formatCount(groups.length)}`.trim();
      }
    }
  }

  private _place(position: number, group: number | null): Box {
    const node = this.tree.graph.nodes[position];
    const homes = this._homes[position];
    let box =
      (group === null ? null : this._covers[group]) ??
      homes.findLast(each => each.target.node === position && each.parent === group);
    if (!box) {
      const name = shorten(this.tree.localName(node.name, group) || node.kind, 28);
      const detail = node.kind === 'parameter' && !node.tracked ? 'frozen' : '';
      box = {
        ...BLANK,
        id: `n${position}.${group}`,
        kind: node.kind,
        target: { node: position },
        name,
        detail,
        parent: group
      };
    }
    box.learns ||= node.kind === 'parameter' && node.tracked;
    if (homes.at(-1) !== box) {
      homes.push(box);
    }
    return box;
  }
}

const BLANK = { name: '', variable: '', shape: '', learns: false };

function clip(text: string, limit: number): string {
  const characters = [...text];
  return characters.length > limit ? `${characters.slice(0, limit - 1).join('')}…` : text;
}
