import { describe, DetailsView } from './details';
import { html, Memo } from './dom';
import { explainEmptiness } from './empty';
import { download } from './exporting';
import { FlowView } from './flow';
import { GraphView } from './graph';
import { Header } from './header';
import { ExportFormat, Host, Inspector, Place, Pointer, Tab } from './host';
import { KernelsView } from './kernels';
import { LossView } from './loss';
import { targetsOf } from './marks';
import { Layer, WireSample } from './protocol';
import { Run, Runs, Sample } from './runs';
import { Tabs } from './tabs';
import { Target, Tree } from './tree';

/** From this many pixels on, the graph stays in sight beside the other tabs. */
const WIDE = 580;

/** Draws a kernel's runs into `root`. It needs a DOM and the style sheet, and nothing of JupyterLab. */
export class View implements Inspector {
  readonly root: HTMLElement;

  private readonly _header = new Header(id => this._change(() => this._runs?.choose(id)));
  private readonly _tabs = new Tabs(() => this.show(this._runs));
  private readonly _flow = new FlowView((layer, step) => this._chooseLayer(layer, step));
  private readonly _loss = new LossView(step => this._change(() => (this._run!.step = step)));
  private readonly _kernels = new KernelsView(
    nodes => this._graph.light('lit', targetsOf(nodes), true),
    () => void this._toggleKernels()
  );
  private readonly _graph: GraphView = new GraphView({
    select: (target, how) => this._select(target, how),
    kernels: () => void this._toggleKernels(),
    export: format => void this.export(format).catch(console.warn)
  });
  private readonly _details: DetailsView;
  private readonly _pages = html('div', 'nbdl-pages', this._flow.root);
  private readonly _empty = html('div', 'nbdl-empty');
  private readonly _observer = new ResizeObserver(([entry]) => {
    this._width = entry.contentRect.width;
    this.restyle();
  });
  private readonly _fetched = new WeakSet<Sample>();
  private readonly _explained = new Memo();
  private _width = 0;
  private _runs: Runs | null = null;
  private _run: Run | null = null;
  private _tree: Tree | null = null;
  private _selected: Target | null = null;
  private _place: Place | null = null;

  constructor(readonly host: Host = {}) {
    this._details = new DetailsView(host, target => (target ? this._graph.goTo(target) : this._select(null)));
    const drawers = html('div', 'nbdl-drawers', this._kernels.root, this._details.root);
    const parts = [
      this._header.root,
      this._tabs.root,
      this._graph.root,
      this._pages,
      this._empty,
      drawers,
      this._loss.root
    ];
    this.root = html('div', 'nbdl-view', ...parts);
    this._tabs.add('graph', 'Graph', this._graph.root);
    this._tabs.add('flow', 'Gradient flow', this._flow.root);
    this._observer.observe(this.root);
    this.show(null);
  }

  get hasGraph(): boolean {
    return Boolean(this._runs?.shown?.graph);
  }

  /** `runs` is null when there is no notebook to follow. */
  show(runs: Runs | null): void {
    const run = runs?.shown ?? null;
    const fresh = run !== this._run;
    [this._runs, this._run] = [runs, run];
    this._arrange();
    if (!runs || !run) {
      this._tree = null;
      this._select(null);
      return;
    }
    const before = this._tree;
    if (run.graph !== (before?.graph ?? null)) {
      this._tree = run.graph && new Tree(run.graph);
    }
    this._header.show(runs.all, run);
    this._graph.toolbar.kernels.hidden = !run.compiled || !this.host.request;
    if (this._tree !== before && !this._kernels.root.hidden) {
      void this._toggleKernels();
    }
    this._loss.show(run);
    this._graph.show(run, this._tree, runs.opened);
    if (this._tree !== before) {
      const kept = !fresh && before && this._selected && this._tree?.twinOf(this._selected, before);
      this._graph.light('lit', this._place ? (this._tree?.at(this._place) ?? []) : []);
      this._select(kept || null);
    }
    this._flow.show(run, this._flow.root.hidden ? 0 : this._width);
    this._details.show(run, this._tree, this._selected);
    void this._fetchSample(run);
  }

  addTab(id: string, label: string, content: HTMLElement): Tab {
    this._pages.append(content);
    const tab = this._tabs.add(id, label, content);
    this._arrange();
    return tab;
  }

  openTab(id: string): void {
    this._tabs.open(id);
  }

  highlight(place: Place | null): void {
    if (place?.cell === this._place?.cell && place?.line === this._place?.line) {
      return;
    }
    this._place = place;
    const targets = place ? (this._tree?.at(place) ?? []) : [];
    // A click on a node moves the cursor to its line, whose first node may be far away.
    const source = this._selected && this._tree?.sourceOf(this._selected);
    this._graph.light('lit', targets, source?.cell !== place?.cell || source?.line !== place?.line);
  }

  selectFinding(finding: Pointer | null, inAnyRun = false): boolean {
    const find = (tree: Tree) =>
      [...(finding?.sites ?? []), ...(finding?.path ?? [])].map(place => tree.at(place));
    const others = this._runs?.all.toReversed().filter(run => run !== this._run) ?? [];
    if (finding && inAnyRun && !(this._tree && find(this._tree).flat().length)) {
      const other = others.find(run => run.graph && find(new Tree(run.graph)).flat().length);
      if (other) {
        this._change(() => this._runs!.choose(other.id));
      }
    }
    const found = this._tree ? find(this._tree).filter(targets => targets.length) : [];
    // The later sites are the calls around the first, or other suspects, and would light up whole models.
    const targets = finding?.path?.length ? found.flat().filter(target => !target.groups) : (found[0] ?? []);
    if (found.length) {
      this._graph.reveal(found[0][0]);
    }
    this._graph.light('pointed', [...(found[0] ?? []), ...targets]);
    return found.length > 0;
  }

