"""The benchmark sweep leaves out no public name."""

import importlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import shallowfast as sf
from shallowfast.cli import app

# Records, constants and pictures: nothing whose speed is promised.
UNTIMED = {"ImageSet", "Moments", "PRESETS"}
UNTIMED |= {"instruction_set", "ops", "plot", "preset"}
UNTIMED |= {"Catalog", "Evaluation", "ImageError", "Prediction", "TrainingSet"}
UNTIMED |= {"available_memory", "describe", "list_images", "thread_count"}
UNTIMED |= {"DetectorEvaluation", "FeatureMaps", "Inspection", "Verdict"}
# No peer gives the detector's answers. The suite `anomaly` times it beside PatchCore.
UNTIMED |= {"AnomalyDetector", "evaluate_detector", "inspect_files"}
# Nor has a report any peer.
UNTIMED |= {"Review", "review_evaluation", "review_predictions", "review_training", "write_report"}


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return importlib.import_module("suites.sweep")


def test_every_public_name_has_a_subject(sweep):
    api = sf.__all__
    commands = [command.callback.__name__ for command in app.registered_commands]
    errors = {name for name in api if name.endswith("Error")}
    assert {*api, *sf.ops.__all__, *commands} - errors - UNTIMED == set(sweep.SUBJECTS)


def test_a_seed_fixes_the_images_and_another_changes_them(sweep):
    first, again, other = (sweep.draws.Draw(seed, "name", 0).images(1e4, 3) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert first.shape != other.shape


def test_a_wrong_answer_is_not_timed(sweep):
    peers = {"peer": lambda: np.zeros(3)}
    trial = sweep.trials.Trial("", lambda: np.ones(3), lambda: peers, sweep.trials.mostly_equal)
    with pytest.raises(AssertionError, match="agree"):
        sweep.trials.measure(trial, 1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_check_of_fit_fails_on_shuffled_labels(sweep, monkeypatch, shuffled):
    draw = sweep.draws.Draw(0, "ShallowClassifier", 0, scale=1)
    trial = next(sweep.SUBJECTS[draw.name].trials(draw))
    if shuffled:
        fit, rng = sf.ShallowClassifier.fit, np.random.default_rng(0)
        monkeypatch.setattr(
            sf.ShallowClassifier, "fit", lambda self, X, y: fit(self, X, rng.permutation(y))
        )
    ours, (peer,) = trial.ours(), trial.peers().values()
    with pytest.raises(AssertionError, match="held-out") if shuffled else nullcontext():
        trial.check(ours, peer())
