import uPlot from 'uplot';

import { button, html, section, setText } from './dom';
import { formatCount, formatNumber, formatShortCount, formatTick } from './format';
import { Run } from './runs';

/** Once the loss has fallen this many times over, a linear axis shows only its first steps. */
const LOG_RATIO = 10;

/** The loss against the step: each bucket's mean as a line, in a band from its lowest to its highest. */
export class LossView {
  private readonly _readout = html('span', 'nbdl-loss-value');
  private readonly _holder = html('div', 'nbdl-plot');
  private _plot: uPlot | null = null;
  private _logarithmic = false;
  private _run: Run | null = null;

  private readonly _slider = html('input', '');
  private readonly _latest = button('nbdl-plain nbdl-latest', () => this._goTo(null), 'Latest');
  private readonly _step = html('span', 'nbdl-step');
  private readonly _travel = html(
    'div',
    'nbdl-travel',
    html('span', 'nbdl-note', 'step'),
    this._slider,
    this._step,
    this._latest
  );
  private readonly _observer = new ResizeObserver(() => this._plot?.setSize(this._size));

  readonly root = section('nbdl-loss', 'Loss', this._readout, this._holder, this._travel);

  /** `_goTo` takes a sampled step, or null for whichever is the latest. */
  constructor(private readonly _goTo: (step: number | null) => void) {
    this._observer.observe(this._holder);
    this._slider.type = 'range';
    this._slider.setAttribute('aria-label', 'Go back to an earlier step');
    this._slider.dataset.lmSuppressShortcuts = 'true';
    this._slider.addEventListener('input', () => {
      const index = this._slider.valueAsNumber;
      _goTo(index < this._run!.samples.length - 1 ? this._run!.samples[index].step : null);
    });
    this._holder.addEventListener('click', () => {
      const index = this._plot?.cursor.idx ?? null;
      if (index !== null && this._run!.samples.length > 1) {
        _goTo(this._plot!.data[0][index]);
      }
    });
  }

  show(run: Run): void {
    this._run = run;
    this.root.hidden = run.lastLoss === null && run.samples.length < 2;
    this._holder.hidden = run.lossCount < 2;
    this._showSlider(run);
    this._read();
    if (this._holder.hidden) {
      return;
    }
    const steps = run.buckets.map(
      (_, i) => (i * run.stride + 1 + Math.min((i + 1) * run.stride, run.lossCount)) / 2
    );
    const [means, lows, highs] = [0, 1, 2].map(column =>
      run.buckets.map(bucket => (Number.isFinite(bucket[column]) ? bucket[column] : null))
    );
    const finite = means.filter(mean => mean !== null);
    const least = Math.min(...finite);
    const logarithmic = least > 0 && Math.max(...finite) > LOG_RATIO * least;
    if (!this._plot || logarithmic !== this._logarithmic) {
      this._logarithmic = logarithmic;
      this._plot?.destroy();
      this._plot = new uPlot(this._options(), [[], [], [], []], this._holder);
    }
    // One lucky batch should not stretch a logarithmic axis by decades, or put a zero on it.
    const floored = logarithmic ? lows.map(low => (low === null ? null : Math.max(low, least / 10))) : lows;
    this._plot.setData([steps, highs, floored, means]);
  }

  dispose(): void {
    this._observer.disconnect();
    this._plot?.destroy();
  }

  /** A canvas does not follow the style sheet, so it has to be told that the theme changed. */
  restyle(): void {
    if (this._plot?.status) {
      this._plot.redraw(true, true);
    }
  }

  private _showSlider(run: Run): void {
    this._travel.hidden = run.samples.length < 2;
    this._slider.max = String(run.samples.length - 1);
    this._slider.value = String(run.samples.indexOf(run.sample!));
    const step = formatCount(run.sample?.step ?? 0);
    this._slider.setAttribute('aria-valuetext', `step ${step}`);
    setText(this._step, step);
    this._latest.disabled = run.step === null;
  }

