import { ILabShell, ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, IThemeManager, IToolbarWidgetRegistry } from '@jupyterlab/apputils';
import { EditorExtensionRegistry, IEditorExtensionRegistry } from '@jupyterlab/codemirror';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { addCommands, toolbarButton } from './commands';
import { exportPlugin } from './export';
import { Marks } from './marks';
import { mimePlugin } from './mime';
import { Notebooks } from './notebooks';
import { Panel } from './panel';
import { recordPlugin } from './record';

const PLUGIN = 'nbdl:panel';

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker,
  registry: ISettingRegistry,
  editors: IEditorExtensionRegistry,
  shell: ILabShell | null,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  themes: IThemeManager | null,
  toolbars: IToolbarWidgetRegistry | null
): void {
  const marks = new Marks();
  editors.addExtension({
    name: 'nbdl:marks',
    factory: ({ model, inline }) =>
      inline ? EditorExtensionRegistry.createImmutableExtension(marks.extensionFor(model)) : null
  });

  const notebooks = new Notebooks(tracker, marks);
  const panel = new Panel(app, notebooks, marks);
  app.shell.add(panel, 'right', { rank: 50 });
  restorer?.add(panel, panel.id);
  themes?.themeChanged.connect(() => panel.view.restyle());
  addCommands(app, shell, palette, panel, notebooks);
  toolbars?.addFactory<NotebookPanel>('Notebook', 'nbdl', each => toolbarButton(app, notebooks, each));

  const loading = registry.load(PLUGIN);
  const isOn = (settings: ISettingRegistry.ISettings, key: string) => settings.get(key).composite === true;
  const apply = (settings: ISettingRegistry.ISettings) => {
    notebooks.options = {
      underlineProblems: isOn(settings, 'underlineProblems'),
      showMessagesInCells: isOn(settings, 'showMessagesInCells')
    };
    panel.followCursor = isOn(settings, 'followCursor');
    panel.update();
  };
  loading.then(settings => {
    apply(settings);
    settings.changed.connect(apply);
  }, console.warn);

  notebooks.changed.connect(() => {
    if (notebooks.current?.feed.takeFirstGraph()) {
      loading.then(settings => void (isOn(settings, 'openAutomatically') && panel.reveal()), console.warn);
    }
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: PLUGIN,
  description: "Draws a notebook's graph, gradient sizes and loss while it trains, and marks its mistakes.",
  autoStart: true,
  requires: [INotebookTracker, ISettingRegistry, IEditorExtensionRegistry],
  optional: [ILabShell, ICommandPalette, ILayoutRestorer, IThemeManager, IToolbarWidgetRegistry],
  activate
};

export default [plugin, recordPlugin, mimePlugin, exportPlugin];
