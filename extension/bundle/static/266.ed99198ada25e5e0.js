"use strict";(self.rspackChunknbdl=self.rspackChunknbdl||[]).push([[266],{757(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,'.uplot, .uplot *, .uplot *::before, .uplot *::after {box-sizing: border-box;}.uplot {font-family: system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, "Noto Sans", sans-serif, "Apple Color Emoji", "Segoe UI Emoji", "Segoe UI Symbol", "Noto Color Emoji";line-height: 1.5;width: min-content;}.u-title {text-align: center;font-size: 18px;font-weight: bold;}.u-wrap {position: relative;user-select: none;}.u-over, .u-under {position: absolute;}.u-under {overflow: hidden;}.uplot canvas {display: block;position: relative;width: 100%;height: 100%;}.u-axis {position: absolute;}.u-legend {font-size: 14px;margin: auto;text-align: center;}.u-inline {display: block;}.u-inline * {display: inline-block;}.u-inline tr {margin-right: 16px;}.u-legend th {font-weight: 600;}.u-legend th > * {vertical-align: middle;display: inline-block;}.u-legend .u-marker {width: 1em;height: 1em;margin-right: 4px;background-clip: padding-box !important;}.u-inline.u-live th::after {content: ":";vertical-align: middle;}.u-inline:not(.u-live) .u-value {display: none;}.u-series > * {padding: 4px;}.u-series th {cursor: pointer;}.u-legend .u-off > * {opacity: 0.3;}.u-select {background: rgba(0,0,0,0.07);position: absolute;pointer-events: none;}.u-cursor-x, .u-cursor-y {position: absolute;left: 0;top: 0;pointer-events: none;will-change: transform;}.u-hz .u-cursor-x, .u-vt .u-cursor-y {height: 100%;border-right: 1px dashed #607D8B;}.u-hz .u-cursor-y, .u-vt .u-cursor-x {width: 100%;border-bottom: 1px dashed #607D8B;}.u-cursor-pt {position: absolute;top: 0;left: 0;border-radius: 50%;border: 0 solid;pointer-events: none;will-change: transform;/*this has to be !important since we set inline "background" shorthand */background-clip: padding-box !important;}.u-axis.u-off, .u-select.u-off, .u-cursor-x.u-off, .u-cursor-y.u-off, .u-cursor-pt.u-off {display: none;}',""]),r.d(n,{},{A:o})},110(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`.jp-Dialog-content:has(.nbdl-export) {
  width: min(860px, 92vw);
  height: 86vh;
  max-height: none;
}

.nbdl-export.jp-Dialog-body {
  gap: 10px;
  overflow: hidden;
}

.nbdl-export-options {
  display: flex;
  flex-wrap: wrap;
  gap: 8px 20px;
}

.nbdl-export .nbdl-export-options label {
  display: flex;
  align-items: center;
  gap: 8px;
  white-space: nowrap;
}

.nbdl-export .jp-select-wrapper {
  margin: 0;
}

.nbdl-export .nbdl-export-options input[type='checkbox'] {
  appearance: auto;
  height: auto;
}

.nbdl-export-notes {
  flex: none;
  max-height: 25%;
  margin: 0;
  padding: 0;
  overflow: auto;
  list-style: none;
}

.nbdl-export-notes li {
  margin-bottom: 2px;
  padding: 2px 8px;
  border-left: 3px solid var(--jp-border-color1);
  white-space: pre-wrap;
}

.nbdl-export-notes .nbdl-export-warning {
  border-color: var(--jp-warn-color1);
}

.nbdl-export-notes .nbdl-export-error {
  border-color: var(--jp-error-color1);
  font-family: var(--jp-code-font-family);
}

.nbdl-export-script {
  flex: 1;
  margin: 0;
  padding: 8px;
  overflow: auto;
  border: 1px solid var(--jp-border-color2);
  background: var(--jp-cell-editor-background);
  font: var(--jp-code-font-size) / var(--jp-code-line-height) var(--jp-code-font-family);
}

.nbdl-export-script code {
  font: inherit;
}

.nbdl-export[data-state='waiting'] .nbdl-export-script {
  opacity: 0.5;
  cursor: progress;
}
`,""]),r.d(n,{},{A:o})},646(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=r.n(t),a=r(214),i=r(28),b=r(247),p=r(110),s=o()(d());s.i(a.A),s.i(i.A),s.i(b.A),s.i(p.A),s.push([e.id,`.nbdl-panel {
  min-width: 370px !important; /* JupyterLab's own rule for side panels is more specific. */
}
`,""]),r.d(n,{},{A:s})},247(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* Marks in a cell's editor */

.nbdl-mark {
  text-decoration: underline wavy var(--nbdl-severity) 1px;
  text-decoration-skip-ink: none;
  text-underline-offset: 3px;
}

.nbdl-mark[data-guilty='true'] {
  background: color-mix(in srgb, var(--nbdl-severity) 12%, transparent);
}

.nbdl-mark[data-guilty='false'] {
  text-decoration-style: dotted;
  text-decoration-thickness: 2px;
}

.nbdl-mark-row {
  /* A long message wraps, and does not widen the cell. */
  contain: inline-size;
  padding: 4px 6px 3px 4px;
}

.nbdl-mark-note {
  display: flex;
  gap: 6px;
  box-sizing: border-box;
  width: fit-content;
  max-width: min(100%, calc(100cqw - 16px));
  padding: 2px 8px 2px 6px;
  border-radius: 3px;
  background: color-mix(in srgb, var(--nbdl-severity) 14%, transparent);
  color: var(--jp-ui-font-color0);
  font: 12px/17px var(--jp-ui-font-family);
  white-space: normal;
  cursor: default;
}

.cm-scroller:has(.nbdl-mark-row) {
  container-type: inline-size;
}

.nbdl-mark-note .nbdl-glyph {
  margin-top: 2px;
}

.nbdl-mark-text {
  display: -webkit-box;
  overflow: hidden;
  overflow-wrap: anywhere;
  -webkit-box-orient: vertical;
  -webkit-line-clamp: 3;
}

.nbdl-mark-note[data-guilty='false'] {
  background: rgb(128 128 128 / 12%);
  color: var(--jp-ui-font-color2);
}

.nbdl-mark-note[data-guilty='false'] .nbdl-mark-text {
  -webkit-line-clamp: 1;
}

/* The button in a notebook's toolbar */

.nbdl-toolbar-button {
  position: relative;
}

.nbdl-toolbar-button:not([data-count='0'])::after {
  content: attr(data-count);
  position: absolute;
  top: 0;
  right: -3px;
  min-width: 7px;
  padding: 0 3px;
  border-radius: 7px;
  background: var(--nbdl-severity);
  color: #fff;
  font: 700 9px/13px var(--jp-ui-font-family);
  text-align: center;
  pointer-events: none;
}

/* A recorded run */

.nbdl-record {
  display: flex;
  flex-direction: column;
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
}

.nbdl-record > .nbdl-view {
  flex: 1;
  min-height: 0;
}

.nbdl-record > [hidden] {
  display: none !important;
}

.nbdl-record-banner {
  display: flex;
  flex-wrap: wrap;
  justify-content: space-between;
  gap: 2px 16px;
  padding: 6px 12px;
  border-bottom: 1px solid var(--jp-border-color2);
  font-size: var(--jp-ui-font-size1);
  overflow-wrap: anywhere;
}

.nbdl-record-banner[data-state='unreadable'] {
  padding: 28px 20px;
  border: none;
}
`,""]),r.d(n,{},{A:o})},28(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* An error is a red circle and a finding an amber triangle, so colour is never the only sign. */

.nbdl-problem,
.nbdl-mark,
.nbdl-mark-note,
.nbdl-toolbar-button {
  --nbdl-severity: #d97800;
}

:is(.nbdl-problem, .nbdl-mark, .nbdl-mark-note, .nbdl-toolbar-button)[data-severity='error'] {
  --nbdl-severity: #e53935;
}

.nbdl-glyph {
  flex: none;
  width: 13px;
  height: 13px;
  background: var(--nbdl-severity);
  clip-path: polygon(50% 0, 100% 100%, 0 100%);
  color: #fff;
  font: 700 9px/16px sans-serif;
  text-align: center;
}

.nbdl-glyph::before {
  content: '!';
}

[data-severity='error'] > .nbdl-glyph,
[data-severity='error'] > * > .nbdl-glyph {
  clip-path: circle(50%);
  font-size: 10px;
  line-height: 13px;
}

.nbdl-problems {
  overflow-y: auto;
  max-height: 100%;
  outline: none;
  font-size: 13px;
  line-height: 1.45;
}

.nbdl-problems ul {
  margin: 0;
  padding: 0;
  list-style: none;
}

.nbdl-problems-empty {
  padding: 12px 20px;
  color: var(--nbdl-muted);
}

.nbdl-problem {
  padding: 8px 12px 10px;
  border-bottom: 1px solid var(--nbdl-rule);
}

.nbdl-problem p {
  margin: 4px 0 0;
  overflow-wrap: anywhere;
  white-space: pre-wrap;
  user-select: text;
}

.nbdl-problem button {
  padding: 0;
  border: none;
  border-radius: 4px;
  background: none;
  color: inherit;
  font: inherit;
  text-align: left;
  cursor: pointer;
}

.nbdl-problem button:focus-visible {
  outline: 2px solid var(--nbdl-accent);
}

.nbdl-problem-head {
  display: flex;
  align-items: center;
  gap: 6px;
  font-size: 12px;
}

.nbdl-problem-kind {
  flex: 1;
  overflow: hidden;
  color: var(--nbdl-muted);
  text-overflow: ellipsis;
  white-space: nowrap;
}

.nbdl-problem-message {
  font-weight: 600;
}

.nbdl-problem-evidence {
  color: var(--nbdl-muted);
}

.nbdl-problem .nbdl-problem-graph,
.nbdl-problem button .nbdl-problem-where {
  color: var(--jp-content-link-color, var(--nbdl-accent));
}

.nbdl-problems[data-graph='false'] .nbdl-problem-graph {
  display: none;
}

.nbdl-problem .nbdl-problem-dismiss {
  width: 20px;
  color: var(--nbdl-muted);
  font-size: 16px;
  line-height: 20px;
  text-align: center;
}

.nbdl-problem .nbdl-problem-site {
  display: block;
  box-sizing: border-box;
  width: 100%;
  margin-top: 6px;
  padding: 3px 8px 5px;
  border-radius: 4px;
  background: rgb(128 128 128 / 10%);
  color: var(--nbdl-muted);
  font-size: 12px;
  overflow-wrap: anywhere;
}

.nbdl-problem button.nbdl-problem-site:hover,
.nbdl-problem .nbdl-problem-dismiss:hover {
  background: rgb(128 128 128 / 22%);
}

.nbdl-problem-site code {
  display: -webkit-box;
  overflow: hidden;
  padding: 0 0 3px;
  background: none;
  color: var(--nbdl-text);
  font: 12px/1.6 var(--jp-code-font-family, monospace);
  white-space: pre-wrap;
  -webkit-box-orient: vertical;
  -webkit-line-clamp: 4;
}

.nbdl-problem-guilty {
  border-bottom: 2px solid var(--nbdl-severity);
}

.nbdl-problem .nbdl-problem-fix {
  margin-top: 6px;
}
`,""]),r.d(n,{},{A:o})},116(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* The drawers: a node's details, and a compiled step's kernels. */

.nbdl-drawers {
  grid-area: drawers;
  min-width: 0;
}

.nbdl-drawers > section {
  padding-bottom: 8px;
  border-top: 1px solid var(--nbdl-rule);
}

.nbdl-wide.nbdl-output[data-tab=''] > .nbdl-drawers > section {
  border-top: none;
}

.nbdl-drawers .nbdl-heading {
  gap: 8px;
  padding: 4px 6px 0 12px;
}

.nbdl-drawers h4 {
  flex: 0 0 auto;
  max-width: 75%;
  margin: 0;
  overflow: hidden;
  font-size: 13px;
  font-weight: 600;
  text-overflow: ellipsis;
}

.nbdl-kind {
  flex: 1;
  overflow: hidden;
  color: var(--nbdl-muted);
  font-size: 11px;
  text-overflow: ellipsis;
}

.nbdl-facts {
  display: flex;
  justify-content: space-between;
  gap: 10px;
  padding: 0 12px 3px;
  overflow-wrap: anywhere;
}

.nbdl-facts .nbdl-note {
  flex: none;
}

.nbdl-line,
.nbdl-parameter-row,
.nbdl-kernel {
  display: flex;
  align-items: baseline;
  gap: 8px;
  box-sizing: border-box;
  width: 100%;
  padding: 2px 12px;
  white-space: nowrap;
}

.nbdl-view button:is(.nbdl-line, .nbdl-parameter-row, .nbdl-kernel):is(:hover, [aria-pressed='true']) {
  background-color: var(--nbdl-grid);
}

.nbdl-where {
  flex: none;
  color: var(--nbdl-muted);
  font-size: 11px;
}

button > .nbdl-where {
  color: var(--nbdl-accent);
}

.nbdl-line code {
  overflow: hidden;
  font: 11px var(--jp-code-font-family, monospace);
  text-overflow: ellipsis;
}

.nbdl-parameter-row > .nbdl-where {
  flex: 0 1 auto;
  min-width: 44px;
  overflow: hidden;
  text-overflow: ellipsis;
}

.nbdl-parameter-row > .nbdl-note {
  margin-left: auto;
}

.nbdl-number {
  flex: none;
  min-width: 46px;
  text-align: right;
}

.nbdl-spreads {
  display: grid;
  grid-template-columns: repeat(2, minmax(0, 1fr));
  gap: 18px;
  padding: 5px 12px 3px;
}

.nbdl-spreads > p {
  grid-column: 1 / -1;
  margin: 0;
  overflow-wrap: anywhere;
}

.nbdl-spread {
  margin: 0;
  font-size: 11px;
}

.nbdl-spread figcaption {
  margin-bottom: 2px;
  font-weight: 600;
}

.nbdl-spread svg {
  display: block;
  width: 100%;
  height: 38px;
  border-bottom: 1px solid var(--nbdl-idle);
  fill: var(--nbdl-accent);
}

.nbdl-spread-gradient svg {
  fill: #22a096;
}

.nbdl-spread p {
  margin: 2px 0;
}

.nbdl-single {
  font-size: 15px;
}

.nbdl-ends {
  display: flex;
  justify-content: space-between;
  color: var(--nbdl-muted);
  font-size: 10px;
}

.nbdl-spread dl {
  display: grid;
  grid-template-columns: auto 1fr;
  margin: 2px 0 0;
}

/* JupyterLab has its own ideas of these inside an output. */
.nbdl-view .nbdl-spread :is(dl, dt, dd) {
  float: none;
  width: auto;
  padding: 0;
  font-weight: inherit;
}

.nbdl-spread dt {
  color: var(--nbdl-muted);
}

.nbdl-spread dd {
  margin: 0;
  text-align: right;
}

.nbdl-view .nbdl-spread .nbdl-bad {
  color: var(--nbdl-broken);
  font-weight: 600;
}

.nbdl-kernels .nbdl-list {
  max-height: 168px;
  overflow: hidden auto;
  scrollbar-width: thin;
}

.nbdl-kernels p {
  margin: 4px 12px;
}

.nbdl-view .nbdl-kernel {
  background: linear-gradient(var(--nbdl-band), var(--nbdl-band)) 0 50% / calc(100% * var(--nbdl-position))
    80% no-repeat;
}

.nbdl-kernel > .nbdl-note {
  min-width: 28px;
}

.nbdl-fused {
  flex: 1;
  overflow: hidden;
  text-overflow: ellipsis;
}
`,""]),r.d(n,{},{A:o})},572(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* Boxes, frames and links. */

.nbdl-canvas [role='button'] {
  cursor: pointer;
}

.nbdl-view .nbdl-canvas [role='button']:focus {
  outline: none;
}

.nbdl-frame > .nbdl-outline {
  fill: #808080;
  fill-opacity: 0.07;
  stroke: var(--nbdl-rule);
}

.nbdl-frame text {
  fill: var(--nbdl-muted);
  font-size: 11px;
  font-weight: 600;
}

.nbdl-box {
  --nbdl-fill: var(--nbdl-paper);
  --nbdl-line: color-mix(in srgb, #808080 65%, var(--nbdl-paper));
}

.nbdl-box > .nbdl-outline {
  fill: var(--nbdl-fill);
  stroke: var(--nbdl-line);
}

:is(.nbdl-input, .nbdl-buffer) > .nbdl-outline {
  stroke-dasharray: 3 2;
}

.nbdl-box.nbdl-learns {
  --nbdl-fill: color-mix(in srgb, var(--nbdl-accent) 13%, var(--nbdl-paper));
  --nbdl-line: color-mix(in srgb, var(--nbdl-accent) 70%, var(--nbdl-paper));
}

.nbdl-box .nbdl-name {
  fill: var(--nbdl-text);
  font-size: 12px;
  font-weight: 600;
}

.nbdl-detail,
.nbdl-result {
  fill: var(--nbdl-muted);
  font-size: 11px;
}

.nbdl-result {
  text-anchor: end;
}

.nbdl-variable {
  fill: var(--nbdl-text);
  font-style: italic;
}

.nbdl-toggle circle {
  fill: #808080;
  fill-opacity: 0;
}

.nbdl-toggle:hover circle {
  fill-opacity: 0.2;
}

.nbdl-toggle path {
  fill: none;
  stroke: var(--nbdl-muted);
  stroke-linecap: round;
  stroke-width: 1.5;
}

.nbdl-cell {
  fill: currentcolor;
}

.nbdl-cell[data-flow='none'] {
  fill-opacity: 0.3;
}

.nbdl-cell:hover {
  stroke: var(--nbdl-text);
}

/* Marks. Of two on one box, the later here wins. */

.nbdl-box.nbdl-changed {
  --nbdl-line: var(--nbdl-change);
}

.nbdl-box.nbdl-starved {
  --nbdl-line: var(--nbdl-warning);
  --nbdl-fill: color-mix(in srgb, var(--nbdl-warning) 10%, var(--nbdl-paper));
}

.nbdl-box.nbdl-pointed {
  --nbdl-line: var(--nbdl-warning);
}

.nbdl-box:is(.nbdl-carrier, .nbdl-failed) {
  --nbdl-line: var(--nbdl-broken);
}

.nbdl-box.nbdl-failed {
  --nbdl-fill: color-mix(in srgb, var(--nbdl-broken) 15%, var(--nbdl-paper));
}

.nbdl-box:is(.nbdl-lit, .nbdl-match):not(.nbdl-failed) {
  --nbdl-fill: color-mix(in srgb, var(--nbdl-lit) 60%, var(--nbdl-paper));
}

.nbdl-frame:is(.nbdl-lit, .nbdl-match) > .nbdl-outline {
  fill: var(--nbdl-lit);
  fill-opacity: 0.22;
}

.nbdl-frame.nbdl-pointed > .nbdl-outline {
  stroke: var(--nbdl-warning);
}

:is(.nbdl-failed, .nbdl-pointed) > .nbdl-outline {
  stroke-width: 2;
}

.nbdl-box:hover > .nbdl-outline {
  stroke-width: 1.75;
}

.nbdl-canvas [role='button']:is(.nbdl-selected, :focus-visible) > .nbdl-outline:not(.nbdl-behind) {
  stroke: var(--nbdl-text);
  stroke-width: 2;
}

.nbdl-badges {
  pointer-events: none;
}

.nbdl-badge rect {
  fill: var(--nbdl-tone);
}

.nbdl-badge text {
  fill: var(--nbdl-paper);
  font-size: 9.5px;
  font-weight: 600;
  text-anchor: middle;
}

/* Width repeats what colour says, for those who cannot tell the colours apart. */
.nbdl-edge path {
  fill: none;
  stroke: currentcolor;
  stroke-width: calc(1.25px + 2.75px * var(--nbdl-position));
}

.nbdl-edge polygon {
  fill: currentcolor;
}

.nbdl-view :is([data-flow='none'], [data-flow='zero']) {
  color: var(--nbdl-idle);
}

.nbdl-view :is([data-flow='broken'], .nbdl-edge.nbdl-carrier) {
  color: var(--nbdl-broken) !important;
}

.nbdl-canvas > :not(.nbdl-unmeasured) .nbdl-edge[data-flow='none'] path,
.nbdl-edge:is([data-flow='broken'], .nbdl-carrier) path {
  stroke-dasharray: 3 2;
}

.nbdl-edge:is([data-flow='broken'], .nbdl-carrier) path {
  stroke-width: 3px;
}

.nbdl-view .nbdl-edge.nbdl-costly {
  color: var(--nbdl-warning);
}

.nbdl-view .nbdl-canvas .nbdl-edge.nbdl-cut path.nbdl-slash {
  stroke-dasharray: none;
  stroke-linecap: round;
  stroke-width: 1.75px;
}
`,""]),r.d(n,{},{A:o})},188(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* Heat maps, the loss and the slider. */

.nbdl-heat + .nbdl-heat {
  border-top: 1px solid var(--nbdl-rule);
}

.nbdl-map {
  display: grid;
  grid-template-columns: max-content minmax(0, 1fr) 4.4em;
  gap: 0 8px;
  padding: 2px 12px 0;
  font-size: 11px;
}

.nbdl-row {
  display: grid;
  grid-column: 1 / -1;
  grid-template-columns: subgrid;
  align-items: center;
  white-space: nowrap;
}

.nbdl-value {
  grid-column: 3;
  text-align: right;
}

.nbdl-field {
  position: relative;
  z-index: 1;
  grid-column: 2;
  cursor: crosshair;
}

.nbdl-hatched {
  background: repeating-linear-gradient(-45deg, var(--nbdl-idle) 0 1px, transparent 1px 5px);
}

.nbdl-field > * {
  position: absolute;
  box-sizing: border-box;
  width: 100%;
  height: 100%;
}

.nbdl-marker,
.nbdl-band {
  outline: 1.5px solid var(--nbdl-text);
}

.nbdl-heat .nbdl-legend {
  justify-content: flex-end;
}

.nbdl-heat .nbdl-sizes {
  max-width: 190px;
}

.nbdl-heat .nbdl-key::before {
  height: 9px;
  border: none;
  background: var(--nbdl-idle);
}

.nbdl-heat .nbdl-key-none::before {
  background: repeating-linear-gradient(-45deg, var(--nbdl-idle) 0 1px, transparent 1px 4px);
}

.nbdl-heat .nbdl-key-broken::before {
  background: repeating-linear-gradient(-45deg, transparent 0 1px, var(--nbdl-broken) 1px 4px);
}

.nbdl-loss {
  display: flex;
  flex-direction: column;
  grid-area: loss;
  min-width: 0;
  padding-bottom: 4px;
  border-top: 1px solid var(--nbdl-rule);
}

.nbdl-loss .nbdl-heading {
  padding: 6px 12px 2px;
}

.nbdl-loss-value {
  color: var(--nbdl-text);
  font-size: 12px;
  font-weight: 600;
}

.nbdl-plot {
  flex: auto;
  contain: size;
  overflow: hidden;
  height: clamp(90px, 21vh, 220px);
}

/* The graph needs the room more. */
.nbdl-view[data-tab='graph'] .nbdl-plot {
  height: clamp(72px, 10vh, 140px);
}

.nbdl-view:not(.nbdl-wide):has(> .nbdl-drawers > :not([hidden])) .nbdl-plot,
.nbdl-output:has(> .nbdl-drawers > :not([hidden])) .nbdl-plot {
  display: none;
}

.nbdl-travel {
  display: flex;
  align-items: center;
  gap: 8px;
  padding: 0 8px 0 12px;
  font-size: 11px;
}

.nbdl-travel input {
  flex: 1;
  min-width: 0;
  height: 16px;
  margin: 0;
  accent-color: var(--nbdl-accent);
}

.nbdl-step {
  min-width: 42px;
  text-align: right;
}

.nbdl-view .nbdl-latest {
  padding: 2px 4px;
  color: var(--nbdl-accent);
}

.nbdl-view .nbdl-latest:disabled {
  color: var(--nbdl-idle);
  cursor: default;
}
`,""]),r.d(n,{},{A:o})},101(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* The view as a whole: its colours, its grid, the header, the tabs, and what it says when it is empty. */

.nbdl-view {
  --nbdl-text: var(--jp-ui-font-color1, var(--vscode-editor-foreground, #222));
  --nbdl-paper: var(--jp-layout-color1, var(--vscode-editor-background, #fff));
  --nbdl-muted: #666;
  --nbdl-rule: #e0e0e0;
  --nbdl-accent: #1976d2;
  --nbdl-broken: #d32f2f;
  --nbdl-warning: #b85700;
  --nbdl-change: #8e3bb8;
  --nbdl-lit: #ffe066;
  --nbdl-idle: #969696;
  --nbdl-grid: rgb(128 128 128 / 18%);
  --nbdl-band: rgb(33 150 243 / 18%);

  display: grid;
  grid-template:
    'header' auto
    'tabs' auto
    'main' minmax(120px, 1fr)
    'drawers' auto
    'loss' auto / minmax(0, 1fr);
  box-sizing: border-box;
  height: 100%;
  overflow: hidden auto;
  background: var(--nbdl-paper);
  color: var(--nbdl-text);
  font-family: var(--jp-ui-font-family, system-ui, sans-serif);
  font-size: 12px;
  font-variant-numeric: tabular-nums;
  line-height: 1.35;
  text-align: left;
}

.nbdl-view[data-theme='dark'] {
  --nbdl-muted: #a8a8a8;
  --nbdl-rule: #424242;
  --nbdl-accent: #5aaeff;
  --nbdl-broken: #ff6b63;
  --nbdl-warning: #ffab4a;
  --nbdl-change: #d79bff;
  --nbdl-lit: #8a7410;
  --nbdl-idle: #858585;

  color-scheme: dark;
}

.nbdl-view.nbdl-wide {
  grid-template:
    'header tabs' auto
    'main pages' minmax(60px, 1fr)
    'main drawers' auto
    'main loss' auto / minmax(0, 1fr) clamp(290px, 46%, 520px);
}

/* A panel is tall, so the details go under the graph and leave the heat maps their room. */
.nbdl-view.nbdl-wide:not(.nbdl-output):has(> .nbdl-drawers > :not([hidden])) {
  grid-template-areas: 'header tabs' 'main pages' 'drawers loss';
  grid-template-rows: auto minmax(120px, 1fr) auto;
}

.nbdl-view.nbdl-wide:not(.nbdl-output) > .nbdl-drawers:has(> :not([hidden])) {
  border-right: 1px solid var(--nbdl-rule);
}

.nbdl-view.nbdl-output {
  width: 100%;
  max-width: 1100px;
  height: 560px;
  border: 1px solid var(--nbdl-rule);
  border-radius: 6px;
}

.nbdl-widget {
  flex: 1 1 auto;
  min-width: 340px;
}

.nbdl-view.nbdl-fixed {
  height: auto;
}

.nbdl-view.nbdl-fixed.nbdl-wide {
  grid-template-rows: auto auto minmax(0, 1fr) auto;
}

.nbdl-view [hidden] {
  display: none !important;
}

.nbdl-view :focus-visible {
  outline: 2px solid var(--nbdl-accent);
  outline-offset: -2px;
}

.nbdl-view [data-tone='error'] {
  --nbdl-tone: var(--nbdl-broken);
}

.nbdl-view [data-tone='warning'] {
  --nbdl-tone: var(--nbdl-warning);
}

.nbdl-view [data-tone='change'] {
  --nbdl-tone: var(--nbdl-change);
}

.nbdl-view [data-tone='time'] {
  --nbdl-tone: var(--nbdl-accent);
}

.nbdl-view :is(.nbdl-plain, .nbdl-tool) {
  border: none;
  background: none;
  color: inherit;
  font: inherit;
  text-align: left;
  cursor: pointer;
}

.nbdl-note,
.nbdl-waiting {
  color: var(--nbdl-muted);
  font-size: 11px;
}

.nbdl-waiting {
  padding: 10px 12px;
}

.nbdl-heading {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 10px;
  padding: 8px 12px 4px;
  white-space: nowrap;
}

.nbdl-heading:has(> h3) {
  align-items: baseline;
}

.nbdl-heading h3 {
  margin: 0;
  font-size: 11px;
  font-weight: 600;
  letter-spacing: 0.06em;
  text-transform: uppercase;
}

.nbdl-heading > .nbdl-note {
  overflow: hidden;
  text-overflow: ellipsis;
}

/* Header and tabs */

.nbdl-header {
  display: flex;
  grid-area: header;
  align-items: center;
  justify-content: space-between;
  gap: 12px;
  padding: 5px 12px 3px 8px;
}

.nbdl-wide > .nbdl-header {
  padding-bottom: 4px;
  border-bottom: 1px solid var(--nbdl-rule);
}

.nbdl-picker {
  min-width: 0;
  padding: 3px 0;
  border: none;
  background: var(--nbdl-paper);
  color: inherit;
  font: inherit;
  font-weight: 600;
  text-overflow: ellipsis;
  field-sizing: content;
}

.nbdl-picker.nbdl-alone {
  padding-left: 4px;
  appearance: none;
}

.nbdl-status {
  color: var(--nbdl-muted);
  white-space: nowrap;
}

.nbdl-status[data-live='true']::before {
  content: '● live';
  margin-right: 8px;
  color: var(--jp-success-color1, #388e3c);
  font-weight: 600;
}

.nbdl-tabs {
  display: flex;
  grid-area: tabs;
  padding: 0 4px;
  border-bottom: 1px solid var(--nbdl-rule);
}

.nbdl-view .nbdl-tab {
  margin-bottom: -1px;
  padding: 5px 8px;
  border-bottom: 2px solid transparent;
  color: var(--nbdl-muted);
  white-space: nowrap;
}

.nbdl-view .nbdl-tab:is(:hover, [aria-selected='true']) {
  color: var(--nbdl-text);
}

.nbdl-view .nbdl-tab[aria-selected='true'] {
  border-bottom-color: var(--nbdl-accent);
}

.nbdl-count {
  margin-left: 5px;
  padding: 0 5px;
  border-radius: 8px;
  background: var(--nbdl-tone);
  color: var(--nbdl-paper);
  font-size: 10px;
  font-weight: 700;
}

.nbdl-pages {
  grid-area: main;
  overflow: hidden auto;
}

.nbdl-wide > .nbdl-pages {
  grid-area: pages;
}

.nbdl-fixed > .nbdl-pages {
  max-height: 400px;
}

.nbdl-wide:is(:not([data-tab='']), :has(> .nbdl-drawers > :not([hidden]))) > :is(.nbdl-graph, .nbdl-header) {
  border-right: 1px solid var(--nbdl-rule);
}

/* Nothing to show */

.nbdl-empty {
  grid-area: main;
  padding: 28px 20px;
  color: var(--nbdl-muted);
  font-size: 13px;
  line-height: 1.5;
}

.nbdl-sketch {
  margin-bottom: 12px;
  fill: none;
  stroke: var(--nbdl-idle);
}

.nbdl-sketch rect:nth-child(odd) {
  fill: color-mix(in srgb, var(--nbdl-accent) 13%, var(--nbdl-paper));
  stroke: var(--nbdl-accent);
}

.nbdl-empty h3 {
  margin: 0;
  color: var(--nbdl-text);
  font-size: 15px;
}

.nbdl-empty pre {
  max-width: 340px;
  overflow-x: auto;
  padding: 10px 12px;
  border-radius: 6px;
  background: var(--nbdl-grid);
  color: var(--nbdl-text);
  font-size: 12px;
  user-select: text;
}

.nbdl-damaged {
  padding: 8px 12px;
  border-left: 3px solid #d32f2f;
  background: rgb(211 47 47 / 10%);
  color: var(--jp-ui-font-color1, inherit);
  font: 13px/1.5 var(--jp-ui-font-family, system-ui, sans-serif);
  overflow-wrap: anywhere;
}
`,""]),r.d(n,{},{A:o})},378(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=(r.n(t))()(d());o.push([e.id,`/* What is around the drawing: tools, notices, the scrolling canvas and the legend. */

.nbdl-graph {
  display: flex;
  grid-area: main;
  flex-direction: column;
  min-height: 0;
}

.nbdl-toolbar {
  display: flex;
  align-items: center;
  gap: 1px;
  padding: 6px 8px 4px 10px;
}

.nbdl-search {
  display: flex;
  flex: 1;
  align-items: center;
  min-width: 0;
  max-width: 320px;
  margin-right: auto;
  padding: 0 6px;
  border-radius: 4px;
  background: rgb(128 128 128 / 11%);
}

.nbdl-search:focus-within {
  outline: 1.5px solid var(--nbdl-accent);
}

.nbdl-view .nbdl-search input {
  flex: 1;
  min-width: 0;
  padding: 3px 0;
  border: none;
  outline: none;
  background: none;
  color: inherit;
  font: inherit;
}

.nbdl-search input::placeholder,
.nbdl-matches {
  color: var(--nbdl-muted);
  font-size: 11px;
  white-space: nowrap;
}

.nbdl-view .nbdl-tool {
  display: grid;
  flex: none;
  place-items: center;
  width: 25px;
  height: 24px;
  padding: 0;
  border-radius: 4px;
  color: var(--nbdl-muted);
}

.nbdl-search + .nbdl-tool {
  margin-left: 4px;
}

.nbdl-view .nbdl-tool:is(:hover, [aria-expanded='true']),
.nbdl-view .nbdl-menu button:hover {
  background: var(--nbdl-grid);
  color: var(--nbdl-text);
}

.nbdl-view .nbdl-tool[aria-pressed='true'] {
  background: var(--nbdl-band);
  color: var(--nbdl-accent);
}

.nbdl-tool svg {
  width: 14px;
  fill: none;
  stroke: currentcolor;
  stroke-linecap: round;
  stroke-linejoin: round;
  stroke-width: 1.5;
}

.nbdl-export {
  position: relative;
}

.nbdl-menu {
  position: absolute;
  z-index: 2;
  right: 0;
  display: grid;
  padding: 3px 0;
  border: 1px solid var(--nbdl-rule);
  border-radius: 4px;
  background: var(--nbdl-paper);
  box-shadow: 0 3px 10px rgb(0 0 0 / 20%);
  white-space: nowrap;
}

.nbdl-menu button {
  padding: 5px 12px;
}

.nbdl-notice {
  display: flex;
  align-items: center;
  margin: 2px 10px 3px;
  border-left: 3px solid var(--nbdl-tone);
  border-radius: 3px;
  background: color-mix(in srgb, var(--nbdl-tone) 11%, var(--nbdl-paper));
}

.nbdl-notice > .nbdl-plain {
  flex: 1;
  min-width: 0;
  padding: 4px 8px;
}

.nbdl-notice > .nbdl-plain > span {
  display: -webkit-box;
  overflow: hidden;
  overflow-wrap: anywhere;
  -webkit-box-orient: vertical;
  -webkit-line-clamp: 4;
}

.nbdl-canvas {
  display: flex;
  flex: 1 1 0;
  overflow: auto;
  scrollbar-width: thin;
  user-select: none;
  cursor: grab;
}

.nbdl-fixed .nbdl-canvas {
  flex: 1 1 clamp(90px, var(--nbdl-drawn-height), 720px);
  min-height: 0;
  height: clamp(90px, var(--nbdl-drawn-height), 720px);
}

/* At the top, so that nothing moves when the details open below. */
.nbdl-view .nbdl-canvas > * {
  flex: none;
  max-width: none;
  margin: 0 auto auto;
}

.nbdl-legend {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  gap: 2px 10px;
  padding: 5px 12px 6px;
  color: var(--nbdl-muted);
  font-size: 11px;
  white-space: nowrap;
}

.nbdl-sizes {
  display: flex;
  flex: 1;
  align-items: center;
  gap: 5px;
  max-width: 280px;
}

.nbdl-ramp {
  flex: 1;
  min-width: 36px;
  height: 6px;
  border-radius: 3px;
}

.nbdl-legend > .nbdl-note {
  margin-left: auto;
}

.nbdl-view:not(.nbdl-wide) .nbdl-legend > .nbdl-note {
  display: none;
}

.nbdl-key::before {
  content: '';
  display: inline-block;
  width: 13px;
  margin-right: 4px;
  border-top: 1.5px solid var(--nbdl-idle);
  vertical-align: middle;
}

.nbdl-key-none::before {
  border-top-style: dashed;
}

.nbdl-key-cut::before {
  height: 2px;
  border-block: 1.5px solid var(--nbdl-warning);
  transform: skewY(-16deg);
}

.nbdl-key-broken::before {
  border-top: 3px dashed var(--nbdl-broken);
}
`,""]),r.d(n,{},{A:o})},214(e,n,r){var l=r(601),d=r.n(l),t=r(314),o=r.n(t),a=r(757),i=r(101),b=r(378),p=r(572),s=r(116),c=r(188),x=o()(d());x.i(a.A),x.i(i.A),x.i(b.A),x.i(p.A),x.i(s.A),x.i(c.A),x.push([e.id,`
`,""]),r.d(n,{},{A:x})},314(e){e.exports=function(e){var n=[];return n.toString=function(){return this.map(function(n){var r="",l=void 0!==n[5];return n[4]&&(r+="@supports (".concat(n[4],") {")),n[2]&&(r+="@media ".concat(n[2]," {")),l&&(r+="@layer".concat(n[5].length>0?" ".concat(n[5]):""," {")),r+=e(n),l&&(r+="}"),n[2]&&(r+="}"),n[4]&&(r+="}"),r}).join("")},n.i=function(e,r,l,d,t){"string"==typeof e&&(e=[[null,e,void 0]]);var o={};if(l)for(var a=0;a<this.length;a++){var i=this[a][0];null!=i&&(o[i]=!0)}for(var b=0;b<e.length;b++){var p=[].concat(e[b]);l&&o[p[0]]||(void 0!==t&&(void 0===p[5]||(p[1]="@layer".concat(p[5].length>0?" ".concat(p[5]):""," {").concat(p[1],"}")),p[5]=t),r&&(p[2]&&(p[1]="@media ".concat(p[2]," {").concat(p[1],"}")),p[2]=r),d&&(p[4]?(p[1]="@supports (".concat(p[4],") {").concat(p[1],"}"),p[4]=d):p[4]="".concat(d)),n.push(p))}},n}},601(e){e.exports=function(e){return e[1]}},665(e,n,r){r.r(n);var l=r(72),d=r.n(l),t=r(825),o=r.n(t),a=r(659),i=r.n(a),b=r(56),p=r.n(b),s=r(540),c=r.n(s),x=r(113),u=r.n(x),g=r(646),h={};h.styleTagTransform=u(),h.setAttributes=p(),h.insert=i().bind(null,"head"),h.domAPI=o(),h.insertStyleElement=c(),d()(g.A,h);let f=g.A&&g.A.locals?g.A.locals:void 0;r.d(n,{},{default:f})},72(e){var n=[];function r(e){for(var r=-1,l=0;l<n.length;l++)if(n[l].identifier===e){r=l;break}return r}function l(e,l){for(var d={},t=[],o=0;o<e.length;o++){var a=e[o],i=l.base?a[0]+l.base:a[0],b=d[i]||0,p="".concat(i," ").concat(b);d[i]=b+1;var s=r(p),c={css:a[1],media:a[2],sourceMap:a[3],supports:a[4],layer:a[5]};if(-1!==s)n[s].references++,n[s].updater(c);else{var x=function(e,n){var r=n.domAPI(n);return r.update(e),function(n){n?(n.css!==e.css||n.media!==e.media||n.sourceMap!==e.sourceMap||n.supports!==e.supports||n.layer!==e.layer)&&r.update(e=n):r.remove()}}(c,l);l.byIndex=o,n.splice(o,0,{identifier:p,updater:x,references:1})}t.push(p)}return t}e.exports=function(e,d){var t=l(e=e||[],d=d||{});return function(e){e=e||[];for(var o=0;o<t.length;o++){var a=r(t[o]);n[a].references--}for(var i=l(e,d),b=0;b<t.length;b++){var p=r(t[b]);0===n[p].references&&(n[p].updater(),n.splice(p,1))}t=i}}},659(e){var n={};e.exports=function(e,r){var l=function(e){if(void 0===n[e]){var r=document.querySelector(e);if(window.HTMLIFrameElement&&r instanceof window.HTMLIFrameElement)try{r=r.contentDocument.head}catch(e){r=null}n[e]=r}return n[e]}(e);if(!l)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");l.appendChild(r)}},540(e){e.exports=function(e){var n=document.createElement("style");return e.setAttributes(n,e.attributes),e.insert(n,e.options),n}},56(e,n,r){e.exports=function(e){var n=r.nc;n&&e.setAttribute("nonce",n)}},825(e){e.exports=function(e){if("u"<typeof document)return{update:function(){},remove:function(){}};var n=e.insertStyleElement(e);return{update:function(r){var l,d,t;l="",r.supports&&(l+="@supports (".concat(r.supports,") {")),r.media&&(l+="@media ".concat(r.media," {")),(d=void 0!==r.layer)&&(l+="@layer".concat(r.layer.length>0?" ".concat(r.layer):""," {")),l+=r.css,d&&(l+="}"),r.media&&(l+="}"),r.supports&&(l+="}"),(t=r.sourceMap)&&"u">typeof btoa&&(l+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(t))))," */")),e.styleTagTransform(l,n,e.options)},remove:function(){var e;null===(e=n).parentNode||e.parentNode.removeChild(e)}}}},113(e){e.exports=function(e,n){if(n.styleSheet)n.styleSheet.cssText=e;else{for(;n.firstChild;)n.removeChild(n.firstChild);n.appendChild(document.createTextNode(e))}}}}]);