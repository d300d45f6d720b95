/** The kernel's messages. `nbdl/notebook/protocol.py` and `nbdl/diagnose/graph.py` explain the fields. */

export const VERSION = 2;

/** NaN and the infinities come as strings. */
export type WireNumber = number | string | null;

export interface Source {
  label: string;
  text: string;
  cell: string | null;
  line: number;
  /** The bytes of the line that the expression spans. */
  columns: [number, number] | null;
  /** The path of a source that is in no cell. */
  file: string | null;
}

export interface GraphNode {
  kind: 'op' | 'parameter' | 'buffer' | 'input';
  name: string;
  variable: string;
  shape: number[];
  dtype: string;
  tracked: boolean;
  inputs: number[];
  group: number | null;
  source: number | null;
}

export interface Group {
  role: 'module' | 'turn' | 'span' | 'data' | 'function';
  name: string;
  kind: string;
  settings: string;
  parent: number | null;
  source: number | null;
  called: number | null;
  series: number | null;
  open: boolean;
}

export interface Layer {
  name: string;
  kind: string;
  size: number;
  parameters: number[];
}

export interface Graph {
  nodes: GraphNode[];
  groups: Group[];
  layers: Layer[];
  sources: Source[];
  root: number | null;
  failure: { node: number; message: string } | null;
}

export interface WireSample {
  step: number;
  layers: WireNumber[];
  ratios: WireNumber[];
  nodes?: WireNumber[];
}

export interface Statistics {
  count: number;
  mean: WireNumber;
  std: WireNumber;
  min: WireNumber;
  max: WireNumber;
  zeros: number;
  nans: number;
  infinities: number;
  histogram: number[];
}

export interface Details {
  step: number;
  value: Statistics | null;
  gradient: Statistics | null;
}

export interface Trail {
  step: number;
  path: number[];
  what: string;
  backward: boolean;
}

export interface Changes {
  marks: { node?: number; group?: number; was: string | null }[];
  removed: string[];
}

export interface Kernel {
  kind: string;
  ops: string[];
  seconds: number;
  calls: number;
  /** The nodes that it does a part of, the main one first. */
  nodes: number[];
}

export interface Update {
  id: number;
  title: string;
  source: Source | null;
  live: boolean;
  minor: boolean;
  passes: number;
  rate: WireNumber;
  losses: { count: number; last: WireNumber; stride: number; start: number; buckets: WireNumber[][] };
  revision: number;
  graph?: Graph;
  changes?: Changes | null;
  steps: number[];
  samples: WireSample[];
  details?: (Details | null)[];
  trail: Trail | null;
  compiled: boolean;
}

export interface Message {
  version: number;
  runs: number[];
  updates: Update[];
}

export function decode(value: WireNumber): number | null {
  return value === null ? null : Number(value);
}

export function encode(value: number | null): WireNumber {
  return value === null || Number.isFinite(value) ? value : String(value);
}
