/** The view as a cell's output, which the saved graph's renderer and the widget both are. */

import { html } from './dom';
import { Host } from './host';
import { load } from './stored';
import { View } from './view';

/** Fills `holder` from a saved graph's JSON, or says why it cannot. */
export function showStored(holder: HTMLElement, json: unknown, host: Host): View | null {
  let view: View | null = null;
  try {
    const runs = load(parse(json));
    view = new View(host);
    view.root.classList.add('nbdl-output', 'nbdl-fixed');
    holder.replaceChildren(view.root);
    view.show(runs);
    return view;
  } catch (error) {
    view?.dispose();
    const why = error instanceof Error ? error.message : String(error);
    const message = html(
      'div',
      'nbdl-damaged',
      html('strong', '', 'This graph cannot be shown.'),
      ` ${why} Run the cell again to make it anew.`
    );
    message.setAttribute('role', 'alert');
    holder.replaceChildren(message);
    return null;
  }
}

function parse(json: unknown): unknown {
  try {
    return JSON.parse(json as string);
  } catch {
    throw new Error('It is damaged: its JSON is missing or cut short.');
  }
}

/** An output is told of no change of theme. JupyterLab and VS Code both note theirs on the page's body. */
export function followTheme(view: View): () => void {
  const observer = new MutationObserver(() => view.restyle());
  observer.observe(document.body, { attributeFilter: ['data-jp-theme-name', 'data-vscode-theme-kind'] });
  return () => observer.disconnect();
}
