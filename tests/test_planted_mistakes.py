from tests.planted_mistakes import MISTAKES, ROOT


def test_each_mistake_still_has_one_place_and_its_test():
    for mistake in MISTAKES:
        source = (ROOT / "playground" / mistake.file).read_text()
        assert source.count(mistake.old) == 1, mistake.name
        file, function = mistake.test.partition("[")[0].split("::")
        assert f"def {function}(" in (ROOT / "tests" / file).read_text(), mistake.name
