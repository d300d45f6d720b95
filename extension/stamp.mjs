// Records which sources the committed bundle was built from; tests/install/test_bundle.py compares.
// The bundle's own hash would not do, because it changes with the folder that it was built in.
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';

const inFolder = folder =>
  readdirSync(folder, { recursive: true }).map(name => `${folder}/${name.replaceAll('\\', '/')}`);

const sources = [
  'package.json',
  'package-lock.json',
  'tsconfig.json',
  'widget.mjs',
  ...['schema', 'src', 'style'].flatMap(inFolder)
]
  .filter(path => statSync(path).isFile())
  .sort();

const lines = sources.map(
  path => `${createHash('sha256').update(readFileSync(path)).digest('hex')}  ${path}\n`
);
writeFileSync('bundle/sources.sha256', lines.join(''));
