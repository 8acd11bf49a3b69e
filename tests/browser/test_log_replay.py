from playwright.sync_api import expect

from tests.onednn.lines import line


def test_a_replay_shows_its_check_and_its_notes(lab):
    record = line(time="0.5,energy:7")
    explorer = lab.explore(f"import playground as pg\npg.verbose.parse({record!r}).replay(0)")
    expect(explorer.locator(".kp-banner")).to_contain_text("of NumPy")
    expect(explorer.locator(".kp-banner")).to_contain_text("energy:7")
