/** What the view needs from whatever shows it, and what that in turn may ask of the view. */

import { Source } from './protocol';

/** The side panel, the widget, or a saved graph's output. A host leaves out what it cannot do. */
export interface Host {
  /** The result of `Feed.request(name, args)` in the kernel. It rejects if no answer can come. */
  request?(name: string, args: Record<string, unknown>): Promise<unknown>;
  /** Show this place in the user's code. Without `focus` the keyboard stays with the view. */
  jump?(source: Source, focus: boolean): void;
  /** The user selected a node or a module, or nothing. */
  selected?(selection: Selected | null): void;
}

export interface Selected {
  name: string;
  /** "op", "parameter", "input" or "module". */
  kind: string;
  shape: number[];
  dtype: string;
  source: Source | null;
}

/** A line of a cell, counted as a `Source` counts it. */
export interface Place {
  cell: string | null;
  line: number;
  /** The bytes of the line that an expression spans. Without them the whole line is meant. */
  columns?: [number, number] | null;
}

/** As much of a finding as the graph needs to point at it. */
export interface Pointer {
  sites: Place[];
  /** The ops that carried a NaN, from its birth on. */
  path?: Place[];
}

/** A tab that a host has added to the view. */
export interface Tab {
  /** Shown beside the label unless it is 0. */
  setCount(count: number, severity?: 'error' | 'warning'): void;
  open(): void;
}

export type ExportFormat = 'svg' | 'png' | 'json';

export interface Inspector {
  readonly root: HTMLElement;
  /** Add a tab after the view's own. It is there even while nothing has run, once its count is not 0. */
  addTab(id: string, label: string, content: HTMLElement): Tab;
  /** The view's own tabs are "graph" and "flow". */
  openTab(id: string): void;
  /** Light up the nodes that a line made, or none. */
  highlight(place: Place | null): void;
  /** Mark a finding's nodes and bring them into sight, without changing tabs. False if the graph has none. */
  selectFinding(finding: Pointer | null, inAnyRun?: boolean): boolean;
  /** Whether there is a graph to export, fit or search. */
  readonly hasGraph: boolean;
  /** Save the graph as a download. */
  export(format: ExportFormat): Promise<void>;
  fit(): void;
  focusSearch(): void;
  /** Call this when the theme has changed. */
  restyle(): void;
  dispose(): void;
}
