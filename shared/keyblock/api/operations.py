"""The table of all public operations, from which routes, OpenAPI and the HTTP client are generated."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, cast

from keyblock.api.schemas import backup, batches, collections, duplicates, images, imports, jobs
from keyblock.api.schemas.base import Download, JobRequest, Upload
from keyblock.api.schemas.search import ComplexityRequest, SearchRequest
from keyblock.collection.query.models import ComplexityResult, SearchResult
from keyblock.evaluation.models import Calibrate, Evaluate, Experiment
from keyblock.jobs.worker_info import WorkerList
from keyblock.validation import CollectionRequest, Request


@dataclass(frozen=True)
class Operation[Q: Request, R]:
    """One request type of the public interface.

    `route` is a verb and a path below /api/v1, whose `{names}` are fields of the request. `target` names the
    function in `keyblock.api.handlers` that handles it, which is imported on first use. With `upload`, that function
    also gets the request's files: the whole body (`raw`) or the `file` parts of a form (`multipart`).
    An operation that `writes` needs write access, unless it `allows_read_token`: it then changes only a batch job.
    """

    route: str
    target: str
    request: type[Q]
    reply: type[R]
    summary: str
    writes: bool = False
    status: int = 200
    upload: Literal["raw", "multipart"] | None = None
    on_worker: bool = False
    allows_read_token: bool = False

    @property
    def name(self) -> str:
        return self.target.partition(":")[2]

    @property
    def verb(self) -> str:
        return self.route.partition(" ")[0]

    @property
    def path(self) -> str:
        return "/api/v1" + self.route.partition(" ")[2]

    @cached_property
    def handler(self) -> Callable[..., R]:
        return cast(Callable[..., R], pkgutil.resolve_name(f"keyblock.api.handlers.{self.target}"))


class Backend(Protocol):
    """Executes operations, in this process or through a gateway."""

    def call[Q: Request, R](
        self, operation: Operation[Q, R], request: Q, files: Sequence[Upload] = ()
    ) -> R: ...

    def close(self) -> None: ...


def list_operations() -> dict[str, Operation[Any, Any]]:
    return {value.name: value for value in globals().values() if isinstance(value, Operation)}


def _define_job_operation[Q: Request](
    route: str, target: str, request: type[Q], summary: str, upload: Literal["raw", "multipart"] | None = None
) -> Operation[Q, jobs.JobInfo]:
    return Operation(route, target, request, jobs.JobInfo, summary, writes=True, status=202, upload=upload)


_COLLECTION = "/collections/{collection}"

# fmt: off
LIST_COLLECTIONS = Operation(
    "GET /collections", "collections:list_collections", Request, collections.CollectionList,
    "List the collections")
CREATE_COLLECTION = Operation(
    f"PUT {_COLLECTION}", "collections:create_collection", CollectionRequest, collections.CollectionInfo,
    "Create a collection, unless it exists", writes=True)
GET_COLLECTION = Operation(
    f"GET {_COLLECTION}", "collections:get_collection", CollectionRequest, collections.CollectionInfo,
    "Describe a collection")
DELETE_COLLECTION = Operation(
    f"DELETE {_COLLECTION}", "collections:delete_collection", CollectionRequest, images.RemovalResult,
    "Delete a collection with its images and jobs", writes=True)
TRAIN = _define_job_operation(
    f"POST {_COLLECTION}/train", "models:train", collections.Train,
    "Change the model's settings, or retrain it")
ADD_ENCODER = _define_job_operation(
    f"POST {_COLLECTION}/encoder", "models:add_encoder", collections.AddEncoder,
    "Add a pretrained encoder, and index every image with it", upload="multipart")
REMOVE_ENCODER = _define_job_operation(
    f"DELETE {_COLLECTION}/encoder", "models:remove_encoder", CollectionRequest,
    "Remove the encoder")
TIDY = _define_job_operation(
    f"POST {_COLLECTION}/tidy", "maintenance:tidy", CollectionRequest,
    "Run any retraining, compaction and garbage collection that is due")
LIST_METHODS = Operation(
    "GET /methods", "methods:list_methods", Request, collections.MethodList,
    "List the ranking methods and the optional descriptors")
LIST_KEYBLOCKS = Operation(
    f"GET {_COLLECTION}/keyblocks", "codebook:list_keyblocks", collections.ListKeyblocks, collections.KeyblockPage,
    "List the codebook")
GET_PATCH = Operation(
    f"GET {_COLLECTION}/keyblocks/{{code}}/patch", "codebook:get_patch", collections.GetPatch, Download,
    "Get a JPEG of a block that is typical of a keyblock")
EXPORT_COLLECTION = Operation(
    f"GET {_COLLECTION}/archive", "backup:export_collection", CollectionRequest, Download,
    "Get a whole collection as one tar archive")
IMPORT_COLLECTION = Operation(
    f"PUT {_COLLECTION}/archive", "backup:import_collection", CollectionRequest, collections.CollectionInfo,
    "Create a collection from such an archive", writes=True, upload="raw")
CHECK = _define_job_operation(
    f"POST {_COLLECTION}/check", "check:check", backup.Check,
    "Verify every stored object, and repair on request")
PURGE = _define_job_operation(
    f"POST {_COLLECTION}/purge", "check:purge_collection", CollectionRequest,
    "Erase the bytes of removed images now")

ADD_IMAGES = _define_job_operation(
    f"POST {_COLLECTION}/images", "imports:add_images", imports.StartImport,
    "Add images and archives in one request", upload="multipart")
START_IMPORT = _define_job_operation(
    f"POST {_COLLECTION}/imports", "imports:start_import", imports.StartImport,
    "Open an import that is sent in parts")
CHECK_FILES = Operation(
    f"POST {_COLLECTION}/imports/check", "imports:check_files", imports.CheckFiles, imports.CheckedFiles,
    "Ask what an import would do with some files")
CHECK_PART = Operation(
    "POST /jobs/{job}/check", "imports:check_part", imports.CheckPart, imports.CheckedFiles,
    "Ask which files of an open import need no upload", writes=True)
ADD_PART = _define_job_operation(
    "POST /jobs/{job}/parts", "imports:add_part", imports.AddPart,
    "Send images and archives to an open import", upload="multipart")
SEAL_IMPORT = _define_job_operation(
    "POST /jobs/{job}/seal", "imports:seal_import", JobRequest,
    "Declare that an import has all its parts")

LIST_IMAGES = Operation(
    f"GET {_COLLECTION}/images", "gallery:list_images", images.ListImages, images.ImagePage,
    "List images, filtered and sorted")
EXPORT_IMAGES = Operation(
    f"GET {_COLLECTION}/images.csv", "gallery:export_images", images.SelectImages, Download,
    "Get the same list, whole, as CSV")
GET_IMAGE = Operation(
    f"GET {_COLLECTION}/image", "gallery:get_image", images.GetImage, images.ImageInfo,
    "Describe one image")
GET_FACETS = Operation(
    f"GET {_COLLECTION}/facets", "facets:get_facets", CollectionRequest, images.Facets,
    "Get the folders, cameras, fields and the histogram of complexity")
GET_THUMBNAIL = Operation(
    f"GET {_COLLECTION}/thumbnail", "images:get_thumbnail", images.GetThumbnail, Download,
    "Get a small JPEG of an image")
GET_ORIGINAL = Operation(
    f"GET {_COLLECTION}/original", "images:get_original", images.GetImage, Download,
    "Get an image's file as it was added")
REMOVE_IMAGES = Operation(
    f"POST {_COLLECTION}/images/remove", "images:remove_images", images.RemoveImages, images.RemovalResult,
    "Remove images", writes=True)
SET_FIELDS = Operation(
    f"POST {_COLLECTION}/fields", "fields:set_fields", images.SetFields, images.FieldsReport,
    "Set your own fields from a table", writes=True, upload="raw")
DELETE_FIELD = Operation(
    f"DELETE {_COLLECTION}/fields", "fields:delete_field", images.DeleteField, images.DeletedField,
    "Delete one of your own fields from every image", writes=True)

SEARCH = Operation(
    f"POST {_COLLECTION}/search", "search:search", SearchRequest, SearchResult,
    "Search by example", on_worker=True)
MEASURE = Operation(
    f"POST {_COLLECTION}/complexity", "search:measure", ComplexityRequest, ComplexityResult,
    "Measure the complexity of images", on_worker=True)
START_BATCH = Operation(
    f"POST {_COLLECTION}/batches", "batches:start_batch", batches.StartBatch, jobs.JobInfo,
    "Start a batch of queries, sent as JSON Lines", writes=True, status=202, upload="raw",
    allows_read_token=True)
GET_RESULTS = Operation(
    "GET /jobs/{job}/results", "batches:get_results", batches.GetResults, Download,
    "Get a batch's results as JSON Lines, CSV or TREC")
FIND_DUPLICATES = _define_job_operation(
    f"POST {_COLLECTION}/duplicates", "duplicates:find_duplicates", duplicates.FindDuplicates,
    "Find groups of copies, and on request of similar images")
LIST_DUPLICATES = Operation(
    "GET /jobs/{job}/duplicates", "duplicates:list_duplicates", duplicates.ListDuplicates, duplicates.DuplicatePage,
    "List the groups that were found")
REMOVE_DUPLICATES = Operation(
    "POST /jobs/{job}/duplicates/remove", "duplicates:remove_duplicates", duplicates.RemoveDuplicates,
    duplicates.RemovedDuplicates, "Remove copies, after checking that one of each remains", writes=True)

EVALUATE = _define_job_operation(
    f"POST {_COLLECTION}/evaluations", "studies:evaluate", Evaluate,
    "Score ranking methods against your judgments", upload="multipart")
CALIBRATE = _define_job_operation(
    f"POST {_COLLECTION}/calibrations", "studies:calibrate", Calibrate,
    "Turn confidence into an expected P@20, from labels", upload="multipart")
EXPERIMENT = _define_job_operation(
    f"POST {_COLLECTION}/experiments", "studies:experiment", Experiment,
    "Rerun the papers' experiments", upload="multipart")

LIST_JOBS = Operation(
    "GET /jobs", "jobs:list_jobs", jobs.ListJobs, jobs.JobPage,
    "List jobs")
GET_JOB = Operation(
    "GET /jobs/{job}", "jobs:get_job", jobs.GetJob, jobs.JobInfo,
    "Describe a job, or wait for it")
LIST_PROBLEMS = Operation(
    "GET /jobs/{job}/problems", "jobs:list_problems", jobs.JobPageRequest, jobs.ProblemPage,
    "List what a job skipped, renamed or failed on")
GET_JOB_FILE = Operation(
    "GET /jobs/{job}/files/{name}", "jobs:get_job_file", jobs.GetJobFile, Download,
    "Get a file that a job has made")
CANCEL_JOB = Operation(
    "POST /jobs/{job}/cancel", "jobs:cancel_job", JobRequest, jobs.JobInfo,
    "Stop a job; what it has finished stays", writes=True)
DELETE_JOB = Operation(
    "DELETE /jobs/{job}", "jobs:delete_job", JobRequest, jobs.DeletedJob,
    "Delete a finished job, or any batch, with its results", writes=True, allows_read_token=True)
RETRY_JOB = _define_job_operation(
    "POST /jobs/{job}/retry", "jobs:retry_job", JobRequest,
    "Resume a failed or cancelled job, and try its failed files again")
LIST_WORKERS = Operation(
    "GET /workers", "jobs:list_workers", Request, WorkerList,
    "List the workers and queues")
# fmt: on
