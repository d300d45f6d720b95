"use strict";(self.rspackChunknbdl=self.rspackChunknbdl||[]).push([[266],{757(e,n,r){var o=r(601),t=r.n(o),l=r(314),a=(r.n(l))()(t());a.push([e.id,'.uplot, .uplot *, .uplot *::before, .uplot *::after {box-sizing: border-box;}.uplot {font-family: system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, "Noto Sans", sans-serif, "Apple Color Emoji", "Segoe UI Emoji", "Segoe UI Symbol", "Noto Color Emoji";line-height: 1.5;width: min-content;}.u-title {text-align: center;font-size: 18px;font-weight: bold;}.u-wrap {position: relative;user-select: none;}.u-over, .u-under {position: absolute;}.u-under {overflow: hidden;}.uplot canvas {display: block;position: relative;width: 100%;height: 100%;}.u-axis {position: absolute;}.u-legend {font-size: 14px;margin: auto;text-align: center;}.u-inline {display: block;}.u-inline * {display: inline-block;}.u-inline tr {margin-right: 16px;}.u-legend th {font-weight: 600;}.u-legend th > * {vertical-align: middle;display: inline-block;}.u-legend .u-marker {width: 1em;height: 1em;margin-right: 4px;background-clip: padding-box !important;}.u-inline.u-live th::after {content: ":";vertical-align: middle;}.u-inline:not(.u-live) .u-value {display: none;}.u-series > * {padding: 4px;}.u-series th {cursor: pointer;}.u-legend .u-off > * {opacity: 0.3;}.u-select {background: rgba(0,0,0,0.07);position: absolute;pointer-events: none;}.u-cursor-x, .u-cursor-y {position: absolute;left: 0;top: 0;pointer-events: none;will-change: transform;}.u-hz .u-cursor-x, .u-vt .u-cursor-y {height: 100%;border-right: 1px dashed #607D8B;}.u-hz .u-cursor-y, .u-vt .u-cursor-x {width: 100%;border-bottom: 1px dashed #607D8B;}.u-cursor-pt {position: absolute;top: 0;left: 0;border-radius: 50%;border: 0 solid;pointer-events: none;will-change: transform;/*this has to be !important since we set inline "background" shorthand */background-clip: padding-box !important;}.u-axis.u-off, .u-select.u-off, .u-cursor-x.u-off, .u-cursor-y.u-off, .u-cursor-pt.u-off {display: none;}',""]),r.d(n,{},{A:a})},646(e,n,r){var o=r(601),t=r.n(o),l=r(314),a=r.n(l),i=r(757),d=r(28),p=r(247),s=a()(t());s.i(i.A),s.i(d.A),s.i(p.A),s.push([e.id,`.nbdl-panel {
  min-width: 370px !important; /* JupyterLab's own rule for side panels is more specific. */
}

.nbdl-view {
  --nbdl-text: var(--jp-ui-font-color1, #222);
  --nbdl-muted: var(--jp-ui-font-color2, #666);
  --nbdl-paper: var(--jp-layout-color1, #fff);
  --nbdl-rule: var(--jp-border-color2, #e0e0e0);
  --nbdl-accent: var(--jp-brand-color1, #1976d2);
  --nbdl-broken: var(--jp-error-color1, #d32f2f);
  --nbdl-grid: rgb(128 128 128 / 18%);
  --nbdl-band: rgb(33 150 243 / 18%);
  --nbdl-idle: #969696;

  height: 100%;
  overflow-y: auto;
  background: var(--nbdl-paper);
  color: var(--nbdl-text);
  font-family: var(--jp-ui-font-family, system-ui, sans-serif);
  font-size: 12px;
  font-variant-numeric: tabular-nums;
}

.nbdl-view [hidden] {
  display: none !important;
}

.nbdl-body {
  display: flex;
  flex-direction: column;
  height: 100%;
}

/* Nothing to show */

.nbdl-empty {
  padding: 28px 20px;
  color: var(--nbdl-muted);
  font-size: 13px;
  line-height: 1.5;
}

.nbdl-empty h3 {
  margin: 0;
  color: var(--nbdl-text);
  font-size: 15px;
}

.nbdl-empty pre {
  overflow-x: auto;
  padding: 10px 12px;
  border-radius: 6px;
  background: var(--nbdl-grid);
  color: var(--nbdl-text);
  font-size: 12px;
  user-select: text;
}

/* Headings */

.nbdl-header,
.nbdl-heading {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 12px;
  padding: 8px 12px 4px;
}

.nbdl-header {
  padding: 5px 12px 5px 8px;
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

.nbdl-body > section {
  flex: none;
  border-top: 1px solid var(--nbdl-rule);
}

.nbdl-heading h3 {
  margin: 0;
  font-size: 11px;
  font-weight: 600;
  letter-spacing: 0.06em;
  text-transform: uppercase;
}

.nbdl-note,
.nbdl-waiting {
  color: var(--nbdl-muted);
  font-size: 11px;
}

/* The graph */

.nbdl-body > .nbdl-graph {
  display: flex;
  flex: 1 1 0;
  flex-direction: column;
  min-height: 220px;
}

.nbdl-canvas {
  display: flex;
  flex: 1 1 0;
  overflow: auto;
  padding: 0 6px;
}

.nbdl-canvas > * {
  margin: auto;
}

.nbdl-canvas svg {
  flex: none;
  width: 100%;
  height: 100%;
}

.nbdl-canvas [role='button'] {
  cursor: pointer;
  outline: none;
}

.nbdl-frame rect {
  fill: rgb(128 128 128 / 7%);
  stroke: var(--nbdl-grid);
}

.nbdl-frame text {
  fill: var(--nbdl-muted);
  font-size: 11px;
  font-weight: 600;
}

.nbdl-box rect {
  fill: var(--nbdl-paper);
  stroke: rgb(128 128 128 / 60%);
}

.nbdl-input rect {
  stroke-dasharray: 3 2;
}

.nbdl-learns rect {
  fill: color-mix(in srgb, var(--nbdl-accent) 13%, var(--nbdl-paper));
  stroke: color-mix(in srgb, var(--nbdl-accent) 70%, var(--nbdl-paper));
}

.nbdl-canvas [role='button']:is(:hover, :focus-visible) rect {
  stroke: var(--nbdl-accent);
  stroke-width: 1.5;
}

.nbdl-box .nbdl-name {
  fill: var(--nbdl-text);
  font-weight: 600;
}

.nbdl-detail,
.nbdl-shape {
  fill: var(--nbdl-muted);
  font-size: 11px;
}

.nbdl-shape {
  text-anchor: end;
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

.nbdl-view [data-flow='broken'] {
  color: var(--nbdl-broken);
}

.nbdl-edge:is([data-flow='none'], [data-flow='broken']) path {
  stroke-dasharray: 3 2;
}

.nbdl-legend {
  display: flex;
  align-items: center;
  gap: 10px;
  padding: 6px 12px 8px;
  color: var(--nbdl-muted);
  font-size: 11px;
}

.nbdl-sizes {
  display: flex;
  flex: 1;
  align-items: center;
  gap: 5px;
  white-space: nowrap;
}

.nbdl-ramp {
  flex: 1;
  height: 6px;
  border-radius: 3px;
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

.nbdl-key-broken::before {
  border-top: 3px dashed var(--nbdl-broken);
}

/* Gradient by layer */

.nbdl-bars {
  display: grid;
  grid-template-columns: max-content 1fr 4.4em;
  gap: 4px 10px;
  overflow-y: auto;
  max-height: 20vh;
  padding: 2px 12px 10px;
}

.nbdl-row {
  display: grid;
  grid-column: 1 / -1;
  grid-template-columns: subgrid;
  align-items: center;
}

.nbdl-track,
.nbdl-bar {
  display: block;
  height: 8px;
  border-radius: 4px;
  background: var(--nbdl-grid);
}

.nbdl-bar {
  width: calc(100% * var(--nbdl-position));
  background: currentcolor;
}

.nbdl-bar[data-flow='flowing'] {
  min-width: 8px;
}

.nbdl-value {
  text-align: right;
}

/* Loss */

.nbdl-loss-value {
  color: var(--nbdl-text);
  font-size: 12px;
  font-weight: 600;
}

.nbdl-plot {
  overflow: hidden;
  height: clamp(110px, 17vh, 220px);
  margin-bottom: 4px;
}
`,""]),r.d(n,{},{A:s})},247(e,n,r){var o=r(601),t=r.n(o),l=r(314),a=(r.n(l))()(t());a.push([e.id,`/* Marks in a cell's editor */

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
`,""]),r.d(n,{},{A:a})},28(e,n,r){var o=r(601),t=r.n(o),l=r(314),a=(r.n(l))()(t());a.push([e.id,`/* An error is a red circle and a finding an amber triangle, so colour is never the only sign. */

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
`,""]),r.d(n,{},{A:a})},314(e){e.exports=function(e){var n=[];return n.toString=function(){return this.map(function(n){var r="",o=void 0!==n[5];return n[4]&&(r+="@supports (".concat(n[4],") {")),n[2]&&(r+="@media ".concat(n[2]," {")),o&&(r+="@layer".concat(n[5].length>0?" ".concat(n[5]):""," {")),r+=e(n),o&&(r+="}"),n[2]&&(r+="}"),n[4]&&(r+="}"),r}).join("")},n.i=function(e,r,o,t,l){"string"==typeof e&&(e=[[null,e,void 0]]);var a={};if(o)for(var i=0;i<this.length;i++){var d=this[i][0];null!=d&&(a[d]=!0)}for(var p=0;p<e.length;p++){var s=[].concat(e[p]);o&&a[s[0]]||(void 0!==l&&(void 0===s[5]||(s[1]="@layer".concat(s[5].length>0?" ".concat(s[5]):""," {").concat(s[1],"}")),s[5]=l),r&&(s[2]&&(s[1]="@media ".concat(s[2]," {").concat(s[1],"}")),s[2]=r),t&&(s[4]?(s[1]="@supports (".concat(s[4],") {").concat(s[1],"}"),s[4]=t):s[4]="".concat(t)),n.push(s))}},n}},601(e){e.exports=function(e){return e[1]}},665(e,n,r){r.r(n);var o=r(72),t=r.n(o),l=r(825),a=r.n(l),i=r(659),d=r.n(i),p=r(56),s=r.n(p),b=r(540),c=r.n(b),u=r(113),f=r.n(u),x=r(646),g={};g.styleTagTransform=f(),g.setAttributes=s(),g.insert=d().bind(null,"head"),g.domAPI=a(),g.insertStyleElement=c(),t()(x.A,g);let m=x.A&&x.A.locals?x.A.locals:void 0;r.d(n,{},{default:m})},72(e){var n=[];function r(e){for(var r=-1,o=0;o<n.length;o++)if(n[o].identifier===e){r=o;break}return r}function o(e,o){for(var t={},l=[],a=0;a<e.length;a++){var i=e[a],d=o.base?i[0]+o.base:i[0],p=t[d]||0,s="".concat(d," ").concat(p);t[d]=p+1;var b=r(s),c={css:i[1],media:i[2],sourceMap:i[3],supports:i[4],layer:i[5]};if(-1!==b)n[b].references++,n[b].updater(c);else{var u=function(e,n){var r=n.domAPI(n);return r.update(e),function(n){n?(n.css!==e.css||n.media!==e.media||n.sourceMap!==e.sourceMap||n.supports!==e.supports||n.layer!==e.layer)&&r.update(e=n):r.remove()}}(c,o);o.byIndex=a,n.splice(a,0,{identifier:s,updater:u,references:1})}l.push(s)}return l}e.exports=function(e,t){var l=o(e=e||[],t=t||{});return function(e){e=e||[];for(var a=0;a<l.length;a++){var i=r(l[a]);n[i].references--}for(var d=o(e,t),p=0;p<l.length;p++){var s=r(l[p]);0===n[s].references&&(n[s].updater(),n.splice(s,1))}l=d}}},659(e){var n={};e.exports=function(e,r){var o=function(e){if(void 0===n[e]){var r=document.querySelector(e);if(window.HTMLIFrameElement&&r instanceof window.HTMLIFrameElement)try{r=r.contentDocument.head}catch(e){r=null}n[e]=r}return n[e]}(e);if(!o)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");o.appendChild(r)}},540(e){e.exports=function(e){var n=document.createElement("style");return e.setAttributes(n,e.attributes),e.insert(n,e.options),n}},56(e,n,r){e.exports=function(e){var n=r.nc;n&&e.setAttribute("nonce",n)}},825(e){e.exports=function(e){if("u"<typeof document)return{update:function(){},remove:function(){}};var n=e.insertStyleElement(e);return{update:function(r){var o,t,l;o="",r.supports&&(o+="@supports (".concat(r.supports,") {")),r.media&&(o+="@media ".concat(r.media," {")),(t=void 0!==r.layer)&&(o+="@layer".concat(r.layer.length>0?" ".concat(r.layer):""," {")),o+=r.css,t&&(o+="}"),r.media&&(o+="}"),r.supports&&(o+="}"),(l=r.sourceMap)&&"u">typeof btoa&&(o+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(l))))," */")),e.styleTagTransform(o,n,e.options)},remove:function(){var e;null===(e=n).parentNode||e.parentNode.removeChild(e)}}}},113(e){e.exports=function(e,n){if(n.styleSheet)n.styleSheet.cssText=e;else{for(;n.firstChild;)n.removeChild(n.firstChild);n.appendChild(document.createTextNode(e))}}}}]);