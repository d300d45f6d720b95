/** Strings given as children become text nodes, so nothing from the user's code is ever parsed as markup. */

type Child = Node | string;

export function html<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(tag);
  if (className) {
    element.className = className;
  }
  element.append(...children);
  return element;
}

export function svg<K extends keyof SVGElementTagNameMap>(
  tag: K,
  attributes: Record<string, string | number>,
  ...children: Child[]
): SVGElementTagNameMap[K] {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  element.append(...children);
  return element;
}

export function section(className: string, title: string, note: Child, ...body: Child[]): HTMLElement {
  const heading = html('div', 'nbdl-heading', html('h3', '', title), html('span', 'nbdl-note', note));
  const element = html('section', className, heading, ...body);
  element.setAttribute('aria-label', title);
  return element;
}

/** Paths in a square of 16. */
const ICONS = {
  fit: 'M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4',
  in: 'M3 8h10M8 3v10',
  out: 'M3 8h10',
  close: 'M4 4l8 8M12 4l-8 8',
  save: 'M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11',
  kernels: 'M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z'
};

export function button(className: string, action: () => void, ...children: Child[]): HTMLButtonElement {
  const element = html('button', className, ...children);
  element.type = 'button';
  element.addEventListener('click', action);
  return element;
}

export function tool(icon: keyof typeof ICONS, label: string, action: () => void): HTMLButtonElement {
  const picture = svg(
    'svg',
    { viewBox: '0 0 16 16', 'aria-hidden': 'true' },
    svg('path', { d: ICONS[icon] })
  );
  const element = button('nbdl-tool', action, picture);
  element.title = label;
  element.setAttribute('aria-label', label);
  return element;
}

/** Replacing a text with itself would still drop the user's selection of it. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) {
    element.textContent = text;
  }
}

/** Remembers what something was last drawn from. Drawing takes time from training on the same cores. */
export class Memo {
  private _last: unknown[] = [];

  changed(...state: unknown[]): boolean {
    const same = state.length === this._last.length && state.every((each, i) => each === this._last[i]);
    this._last = state;
    return !same;
  }
}
