import pytest
import tensorflow as tf

from official_bert.checkpoints.formats import bundle
from official_bert.errors import StorageFault, explain, first_few
from official_bert.io import files

RETRIES = "All 10 retry attempts failed. The last failure: Error executing an HTTP request"


@pytest.mark.parametrize(
    ("names", "expected"),
    [("", ""), ("ab", "a, b"), ("abc", "a, b and 1 more"), ("a" * 1002, "a, a and 1,000 more")],
    ids=["none", "all", "one over", "many over"],
)
def test_a_long_list_is_cut_and_the_rest_counted(names, expected):
    assert first_few(list(names), most=2) == expected


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("kind", "message", "expected"),
    [
        (
            tf.errors.AbortedError,
            f"{{{{function_node f}}}} {RETRIES} [Op:X]",
            f"failed: {RETRIES}.",
        ),
        (tf.errors.UnknownError, "/data/a; Input/output error", "The storage failed: /data/a"),
        (tf.errors.UnavailableError, "Connection timed out", "A worker or device was lost"),
        (tf.errors.AbortedError, "Collective ops is aborted", "A worker or device was lost"),
    ],
)
def test_a_storage_fault_is_told_from_a_lost_worker(kind, message, expected):
    assert expected in explain(kind(None, None, message))


def test_any_unanswered_file_operation_is_a_storage_fault(monkeypatch):
    monkeypatch.setattr(
        tf.io.gfile, "exists", failing(tf.errors.UnavailableError(None, None, "503"))
    )
    for operation in (files.exists, files.list_dir):  # nor does the folder pass for empty
        with pytest.raises(tf.errors.OpError) as caught:
            operation("ram://no/answer")
        assert explain(caught.value).startswith("The storage failed: 503.")


def test_a_storage_fault_is_no_damaged_checkpoint_and_no_reason_to_go_back(tmp_path, monkeypatch):
    for step in (1, 2):
        bundle.write_bundle(f"{tmp_path}/model-{step}", {"weight": [1.0]})
    fault = tf.errors.DataLossError(None, None, f"Unable to open table file: ABORTED: {RETRIES}")
    monkeypatch.setattr(tf.compat.v1.train, "NewCheckpointReader", failing(fault))
    with pytest.raises(StorageFault, match="The storage of .*model-2 failed"):
        bundle.newest_intact(bundle.numbered_bundles(f"{tmp_path}/model"))
