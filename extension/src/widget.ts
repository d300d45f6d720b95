/** The front half of `nbdl.inspect`, for anywidget. Like the view, it imports nothing of JupyterLab. */

import { Host, Selected } from './view/host';
import { followTheme, showStored } from './view/output';
import { Problem, ProblemList, severityOf } from './view/problems';
import { Runs } from './view/runs';
import { View } from './view/view';

/** A busy kernel answers a widget only when its cell ends. */
const PATIENCE_MILLISECONDS = 3000;

interface Model {
  get(name: string): unknown;
  set(name: string, value: unknown): void;
  save_changes(): void;
  send(content: unknown): void;
  on(event: string, callback: (content: Received) => void): void;
  off(event: string, callback: (content: Received) => void): void;
}

interface Received {
  runs?: unknown;
  problems?: { problems: Problem[] };
  id?: string;
  answer?: unknown;
  refusal?: string;
}

function live(model: Model, holder: HTMLElement, host: Host): [View, (content: Received) => void] {
  const waiting = new Map<string, (content: Received) => void>();
  const request = (name: string, args: Record<string, unknown>) =>
    new Promise((resolve, reject) => {
      const id = Math.random().toString(36);
      waiting.set(id, ({ answer, refusal }) => {
        waiting.delete(id);
        return refusal === undefined ? resolve(answer) : reject(new Error(refusal));
      });
      setTimeout(
        () => waiting.get(id)?.({ refusal: 'it is busy. Try again when the cell has ended.' }),
        PATIENCE_MILLISECONDS
      );
      model.send({ id, name, args });
    });
  const view = new View({ ...host, request });
  const showInGraph = (problem: Problem) => {
    const found = view.selectFinding(problem, true);
    if (found) {
      view.openTab('graph');
    }
    return found;
  };
  const list = new ProblemList({ showInGraph }, 'No errors or findings.');
  const tab = view.addTab('problems', 'Problems', list.root);
  const runs = new Runs();
  let problems: Problem[] = [];
  let frame = 0;
  const draw = () => {
    frame = 0;
    view.show(runs);
    list.show(problems, view.hasGraph);
    tab.setCount(problems.length, severityOf(...problems));
  };
  const receive = (content: Received) => {
    waiting.get(content.id ?? '')?.(content);
    problems = content.problems?.problems ?? problems;
    if (content.runs) {
      runs.receive(content.runs);
    }
    frame ||= requestAnimationFrame(draw);
  };
  view.root.classList.add('nbdl-output');
  holder.append(view.root);
  draw();
  model.send({ name: 'everything' });
  return [view, receive];
}

function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
  const selected = (selection: Selected | null) => {
    model.set('selection', selection);
    model.save_changes();
  };
  const stored = model.get('_stored');
  const [view, receive] = stored
    ? [showStored(el, stored, { selected }), () => undefined]
    : live(model, el, { selected });
  const select = () => view?.selectNamed((model.get('selection') as Selected | null)?.name ?? null);
  const stop = view && followTheme(view);
  el.classList.add('nbdl-widget');
  model.on('msg:custom', receive);
  model.on('change:selection', select);
  if (view?.hasGraph) {
    select();
  }
  return () => {
    model.off('msg:custom', receive);
    model.off('change:selection', select);
    stop?.();
    view?.dispose();
  };
}

export default { render };
