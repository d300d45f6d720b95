import { Badge, Drawing, Item } from './drawing';
import { formatTime } from './format';
import { Changes, Kernel } from './protocol';
import { Run } from './runs';
import { isSame, Target, Tree } from './tree';

export function targetsOf(nodes: number[]): Target[] {
  return nodes.map(node => ({ node }));
}

export function targetOf(mark: Changes['marks'][number]): Target {
  return mark.node === undefined ? { groups: [mark.group!] } : { node: mark.node };
}

/** The parameters that could learn, and that the backward pass did not reach. */
export function starved(run: Run, tree: Tree): number[] {
  const sizes = run.sample?.nodes;
  const parameters = tree.graph.layers.flatMap(layer => layer.parameters);
  return sizes ? parameters.filter(node => sizes[node] === null) : [];
}

/** Mark what is wrong, what changed and what takes time. Each box gets the badge that matters most. */
export function annotate(
  drawing: Drawing,
  run: Run,
  changes: Changes | null,
  kernels: Kernel[] | null
): void {
  const { tree } = drawing.outline;
  const badges = new Map<Item, Badge>();
  const badge = (targets: Target[], text: string, tone: Badge['tone']) =>
    drawing.itemsOf(targets).forEach(item => badges.set(item, { text, tone }));

  const marks = changes?.marks ?? [];
  drawing.mark('nbdl-changed', marks.map(targetOf));
  badge(marks.map(targetOf), 'changed', 'change');
  for (const mark of marks.filter(each => each.was === null)) {
    const target = targetOf(mark);
    const own = [...drawing.itemsOf([target])].filter(item => isSame(item.target, target));
    own.forEach(item => badges.set(item, { text: 'new', tone: 'change' }));
  }

  const without = targetsOf(starved(run, tree));
  drawing.mark('nbdl-starved', without);
  badge(without, 'no gradient', 'warning');
  const lacking = new Set(without.map(target => target.node));
  for (const item of drawing.itemsOf(without)) {
    const all = item.target.groups ? tree.parametersOf(item.target.groups) : [];
    const some = all.filter(node => lacking.has(node)).length;
    if (some < all.filter(node => tree.graph.nodes[node].tracked).length) {
      badges.set(item, { text: `${some} without gradient`, tone: 'warning' });
    }
  }

  const times = new Map<Item, number>();
  for (const { nodes, seconds } of kernels ?? []) {
    const [item] = drawing.itemsOf(targetsOf(nodes.slice(0, 1)));
    if (item) {
      times.set(item, (times.get(item) ?? 0) + seconds);
    }
  }
  times.forEach((seconds, item) => badges.set(item, { text: formatTime(seconds), tone: 'time' }));

  const trail = run.trail && run.trail.step <= (run.sample?.step ?? Infinity) ? run.trail : null;
  const carriers = new Set(trail?.path);
  drawing.mark('nbdl-carrier', targetsOf([...carriers]));
  for (const { element, node, user } of drawing.edges) {
    element.classList.toggle('nbdl-carrier', carriers.has(node) && carriers.has(user));
  }
  const origin = targetsOf(trail?.path.slice(0, 1) ?? []);
  const born = tree.graph.nodes[trail?.path[0] ?? -1]?.kind === 'op';
  badge(origin, `${trail?.what} ${born ? 'born here' : 'in here'}`, 'error');

  const failed = targetsOf(tree.graph.failure ? [tree.graph.failure.node] : []);
  drawing.mark('nbdl-failed', [...failed, ...origin]);
  badge(failed, 'failed', 'error');
  drawing.showBadges(badges);
}
