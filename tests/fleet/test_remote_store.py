import inspect
import pickle
from unittest import mock

import pytest

import tuner
from tuner.fleet.remote_store import RemoteStore, Request, serve
from tuner.store.database import Store
from tuner.store.protocol import TuningStore

METHODS = [name for name in vars(TuningStore) if not name.startswith("_")]


@pytest.mark.parametrize("method", METHODS)
def test_each_call_of_the_protocol_reaches_the_store_with_its_arguments(method):
    store = mock.create_autospec(Store, instance=True)
    remote = RemoteStore(lambda request: serve(pickle.loads(pickle.dumps(request)), store, "ours", {"path": "ours"}))
    signature = inspect.signature(getattr(remote, method))
    given = {name: {"origin": {"path": "theirs"}, "name": name} for name in signature.parameters}

    result = getattr(remote, method)(**given)

    replaced = {"campaign": "ours", "details": {"origin": {"path": "ours"}, "name": "details"}}
    getattr(store, method).assert_called_once_with(**{name: replaced.get(name, given[name]) for name in given})
    assert result is (None if signature.return_annotation is None else getattr(store, method).return_value)


@pytest.mark.parametrize("method", ["absorb", "all_trials", "_insert"])
def test_no_other_call_is_served(method):
    store = mock.create_autospec(Store, instance=True)
    with pytest.raises(tuner.DeviceError, match="which workers may not"):
        serve(Request(method, ()), store, None, {})
    assert not store.mock_calls
