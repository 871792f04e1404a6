from hypothesis import given
from hypothesis import strategies as st

from nodetender.hostlists import expand, fold

HOSTS = st.builds(
    lambda head, number, width, tail: f"{head}{str(number).zfill(width)}{tail}",
    st.sampled_from(["n", "gpu-", "r1n", "r2n"]),
    st.integers(0, 12),
    st.sampled_from([1, 2]),
    st.sampled_from(["", "-ib"]),
)


@given(st.sets(HOSTS | st.sampled_from(["login", "n"]), min_size=1, max_size=40))
def test_a_folded_list_expands_to_the_same_names(names):
    assert set(expand(fold(names))) == names


def test_runs_of_numbers_are_folded_across_a_change_of_width():
    assert fold(["n9", "n10", "n11", "n13", "gpu01", "gpu02"]) == "gpu[01-02],n[9-11,13]"


def test_a_name_that_is_no_host_is_kept():
    assert fold(["a b[", "n1"]) == "a b[,n1"


def test_a_long_list_is_never_cut_inside_a_number():
    assert fold(["n100", "n200", "n300", "n400"], 15) == "n[100,200,..."
