import { html, section, setText } from './dom';
import { formatCount, formatSize, shorten } from './format';
import { Legend } from './legend';
import { Layer } from './protocol';
import { Run, Sample, Sizes } from './runs';
import { colourAt, flowOf, positionIn, Ramp } from './scale';

const ROW = 17;
const TALLEST_ROW = 30;
const [THINNEST_MAP, TALLEST_MAP] = [150, 204];
const MOST_LABELS = 18;

export interface Measure {
  className: string;
  title: string;
  note: string;
  of(sample: Sample): Sizes;
}

/** Layers down, samples across. With many layers the rows grow thin, and only some of them have a label. */
export class HeatMap {
  readonly root: HTMLElement;

  private readonly _canvas = html('canvas', '');
  private readonly _marker = html('div', 'nbdl-marker');
  private readonly _band = html('div', 'nbdl-band');
  private readonly _field = html('div', 'nbdl-field', this._canvas, this._marker, this._band);
  private readonly _map = html('div', 'nbdl-map');
  private readonly _readout = html('span', '');
  private readonly _legend = new Legend('', { none: 'none', zero: '0', broken: 'NaN, inf' });
  private _layers: Layer[] = [];
  private _rows: { layer: number; value: HTMLElement }[] = [];
  private _run: Run | null = null;
  /** Where each column starts, and the last ends, from 0 to 1. */
  private _edges = [0];
  /** The layer under the pointer or the keyboard, and the sample if it is the pointer. */
  private _cursor: { layer: number; column: number | null } | null = null;

  constructor(
    private readonly _measure: Measure,
    choose: (layer: Layer, step: number | null) => void
  ) {
    this.root = section(
      `nbdl-heat ${_measure.className}`,
      _measure.title,
      this._readout,
      this._map,
      this._legend.root
    );
    const field = this._field;
    field.tabIndex = 0;
    field.dataset.lmSuppressShortcuts = 'true';
    field.setAttribute('role', 'img');
    field.setAttribute(
      'aria-label',
      `${_measure.title}, by layer and step. Up and down read a layer, and Enter selects it.`
    );
    const point = (cursor: typeof this._cursor) => {
      this._cursor = cursor;
      this._read();
    };
    const pick = () => {
      const { layer, column } = this._cursor ?? { layer: 0, column: null };
      choose(this._layers[layer], column === null ? null : this._run!.samples[column].step);
    };
    field.addEventListener('pointermove', event => {
      const { left, top, width, height } = field.getBoundingClientRect();
      const cell = (share: number, count: number) =>
        Math.min(Math.max(Math.floor(share * count), 0), count - 1);
      point({
        layer: cell((event.clientY - top) / height, this._layers.length),
        column: Math.max(
          this._edges.slice(0, -1).findLastIndex(edge => edge <= (event.clientX - left) / width),
          0
        )
      });
    });
    field.addEventListener('pointerleave', () => point(null));
    field.addEventListener('blur', () => point(null));
    field.addEventListener('click', pick);
    field.addEventListener('keydown', event => {
      const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (move) {
        event.preventDefault();
        point({
          layer: Math.min(Math.max((this._cursor?.layer ?? -1) + move, 0), this._layers.length - 1),
          column: null
        });
      } else if (event.key === 'Enter') {
        pick();
      }
    });
  }

  show(run: Run, decades: [number, number], ramp: Ramp, visible: boolean): void {
    this._run = run;
    const layers = run.graph?.layers ?? [];
    if (layers !== this._layers) {
      this._build(layers);
    }
    const sizes = run.sample ? this._measure.of(run.sample) : [];
    for (const { layer, value } of this._rows) {
      setText(value, formatSize(sizes[layer] ?? null));
      value.dataset.flow = flowOf(sizes[layer] ?? null);
    }
    this._edges = columnEdges(run.samples);
    const column = run.samples.indexOf(run.sample!);
    this._marker.hidden = run.step === null;
    Object.assign(this._marker.style, {
      left: `${100 * this._edges[column]}%`,
      width: `${100 * (this._edges[column + 1] - this._edges[column])}%`
    });
    this._read();
    if (visible) {
      this._legend.show(decades, ramp, this._paint(run.samples, decades, ramp));
    }
  }

