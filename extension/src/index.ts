import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, IThemeManager } from '@jupyterlab/apputils';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { KernelFeed } from './feed';
import { Panel } from './panel';

const PLUGIN = 'nbdl:panel';
const OPEN = 'nbdl:open-panel';

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  registry: ISettingRegistry,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  themes: IThemeManager | null
): void {
  const feeds = new WeakMap<NotebookPanel, KernelFeed>();
  const panel = new Panel({
    request: (name, args) => {
      const feed = notebooks.currentWidget && feeds.get(notebooks.currentWidget);
      return feed ? feed.request(name, args) : Promise.reject(new Error('No notebook is open'));
    }
  });
  app.shell.add(panel, 'right', { rank: 50 });
  restorer?.add(panel, panel.id);
  themes?.themeChanged.connect(() => panel.restyle());

  const open = () => app.shell.activateById(panel.id);
  app.commands.addCommand(OPEN, {
    label: 'Show the nbdl Panel',
    caption: 'The graph, gradient sizes and loss of the active notebook',
    describedBy: { args: { type: 'object', properties: {} } },
    execute: open
  });
  palette?.addItem({ command: OPEN, category: 'nbdl' });

  const settings = registry.load(PLUGIN);
  const openIfWanted = async () => {
    if ((await settings).get('openAutomatically').composite === true) {
      open();
    }
  };

  const showCurrent = () => {
    const feed = notebooks.currentWidget && feeds.get(notebooks.currentWidget);
    panel.runs = feed?.runs ?? null;
    if (feed?.takeFirstGraph()) {
      openIfWanted().catch(console.warn);
    }
  };
  const follow = (notebook: NotebookPanel) => {
    const feed = new KernelFeed(notebook.sessionContext);
    feeds.set(notebook, feed);
    feed.changed.connect(() => {
      if (notebook === notebooks.currentWidget) {
        showCurrent();
      }
    });
    notebook.disposed.connect(() => feed.dispose());
    showCurrent();
  };
  notebooks.forEach(follow);
  notebooks.widgetAdded.connect((_, notebook) => follow(notebook));
  notebooks.currentChanged.connect(showCurrent);
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: PLUGIN,
  description: "Draws a notebook's graph, gradient sizes and loss while it trains.",
  autoStart: true,
  requires: [INotebookTracker, ISettingRegistry],
  optional: [ICommandPalette, ILayoutRestorer, IThemeManager],
  activate
};

export default plugin;
