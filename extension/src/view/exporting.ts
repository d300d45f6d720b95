import { svg } from './dom';
import { Drawing } from './drawing';
import { formatTick } from './format';
import { ExportFormat } from './host';
import { Run } from './runs';
import { colourAt, paletteOf } from './scale';
import { store } from './stored';

// prettier-ignore
const PROPERTIES = [
  'fill', 'fill-opacity', 'stroke', 'stroke-opacity', 'stroke-width', 'stroke-dasharray', 'stroke-linecap',
  'font-size', 'font-weight', 'font-style', 'text-anchor'
];
const LEGEND_HEIGHT = 24;
const LEGEND_WIDTH = 240;
/** Browsers refuse a larger canvas. */
const [MOST_PIXELS, LONGEST_SIDE] = [16_000_000, 16_000];

export async function download(format: ExportFormat, run: Run, drawing: Drawing): Promise<void> {
  const blob =
    format === 'json'
      ? new Blob([JSON.stringify(store(run))], { type: 'application/json' })
      : await picture(format, run, drawing);
  const link = document.createElement('a');
  link.href = URL.createObjectURL(blob);
  link.download = `graph.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function picture(format: 'svg' | 'png', run: Run, drawing: Drawing): Promise<Blob> {
  const copy = standalone(run, drawing);
  // Control characters in a name would make the file unreadable as XML.
  const text = new XMLSerializer().serializeToString(copy).replace(/[^\t\n\r\x20-\ufffd]/g, '\ufffd');
  if (format === 'svg') {
    return new Blob([text], { type: 'image/svg+xml' });
  }
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(text)}`;
  await image.decode();
  const { width, height } = image;
  const scale = Math.min(
    2,
    Math.sqrt(MOST_PIXELS / (width * height)),
    LONGEST_SIDE / Math.max(width, height)
  );
  const canvas = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale));
  canvas.getContext('2d')!.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

/** The drawing with its looks written into it, on its paper, and with a legend. */
function standalone(run: Run, drawing: Drawing): SVGSVGElement {
  const copy = drawing.root.cloneNode(true) as SVGSVGElement;
  const copies = copy.querySelectorAll('*');
  drawing.root.querySelectorAll('*').forEach((element, i) => {
    const style = getComputedStyle(element);
    for (const name of ['class', 'style', 'tabindex', 'role']) {
      copies[i].removeAttribute(name);
    }
    for (const name of ['g', 'title'].includes(element.tagName) ? [] : PROPERTIES) {
      copies[i].setAttribute(name, portable(style.getPropertyValue(name)));
    }
  });
  const { fontFamily, color, backgroundColor } = getComputedStyle(drawing.root.closest('.nbdl-view')!);
  const width = Math.ceil(Math.max(drawing.width, LEGEND_WIDTH));
  const height = Math.ceil(drawing.height) + (run.latest ? LEGEND_HEIGHT : 0);
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, 'font-family': fontFamily };
  const whole = svg('svg', frame, svg('rect', { width, height, fill: backgroundColor }), ...copy.childNodes);
  if (run.latest) {
    const [low, high] = run.scale.decades.map(power => formatTick(10 ** power));
    const ramp = paletteOf(drawing.root).sizes;
    const y = height - 10;
    const steps = Array.from({ length: 16 }, (_, i) =>
      svg('rect', { x: 108 + 5 * i, y: y - 7, width: 5.5, height: 6, fill: colourAt(ramp, i / 15) })
    );
    const words = [
      svg('text', { x: 10, y }, 'gradient'),
      svg('text', { x: 103, y, 'text-anchor': 'end' }, low),
      svg('text', { x: 194, y }, high)
    ];
    whole.append(svg('g', { fill: color, 'font-size': 11 }, ...words, ...steps));
  }
  return whole;
}

/** Editors and converters know neither `color(srgb …)` nor `calc(…)`. */
function portable(value: string): string {
  const mixed = /^color\(srgb ([\d.]+) ([\d.]+) ([\d.]+)\)$/.exec(value);
  return mixed
    ? `rgb(${mixed
        .slice(1)
        .map(part => Math.round(255 * Number(part)))
        .join(', ')})`
    : value.replace(/^calc\((.*)\)$/, '$1');
}
