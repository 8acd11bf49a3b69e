"""A lesson's link lands on its chapter of the puzzles, where a student can answer at once."""

import re

import nbformat
from playwright.sync_api import expect

from playground.course import lessons
from playground.course.puzzles.catalog import CHAPTERS
from tests.browser.kit import KERNEL

ANCHORS = {title.replace(" ", "-"): title for title in CHAPTERS}


def test_the_lessons_link_to_every_chapter_and_to_nothing_else():
    text = "".join(path.read_text() for path in lessons.lessons())
    assert set(re.findall(r"puzzles\.ipynb#([^)]+)\)", text)) == set(ANCHORS)


def follow(lab, anchor):
    lab.open("links.ipynb").get_by_role("link", name=anchor).click()
    heading = lab.page.locator(".jp-Notebook h2:visible", has_text=ANCHORS[anchor])
    expect(heading).to_be_in_viewport()


def test_a_link_lands_where_a_student_can_start(lab):
    links = " ".join(f"[{anchor}](puzzles.ipynb#{anchor})" for anchor in ANCHORS)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(links)])
    notebook.metadata.update(KERNEL)
    nbformat.write(notebook, lab.folder / "links.ipynb")

    follow(lab, "Atomics")  # This opens the notebook, with a new kernel.
    cell = lab.page.locator(".jp-CodeCell", has_text="def league")
    cell.locator(".cm-line", has_text="+= points").click()
    for key in "End", "Shift+Home":
        lab.page.keyboard.press(key)
    lab.page.keyboard.insert_text("pg.atomic_add(totals, team[i], points[i])")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
    lab.page.keyboard.press("Control+Enter")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("Solved: league.")

    for anchor in "Threads-and-grids", "Reductions,-shuffles-and-scans", "Tiles":
        follow(lab, anchor)
