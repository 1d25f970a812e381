import pytest

from tests.support.frames import Frames


@pytest.fixture
def frames(tmp_path):
    return Frames(tmp_path)
