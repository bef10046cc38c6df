"""One model version, and its form as bytes: a JSON manifest and an .npz of numbers. Nothing in it is ever executed."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from models.library.sealed import DamagedError, seal, unseal

Arrays = Mapping[str, NDArray[Any]]

MAX_BYTES = 64 * 2**20
_MAX_MEMBERS = 4096
_MANIFEST, _ARRAYS = "manifest.json", "arrays.npz"
_UnixTime = Annotated[float, msgspec.Meta(ge=0, lt=2e11)]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    version: int
    kind: str
    created: _UnixTime = 0.0
    reason: str = ""
    parent: int | None = None
    commissioning: int | None = None  # the commissioning version that this one descends from, or is
    span: dict[str, float | str | None] = {}  # the data that it learned from
    scores: dict[str, float | None] = {}
    meta: dict[str, Any] = {}  # whatever the model needs besides its arrays
    arrays_sha256: str = ""


class Comparison(NamedTuple):
    """A candidate beside the live version, on data that neither has learned from."""

    error: float
    live_error: float
    winning_share: float = 1.0  # of the live version's error

    @property
    def is_won(self) -> bool:
        return self.error < self.winning_share * self.live_error


class Version(NamedTuple):
    manifest: Manifest
    arrays: Arrays


def encode(version: Version) -> tuple[bytes, bytes]:
    """The manifest file and the arrays file."""
    members = {}
    for name, array in version.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    arrays = _zip(members)
    return seal(msgspec.structs.replace(version.manifest, arrays_sha256=hashlib.sha256(arrays).hexdigest())), arrays


def decode(manifest_file: bytes, arrays_file: bytes) -> Version:
    manifest = unseal(manifest_file, Manifest, "the manifest")
    if hashlib.sha256(arrays_file).hexdigest() != manifest.arrays_sha256:
        raise DamagedError("the arrays do not match their checksum")
    members = _unzip(arrays_file)
    try:
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
            for name, content in members.items()
        }
    except Exception as error:  # numpy's header parser raises many kinds
        raise DamagedError(f"an array cannot be read: {error}") from error
    return Version(manifest, arrays)


def bundle(version: Version) -> bytes:
    """Both files as one."""
    return _zip(dict(zip((_MANIFEST, _ARRAYS), encode(version), strict=True)))


def unbundle(content: bytes) -> Version:
    members = _unzip(content)
    if members.keys() != {_MANIFEST, _ARRAYS}:
        raise DamagedError(f"it does not hold just {_MANIFEST} and {_ARRAYS}")
    return decode(members[_MANIFEST], members[_ARRAYS])


def _zip(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so equal models give equal bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def _unzip(content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if len(members) > _MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MiB or {_MAX_MEMBERS} arrays")
            if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                raise ValueError("only deflate compression is read")
            # Reading by length bounds the memory even where a member understates its size.
            return {member.filename: archive.open(member).read(member.file_size + 1) for member in members}
    except Exception as error:  # zipfile reports damage through half a dozen unrelated exceptions
        raise DamagedError(f"the archive cannot be read: {error}") from error
