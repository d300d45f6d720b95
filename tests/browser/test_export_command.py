"""Exporting a script from JupyterLab."""

from playwright.sync_api import expect

from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, clean


def test_a_script_is_previewed_and_saved(shared_lab):
    lab, page = shared_lab, shared_lab.page
    name = lab.open(*map(clean, [SETUP, MODEL, "x *= 2  # <b>text</b>", TRAIN, REPORT]))
    saved = lab.server.folder / name.replace(".ipynb", ".py")
    dialog = page.get_by_role("dialog")
    script, save = dialog.get_by_label("The script"), dialog.get_by_role("button", name="Save")

    # The kernel has run nothing, and has not imported nbdl.
    page.get_by_role("menuitem", name="File").click()
    page.get_by_role("menuitem", name="Export as a Training Script").click()
    expect(script).to_contain_text("x *= 2  # <b>text</b>")
    expect(dialog.get_by_label("Follow")).to_have_value("The cells, top to bottom")
    dialog.get_by_label("For several processes").check()
    expect(dialog).to_contain_text("not in a loop over a DataLoader")
    expect(save).to_be_disabled()
    dialog.get_by_label("For several processes").uncheck()
    save.click()
    expect(page.locator(".jp-FileEditor")).to_contain_text("import argparse")
    first = saved.read_text()
    assert first.count("x *= 2") == 1

    lab.switch_to(name)
    lab.run_to_end(0, 1, 2, 2, 3, 4)
    for answer in ("Cancel", "Replace"):
        assert saved.read_text() == first
        lab.command("nbdl:export-script")
        expect(dialog).to_contain_text("this ran 2 times")
        save.click()
        expect(dialog).to_contain_text("exists already")
        dialog.get_by_role("button", name=answer).click()
        expect(dialog).to_have_count(0)
    expect(page.locator(".jp-FileEditor")).to_be_visible()
    assert saved.read_text().count("x *= 2") == 2
