// Bundles the view for `nbdl.inspect`, which has to work where the extension is not installed.
import { rspack } from '@rspack/core';
import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { promisify } from 'node:util';

const folder = resolve('../nbdl/notebook/static');
const notice = name => `/*! ${name}\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8').trim()} */\n`;

const stats = await promisify(rspack)({
  mode: 'production',
  devtool: false,
  entry: { widget: ['./style/view/index.css', './style/problems.css', './lib/widget.js'] },
  output: { path: folder, module: true, library: { type: 'module' }, filename: '[name].js' },
  module: { rules: [{ test: /\.css$/, type: 'css' }] },
  performance: false
});
if (stats.hasErrors()) {
  throw new Error(stats.toString());
}
const script = `${folder}/widget.js`;
writeFileSync(script, ['@dagrejs/dagre', 'uplot'].map(notice).join('') + readFileSync(script, 'utf8'));
