from playground.display.text import plural, table


def test_a_noun_agrees_with_its_count_as_it_is_shown():
    shown = [plural(count, "sector") for count in (0, 1, 1.01, 2.5, 1024)]
    assert shown == ["0 sectors", "1 sector", "1 sector", "2.5 sectors", "1,024 sectors"]


def test_a_table_aligns_each_column_and_leaves_no_trailing_spaces():
    assert table([["n", "name"], ["100", "{a}"]], "><") == ["  n  name", "100  {a}"]
