import pytest

import official_bert
from tests.support import MINI_BERT


@pytest.fixture(scope="session")
def model():
    return official_bert.load(MINI_BERT, max_seq_length=24)
