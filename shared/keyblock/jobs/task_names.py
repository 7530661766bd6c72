"""The names under which steps are sent to workers. Several step types may share one."""

from typing import Literal, get_args

TaskName = Literal[
    "keyblock.extract_features",
    "keyblock.encode_images",
    "keyblock.train_codebook",
    "keyblock.count_nblocks",
    "keyblock.score_queries",
    "keyblock.prepare_encoder",
    "keyblock.maintain_collection",
    "keyblock.check_collection",
    "keyblock.find_duplicates",
    "keyblock.run_experiment",
    "keyblock.write_report",
]
TASK_NAMES: tuple[TaskName, ...] = get_args(TaskName)
