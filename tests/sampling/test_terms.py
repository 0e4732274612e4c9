import torch

from flowmatch.sampling.terms import Term, combine, guide

VALUES = {"a": 1.0, "b": 10.0, None: 100.0}


def recording(calls):
    def make_field(conditions):
        calls.append(list(conditions))
        return lambda x, t: x * torch.tensor([VALUES[condition] for condition in conditions])[:, None]

    return make_field


def test_terms_are_mapped_weighted_and_summed_in_one_call():
    calls, x = [], torch.tensor([[1.0, 2.0, 3.0]])
    terms = [Term("a"), Term("b", 0.5, before=lambda x: x.roll(1, 1), after=lambda v: -v)]
    assert combine(recording(calls), terms)(x, 0.5).tolist() == [[1 - 15, 2 - 5, 3 - 10]]
    assert calls == [["a", "b"]]


def test_terms_that_share_an_input_and_a_condition_share_their_rows():
    calls, x = [], torch.ones(2, 1)
    terms = guide([Term("a", after=lambda v: 0.25 * v), Term("b", after=lambda v: 0.75 * v)], 3, (0, 1))
    v = combine(recording(calls), terms)(x, 0.5)
    assert v.tolist() == [[0.25 * (100 + 3 * (1 - 100)) + 0.75 * (100 + 3 * (10 - 100))]] * 2
    assert calls == [["a", "a", None, None, "b", "b"]]


def test_guidance_costs_and_changes_nothing_outside_its_interval():
    calls, x = [], torch.ones(1, 1)
    field = combine(recording(calls), guide([Term("a")], 2, (0.2, 0.8), negative="b"))
    assert [field(x, t).item() for t in (0.1, 0.2, 0.8, 0.9)] == [1, -8, -8, 1]
    assert calls == [["a"], ["a", "b"], ["a", "b"], ["a"]]
