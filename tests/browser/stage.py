"""The view on a bare page, as `nbdl.inspect`'s real script, with this process for its kernel."""

import itertools
import json
import linecache

from nbdl.base.sites import Cell, cells
from nbdl.notebook.widget import Inspector

PAGE = """<body style="margin: 0; background: var(--jp-layout-color1)"><div id="el"></div></body>"""

DARK = ":root { --jp-layout-color1: #212121; --jp-ui-font-color1: rgba(255, 255, 255, 0.87); }"

START = """async ([script, state]) => {
    const url = URL.createObjectURL(new Blob([script], { type: 'text/javascript' }));
    const { render } = (await import(url)).default;
    const handlers = {};
    window.state = state;
    window.emit = (event, content) => handlers[event]?.(content);
    const model = {
        get: name => state[name],
        set: (name, value) => (state[name] = value),
        save_changes: () => undefined,
        on: (event, handler) => (handlers[event] = handler),
        send: async content => JSON.parse(await toKernel(content)).forEach(each => emit('msg:custom', each))
    };
    render({ model, el });
}"""

DELIVER = """async text => {
    JSON.parse(text).forEach(each => emit('msg:custom', each));
    await new Promise(requestAnimationFrame);
}"""

_files = itertools.count()


class Stage:
    """Shows a saved graph's JSON, or else follows the cells that it is given to run."""

    def __init__(self, page, stored=None):
        self.page, self.variables, self._outbox = page, {}, []
        self.widget = Inspector(None, None)
        self.widget.send = self._outbox.append
        self.feed = self.widget._feed
        self.feed._variables = lambda: self.variables
        self.view = page.locator(".nbdl-view")
        self.boxes = page.locator(".nbdl-box .nbdl-name")
        self.details = page.locator(".nbdl-details")
        self._numbers, self._filenames = itertools.count(1), []

        page.expose_function("toKernel", self._answer)
        page.set_content(PAGE)
        page.add_style_tag(content=self.widget._css)
        if stored is None:
            page.add_style_tag(content=".nbdl-view.nbdl-output { height: 100vh; border: none; }")
        page.evaluate(START, [self.widget._esm, {"_stored": stored or "", "selection": None}])

    def run(self, source, cell="a"):
        """Gives the exception that the code raised, if any."""
        filename, failure = f"<staged cell {next(_files)}>", None
        self._filenames.append(filename)
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        cells[filename] = Cell(cell, next(self._numbers))
        self.feed.cell_started(cells[filename])
        try:
            exec(compile(source, filename, "exec"), self.variables)
        except Exception as raised:
            failure = raised
        self.feed.cell_ended(failure)
        self.deliver()
        return failure

    def deliver(self):
        self.page.evaluate(DELIVER, self._take())

    def darken(self):
        self.page.add_style_tag(content=DARK)
        self.page.evaluate("() => (document.body.dataset.jpThemeName = 'dark')")

    def item(self, name):
        return self.page.locator(".nbdl-canvas").get_by_role("button", name=name, exact=True)

    def close(self):
        self.widget.close()
        for filename in self._filenames:
            del cells[filename], linecache.cache[filename]

    def _answer(self, content):
        self.widget._received(self.widget, content, [])
        return self._take()

    def _take(self):
        text = json.dumps(self._outbox, allow_nan=False)
        self._outbox.clear()
        return text
