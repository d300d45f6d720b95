/** A graph as a document of its own. `nbdl/diagnose/snapshot/stored.py` writes and checks the same format. */

import { Details, encode, Graph, Trail, WireSample } from './protocol';
import { Run, Runs } from './runs';

const FORMAT = 'nbdl-graph';
const FORMAT_VERSION = 1;

export interface Stored {
  format: string;
  version: number;
  title: string;
  graph: Graph;
  sample: WireSample | null;
  details: (Details | null)[];
  trail: Trail | null;
}

export function store(run: Run): Stored {
  const shown = run.sample?.nodes ? run.sample : run.latest;
  const sample = shown && {
    step: shown.step,
    layers: shown.layers.map(encode),
    ratios: shown.ratios.map(encode),
    nodes: shown.nodes?.map(encode)
  };
  const { title, graph, details, trail } = run;
  return { format: FORMAT, version: FORMAT_VERSION, title, graph: graph!, sample, details, trail };
}

/** Throws an error that says what is wrong with a document that is not whole. */
export function load(data: unknown): Runs {
  const stored = data as Partial<Stored> | null;
  if (stored?.format !== FORMAT) {
    throw new Error('It is not a graph that nbdl saved.');
  }
  if (stored.version !== FORMAT_VERSION) {
    throw new Error(
      `It has version ${String(stored.version)} of the format, and this nbdl reads version ${FORMAT_VERSION}.`
    );
  }
  check(stored);
  const run = new Run(0);
  const { title, graph, details, trail, sample } = stored as Stored;
  Object.assign(run, { title, graph, details, trail });
  if (sample) {
    run.addSamples([sample], [sample.step]);
  }
  const runs = new Runs();
  runs.all = [run];
  return runs;
}

/** Each gives the path of what is wrong within a value, or null. `at` is its place in the list around it. */
type Rule = (value: unknown, at: number) => string | null;

const when =
  (test: (value: unknown, at: number) => boolean): Rule =>
  (value, at) =>
    test(value, at) ? null : '';
const text = when(value => typeof value === 'string');
const flag = when(value => typeof value === 'boolean');
const below = (limit: number) =>
  when(value => Number.isInteger(value) && (value as number) >= 0 && (value as number) < limit);
const count = below(Infinity);
const oneOf = (...words: string[]) => when(value => words.includes(value as string));
const maybe =
  (rule: Rule): Rule =>
  (value, at) =>
    value === null ? null : rule(value, at);
const number = maybe(
  when(value => typeof value === 'number' || ['NaN', 'Infinity', '-Infinity'].includes(value as string))
);

function list(rule: Rule, fits: (length: number) => boolean = () => true): Rule {
  return value => {
    if (!Array.isArray(value) || !fits(value.length)) {
      return '';
    }
    const wrong = value.findIndex((each, i) => rule(each, i) !== null);
    return wrong < 0 ? null : `[${wrong}]${rule(value[wrong], wrong)}`;
  };
}

function record(rules: Record<string, Rule>): Rule {
  const entries = Object.entries(rules);
  return (value, at) => {
    if (typeof value !== 'object' || value === null) {
      return '';
    }
    for (const [key, rule] of entries) {
      const wrong = rule((value as Record<string, unknown>)[key], at);
      if (wrong !== null) {
        return `.${key}${wrong}`;
      }
    }
    return null;
  };
}

function check(stored: Partial<Stored>): void {
  const { nodes, groups, layers, sources } = stored.graph ?? {};
  const [node, group, source] = [nodes, groups, sources].map(each => below(each?.length ?? 0));
  const sizes = (of?: unknown[]) => list(number, length => length === of?.length);
  const statistics = maybe(
    record({
      count,
      mean: number,
      std: number,
      min: number,
      max: number,
      zeros: count,
      nans: count,
      infinities: count,
      histogram: list(count, length => length <= 256)
    })
  );
  const graph = record({
    nodes: list(
      record({
        kind: oneOf('op', 'parameter', 'buffer', 'input'),
        name: text,
        variable: text,
        shape: list(count),
        dtype: text,
        tracked: flag,
        inputs: (value, at) => list(below(at))(value, at),
        group: maybe(group),
        source: maybe(source)
      }),
      length => length > 0
    ),
    groups: list(
      record({
        role: oneOf('module', 'turn', 'span', 'data', 'function'),
        name: text,
        kind: text,
        settings: text,
        parent: maybe((value, at) => below(at)(value, at)),
        source: maybe(source),
        called: maybe(source),
        series: maybe(count),
        open: flag
      })
    ),
    layers: list(
      record({ name: text, kind: text, size: count, parameters: list(node, length => length > 0) })
    ),
    sources: list(
      record({
        label: text,
        text,
        cell: maybe(text),
        line: count,
        columns: maybe(list(count, length => length === 2)),
        file: maybe(text)
      })
    ),
    root: maybe(node),
    failure: maybe(record({ node, message: text }))
  });
  const wrong = record({
    title: text,
    graph,
    sample: maybe(record({ step: count, layers: sizes(layers), ratios: sizes(layers), nodes: sizes(nodes) })),
    details: list(maybe(record({ step: count, value: statistics, gradient: statistics }))),
    trail: maybe(record({ step: count, path: list(node, length => length > 0), what: text, backward: flag }))
  })(stored, 0);
  if (wrong !== null) {
    throw new Error(`It is damaged: ${wrong.slice(1)} is missing or wrong.`);
  }
}
