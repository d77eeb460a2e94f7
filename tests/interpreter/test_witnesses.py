"""The interpreter's beliefs about Blackwell, held to kernels that do not share them."""

import interpreter
import pytest

pytest.importorskip("triton")
from witnesses import WITNESSES


@pytest.mark.parametrize("name", WITNESSES)
def test_a_witness_is_right_early_and_late(name):
    trial = WITNESSES[name]()
    for seed in range(6):
        assert trial.is_right(seed=seed, late=seed % 2)


def test_every_form_that_may_run_has_a_witness():
    trials = [make() for make in WITNESSES.values()]
    interpreter.take_met_forms()
    assert all(trial.is_right() for trial in trials)
    assert interpreter.take_met_forms() == set(interpreter.FORMS)


def fails(trial):
    try:
        return not trial.is_right()
    except interpreter.KernelError:
        return True


@pytest.mark.parametrize("belief", interpreter.WRONG_BELIEFS)
def test_a_witness_catches_a_wrong_belief(belief):
    interpreter.plant(belief)
    try:
        assert any(fails(make()) for make in WITNESSES.values())
    finally:
        interpreter.plant(None)
