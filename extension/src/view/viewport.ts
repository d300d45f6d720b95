import { Rectangle } from './arrange';
import { html } from './dom';
import { Drawing } from './drawing';

/** Until the user zooms, text shrinks to fit down to these shares of its size. After that it scrolls. */
const SMALLEST_FOR_HEIGHT = 0.7;
const SMALLEST_FOR_WIDTH = 0.62;
const LARGEST_FITTED = 1.1;
const [SMALLEST, LARGEST] = [0.05, 4];
const DRAG_PIXELS = 4;

/** Pans and zooms a drawing. It scrolls natively, so the wheel and scroll bars work as they do elsewhere. */
export class Viewport {
  readonly root = html('div', 'nbdl-canvas');

  private _drawing: Drawing | null = null;
  private _zoom = 1;
  private _mode: 'readable' | 'whole' | 'chosen' = 'readable';
  /** What was last revealed. It stays in sight when the details take room, until the user moves on. */
  private _pending: Rectangle | null = null;
  private readonly _observer = new ResizeObserver(() => this._resized());

  constructor() {
    this._observer.observe(this.root, { box: 'border-box' });
    this.root.addEventListener('wheel', event => this._wheel(event), { passive: false });
    this.root.addEventListener('pointerdown', event => this._drag(event));
  }

  /** `anchor` is a rectangle of the old drawing and its twin in the new one, which stays where it was. */
  show(drawing: Drawing, fresh: boolean, anchor?: [Rectangle, Rectangle]): void {
    const { scrollLeft, scrollTop } = this.root;
    const offset = anchor && top(anchor[0]) * this._zoom - scrollTop;
    this._drawing = drawing;
    this._pending = null;
    this._mode = fresh ? 'readable' : this._mode;
    this.root.replaceChildren(drawing.root);
    this.root.style.setProperty('--nbdl-drawn-height', `${Math.ceil(drawing.height) + 8}px`);
    this._fit();
    const middle = (anchor?.[1].x ?? drawing.width / 2) * this._zoom - this.root.clientWidth / 2;
    this.root.scrollLeft = fresh || anchor ? middle : scrollLeft;
    this.root.scrollTop = fresh ? 0 : anchor ? top(anchor[1]) * this._zoom - offset! : scrollTop;
  }

  say(text: string): void {
    this._drawing = null;
    this.root.replaceChildren(html('p', 'nbdl-waiting', text));
  }

  fit(): void {
    this._mode = 'whole';
    this._fit();
  }

  zoomBy(factor: number, x = this.root.clientWidth / 2, y = this.root.clientHeight / 2): void {
    if (!this._drawing) {
      return;
    }
    const frame = this.root.getBoundingClientRect();
    const before = this._drawing.root.getBoundingClientRect();
    const across = (frame.left + x - before.left) / before.width;
    const down = (frame.top + y - before.top) / before.height;
    this._mode = 'chosen';
    this._setZoom(Math.min(Math.max(this._zoom * factor, SMALLEST), LARGEST));
    const after = this._drawing.root.getBoundingClientRect();
    this.root.scrollLeft += after.left + across * after.width - frame.left - x;
    this.root.scrollTop += after.top + down * after.height - frame.top - y;
  }

  /** Scroll no more than it takes. `scrollIntoView` would move the notebook around an output too. */
  reveal(place: Rectangle): void {
    const { clientWidth, clientHeight, scrollLeft, scrollTop } = this.root;
    this._pending = place;
    const into = (scroll: number, room: number, centre: number, size: number) => {
      const [start, end] = [-1, 1].map(side => (centre + (side * size) / 2) * this._zoom + side * 28);
      return Math.min(Math.max(scroll, end - room), start);
    };
    this.root.scrollLeft =
      place.width * this._zoom + 56 > clientWidth
        ? place.x * this._zoom - clientWidth / 2
        : into(scrollLeft, clientWidth, place.x, place.width);
    this.root.scrollTop = into(scrollTop, clientHeight, place.y, place.height);
  }

  /** Keep the zoom while something else takes room for a while, so that nothing moves under the pointer. */
  hold(held: boolean): void {
    this.root.classList.toggle('nbdl-held', held);
  }

  dispose(): void {
    this._observer.disconnect();
  }

  private _resized(): void {
    if (!this.root.classList.contains('nbdl-held')) {
      this._fit();
      this.root.scrollLeft =
        this._mode === 'chosen' ? this.root.scrollLeft : (this.root.scrollWidth - this.root.clientWidth) / 2;
    }
    if (this._pending) {
      this.reveal(this._pending);
    }
  }

  private _fit(): void {
    const { offsetWidth, offsetHeight } = this.root;
    if (!this._drawing || !offsetHeight || this._mode === 'chosen') {
      return this._setZoom(this._zoom);
    }
    const across = (offsetWidth - 14) / this._drawing.width;
    const down = (offsetHeight - 4) / this._drawing.height;
    const readable = Math.min(
      Math.max(across, SMALLEST_FOR_WIDTH),
      down < SMALLEST_FOR_HEIGHT * 0.75 ? 0.9 : Math.max(down, SMALLEST_FOR_HEIGHT)
    );
    this._setZoom(Math.min(this._mode === 'whole' ? Math.min(across, down) : readable, LARGEST_FITTED));
  }

  private _setZoom(zoom: number): void {
    this._zoom = zoom;
    this._drawing?.root.setAttribute('width', String(this._drawing.width * zoom));
    this._drawing?.root.setAttribute('height', String(this._drawing.height * zoom));
  }

  private _wheel(event: WheelEvent): void {
    this._pending = null;
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      const { left, top } = this.root.getBoundingClientRect();
      const turn = Math.min(Math.max(event.deltaY, -25), 25);
      this.zoomBy(Math.exp(-turn / 120), event.clientX - left, event.clientY - top);
    }
  }

  private _drag(start: PointerEvent): void {
    this._pending = null;
    const onScrollBar =
      start.target === this.root &&
      (start.offsetX >= this.root.clientWidth || start.offsetY >= this.root.clientHeight);
    if (start.button !== 0 || start.pointerType === 'touch' || onScrollBar) {
      return;
    }
    const { scrollLeft, scrollTop } = this.root;
    const ended = new AbortController();
    const move = (event: PointerEvent) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (Math.hypot(dx, dy) > DRAG_PIXELS || this.root.hasPointerCapture(start.pointerId)) {
        // With the pointer captured, the click that ends a drag reaches no box.
        this.root.setPointerCapture(start.pointerId);
        this.root.scrollTo(scrollLeft - dx, scrollTop - dy);
      }
    };
    window.addEventListener('pointermove', move, { signal: ended.signal });
    for (const name of ['pointerup', 'pointercancel']) {
      window.addEventListener(name, () => ended.abort(), { signal: ended.signal });
    }
  }
}

function top(place: Rectangle): number {
  return place.y - place.height / 2;
}
