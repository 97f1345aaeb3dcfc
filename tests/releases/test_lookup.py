import copy
import pickle

import pytest

from trtllm_lens.releases import FIRST_RELEASE, RELEASES, Version, release_of, untested


def test_versions_are_ordered_as_they_were_published():
    texts = ["0.9.0", "0.17.0.dev", "0.17.0.dev2024121700", "0.17.0", "0.17.0.post1", "1.3.0rc3", "1.3.0rc10", "v1.3"]
    numbers = [Version.parse(text) for text in texts]
    assert numbers == sorted(set(numbers))
    assert Version.parse("1.2") == Version.parse("1.2.0+cu128")


def test_the_records_stand_oldest_first():
    starts = [Version.parse(record.since) for record in RELEASES]
    assert starts == sorted(set(starts))


@pytest.mark.parametrize(
    ("version", "tensorrt", "is_tested"),
    [
        ("0.9.0", "10.0.1", False),
        ("0.10.0", "10.0.1", True),
        ("0.12.0.dev2024072300", "10.3.0", True),
        ("0.16.0", "10.6.0", True),
        ("0.17.0.dev2024121700", "10.7.0", True),
        ("0.17.0.post1", "10.8.0", True),
        ("1.3.0rc3", "10.14.1", True),
        ("(unknown release)", "10.7.0", False),
    ],
)
def test_any_version_text_finds_the_data_that_holds_for_it(version, tensorrt, is_tested):
    release = release_of(version)
    assert (str(release), release.tensorrt) == (f"TensorRT-LLM {version}", tensorrt)
    assert untested(release) == ([] if is_tested else [f"{release} is outside the tested range, 0.10 to 0.17 and 1.3."])


def test_no_version_means_the_default_release():
    assert release_of(None) == release_of(FIRST_RELEASE.version) == FIRST_RELEASE


def test_a_release_travels_to_a_worker_and_is_not_copied_with_a_config():
    release = release_of("1.3.0rc3")
    assert pickle.loads(pickle.dumps(release)) == release
    assert copy.deepcopy(release) is release
