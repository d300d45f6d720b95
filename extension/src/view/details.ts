import { button, html, Memo, setText, svg, tool } from './dom';
import {
  formatCount,
  formatNumber,
  formatRange,
  formatShape,
  formatShare,
  formatSize,
  plural
} from './format';
import { Host, Selected } from './host';
import { targetOf } from './marks';
import { Details, Statistics, WireNumber } from './protocol';
import { Run } from './runs';
import { elementsOf, isSame, shapeText, Target, Tree } from './tree';

const MOST_PARAMETERS = 4;
const KINDS: Record<string, string> = { data: 'input', function: 'op' };

export function describe(tree: Tree, target: Target): Selected {
  const { nodes, groups } = tree.graph;
  const output = nodes[tree.outputOf(target)];
  const role = target.groups && groups[target.groups[0]].role;
  const names = target.groups?.map(group => groups[group].name);
  return {
    name: names ? formatRange(names[0], names.at(-1)!) : output.name || output.kind,
    kind: role ? (KINDS[role] ?? 'module') : output.kind,
    shape: output?.shape ?? [],
    dtype: output?.dtype ?? '',
    source: tree.sourceOf(target)
  };
}

/** The selected node: where it comes from, and how its value and its gradient are spread. */
export class DetailsView {
  readonly root = html('section', 'nbdl-details');

  private _shown: [Tree, Target] | null = null;
  private readonly _spreads = html('div', 'nbdl-spreads');
  private readonly _when = html('span', 'nbdl-note');
  private _norms: { element: HTMLElement; node: number }[] = [];
  private _details: Details | null = null;
  private readonly _drawn = new Memo();
  private _asked: number | null = null;
  private _asking = false;
  private _run: Run | null = null;

  constructor(
    private readonly _host: Host,
    private readonly _select: (target: Target | null) => void
  ) {
    this.root.setAttribute('aria-label', 'Details');
    this.root.hidden = true;
  }

  show(run: Run, tree: Tree | null, target: Target | null): void {
    this._run = run;
    this.root.hidden = !tree || !target;
    if (!tree || !target) {
      this._shown = null;
      return;
    }
    if (this._shown?.[0] !== tree || this._shown[1] !== target) {
      this._shown = [tree, target];
      [this._details, this._asked] = [null, null];
      this._build(run, tree, target);
    }
    const node = tree.outputOf(target);
    const pushed = run.details[node];
    if (pushed && pushed.step >= (this._details?.step ?? -1)) {
      this._details = pushed;
    }
    const sizes = run.sample?.nodes;
    this._norms.forEach(({ element, node }) => setText(element, sizes ? formatSize(sizes[node]) : ''));
    void this._ask(run, node);
    this._drawSpreads(run, tree, node);
  }

  /** One request at a time, for the latest sample. */
  private async _ask(run: Run, node: number): Promise<void> {
    const step = run.latest?.step ?? 0;
    if (
      !this._host.request ||
      node < 0 ||
      this._asking ||
      this._asked === step ||
      this._details?.step === step
    ) {
      return;
    }
    const shown = this._shown;
    [this._asking, this._asked] = [true, step];
    const answer = await this._host
      .request('details', { run: run.id, revision: run.revision, node })
      .catch(() => null);
    this._asking = false;
    if (shown === this._shown && answer) {
      this._details = answer as Details;
    }
    if (this._shown && this._run) {
      this.show(this._run, ...this._shown);
    }
  }

  private _build(run: Run, tree: Tree, target: Target): void {
    const { nodes, groups, sources } = tree.graph;
    const { name, kind, source } = describe(tree, target);
    const group = target.groups && groups[target.groups[0]];
    const output = nodes[tree.outputOf(target)];
    const module = tree.around(group ? null : output.group).find(each => groups[each].role === 'module');
    const count = (target.groups?.length ?? 0) > 1 ? ` ×${formatCount(target.groups!.length)}` : '';
    const frozen = kind === 'parameter' && !output.tracked ? 'frozen ' : '';
    const what = group
      ? (group.role === 'module' ? `${group.kind}(${group.settings})` : group.kind || kind) + count
      : kind === 'op' && module !== undefined
        ? `in ${groups[module].name}`
        : frozen + kind;
    const kindText = html('span', 'nbdl-kind', what);
    kindText.title = what;
    const heading = html(
      'div',
      'nbdl-heading',
      html('h4', '', name),
      kindText,
      tool('close', 'Close the details', () => this._select(null))
    );

    const parameters = target.groups ? tree.parametersOf(target.groups) : [];
    const size = parameters.reduce((sum, node) => sum + elementsOf(nodes[node]), 0);
    const was = run.changes?.marks.find(mark => isSame(targetOf(mark), target))?.was;
    const facts = [
      ...(output?.dtype
        ? [`${output.variable ? `${output.variable}: ` : ''}${formatShape(output.shape)} ${output.dtype}`]
        : []),
      ...(size ? [plural(size, 'parameter')] : []),
      ...(was ? [`was ${was}`] : [])
    ];
    const lines = [
      source,
      ...(group && group.source !== null && group.called !== null && group.source !== group.called
        ? [sources[group.source]]
        : [])
    ];
    const links = lines.flatMap(each => {
      if (!each) {
        return [];
      }
      const parts = [
        html('span', 'nbdl-where', each.label.replace(/^.*[/\\]/, '')),
        html('code', '', each.text)
      ];
      const jump = this._host.jump?.bind(this._host);
      const line = jump
        ? button('nbdl-plain nbdl-line', () => jump(each, true), ...parts)
        : html('div', 'nbdl-line', ...parts);
      line.title = `${each.label}: ${each.text}`;
      return line;
    });

    this._norms = [];
    const rows = (parameters.length > MOST_PARAMETERS ? [] : parameters).map(node => {
      const element = html('span', 'nbdl-number');
      this._norms.push({ element, node });
      const label = html('span', 'nbdl-where', tree.localName(nodes[node].name, target.groups![0]));
      const note = html('span', 'nbdl-note', nodes[node].tracked ? (run.latest ? 'gradient' : '') : 'frozen');
      return button(
        'nbdl-plain nbdl-parameter-row',
        () => this._select({ node }),
        label,
        html('span', '', shapeText(nodes[node])),
        note,
        nodes[node].tracked ? element : ''
      );
    });
    const summary = html('div', 'nbdl-facts', html('span', '', facts.join(' · ')), this._when);
    this.root.replaceChildren(heading, summary, ...links, this._spreads, ...rows);
  }

