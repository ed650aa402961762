import json

import pytest
import torch

from implicitmotion import evaluate, load, save
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models.checkpoints import PRETRAINED, read_tensors, write_tensors
from tests.models.small import small_deq


@pytest.fixture
def checkpoint(tmp_path):
    save(small_deq(), tmp_path)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format_version": "2"}, "upgrade"),
        ({"model": "os.system"}, "none of"),
        ({"config": json.dumps({"past": 10**9})}, "past the limit"),
        ({"config": json.dumps({"past": 7})}, "damaged"),
        ({"skeleton": "["}, "damaged"),
    ],
)
def test_bad_metadata_is_refused_with_its_cause(checkpoint, change, complaint):
    tensors, metadata = read_tensors(checkpoint)
    write_tensors(checkpoint, tensors, metadata | change)
    with pytest.raises(ValueError, match=complaint):
        load(checkpoint)


def test_truncated_files_and_pickles_are_refused(checkpoint):
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        load(checkpoint)
    torch.save(small_deq().state_dict(), checkpoint)
    with pytest.raises(ValueError, match="pickles are never loaded"):
        load(checkpoint)


@pytest.mark.parametrize("place", ["weights", "metadata"])
def test_a_damaged_byte_is_caught(checkpoint, place):
    content = bytearray(checkpoint.read_bytes())
    content[-5000 if place == "weights" else content.index(b"pelvis")] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(ValueError, match="do not match its checksum"):
        load(checkpoint)


def test_nothing_that_was_read_keeps_the_file_mapped(checkpoint):
    tensors, _ = read_tensors(checkpoint)
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    with checkpoint.open("r+b") as file:
        file.write(bytes(checkpoint.stat().st_size))
    torch.testing.assert_close(tensors, before)


def test_an_unknown_name_lists_the_pretrained_models():
    with pytest.raises(FileNotFoundError, match="cmu, humanoid"):
        load("cnu")


def test_loading_leaves_the_random_numbers_alone(checkpoint):
    before = torch.get_rng_state()
    load(checkpoint)
    assert torch.get_rng_state().equal(before)


def test_the_pretrained_models_are_as_documented():
    cmu, humanoid = load("cmu"), load("humanoid")
    assert (len(cmu.skeleton), cmu.past, cmu.future, cmu.fps) == (25, 10, 25, 60)
    assert sum(parameter.numel() for parameter in cmu.parameters()) < 300_000
    assert (humanoid.past, humanoid.future, humanoid.fps) == (15, 30, 30)
    assert (PRETRAINED / "humanoid.safetensors").stat().st_size < 5_000_000
    report = evaluate(humanoid, synthetic_clips(4, seconds=2))
    assert report.mean < min(map(report.headline, report.baselines.values()))