  private _build(layers: Layer[]): void {
    [this._layers, this._cursor] = [layers, null];
    const crowded = layers.length > MOST_LABELS;
    const height = crowded
      ? Math.min(Math.max(layers.length * 3, THINNEST_MAP), TALLEST_MAP)
      : Math.min(Math.max(layers.length * ROW, THINNEST_MAP), layers.length * TALLEST_ROW);
    const count = crowded ? Math.floor(height / ROW) : layers.length;
    // The model's own name would start every label.
    const prefix = /^[^.[]+\./.exec(layers[0]?.name ?? '')?.[0] ?? '';
    const shared =
      layers.some(layer => layer.name.length > 20) && layers.every(layer => layer.name.startsWith(prefix));
    this._map.replaceChildren(this._field);
    this._field.style.gridRow = `1 / span ${count}`;
    this._map.style.gridAutoRows = `${height / count}px`;
    this._rows = Array.from({ length: count }, (_, i) => {
      const layer = Math.floor(((i + 0.5) * layers.length) / count);
      const { name, kind, size } = layers[layer];
      const value = html('span', 'nbdl-value');
      const row = html(
        'div',
        'nbdl-row',
        html('span', 'nbdl-name', shorten(name.slice(shared ? prefix.length : 0), 20)),
        value
      );
      row.title = `${name}: ${kind}, ${formatCount(size)} parameters`;
      row.style.gridRow = String(i + 1);
      this._map.append(row);
      return { layer, value };
    });
  }

  /** Returns the kinds of cell that there are. What is missing or broken is hatched, as well as coloured. */
  private _paint(samples: Sample[], decades: [number, number], ramp: Ramp): Set<string> {
    const [width, height] = [this._field.offsetWidth, this._field.offsetHeight].map(size =>
      Math.round(size * devicePixelRatio)
    );
    Object.assign(this._canvas, { width, height });
    const context = this._canvas.getContext('2d')!;
    const style = getComputedStyle(this.root);
    const colours = Array.from({ length: 65 }, (_, i) => colourAt(ramp, i / 64));
    const others = {
      zero: style.getPropertyValue('--nbdl-idle'),
      broken: style.getPropertyValue('--nbdl-broken')
    };
    const gap = this._layers.length > MOST_LABELS ? 0 : Math.round(devicePixelRatio);
    const edge = (i: number, count: number, size: number) => Math.round((i * size) / count);
    const flows = new Set<string>();
    samples.forEach((sample, column) => {
      const [left, right] = [column, column + 1].map(i => Math.round(this._edges[i] * width));
      this._measure.of(sample).forEach((size, row, all) => {
        const flow = flowOf(size);
        const [top, bottom] = [edge(row, all.length, height), edge(row + 1, all.length, height)];
        flows.add(flow);
        if (flow !== 'none' && bottom > top) {
          context.fillStyle =
            flow === 'flowing' ? colours[Math.round(64 * positionIn(decades, size!))] : others[flow];
          context.globalAlpha = flow === 'broken' ? 0.7 : 1;
          context.fillRect(left, top, right - left, bottom - top - gap);
        }
      });
    });
    context.globalAlpha = 1;
    context.fillStyle = style.getPropertyValue('--nbdl-paper');
    for (let row = 1; gap && row <= this._layers.length; row++) {
      context.fillRect(0, edge(row, this._layers.length, height) - gap, width, gap);
    }
    this._field.classList.toggle('nbdl-hatched', flows.has('none') || flows.has('broken'));
    return flows;
  }

  private _read(): void {
    const { layer, column } = this._cursor ?? { layer: -1, column: null };
    const sample = column === null ? this._run?.sample : this._run?.samples[column];
    this._band.hidden = layer < 0;
    if (layer < 0 || !sample) {
      return setText(this._readout, this._measure.note);
    }
    Object.assign(this._band.style, {
      top: `${(100 * layer) / this._layers.length}%`,
      height: `${100 / this._layers.length}%`
    });
    const size = formatSize(this._measure.of(sample)[layer] ?? null);
    setText(
      this._readout,
      `${shorten(this._layers[layer].name, 22)}: ${size} at ${formatCount(sample.step)}`
    );
  }
}

/** A column is as wide as the steps since the last, as on the loss's axis, but always wide enough to point at. */
function columnEdges(samples: Sample[]): number[] {
  const least = (samples.at(-1)?.step ?? 0) / 100;
  const edges = [0];
  samples.forEach(({ step }, i) =>
    edges.push(edges[i] + Math.max(step - (samples[i - 1]?.step ?? 0), least))
  );
  return edges.map(edge => edge / (edges.at(-1) || 1));
}
