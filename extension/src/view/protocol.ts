/** The kernel's messages. `nbdl/notebook/protocol.py` and `nbdl/diagnose/graph.py` explain the fields. */

export const VERSION = 1;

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
  kind: 'op' | 'parameter' | 'input';
  name: string;
  shape: number[];
  dtype: string;
  inputs: number[];
  group: number | null;
  source: number | null;
}

export interface Group {
  name: string;
  kind: string;
  settings: string;
  parent: number | null;
  source: number | null;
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
}

export interface Update {
  id: number;
  title: string;
  source: Source | null;
  live: boolean;
  passes: number;
  rate: WireNumber;
  losses: { count: number; last: WireNumber; stride: number; start: number; buckets: WireNumber[][] };
  revision: number;
  graph?: Graph;
  gradients: { nodes: WireNumber[]; layers: WireNumber[] } | null;
}

export interface Message {
  version: number;
  runs: number[];
  updates: Update[];
}

export function decode(value: WireNumber): number | null {
  return value === null ? null : Number(value);
}