  private _drawSpreads(run: Run, tree: Tree, node: number): void {
    const details = this._details;
    if (!this._drawn.changed(this._shown, details, this._asking && !details)) {
      return;
    }
    setText(this._when, details && run.passes > 1 ? `step ${formatCount(details.step)}` : '');
    const { nodes, failure } = tree.graph;
    const say = (text: string) => html('p', 'nbdl-note', text);
    if (node === failure?.node) {
      this._spreads.replaceChildren(html('p', 'nbdl-message', failure.message));
    } else if (node < 0) {
      this._spreads.replaceChildren(say('It was not called, so its parameters get no gradient.'));
    } else if (!details) {
      this._spreads.replaceChildren(
        say(this._asking ? 'Asking the kernel…' : 'No statistics were kept for this node.')
      );
    } else {
      const why = !nodes[node].tracked
        ? 'It does not require one.'
        : tree.graph.root === null
          ? 'No backward pass ran.'
          : 'None reached it.';
      this._spreads.replaceChildren(
        spread('Value', details.value, 'It was not kept.'),
        spread('Gradient', details.gradient, why)
      );
    }
  }
}

function spread(title: string, statistics: Statistics | null, absence: string): HTMLElement {
  const element = html(
    'figure',
    `nbdl-spread nbdl-spread-${title.toLowerCase()}`,
    html('figcaption', '', title)
  );
  if (!statistics?.count) {
    element.append(html('p', 'nbdl-note', statistics ? 'It has no elements.' : absence));
    return element;
  }
  const { count, mean, std, min, max, zeros, nans, infinities, histogram } = statistics;
  const text = (value: WireNumber) =>
    Number.isInteger(value) && Math.abs(Number(value)) < 1e5 ? String(value) : formatNumber(Number(value));
  const rows: [string, string][] = [];
  if (min !== null && min === max) {
    element.append(
      html(
        'p',
        'nbdl-single',
        text(min),
        html('span', 'nbdl-note', count === 1 ? '' : nans + infinities ? ' where finite' : ' everywhere')
      )
    );
  } else if (min !== null) {
    const tallest = Math.max(...histogram, 1);
    // By square roots, or the zeros after a ReLU would flatten every other bar.
    const bars = histogram.map((n, i) => {
      const height = n ? Math.max(40 * Math.sqrt(n / tallest), 1) : 0;
      return svg('rect', { x: i + 0.08, width: 0.84, y: 40 - height, height });
    });
    const attributes = { viewBox: `0 0 ${histogram.length} 40`, preserveAspectRatio: 'none', role: 'img' };
    const label = svg(
      'title',
      {},
      `Histogram of the ${title.toLowerCase()}. Heights are square roots of counts.`
    );
    element.append(
      svg('svg', attributes, label, ...bars),
      html('div', 'nbdl-ends', html('span', '', text(min)), html('span', '', text(max)))
    );
    rows.push(['mean', text(mean)], ['std', text(std)], ['zeros', formatShare(zeros, count)]);
  }
  const list = html(
    'dl',
    '',
    ...rows.flatMap(([name, value]) => [html('dt', '', name), html('dd', '', value)])
  );
  for (const [name, n] of [
    ['NaN', nans],
    ['inf', infinities]
  ] as const) {
    if (n) {
      list.append(
        html('dt', 'nbdl-bad', name),
        html('dd', 'nbdl-bad', `${formatCount(n)} of ${formatCount(count)}`)
      );
    }
  }
  element.append(list);
  return element;
}
