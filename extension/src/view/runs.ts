import {
  Changes,
  decode,
  Details,
  Graph,
  Message,
  Source,
  Trail,
  Update,
  VERSION,
  WireSample
} from './protocol';
import { SizeScale } from './scale';

export type Sizes = (number | null)[];

/** The page keeps each node's gradient for earlier steps up to this many numbers, and asks for the rest. */
const MOST_NODE_SIZES = 200_000;

export interface Sample {
  step: number;
  layers: Sizes;
  ratios: Sizes;
  nodes: Sizes | null;
}

/** One `backward()` call in the code over one execution of a cell, or ops that no backward pass followed. */
export class Run {
  title = '';
  source: Source | null = null;
  live = false;
  minor = false;
  passes = 0;
  rate: number | null = null;
  compiled = false;
  graph: Graph | null = null;
  revision = 0;
  changes: Changes | null = null;
  trail: Trail | null = null;
  /** Oldest first. */
  samples: Sample[] = [];
  /** By node, for a graph small enough that the kernel sends them unasked. */
  details: (Details | null)[] = [];
  /** For nodes, and for layers. */
  readonly scale = new SizeScale();
  readonly layerScale = new SizeScale();
  /** The mean, lowest and highest of each `stride` losses. */
  buckets: number[][] = [];
  stride = 1;
  lossCount = 0;
  lastLoss: number | null = null;
  /** The step that the user went back to. */
  step: number | null = null;

  constructor(readonly id: number) {}

  get latest(): Sample | null {
    return this.samples.at(-1) ?? null;
  }

  /** The sample to draw. */
  get sample(): Sample | null {
    const step = this.step;
    return step === null ? this.latest : (this.samples.find(each => each.step >= step) ?? this.latest);
  }

  /** Parts that build on a message that never arrived are skipped. The kernel soon sends everything again. */
  apply(update: Update): void {
    this.title = update.title;
    this.source = update.source;
    this.live = update.live;
    this.minor = update.minor;
    this.passes = update.passes;
    this.rate = decode(update.rate);
    this.compiled = update.compiled;

    if (update.graph && update.revision !== this.revision) {
      this.graph = update.graph;
      this.revision = update.revision;
      this.changes = update.changes ?? null;
      [this.samples, this.details] = [[], []];
    }
    if (update.revision === this.revision) {
      this.addSamples(update.samples, update.steps);
      this.details = update.details ?? this.details;
      this.trail = JSON.stringify(update.trail) === JSON.stringify(this.trail) ? this.trail : update.trail;
    }

    const { start, stride, buckets, count, last } = update.losses;
    this.lastLoss = decode(last);
    const fullBuckets = Math.floor(this.lossCount / this.stride);
    if (start === 0 || (stride === this.stride && start <= fullBuckets)) {
      this.buckets = this.buckets.slice(0, start).concat(buckets.map(bucket => bucket.map(Number)));
      this.stride = stride;
      this.lossCount = count;
    }
  }

  /** `steps` are those that the kernel still keeps, so the page forgets what the kernel does. */
  addSamples(samples: WireSample[], steps: number[]): void {
    const known = new Map(this.samples.map(sample => [sample.step, sample]));
    for (const { step, layers, ratios, nodes } of samples) {
      const sizes = nodes?.map(decode) ?? known.get(step)?.nodes ?? null;
      const sample = { step, layers: layers.map(decode), ratios: ratios.map(decode), nodes: sizes };
      known.set(step, sample);
      this.layerScale.cover(sample.layers);
      this.scale.cover(nodes ? sizes! : []);
    }
    this.samples = steps.flatMap(step => known.get(step) ?? []);
    let room = MOST_NODE_SIZES;
    for (const sample of this.samples.toReversed()) {
      room -= sample.nodes?.length ?? 0;
      if (room < 0 && sample !== this.latest && sample !== this.sample) {
        sample.nodes = null;
      }
    }
  }
}

/** Everything that one kernel has reported. */
export class Runs {
  all: Run[] = [];
  /** The version of the kernel's messages, when this code cannot read them. */
  foreignVersion: string | null = null;
  /** The groups that the user opened or closed, by key. They stay so when a cell runs again. */
  readonly opened = new Map<string, boolean>();

  private _chosen: Run | null = null;

  /** The run that the user chose, until a new one starts. Evaluating a model does not hide its training. */
  get shown(): Run | null {
    return this._chosen ?? this.all.findLast(run => !run.minor) ?? this.all.at(-1) ?? null;
  }

  choose(id: number): void {
    this._chosen = this.all.find(run => run.id === id) ?? null;
  }

  receive(data: unknown): void {
    const message = data as Message;
    if (message.version !== VERSION) {
      this.foreignVersion = String(message.version);
      return;
    }
    const known = new Map(this.all.map(run => [run.id, run]));
    for (const update of message.updates) {
      if (!known.has(update.id)) {
        known.set(update.id, new Run(update.id));
        this._chosen = update.minor ? this._chosen : null;
      }
      known.get(update.id)?.apply(update);
    }
    this.all = message.runs.flatMap(id => known.get(id) ?? []);
    if (this._chosen && !this.all.includes(this._chosen)) {
      this._chosen = null;
    }
  }
}
