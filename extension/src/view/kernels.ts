import { button, html, tool } from './dom';
import { formatShare, formatTime, plural } from './format';
import { Host } from './host';
import { Kernel } from './protocol';
import { Run } from './runs';
import { Tree } from './tree';

const MOST_ROWS = 60;

/** A compiled step's kernels, the slowest first. Choosing one lights up the ops that were fused into it. */
export class KernelsView {
  readonly root = html('section', 'nbdl-kernels');

  constructor(
    private readonly _light: (nodes: number[]) => void,
    private readonly _close: () => void
  ) {
    this.root.setAttribute('aria-label', 'Kernels');
    this.root.hidden = true;
  }

  async load(host: Host, run: Run, tree: Tree): Promise<Kernel[] | null> {
    this._say('Asking the kernel…');
    try {
      const kernels = (await host.request!('kernels', { run: run.id, revision: run.revision })) as Kernel[];
      this._show(kernels, tree);
      return kernels;
    } catch (error) {
      this._say(`The kernel gave no times: ${error instanceof Error ? error.message : String(error)}`);
      return null;
    }
  }

  private _say(text: string): void {
    this.root.replaceChildren(this._heading(''), html('p', 'nbdl-note', text));
  }

  private _show(kernels: Kernel[], tree: Tree): void {
    if (!kernels.length) {
      return this._say('The compiled function that ran this step has been replaced or deleted since.');
    }
    const total = kernels.reduce((sum, kernel) => sum + kernel.seconds, 0);
    const ranked = kernels.toSorted((a, b) => b.seconds - a.seconds);
    const { nodes, groups } = tree.graph;
    const rows = ranked.slice(0, MOST_ROWS).map(kernel => {
      const module = tree
        .around(nodes[kernel.nodes[0]]?.group ?? null)
        .find(group => groups[group].role === 'module');
      const where = module === undefined ? '' : groups[module].name;
      const ops = kernel.ops.join(' + ') || kernel.kind;
      const choose = () => {
        rows.forEach(each => each.setAttribute('aria-pressed', String(each === row)));
        this._light(kernel.nodes);
      };
      const row = button(
        'nbdl-plain nbdl-kernel',
        choose,
        html('span', 'nbdl-number', formatTime(kernel.seconds)),
        html('span', 'nbdl-fused', html('span', '', ops), ' ', html('span', 'nbdl-note', where)),
        html('span', 'nbdl-note nbdl-number', formatShare(kernel.seconds, total || 1))
      );
      row.title = `${kernel.kind}: ${ops}${where && ` in ${where}`}, ${plural(kernel.calls, 'call')} a step`;
      row.style.setProperty('--nbdl-position', String(kernel.seconds / (ranked[0].seconds || 1)));
      return row;
    });
    const rest = ranked.slice(MOST_ROWS);
    const others = `${plural(rest.length, 'more kernel')}: ${formatTime(rest.reduce((sum, each) => sum + each.seconds, 0))}`;
    const list = html('div', 'nbdl-list', ...rows, rest.length ? html('p', 'nbdl-note', others) : '');
    this.root.replaceChildren(
      this._heading(`${plural(kernels.length, 'kernel')}, ${formatTime(total)} a step`),
      list
    );
  }

  private _heading(note: string): HTMLElement {
    return html(
      'div',
      'nbdl-heading',
      html('h4', '', 'Native code'),
      html('span', 'nbdl-kind', note),
      tool('close', 'Hide the kernels', this._close)
    );
  }
}
