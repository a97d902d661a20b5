"""Resolves the paths on the command line to scans and results tables. No path is skipped silently."""

from dataclasses import dataclass
from os.path import realpath
from pathlib import Path

from inspector.formats.ground_truth import GROUND_TRUTH_SUFFIXES, get_ground_truth_paths
from inspector.formats.scans import FIELD_COLUMNS, SCAN_LIMIT_MB
from inspector.formats.tables import iterate_candidate_tables
from inspector_models.errors import InputError
from inspector_models.validation import is_directory, path_exists


@dataclass(frozen=True)
class Source:
    """One input of a qualification: a scan, or a results table if `is_table`."""

    path: Path
    is_table: bool = False
    error_message: str | None = None  # set if it cannot be used


def resolve_sources(names: list[str]) -> list[Source]:
    """Return the sources for the paths `names` in order, with each directory replaced by its scans.

    Ground-truth files are omitted. One without its scan, and a repeated path, get an `error_message`.
    """
    sources = [source for name in names for source in _expand_path(Path(name))]
    # Unlike Path.resolve, realpath does not raise at a loop of symbolic links.
    paired_paths = {realpath(path) for source in sources for path in get_ground_truth_paths(source.path)}
    seen_paths: set[str] = set()
    resolved = []
    for source in sources:
        real_path = realpath(source.path)
        if _is_ground_truth(source.path):
            if real_path not in paired_paths:
                resolved.append(
                    Source(source.path, error_message="these known defects come without their scan")
                )
        elif real_path in seen_paths:
            resolved.append(Source(source.path, error_message="named twice, so it would be counted twice"))
        else:
            resolved.append(source)
        seen_paths.add(real_path)
    return resolved


def require_safe_output_directory(sources: list[Source], output_directory: Path) -> None:
    """Raise InputError if `output_directory` holds a scan of `sources`, or if two tables share a name.

    Beside the scans, the report's CSV file would be read as a scan by the next run.
    """
    table_stems: set[str] = set()
    for source in sources:
        if not source.is_table and realpath(source.path.parent) == realpath(output_directory):
            raise InputError(
                f"{output_directory}: the output directory contains the scan {source.path.name}",
                code="invalid_option",
                hint="give --out a separate directory",
            )
        if source.is_table:
            if source.path.stem in table_stems:
                raise InputError(
                    f"{source.path}: its report would overwrite that of another table with the same name",
                    code="ambiguous_input",
                    hint="rename one of the tables, or qualify them separately",
                )
            table_stems.add(source.path.stem)


def _expand_path(path: Path) -> list[Source]:
    try:
        if not is_directory(path):
            return [Source(path, is_table=not _is_scan(path))]
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    except InputError as error:
        return [Source(path, error_message=str(error).removeprefix(f"{path}: "))]
    except OSError as error:
        return [Source(path, error_message=error.strerror)]
    sources = [Source(file) for file in files if file.suffix.lower() == ".csv" or _is_ground_truth(file)]
    return sources or [Source(path, error_message="no scans (*.csv) in this directory")]


def _is_ground_truth(path: Path) -> bool:
    return path.name.lower().endswith(GROUND_TRUTH_SUFFIXES)


def _is_scan(path: Path) -> bool:
    if any(path_exists(truth_path) for truth_path in get_ground_truth_paths(path)):
        return True
    return any(table.has_column(FIELD_COLUMNS[0]) for table in iterate_candidate_tables(path, SCAN_LIMIT_MB))
