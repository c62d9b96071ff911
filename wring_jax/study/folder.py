"""A study's folder: written whole, and never over a file that differs unless that is asked."""

import filecmp
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wring_jax.errors import InputError, hide_warnings
from wring_jax.files import atomic_folder, check_version, refuse_existing
from wring_jax.study.config import Config, from_version_1

FORMAT_VERSION = 1
RECORD = "study.json"


def read_record(folder: Path) -> dict[str, Any] | None:
    """The record of an earlier study in this folder, if there is one."""
    if not (path := folder / RECORD).is_file():
        return None
    try:
        record = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        record = {}
    version = record.get("format_version") if isinstance(record.get("files"), list) else None
    check_version(path, "study", version, FORMAT_VERSION)
    return record


def _was_run_with(record: dict[str, Any], config: Config) -> bool:
    """A key that the record's release lacked counts as its default."""
    try:
        earlier = dict(record["config"])
        has_halves = earlier.get("interval", "halves") == "halves"
        if earlier.get("version") == 1:
            with hide_warnings():
                from_version_1(earlier, Path(RECORD))
        return has_halves and Config.model_validate(earlier).model_dump() == config.model_dump()
    except (KeyError, TypeError, ValueError):
        return False


def check_folder(folder: Path, config: Config, names: list[str], overwrite: bool) -> None:
    """Refuse, before long work, a folder that holds another study or other files of the same names."""
    earlier = read_record(folder)
    refuse_existing([folder / RECORD], overwrite=True)
    if earlier and not _was_run_with(earlier, config) and not overwrite:
        raise InputError(
            f"{folder} holds a study with other settings. Choose another `out`, or pass `overwrite` to replace it. "
            "Finished cells are reused either way."
        )
    # After an interrupted move the files are ours, and `publishing` will find them equal.
    if earlier is None and not (folder / f".{RECORD}").exists():
        refuse_existing([folder / name for name in names], overwrite)


@contextmanager
def publishing(folder: Path, record: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, whose files arrive with their record. An earlier study's other files go."""
    earlier = {Path(str(name)).name for name in (read_record(folder) or {}).get("files", [])}
    moving = folder / f".{RECORD}"
    with atomic_folder(folder, last=RECORD) as scratch:
        yield scratch
        names = sorted(path.name for path in scratch.iterdir())
        changed = [
            folder / name
            for name in names
            if not ((folder / name).is_file() and filecmp.cmp(scratch / name, folder / name, shallow=False))
        ]
        refuse_existing(changed, overwrite)
        text = json.dumps({"format_version": FORMAT_VERSION, **record, "files": names}, indent=2, ensure_ascii=False)
        (scratch / RECORD).write_text(text + "\n", "utf-8")
        moving.touch()
    moving.unlink(missing_ok=True)
    for name in earlier - set(names) if overwrite else ():
        (folder / name).unlink(missing_ok=True)
