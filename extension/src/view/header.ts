import { html, setText } from './dom';
import { formatCount, formatNumber, plural } from './format';
import { Run } from './runs';

function label(run: Run): string {
  return run.graph?.failure
    ? `${run.title} · error`
    : run.passes || run.latest || !run.id
      ? run.title
      : `${run.title} · forward`;
}

/** Which run is shown, and how it is going. */
export class Header {
  private readonly _picker = html('select', 'nbdl-picker');
  private readonly _status = html('span', 'nbdl-status');
  private _listed = '';

  readonly root = html('header', 'nbdl-header', this._picker, this._status);

  constructor(choose: (id: number) => void) {
    this._picker.setAttribute('aria-label', 'The run to show');
    this._picker.addEventListener('change', () => choose(Number(this._picker.value)));
  }

  show(all: Run[], run: Run): void {
    // Touching the options on every message would close the list while the user is choosing.
    const listed = JSON.stringify(all.map(each => [each.id, label(each)]));
    if (listed !== this._listed) {
      this._listed = listed;
      this._picker.replaceChildren(...all.map(each => new Option(label(each), String(each.id))));
      this._picker.classList.toggle('nbdl-alone', all.length === 1);
    }
    if (this._picker.value !== String(run.id)) {
      this._picker.value = String(run.id);
    }
    this._picker.title = run.source?.text ?? '';

    const rate = run.rate === null ? '' : ` · ${(run.rate < 10 ? formatNumber : formatCount)(run.rate)}/s`;
    setText(this._status, run.passes ? plural(run.passes, 'step') + rate : '');
    this._status.title = run.live ? 'The cell is running' : '';
    this._status.dataset.live = String(run.live);
  }
}
