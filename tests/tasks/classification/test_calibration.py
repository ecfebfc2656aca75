import numpy as np
import pytest
import scipy.special

from official_bert.tasks.classification.calibration import temperature


@pytest.mark.parametrize("true", [0.3, 1, 4])
def test_the_temperature_that_made_the_labels_is_found(true):
    random = np.random.default_rng(0)
    logits = random.normal(size=(4000, 5)) * 2
    classes = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    sets = random.random(logits.shape) < scipy.special.expit(logits)
    assert temperature(logits * true, classes) == pytest.approx(true, rel=0.06)
    assert temperature(logits * true, sets.astype(np.uint8)) == pytest.approx(true, rel=0.06)


def test_a_dev_set_with_no_mistake_does_not_give_certainty():
    logits = np.tile([3.0, 0.0], (48, 1))
    scaled = logits / temperature(logits, np.zeros(48, int))
    assert scipy.special.softmax(scaled, 1)[0, 0] == pytest.approx(49 / 50, abs=1e-4)
