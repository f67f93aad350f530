"""The lockstep stack, once on each kind of actuator, and a recording of it."""

import pytest

from so106_lab.stack import Stack


@pytest.fixture(params=["servo", "ideal"])
def stack(request):
    return Stack(actuator=request.param)


@pytest.fixture(scope="session")
def eventful(tmp_path_factory):
    from recorded_session import record_eventful

    return record_eventful(tmp_path_factory.mktemp("eventful"))