  async export(format: ExportFormat): Promise<void> {
    this.restyle();
    if (!this._run || !this._graph.drawing) {
      throw new Error('There is no graph to export yet.');
    }
    await download(format, this._run, this._graph.drawing);
  }

  fit(): void {
    this._revealGraph();
    this._graph.viewport.fit();
  }

  focusSearch(): void {
    this._revealGraph();
    this._graph.toolbar.search.focus();
  }

  /** Select what has this name, as a search's first exact match. */
  selectNamed(name: string | null): void {
    const { nodes, groups } = this._tree?.graph ?? { nodes: [], groups: [] };
    const [group, node] = [groups, nodes].map(all => all.findIndex(each => each.name === name));
    if (group < 0 && node < 0) {
      this._select(null);
    } else if (!this._selected || describe(this._tree!, this._selected).name !== name) {
      this._graph.goTo(group < 0 ? { node } : { groups: [group] });
    }
  }

  restyle(): void {
    this._detectTheme();
    this.show(this._runs);
    this._graph.restyle();
    this._loss.restyle();
  }

  dispose(): void {
    this._observer.disconnect();
    this._graph.viewport.dispose();
    this._loss.dispose();
    this.root.remove();
  }

  private _change(action: () => unknown): void {
    action();
    this.show(this._runs);
  }

  private _revealGraph(): void {
    if (this._graph.root.hidden) {
      this.openTab('graph');
    }
  }

  /** By the paper's colour, since each kind of host announces its theme in another way. */
  private _detectTheme(): void {
    const [red, green, blue] =
      getComputedStyle(this.root)
        .backgroundColor.match(/[\d.]+/g)
        ?.map(Number) ?? [];
    this.root.dataset.theme = red + green + blue < 384 ? 'dark' : 'light';
  }

  private _arrange(): void {
    const run = this._run;
    const wide = this._width ? this._width >= WIDE : this.root.classList.contains('nbdl-wide');
    const own: Record<string, boolean> = { graph: !wide, flow: Boolean(run?.latest) };
    const offered = [...this._tabs.entries]
      .filter(([id, { count }]) => (run ? (own[id] ?? true) : count > 0))
      .map(([id]) => id);
    const open = offered.includes(this._tabs.current) ? this._tabs.current : offered.at(0);
    this._tabs.show(offered.join() === 'graph' ? [] : offered, open);
    this._tabs.entries.forEach(({ content }, id) => (content.hidden = id !== open));
    this._graph.root.hidden = !run || (!wide && open !== 'graph');
    this._pages.hidden = open === undefined || open === 'graph';
    this._header.root.hidden = !run;
    this._loss.root.hidden ||= !run;
    this._empty.hidden = Boolean(run) || open !== undefined;
    this.root.classList.toggle('nbdl-wide', wide && Boolean(run));
    this.root.dataset.tab = open ?? '';

    if (!run && this._explained.changed(this._runs === null, this._runs?.foreignVersion)) {
      this._empty.replaceChildren(...explainEmptiness(this._runs));
    }
  }

  private _select(target: Target | null, how?: 'click' | 'enter'): void {
    const changed = target !== this._selected;
    this._selected = target;
    this._graph.viewport.hold(target !== null || !this._kernels.root.hidden);
    this._graph.light('selected', target ? [target] : []);
    if (this._run) {
      this._details.show(this._run, this._tree, target);
    } else {
      this._details.root.hidden = this._kernels.root.hidden = true;
    }
    const selected = target && describe(this._tree!, target);
    if (changed) {
      this.host.selected?.(selected);
    }
    if (how && selected?.source) {
      this.host.jump?.(selected.source, how === 'enter');
    }
    if (how === 'click') {
      // The details may now cover it. A double click's second half has to land first.
      setTimeout(() => target === this._selected && this._graph.light('selected', [target!], true), 350);
    }
  }

  private _chooseLayer(layer: Layer, step: number | null): void {
    const group = this._tree!.graph.groups.findIndex(each => each.name === layer.name);
    this._graph.goTo(group < 0 ? { node: layer.parameters[0] } : { groups: [group] });
    if (step !== null) {
      this._change(() => (this._run!.step = step === this._run!.latest?.step ? null : step));
    }
  }

  private async _toggleKernels(): Promise<void> {
    const [run, tree, panel] = [this._run, this._tree, this._kernels.root];
    panel.hidden = !panel.hidden;
    this._graph.toolbar.kernels.setAttribute('aria-pressed', String(!panel.hidden));
    this._graph.light('lit', []);
    const kernels = !panel.hidden && run && tree ? await this._kernels.load(this.host, run, tree) : null;
    this._graph.kernels = !panel.hidden && tree === this._tree ? kernels : null;
    this._graph.repaint();
  }

  /** The gradients of the nodes at a step that this page was not there for, or has forgotten. */
  private async _fetchSample(run: Run): Promise<void> {
    const { sample, revision } = run;
    if (!sample || sample.nodes || !this.host.request || this._fetched.has(sample)) {
      return;
    }
    this._fetched.add(sample);
    const args = { run: run.id, revision, step: sample.step };
    const answer = (await this.host.request('sample', args).catch(() => null)) as WireSample | null;
    if (answer?.nodes && revision === run.revision) {
      this._change(() =>
        run.addSamples(
          [answer],
          run.samples.map(each => each.step)
        )
      );
    }
  }
}
