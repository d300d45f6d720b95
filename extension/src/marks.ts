/** Underlines and messages in a cell's editor. */

import { Extension, Range, StateEffect, StateField, Text } from '@codemirror/state';
import { Decoration, DecorationSet, EditorView, ViewPlugin, WidgetType } from '@codemirror/view';
import { CodeEditor } from '@jupyterlab/codeeditor';
import { Signal } from '@lumino/signaling';

import { html } from './view/dom';
import { Severity } from './view/problems';

export interface Mark {
  from: number;
  to: number;
  severity: Severity;
  /** The likeliest cause, as opposed to a line that has to do with it. */
  guilty: boolean;
  /** Shown under the line, unless it is "". */
  note: string;
  tooltip: string;
}

/** Marks are kept by the cell's model, because a cell that is off screen may have no editor yet. */
export class Marks {
  /** The user put the cursor on a line, which counts from 1. */
  readonly cursorMoved = new Signal<this, { model: CodeEditor.IModel; line: number; text: string }>(this);

  private readonly _marks = new WeakMap<CodeEditor.IModel, Mark[]>();
  private readonly _views = new WeakMap<CodeEditor.IModel, Set<EditorView>>();

  set(model: CodeEditor.IModel, marks: Mark[]): void {
    if (JSON.stringify(marks) !== JSON.stringify(this._marks.get(model) ?? [])) {
      this._marks.set(model, marks);
      this._views.get(model)?.forEach(view => view.dispatch({ effects: redraw.of(null) }));
    }
  }

  extensionFor(model: CodeEditor.IModel): Extension {
    const draw = (text: Text) => decorate(this._marks.get(model) ?? [], text);
    const field = StateField.define<DecorationSet>({
      create: state => draw(state.doc),
      update: (shown, change) =>
        change.effects.some(effect => effect.is(redraw)) ? draw(change.newDoc) : shown.map(change.changes),
      provide: field => EditorView.decorations.from(field)
    });
    const watcher = ViewPlugin.define(view => {
      const views = this._views.get(model) ?? new Set();
      this._views.set(model, views.add(view));
      return {
        update: update => {
          if (view.hasFocus && (update.selectionSet || update.focusChanged || update.docChanged)) {
            const { number, text } = update.state.doc.lineAt(update.state.selection.main.head);
            this.cursorMoved.emit({ model, line: number, text: text.trim() });
          }
        },
        destroy: () => views.delete(view)
      };
    });
    return [field, watcher];
  }
}

const redraw = StateEffect.define<null>();

function decorate(marks: Mark[], text: Text): DecorationSet {
  const ranges: Range<Decoration>[] = [];
  for (const mark of marks.filter(mark => mark.to <= text.length)) {
    const attributes = {
      title: mark.tooltip,
      'data-severity': mark.severity,
      'data-guilty': `${mark.guilty}`
    };
    ranges.push(Decoration.mark({ class: 'nbdl-mark', attributes }).range(mark.from, mark.to));
    if (mark.note) {
      const note = Decoration.widget({ widget: new Note(mark), block: true, side: 1 });
      ranges.push(note.range(text.lineAt(mark.to).to));
    }
  }
  return Decoration.set(ranges, true);
}

class Note extends WidgetType {
  constructor(private readonly _mark: Mark) {
    super();
  }

  override eq(other: Note): boolean {
    return JSON.stringify(other._mark) === JSON.stringify(this._mark);
  }

  toDOM(): HTMLElement {
    const { note, severity, guilty, tooltip } = this._mark;
    const box = html(
      'div',
      'nbdl-mark-note',
      html('span', 'nbdl-glyph'),
      html('span', 'nbdl-mark-text', note)
    );
    Object.assign(box.dataset, { severity, guilty });
    box.title = tooltip;
    // CodeMirror does not measure margins, so the space around the box is another element's padding.
    return html('div', 'nbdl-mark-row', box);
  }
}
