export function formatNumber(value: number): string {
  if (!Number.isFinite(value)) {
    return Number.isNaN(value) ? 'NaN' : value > 0 ? 'inf' : '-inf';
  }
  const size = Math.abs(value);
  if (size === 0) {
    return '0';
  }
  if (size < 1e-3 || size >= 1e5) {
    return value.toExponential(1).replace('e+', 'e');
  }
  return size >= 100 ? value.toFixed(0) : value.toPrecision(3);
}

/** For an axis, where values are round and trailing zeros are noise. */
export function formatTick(value: number): string {
  const size = Math.abs(value);
  const round = Number(value.toPrecision(6));
  return size !== 0 && (size < 1e-3 || size >= 1e5)
    ? round.toExponential().replace('e+', 'e')
    : String(round);
}

export function formatCount(count: number): string {
  return Math.round(count).toLocaleString('en-US');
}

export function formatShortCount(count: number): string {
  return count.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
}

export function formatShape(shape: number[]): string {
  return shape.length ? shape.join('×') : 'scalar';
}

export function formatSize(size: number | null): string {
  return size === null ? 'none' : formatNumber(size);
}

/** The end of a dotted path says the most. */
export function shorten(text: string, limit: number): string {
  const characters = [...text];
  return characters.length > limit ? `…${characters.slice(1 - limit).join('')}` : text;
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatTime(seconds: number): string {
  const [scale, unit] = seconds >= 1 ? [1, 's'] : seconds >= 1e-3 ? [1e3, 'ms'] : [1e6, 'µs'];
  return `${(seconds * scale).toFixed(seconds * scale < 10 ? 1 : 0)} ${unit}`;
}

export function formatShare(part: number, whole: number): string {
  const percent = (100 * part) / whole;
  if (part > 0 && part < whole && (percent < 1 || percent > 99)) {
    return percent < 1 ? '<1%' : '>99%';
  }
  return `${percent.toFixed(0)}%`;
}

/** "blocks[1]" and "blocks[11]" give "blocks[1-11]". */
export function formatRange(first: string, last: string): string {
  if (first === last) {
    return first;
  }
  const [start, end] = [first, last].map(name => /^(.*?)(\d+)(?:-(\d+))?(\D*)$/.exec(name));
  if (start && end && start[1] === end[1] && start[4] === end[4]) {
    return `${start[1] === 'turn ' ? 'turns ' : start[1]}${start[2]}-${end[3] ?? end[2]}${start[4]}`;
  }
  return `${first} … ${last}`;
}
