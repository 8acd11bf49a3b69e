from playwright.sync_api import expect

# The ninth candidate is the first of the second batch. Its grid waits for Interrupt.
TUNING = """
    import time

    @pg.kernel
    def double(x):
        x[pg.global_id()] *= 2

    def grid(attempt):
        if attempt == 9:
            print("waiting")
            while True:
                time.sleep(0.05)
        return 1

    x, space = np.ones(32, np.float32), {"attempt": range(1, 11)}
    tuned = pg.tune(double, x, space=space, grid=grid, block=32, seconds=0, remember=False)
    tuned
"""


def test_a_tuning_shows_its_progress_and_interrupt_keeps_its_plot(lab):
    output = lab.start(TUNING)[0].locator(".jp-OutputArea")
    expect(output).to_contain_text("waiting")
    expect(output).to_contain_text("tune double: 8 of 10")
    expect(output.locator("img")).to_be_visible()

    lab.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("Interrupted: these are the results so far.")
    lab.wait()
    expect(output.get_by_text("The best so far")).to_have_count(1)
    expect(output.locator("img")).to_have_count(1)
    expect(output).not_to_contain_text("8 of 10")

    (cell,) = lab.run("len(tuned.timings), tuned.interrupted, float(x.sum())")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("(8, True, 32.0)")
