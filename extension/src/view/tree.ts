import { formatShape } from './format';
import { Place } from './host';
import { Graph, GraphNode, Source } from './protocol';

/** A node, or one or more neighbouring groups. */
export type Target = { node: number; groups?: undefined } | { groups: number[]; node?: undefined };

/** What follows from a graph's structure, worked out once. */
export class Tree {
  /** For each group, a name that it keeps when the graph changes. */
  readonly keys: string[] = [];
  /** For each group, its first and last op, and the op whose result leaves it. -1 if it has none. */
  readonly first: Int32Array;
  readonly last: Int32Array;
  readonly output: Int32Array;
  /** For each node, whether an op takes it, and whether the root depends on it. */
  readonly used: Uint8Array;
  readonly matters: Uint8Array;
  readonly ops: number;

  constructor(readonly graph: Graph) {
    const { nodes, groups } = graph;
    const counts = new Map<string, number>();
    for (const { name, parent } of groups) {
      const key = `${parent === null ? '' : this.keys[parent]}/${name}`;
      counts.set(key, (counts.get(key) ?? 0) + 1);
      this.keys.push(`${key}#${counts.get(key)}`);
    }

    [this.first, this.last, this.output] = [0, 1, 2].map(() => new Int32Array(groups.length).fill(-1));
    [this.used, this.matters] = [0, 1].map(() => new Uint8Array(nodes.length));
    nodes.forEach((node, i) => {
      for (const group of node.kind === 'op' ? this.around(node.group) : []) {
        this.first[group] = this.first[group] < 0 ? i : this.first[group];
        this.last[group] = i;
      }
    });
    for (let i = nodes.length - 1; i >= 0; i--) {
      this.matters[i] ||= Number(i === graph.root);
      for (const input of nodes[i].inputs) {
        this.used[input] = 1;
        this.matters[input] ||= this.matters[i];
        for (const group of nodes[input].kind === 'op' ? this.around(nodes[input].group) : []) {
          if (i > this.last[group]) {
            this.output[group] = Math.max(this.output[group], input);
          }
        }
      }
    }
    this.output.forEach((output, group) => (this.output[group] = output < 0 ? this.last[group] : output));
    this.ops = nodes.filter(node => node.kind === 'op').length;
  }

  /** A group and those around it, innermost first. */
  around(group: number | null): number[] {
    const found = [];
    for (; group !== null; group = this.graph.groups[group].parent) {
      found.push(group);
    }
    return found;
  }

  /** Whether a value that needs a gradient goes into an op that passes none back. */
  isCut(node: number, user: number): boolean {
    const { nodes, failure } = this.graph;
    // Under no_grad every parameter would count, and that is no surprise to anyone.
    return nodes[node].kind === 'op' && nodes[node].tracked && !nodes[user].tracked && user !== failure?.node;
  }

  /** The node whose value stands for the target, or -1. */
  outputOf(target: Target): number {
    return target.node ?? this.output[target.groups.at(-1)!];
  }

  /** The parameters that the groups' ops use, or that they hold unused. */
  parametersOf(groups: number[]): number[] {
    const { nodes } = this.graph;
    const [first, last] = [this.first[groups[0]], this.last[groups.at(-1)!]];
    const taken = nodes.slice(Math.max(first, 0), last + 1).flatMap(node => node.inputs);
    const inside = new Set(groups);
    const held = nodes.flatMap((node, i) =>
      node.kind === 'parameter' && !this.used[i] && this.around(node.group).some(g => inside.has(g)) ? i : []
    );
    return [...new Set([...taken, ...held])].filter(i => nodes[i].kind === 'parameter');
  }

  sourceOf(target: Target): Source | null {
    const { nodes, groups, sources } = this.graph;
    const group = target.groups && groups[target.groups[0]];
    const fallback = nodes[target.node ?? this.first[target.groups[0]]]?.source;
    const source = group?.called ?? group?.source ?? fallback;
    return source === null || source === undefined ? null : sources[source];
  }

  /** What a line made: its ops and parameters, and the modules that it built or called. */
  at(place: Place): Target[] {
    const { nodes, groups, sources } = this.graph;
    const onLine = sources.map(source => source.cell === place.cell && source.line === place.line);
    const exact = sources.map((source, i) => onLine[i] && String(source.columns) === String(place.columns));
    const wanted = place.columns && exact.includes(true) ? exact : onLine;
    if (!wanted.includes(true)) {
      return [];
    }
    const has = (source: number | null) => source !== null && wanted[source];
    const modules = groups.map(group => has(group.source) || has(group.called));
    const inModule = (group: number | null) => this.around(group).some(each => modules[each]);
    return [
      ...groups.flatMap((_, i) => (modules[i] ? { groups: [i] } : [])),
      ...nodes.flatMap((node, i) => (has(node.source) && !inModule(node.group) ? { node: i } : []))
    ];
  }

  /** In the order that they ran. What a matching module holds is left out. */
  search(query: string): Target[] {
    const words = query
      .toLowerCase()
      .replace(/(\d)x(?=\d)/g, '$1×')
      .split(/\s+/)
      .filter(Boolean);
    const fits = (...texts: string[]) => {
      const text = texts.join(' ').toLowerCase();
      return words.length > 0 && words.every(word => text.includes(word));
    };
    const { nodes, groups } = this.graph;
    const modules = groups.map(
      group => ['module', 'function', 'data'].includes(group.role) && fits(group.name, group.kind)
    );
    const inModule = (group: number | null) => this.around(group).some(each => modules[each]);
    const found: Target[] = [
      ...groups.flatMap((group, i) => (modules[i] && !inModule(group.parent) ? { groups: [i] } : [])),
      ...nodes.flatMap((node, i) =>
        fits(node.name, node.variable, shapeText(node)) && !inModule(node.group) ? { node: i } : []
      )
    ];
    const when = (target: Target) => target.node ?? this.first[target.groups[0]];
    return found.sort((a, b) => when(a) - when(b));
  }

  /** The same thing in this graph, which has replaced `before`, as when a batch has another size. */
  twinOf(target: Target, before: Tree): Target | null {
    if (target.groups) {
      const group = this.keys.indexOf(before.keys[target.groups[0]]);
      return group < 0 ? null : { groups: [group] };
    }
    return this.graph.nodes[target.node]?.name === before.graph.nodes[target.node].name ? target : null;
  }

  /** A name without the part that a frame around it already shows. */
  localName(name: string, frame: number | null): string {
    for (const group of this.around(frame)) {
      const prefix = this.graph.groups[group].name;
      if (name.startsWith(`${prefix}.`) || name.startsWith(`${prefix}[`)) {
        return name.slice(prefix.length).replace(/^\./, '');
      }
    }
    return name;
  }
}

export function shapeText({ shape, dtype }: GraphNode): string {
  return dtype === 'float32' || !dtype ? formatShape(shape) : `${formatShape(shape)} ${dtype}`;
}

export function elementsOf(node: GraphNode): number {
  return node.shape.reduce((a, b) => a * b, 1);
}

export function isSame(a: Target, b: Target): boolean {
  return a.node === b.node && String(a.groups) === String(b.groups);
}
