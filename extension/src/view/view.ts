import { html, section } from './dom';
import { formatCount, formatNumber } from './format';
import { GradientsView } from './gradients';
import { GraphView } from './graph';
import { ExportFormat, Host, Inspector, Place, Pointer, Tab } from './host';
import { LossView } from './loss';
import { VERSION } from './protocol';
import { Run, Runs } from './runs';

const EXAMPLE = `import nbdl as torch

w = torch.randn(3, requires_grad=True)
(w * w).sum().backward()`;

/** Draws a kernel's runs into `root`. It needs a DOM and the style sheet, and nothing of JupyterLab. */
export class View implements Inspector {
  private readonly _picker = html('select', 'nbdl-picker');
  private readonly _status = html('span', 'nbdl-status');
  private readonly _graph = new GraphView();
  private readonly _gradients = new GradientsView();
  private readonly _loss = new LossView();
  private readonly _header = html('header', 'nbdl-header', this._picker, this._status);
  private readonly _body = html(
    'div',
    'nbdl-body',
    this._header,
    this._graph.root,
    this._gradients.root,
    this._loss.root
  );
  private readonly _empty = html('div', 'nbdl-empty');
  private _runs: Runs | null = null;
  private _listed: Run[] = [];

  readonly root = html('div', 'nbdl-view', this._empty, this._body);

  constructor(readonly host: Host = {}) {
    this._picker.setAttribute('aria-label', 'The backward() call to show');
    this._picker.addEventListener('change', () => {
      this._runs?.choose(Number(this._picker.value));
      this.show(this._runs);
    });
    this.show(null);
  }

  /** `runs` is null when there is no notebook to follow. */
  show(runs: Runs | null): void {
    this._runs = runs;
    const run = runs?.shown ?? null;
    this._body.hidden = run === null;
    this._empty.hidden = run !== null;
    if (!runs || !run) {
      this._empty.replaceChildren(...explainEmptiness(runs));
      return;
    }
    this._showHeader(runs.all, run);
    this._graph.show(run);
    this._gradients.show(run);
    this._loss.show(run);
  }

  get hasGraph(): boolean {
    return Boolean(this._runs?.shown?.graph);
  }

  addTab(id: string, label: string, content: HTMLElement): Tab {
    const count = html('span', '');
    const part = section(`nbdl-${id}`, label, count, content);
    part.hidden = true;
    this.root.prepend(part);
    return {
      setCount: n => {
        count.textContent = String(n);
        part.hidden = n === 0;
      },
      open: () => this.openTab(id)
    };
  }

  openTab(id: string): void {
    this.root.querySelector(`.nbdl-${id}`)?.scrollIntoView();
  }

  highlight(place: Place | null): void {
    this.root.dataset.line = place ? String(place.line) : '';
  }

  selectFinding(finding: Pointer | null): boolean {
    this.highlight(finding?.sites[0] ?? null);
    return false;
  }

  export(format: ExportFormat): Promise<void> {
    return Promise.reject(new Error(`This graph cannot be saved as ${format}`));
  }

  fit(): void {
    this.openTab('graph');
  }

  focusSearch(): void {
    this._picker.focus();
  }

  dispose(): void {
    this.root.remove();
  }

  restyle(): void {
    this._loss.restyle();
  }

  private _showHeader(all: Run[], run: Run): void {
    // Touching the options on every message would close the list while the user is choosing.
    if (all.length !== this._listed.length || all.some((each, i) => each !== this._listed[i])) {
      this._listed = all;
      const options = all.map(each => new Option(each.title, String(each.id)));
      this._picker.replaceChildren(...options);
    }
    if (this._picker.value !== String(run.id)) {
      this._picker.value = String(run.id);
    }
    this._picker.title = run.source?.text ?? '';

    const steps = `${formatCount(run.passes)} ${run.passes === 1 ? 'step' : 'steps'}`;
    const rate = run.rate === null ? '' : ` · ${(run.rate < 10 ? formatNumber : formatCount)(run.rate)}/s`;
    this._status.textContent = steps + rate;
    this._status.title = run.live ? 'The cell is running' : 'The cell has ended';
    this._status.dataset.live = String(run.live);
  }
}

function explainEmptiness(runs: Runs | null): HTMLElement[] {
  if (runs === null) {
    return [
      html('h3', '', 'No notebook is open'),
      html(
        'p',
        '',
        'This panel draws the graph, the gradients and the loss of a notebook that trains with nbdl.'
      )
    ];
  }
  if (runs.foreignVersion !== null) {
    return [
      html('h3', '', 'The kernel has another version of nbdl'),
      html(
        'p',
        '',
        `It sends messages of version ${runs.foreignVersion}, and this panel reads version ${VERSION}.`
      ),
      html('p', '', 'Install the same nbdl for the kernel and for JupyterLab, and restart both.')
    ];
  }
  return [
    html('h3', '', 'Nothing has trained yet'),
    html(
      'p',
      '',
      'When a cell calls ',
      html('code', '', 'backward()'),
      ', its graph, gradients and loss appear here as it runs. Try:'
    ),
    html('pre', '', EXAMPLE)
  ];
}
