"""What is too large or too private for the engine, and so travels through the remote.

A parcel is a commit of its own. It is encrypted, since more people may read a remote than may read the job.
"""

import os
import tempfile
import zlib
from pathlib import Path
from typing import TypeVar

from cryptography.fernet import Fernet

from ....bus import codec
from ....bus.system import paths
from ...pipes import originals
from .messages import Packed
from .origin import JobRefs

T = TypeVar("T")
LARGEST_INLINE = 100_000  # bytes, compressed. Temporal warns of a payload at 256 kB, and refuses one of 2 MB
_PIECE = 4_000_000  # bytes of one file, which git's output may always hold


def new_seal() -> bytes:
    return Fernet.generate_key()


class Parcels:
    """Its methods raise Fault."""

    def __init__(self, refs: JobRefs, seal: bytes) -> None:
        self._refs, self._cipher, self._git = refs, Fernet(seal), refs.origin.git

    async def send(self, data: bytes) -> str:
        sealed = self._cipher.encrypt(zlib.compress(data))
        with tempfile.TemporaryDirectory(dir=paths.state_dir("machines")) as folder:
            git = self._git.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
            for start in range(0, len(sealed), _PIECE):
                (file := Path(folder, f"{start:012}")).write_bytes(sealed[start : start + _PIECE])
                blob = (await git.run("hash-object", "-w", "--no-filters", str(file))).strip()
                await git.run("update-index", "--add", "--cacheinfo", f"100644,{blob},{file.name}")
            tree = (await git.run("write-tree")).strip()
        await self._refs.send(commit := await self._refs.origin.commit_for(tree, "A job's encrypted notes"))
        return commit

    async def receive(self, parcel: str) -> bytes:
        await self._refs.receive([parcel])
        blobs = [entry.split()[2] for entry in await self._git.names("ls-tree", "--full-tree", parcel)]
        pieces = [await self._git.run("cat-file", "blob", blob) for blob in blobs]
        return zlib.decompress(self._cipher.decrypt("".join(pieces)))

    async def receive_originals(self, parcels: dict[str, str]) -> None:
        """Afterwards `expand` knows these references here."""
        for ref, parcel in parcels.items():
            if not originals.size(ref):
                originals.save(await self.receive(parcel))

    async def pack(self, value: object) -> Packed:
        small = zlib.compress(data := codec.dumps(value))
        return Packed(small) if len(small) <= LARGEST_INLINE else Packed(parcel=await self.send(data))

    async def unpack(self, packed: Packed, kind: type[T]) -> T:
        """Raises ValueError for another kind."""
        return codec.decode(
            await self.receive(packed.parcel) if packed.parcel else zlib.decompress(packed.data), kind
        )
