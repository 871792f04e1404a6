import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.hostlists import expand, fold, hostnames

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


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("n[098-101]", "n098 n099 n100 n101"),
        ("n[8-010]", "n8 n9 n10"),
        ("n[3,1,01,1]\nm", "n3 n1 n01 n1 m"),
        ("a[1-2]b[3-4]c[5,6]", "a1b3c5 a1b3c6 a2b3c5 a2b3c6 a1b4c5 a1b4c6 a2b4c5 a2b4c6"),
        ("n[1-2].lab,rack:7", "n1.lab n2.lab rack:7"),
    ],
)
def test_a_list_is_read_in_slurms_order_and_with_its_padding(hostlist, names):
    assert hostnames(hostlist) == tuple(names.split())


@pytest.mark.parametrize(
    "hostlist", ["n[3-1]", "n[]", "n[1,]", "n[1", "n1]", "n[1-9/2]", "n[0-65536]", "n\0", "n[1-999]m[1-999]"]
)
def test_a_list_that_is_malformed_or_absurd_is_refused(hostlist):
    with pytest.raises(ValueError, match=r"not a host list|the most is"):
        hostnames(hostlist)


@pytest.mark.parametrize("hostlist", ["", " , ", "n[1, 2]", "n[1-]", "-n1", "n1;n2"])
def test_a_persons_slip_is_refused_even_where_slurm_would_let_it_through(hostlist):
    hostnames(hostlist)
    with pytest.raises(ValueError, match="not a host list"):
        expand(hostlist)


def test_a_persons_list_names_each_host_once():
    assert expand("node[01-100],node07")[-3:] == ("node98", "node99", "node100")
    assert len(expand("node[01-100],node07")) == 100


def test_no_range_is_folded_that_is_too_long_for_slurm():
    assert fold(f"n{number}" for number in range(70_000)) == "n[0-65535,65536-69999]"
