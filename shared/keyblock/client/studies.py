"""Evaluations, calibrations and experiments in the Python API."""

import io
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from keyblock import limits
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.jobs import JobInfo
from keyblock.client.arguments import create_directory, flatten_arguments, require_callback, require_path
from keyblock.client.handle import CollectionBase
from keyblock.client.jobs import Job, ProgressCallback
from keyblock.errors import Invalid
from keyblock.evaluation.models import Report
from keyblock.evaluation.options import CodebookSizes, Study
from keyblock.search.options import Combine, Distance, Method
from keyblock.storage.directory import open_spool_file
from keyblock.storage.local_files import PathLike, open_file, save_file


@dataclass(frozen=True)
class StudyResult:
    """The `reports` of a study's `job`, and the names of its output `files`."""

    job: Job
    reports: list[Report]
    files: list[str]

    def save(self, directory: PathLike) -> list[Path]:
        """Write the files to `directory`, which is created if it is missing, and return their paths."""
        output_directory = create_directory(directory)
        # The names come from the server, which must not be able to write outside the directory.
        paths = {name: output_directory / Path(name).name for name in self.files}
        for name, path in paths.items():
            save_file(self.job.file(name).chunks, path)
        return list(paths.values())


class StudyMethods(CollectionBase):
    """The methods of `Collection` that measure retrieval quality."""

    def evaluate(
        self,
        queries: PathLike | None = None,
        *,
        labels: PathLike | None = None,
        field: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
        qrels: PathLike | None = None,
        topics: PathLike | None = None,
        methods: Method | Sequence[Method] = (),
        combine: Combine = "sum",
        distance: Distance | None = None,
        rerank: bool | None = None,
        cutoffs: Sequence[int] = (10, 20, 100),
        depth: int = limits.MATCHES,
        sample: int = 1000,
        seed: int = 0,
        trec: bool = False,
        progress: ProgressCallback | None = None,
    ) -> StudyResult:
        """Score `methods` (by default `auto`) against relevance judgments, and return the report.

        `queries` is a directory or an archive; without it, `sample` stored images are drawn with `seed`. An image's
        class is its directory, its `field`, or its row in the table `labels`, whose name column `key` and
        `encoding` are detected by default. `qrels` and `topics` replace classes. The first `depth` matches are
        scored at `cutoffs`, and `trec` also writes TREC runs. `combine`, `distance` and `rerank` are as in
        `search`. Raises `Invalid` if no query has a relevant image.
        """
        return self._run_study(
            ops.EVALUATE, queries, {"labels": labels, "qrels": qrels, "topics": topics}, progress, field=field,
            key=key, encoding=encoding, methods=flatten_arguments(methods), combine=combine, distance=distance,
            rerank=rerank, cutoffs=cutoffs, depth=depth, sample=sample, seed=seed, trec=trec,
        )  # fmt: skip

    def calibrate(
        self,
        *,
        labels: PathLike | None = None,
        field: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
        methods: Method | Sequence[Method] = (),
        sample: int = 1000,
        seed: int = 0,
        progress: ProgressCallback | None = None,
    ) -> StudyResult:
        """Fit the expected P@20 that later results of `methods` (by default all) state, and return the report.

        `labels`, `field`, `key`, `encoding`, `sample`, `seed` and the errors are as in `evaluate`.
        """
        return self._run_study(
            ops.CALIBRATE, None, {"labels": labels}, progress, field=field, key=key, encoding=encoding,
            methods=flatten_arguments(methods), sample=sample, seed=seed,
        )  # fmt: skip

    def experiment(
        self,
        study: Study = "all",
        queries: PathLike | None = None,
        *,
        labels: PathLike | None = None,
        field: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
        codebook: CodebookSizes = "paper",
        seed: int = 0,
        repeats: int = 1,
        progress: ProgressCallback | None = None,
    ) -> StudyResult:
        """Rerun the papers' experiment `study`, and return its reports.

        Without `queries`, 21 images of each class are held out. `codebook` selects the papers' codebook sizes or
        scaled ones, and `repeats` codebooks are trained, from `seed` upwards. `labels`, `field`, `key`, `encoding`
        and the errors are as in `evaluate`.
        """
        return self._run_study(
            ops.EXPERIMENT, queries, {"labels": labels}, progress, study=study, field=field, key=key,
            encoding=encoding, codebook=codebook, seed=seed, repeats=repeats,
        )  # fmt: skip

    def _run_study(
        self,
        operation: ops.Operation[Any, JobInfo],
        queries: PathLike | None,
        tables: Mapping[str, PathLike | None],
        progress: ProgressCallback | None,
        **fields: Any,
    ) -> StudyResult:
        paths = {option: require_path(option, path) for option, path in tables.items() if path is not None}
        fields |= {"collection": self.name} | {option: option for option in paths}
        # A wrong option or collection name is reported before any image is read.
        require_callback(progress)
        operation.request.parse(fields)
        self.info()
        with ExitStack() as stack:
            uploads = [Upload(option, stack.enter_context(open_file(path))) for option, path in paths.items()]
            if queries is not None:
                spool, data_directory = stack.enter_context(open_spool_file()), self.connection.settings.data
                fields["rejected"] = _archive_queries(require_path("queries", queries), data_directory, spool)
                uploads.append(Upload("queries.tar", spool))
            job = Job(self.connection, self.connection.call(operation, uploads, **fields).id)
        files = job.wait(progress).files
        reports = [Report.parse(job.file(name).read()) for name in files if name.endswith(".json")]
        return StudyResult(job, reports, files)


def _archive_queries(queries: Path, data_directory: Path, output: BinaryIO) -> list[dict[str, str]]:
    """Write the images as one tar archive, because a form's part count is limited. Return the rejected files."""
    import tarfile

    from keyblock.imaging.sources import RejectedFile, iterate_source_items

    rejected = []
    with tarfile.open(fileobj=output, mode="w") as archive:
        for item in iterate_source_items([queries], data_directory):
            if isinstance(item, RejectedFile):
                rejected.append(item)
            else:
                member = tarfile.TarInfo(item.name)
                member.size = len(item.data)
                archive.addfile(member, io.BytesIO(item.data))
        if not archive.getmembers():
            cause = f" ({rejected[0].name}: {rejected[0].reason})" if rejected else ""
            raise Invalid(
                f"queries: {queries} holds no image{cause}; give a directory or an archive of images"
            )
    return [vars(item) for item in rejected[: limits.UPLOAD_FILES]]
