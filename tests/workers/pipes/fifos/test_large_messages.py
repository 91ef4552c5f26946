"""Large messages are files beside the store."""

import os

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.bus.system import paths
from pipeyard.workers.pipes.fifos.store import FifoStore

BOX, LARGE = ("/project", "jobs"), os.urandom(2 << 20)


def files():
    return os.listdir(paths.state_dir("messages"))


async def put(store, token, data=LARGE):
    return store.put(BOX, token, await store.stage(data), b"")


def get(store, token):
    store.hand_over(token, message := store.lease(BOX, token, 0), keep=token.startswith("id"))
    return message.data


async def test_one_is_kept_once_and_its_file_goes_when_it_is_taken():
    store = FifoStore()
    assert await put(store, "id:put") == await put(store, "id:put")
    assert len(files()) == 1
    assert get(FifoStore(), "nonce:get") == LARGE and not files()


async def test_a_get_with_an_id_replays_it():
    await put(store := FifoStore(), "id:put")
    assert get(store, "id:get") == LARGE
    store.prune()
    assert store.taken("id:get") == LARGE


async def test_a_deleted_file_is_reported_once_and_blocks_no_later_message():
    await put(store := FifoStore(), "id:first")
    await put(store, "id:second", b"small")
    os.unlink(paths.state_dir("messages") + "/" + files()[0])
    with pytest.raises(Fault, match="Message 1 of the FIFO jobs is lost"):
        get(store, "id:get")
    assert get(store, "id:get") == b"small"
