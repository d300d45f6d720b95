/** A graph as a document of its own. `nbdl/diagnose/snapshot/stored.py` writes and checks the same format. */

import { Details, encode, Graph, Message, Trail, VERSION, WireSample } from './protocol';
import { Run, Runs } from './runs';

const FORMAT = 'nbdl-graph';
const FORMAT_VERSION = 1;
/** As in `nbdl/formats/limits.py`. */
const MOST_DEPTH = 1000;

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
const oneOf = (...choices: unknown[]) => when(value => choices.includes(value));
const maybe =
  (rule: Rule): Rule =>
  (value, at) =>
    value === null ? null : rule(value, at);
const number = maybe(
  when(value => typeof value === 'number' || ['NaN', 'Infinity', '-Infinity'].includes(value as string))
);

const optional =
  (rule: Rule): Rule =>
  (value, at) =>
    value === undefined ? null : rule(value, at);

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

const PLACE = {
  label: text,
  text,
  cell: maybe(text),
  line: count,
  columns: maybe(list(count, length => length === 2)),
  file: maybe(text)
};

/** The rules for a graph, and for what refers to its parts. */
function rulesOf(given: Graph | undefined) {
  const { nodes, groups, layers, sources } = given ?? {};
  const depths: number[] = [];
  const parent: Rule = (value, at) => {
    depths[at] = value === null ? 1 : depths[value as number] + 1;
    return maybe(below(at))(value, at) ?? (depths[at] > MOST_DEPTH ? '' : null);
  };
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
        parent,
        source: maybe(source),
        called: maybe(source),
        series: maybe(count),
        open: flag
      })
    ),
    layers: list(
      record({ name: text, kind: text, size: count, parameters: list(node, length => length > 0) })
    ),
    sources: list(record(PLACE)),
    root: maybe(node),
    failure: maybe(record({ node, message: text }))
  });
  const mark = record({ node: optional(node), group: optional(group), was: maybe(text) });
  return {
    graph,
    sample: maybe(record({ step: count, layers: sizes(layers), ratios: sizes(layers), nodes: sizes(nodes) })),
    details: list(maybe(record({ step: count, value: statistics, gradient: statistics }))),
    trail: maybe(record({ step: count, path: list(node, length => length > 0), what: text, backward: flag })),
    changes: maybe(record({ marks: list(mark), removed: list(text) }))
  };
}

function expect(value: unknown, rule: Rule): void {
  const wrong = rule(value, 0);
  if (wrong !== null) {
    throw new Error(`It is damaged: ${wrong.slice(1)} is missing or wrong.`);
  }
}

function check(stored: Partial<Stored>): void {
  const { graph, sample, details, trail } = rulesOf(stored.graph);
  expect(stored, record({ title: text, graph, sample, details, trail }));
}

const update: Rule = (value, at) => {
  const given = value as Message['updates'][number] | null;
  const { graph, details, trail, changes } = rulesOf(given?.graph);
  // A sample may be from before the graph last changed, so its length is free.
  const sizes = list(number);
  return record({
    id: count,
    title: text,
    source: maybe(record(PLACE)),
    passes: count,
    rate: number,
    losses: record({ count, last: number, stride: count, start: count, buckets: list(list(number)) }),
    graph: optional(graph),
    changes: optional(changes),
    steps: list(count),
    samples: list(record({ step: count, layers: sizes, ratios: sizes, nodes: optional(sizes) })),
    details: optional(details),
    trail
  })(value, at);
};

/** Throws as `load` does, for what `nbdl run --record` wrote. */
export function checkRecord(recorded: unknown): void {
  const problem = record({
    kind: text,
    message: text,
    fix: text,
    evidence: list(text),
    sites: list(record({ ...PLACE, role: text })),
    path: list(record(PLACE))
  });
  const view = record({ version: oneOf(VERSION), runs: list(count), updates: list(update) });
  expect(
    recorded,
    record({ command: text, folder: text, state: text, written: text, view, problems: list(problem) })
  );
}
