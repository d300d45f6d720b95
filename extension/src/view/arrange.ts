import { graphlib, layout as runDagre } from '@dagrejs/dagre';

export interface Point {
  x: number;
  y: number;
}

/** `x` and `y` are the centre's. */
export interface Rectangle extends Point {
  width: number;
  height: number;
}

/** The part of a link that lies in one frame. A null end is the frame's top or bottom edge. */
export interface Leg {
  from: string | null;
  to: string | null;
  /** The fewest ranks that it spans. */
  span: number;
  /** Where it has to pass to miss the frame's other contents. `arrange` fills this in. */
  bends: Point[];
}

const RANK_GAP = 18;

/** Lays out one frame's contents, top to bottom, from (0, 0), and returns their extent. */
export function arrange(children: Map<string, Rectangle>, legs: Leg[]): { width: number; height: number } {
  if (children.size === 0) {
    return { width: 0, height: 0 };
  }
  const edges = new Map<Leg, Edge>();
  for (const leg of legs) {
    if (leg.from !== null && leg.to !== null) {
      edges.set(leg, { from: leg.from, to: leg.to, span: leg.span });
    }
  }
  let dagre = run(children, [...edges.values()]);

  // A leg that crosses the frame's edge needs a free lane. Once the ranks are known, it gets one as an edge
  // from a dot in the first rank, or to a dot in the last.
  const ranks = [...new Set([...children.values()].map(child => child.y))].sort((a, b) => a - b);
  const dots = new Map<string, Rectangle>();
  for (const leg of legs.filter(each => !edges.has(each))) {
    const rank = ranks.indexOf(children.get(leg.from ?? leg.to!)!.y);
    const span = leg.from === null ? rank : ranks.length - 1 - rank;
    if (span > 0) {
      const dot = `dot ${leg.from} ${leg.to}`;
      dots.set(dot, { x: 0, y: 0, width: 2, height: 2 });
      edges.set(leg, { from: leg.from ?? dot, to: leg.to ?? dot, span });
    }
  }
  if (dots.size) {
    dagre = run(new Map([...children, ...dots]), [...edges.values()]);
  }

  const boxes = [...children.values()];
  const height = Math.max(...boxes.map(box => box.y + box.height / 2));
  for (const [leg, { from, to }] of edges) {
    // Dagre gives an edge a point in every gap and on every rank. It runs straight past each rank.
    const inner = (dagre.edge(from, to) as { points: Point[] }).points.slice(1, -1);
    const past = (x: number, ...ys: number[]) => ys.map(y => ({ x, y }));
    const edgeOf = (gap: Point, rank: Point) => gap.y + (Math.sign(rank.y - gap.y) * RANK_GAP) / 2;
    const [entry, exit] = [dots.get(from), dots.get(to)];
    leg.bends = [
      ...(entry ? past(entry.x, 0, edgeOf(inner[0], entry)) : []),
      ...inner.flatMap((p, i) => (i % 2 ? past(p.x, edgeOf(inner[i - 1], p), edgeOf(inner[i + 1], p)) : [])),
      ...(exit ? past(exit.x, edgeOf(inner[inner.length - 1], exit), height) : [])
    ];
  }

  const bends = legs.flatMap(leg => leg.bends);
  const xs = [...boxes.flatMap(b => [b.x - b.width / 2, b.x + b.width / 2]), ...bends.map(bend => bend.x)];
  const [left, right] = [xs.reduce((a, b) => Math.min(a, b)), xs.reduce((a, b) => Math.max(a, b))];
  for (const point of [...boxes, ...bends]) {
    point.x -= left;
  }
  return { width: right - left, height };
}

interface Edge {
  from: string;
  to: string;
  span: number;
}

/** Dagre writes each node's position into its rectangle. */
function run(nodes: Map<string, Rectangle>, edges: Edge[]): graphlib.Graph {
  const dagre = new graphlib.Graph();
  dagre.setGraph({ ranksep: RANK_GAP, nodesep: 12, edgesep: 14 });
  nodes.forEach((rectangle, id) => dagre.setNode(id, rectangle));
  edges.forEach(({ from, to, span }) => dagre.setEdge(from, to, { minlen: span }));
  runDagre(dagre);
  return dagre;
}