  /** A line at the step that the user went back to, and a mark over each stretch that is NaN or infinite. */
  private _decorate(plot: uPlot): void {
    const { ctx, bbox } = plot;
    const style = getComputedStyle(this.root);
    const run = this._run!;
    const at = (step: number) => plot.valToPos(step, 'x', true);
    ctx.save();
    ctx.fillStyle = style.getPropertyValue('--nbdl-broken');
    run.buckets.forEach(([mean], i) => {
      if (!Number.isFinite(mean)) {
        const [from, to] = [at(i * run.stride), at(Math.min((i + 1) * run.stride, run.lossCount))];
        ctx.fillRect(from, bbox.top, Math.max(to - from + 1, 2), 3 * devicePixelRatio);
      }
    });
    if (run.step !== null && run.sample) {
      ctx.fillStyle = style.getPropertyValue('--nbdl-text');
      ctx.fillRect(Math.round(at(run.sample.step)), bbox.top, devicePixelRatio, bbox.height);
    }
    ctx.restore();
  }

  private get _size(): { width: number; height: number } {
    return { width: this._holder.clientWidth, height: this._holder.clientHeight };
  }

  /** The value under the pointer, or at the slider's step, or else the latest. */
  private _read(): void {
    const run = this._run!;
    const index = this._plot?.cursor.idx ?? null;
    const step =
      index !== null ? this._plot!.data[0][index] : run.step === null ? undefined : run.sample?.step;
    const bucket = step === undefined ? undefined : run.buckets[Math.floor((step - 1) / run.stride)];
    if (bucket) {
      setText(
        this._readout,
        `${formatNumber(bucket[0])} ${run.stride > 1 ? 'around' : 'at'} step ${formatCount(step!)}`
      );
    } else {
      setText(this._readout, run.lastLoss === null ? '' : formatNumber(run.lastLoss));
    }
  }

  private _options(): uPlot.Options {
    const colour = (name: string) => () => getComputedStyle(this.root).getPropertyValue(name);
    const axis: uPlot.Axis = {
      stroke: colour('--nbdl-muted'),
      font: `10px ${getComputedStyle(this.root).fontFamily}`,
      grid: { stroke: colour('--nbdl-grid'), width: 1 },
      ticks: { show: false },
      gap: 4
    };
    const edge: uPlot.Series = { stroke: 'transparent', points: { show: false } };
    const wholeSteps = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map(n => n * 10 ** power)).flat();
    const y: uPlot.Axis = { ...axis, size: 44, space: 20, values: (_, ticks) => ticks.map(formatTick) };
    if (this._logarithmic) {
      y.splits = (plot, _axis, low, high) => logTicks(low, high, Math.max(Math.floor(plot.height / 28), 2));
      y.filter = (_, ticks) => ticks;
    }
    return {
      ...this._size,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
      scales: {
        x: { time: false, range: () => [0, Math.max(this._run?.lossCount ?? 0, 2)] },
        y: this._logarithmic ? { distr: 3, range: (_, low, high) => [low / 1.2, high * 1.2] } : {}
      },
      axes: [{ ...axis, size: 20, incrs: wholeSteps, values: (_, ticks) => ticks.map(formatShortCount) }, y],
      series: [
        {},
        edge,
        { ...edge },
        {
          stroke: colour('--nbdl-accent'),
          width: 1.5,
          points: { show: plot => plot.data[0].length <= 20, size: 5, fill: colour('--nbdl-accent') }
        }
      ],
      bands: [{ series: [1, 2], fill: colour('--nbdl-band') }],
      hooks: { setCursor: [() => this._read()], draw: [plot => this._decorate(plot)] }
    };
  }
}

/** At most `most` round values between the two: powers of ten, and threes between them where there is room. */
function logTicks(low: number, high: number, most: number): number[] {
  const [first, last] = [Math.floor(Math.log10(low)), Math.floor(Math.log10(high))];
  const powers = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  const inRange = (tick: number) => tick >= low && tick <= high;
  const fine = powers.flatMap(power => [power, 3 * power]).filter(inRange);
  const every = Math.ceil((last - first) / most);
  return fine.length <= most ? fine : powers.filter(inRange).filter((_, i) => i % every === 0);
}
