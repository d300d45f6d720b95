import { arrange, Leg, Point, Rectangle } from './arrange';
import { Box, Outline } from './outline';

/** Each list is in the order of the outline's. */
export interface Layout {
  width: number;
  height: number;
  boxes: Rectangle[];
  frames: Rectangle[];
  routes: Point[][];
}

export const BOX_HEIGHT = 24;
const STACK_HEIGHT = 42;
const TWO_LINES_HEIGHT = 37;
/** Boxes side by side take two lines each once their row is wider than this. */
const WIDEST_ROW = 330;
const ROOT = 'root';
const ROOT_PADDING = { top: 12, side: 10 };
const FRAME_PADDING = { top: 26, side: 9 };

/**
 * Places each open group's contents on their own, innermost group first, and then treats the group as one box.
 *
 * One compound dagre run is several times slower, and stretches every gap by the depth of the nesting.
 */
export function layOut(
  view: Outline,
  widthOf: (box: Box, twoLines: boolean) => number,
  titleWidthOf: (group: number) => number
): Layout {
  const { graph } = view.tree;
  const parents = new Map<string, string>();
  const places = new Map<string, Rectangle>();
  const frameId = (group: number | null) => (group === null ? ROOT : `f${group}`);
  for (const box of view.boxes) {
    parents.set(box.id, frameId(box.parent));
    places.set(box.id, {
      x: 0,
      y: 0,
      width: widthOf(box, false),
      height: box.kind === 'stack' ? STACK_HEIGHT : BOX_HEIGHT
    });
  }
  for (const group of view.frames) {
    parents.set(frameId(group), frameId(graph.groups[group].parent));
  }
  const journeys = view.links.map(link => journey(link.from, link.to, parents));
  const inputs = new Set(view.boxes.filter(box => box.kind === 'input').map(box => box.id));
  const frames = new Set(view.frames.map(frameId));

  for (const group of [...view.frames.toReversed(), null]) {
    const id = frameId(group);
    const children = new Map([...places].filter(([child]) => parents.get(child) === id));
    const legs = journeys.flat().filter(leg => leg.frame === id);
    // Labels go below the model whose output they meet. Beside it they would widen the whole drawing.
    const fedByInputs = new Set(legs.filter(leg => inputs.has(leg.from ?? '')).map(leg => leg.to));
    for (const leg of legs) {
      leg.span = frames.has(leg.from ?? '') && fedByInputs.has(leg.to) ? 2 : 1;
    }
    let extent = arrange(children, legs);
    const crowded = view.boxes.filter(box => {
      const row = children.has(box.id)
        ? [...children.values()].filter(({ y }) => y === places.get(box.id)!.y)
        : [];
      return (
        box.kind !== 'stack' && row.length > 1 && row.reduce((sum, each) => sum + each.width, 0) > WIDEST_ROW
      );
    });
    if (crowded.length) {
      crowded.forEach(box =>
        Object.assign(places.get(box.id)!, { width: widthOf(box, true), height: TWO_LINES_HEIGHT })
      );
      extent = arrange(children, legs);
    }
    const padding = group === null ? ROOT_PADDING : FRAME_PADDING;
    const width = Math.max(extent.width, group === null ? 0 : titleWidthOf(group)) + 2 * padding.side;
    for (const point of [...children.values(), ...legs.flatMap(leg => leg.bends)]) {
      point.x += (width - extent.width) / 2;
      point.y += padding.top;
    }
    places.set(id, { x: 0, y: 0, width, height: extent.height + padding.top + padding.side });
  }

  // So far each position is relative to the top left corner of its frame.
  const within = <T extends Point>(frame: string, point: T): T => {
    if (frame === ROOT) {
      return point;
    }
    const { x, y, width, height } = placed(frame);
    return { ...point, x: point.x + x - width / 2, y: point.y + y - height / 2 };
  };
  const placed = (id: string): Rectangle => within(parents.get(id)!, places.get(id)!);
  const routes = view.links.map((link, i) => {
    const bends = journeys[i].flatMap(leg => leg.bends.map(bend => within(leg.frame, bend)));
    return route(placed(link.from), bends, placed(link.to));
  });
  const { width, height } = places.get(ROOT)!;
  return {
    width,
    height,
    boxes: view.boxes.map(box => placed(box.id)),
    frames: [...frames].map(placed),
    routes
  };
}

/** A link's legs: out of the frames around its start, across the frame that holds both ends, and in again. */
function journey(start: string, end: string, parents: Map<string, string>): (Leg & { frame: string })[] {
  const chain = (id: string): string[] => (id === ROOT ? [id] : [...chain(parents.get(id)!), id]);
  const [outOf, into] = [chain(start), chain(end)];
  const fork = outOf.findIndex((id, i) => id !== into[i]);
  const leg = (from: string | null, to: string | null) => {
    return { frame: parents.get(from ?? to!)!, from, to, span: 1, bends: [] };
  };
  return [
    ...outOf
      .slice(fork + 1)
      .reverse()
      .map(id => leg(id, null)),
    leg(outOf[fork], into[fork]),
    ...into.slice(fork + 1).map(id => leg(null, id))
  ];
}

/** A link leaves and enters as near as it can to where it is going, so that links to one box fan out. */
function route(from: Rectangle, bends: Point[], to: Rectangle): Point[] {
  const down = to.y >= from.y ? 1 : -1;
  const along = (box: Rectangle, x: number) => {
    const reach = Math.max(box.width / 2 - 12, 0);
    return Math.min(Math.max(x, box.x - reach), box.x + reach);
  };
  const narrower = from.width <= to.width ? from : to;
  const start = { x: along(from, bends.at(0)?.x ?? narrower.x), y: from.y + (down * from.height) / 2 };
  const end = { x: along(to, bends.at(-1)?.x ?? start.x), y: to.y - (down * to.height) / 2 };
  return [start, ...bends, end];
}
