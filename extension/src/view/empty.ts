import { html, svg } from './dom';
import { VERSION } from './protocol';
import { Runs } from './runs';

const EXAMPLE = `import nbdl as torch

w = torch.randn(3, requires_grad=True)
(w * w).sum().backward()`;

/** What to say while there is nothing to draw. `runs` is null when there is no notebook to follow. */
export function explainEmptiness(runs: Runs | null): Element[] {
  const say = (...parts: (string | Node)[]) => html('p', '', ...parts);
  if (runs === null) {
    return [
      sketch(),
      html('h3', '', 'No notebook is open'),
      say('This panel draws the graph, the gradients and the loss of a notebook that trains with nbdl.')
    ];
  }
  if (runs.foreignVersion !== null) {
    return [
      html('h3', '', 'The kernel has another version of nbdl'),
      say(`It sends messages of version ${runs.foreignVersion}, and this panel reads version ${VERSION}.`),
      say('Install the same nbdl for the kernel and for JupyterLab, and restart both.')
    ];
  }
  return [
    sketch(),
    html('h3', '', 'Nothing has trained yet'),
    say(
      'When a cell calls a model or ',
      html('code', '', 'backward()'),
      ', its graph, gradients and loss appear here as it runs. Try:'
    ),
    html('pre', '', EXAMPLE)
  ];
}

function sketch(): Element {
  const boxes = [0, 1, 2].map(i =>
    svg('rect', { x: 1, y: 1 + 24 * i, width: 64, height: 13, rx: i === 1 ? 6.5 : 3 })
  );
  const arrows = svg('path', { d: 'M33 14v10m-3-3l3 3 3-3M33 38v10m-3-3l3 3 3-3M65 7c16 0 16 48 1 48' });
  return svg(
    'svg',
    { class: 'nbdl-sketch', viewBox: '0 0 84 63', width: 84, 'aria-hidden': 'true' },
    ...boxes,
    arrows
  );
}
