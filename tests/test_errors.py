import pytest

from gym_exec.errors import suggest


@pytest.mark.parametrize(
    ("typed", "meant"), [("SYN3", "SYN03"), ("aapl", "AAPL"), ("1", "000001"), ("brk-b", "BRK.B"), ("APPL", "AAPL")]
)
def test_another_spelling_of_a_name_comes_before_a_similar_name(typed, meant):
    assert suggest(typed, ["000001", "100", "AAPL", "BRK.B", "SYN03", "SYN13"]) == f"Did you mean {meant!r}?"


def test_a_long_list_is_cut():
    assert suggest("x", ["b", "a"]) == "Choose from: a, b."
    assert suggest("x", map(str, range(100, 250))).endswith(" 198, 199 and 50 more.")
