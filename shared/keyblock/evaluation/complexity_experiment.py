"""The measurements of Shen §3.2: complexity under each grid and codebook, and each query's precision."""

from typing import Literal, get_args

import numpy as np

from keyblock.arrays import Array
from keyblock.complexity import codebook, nblocks
from keyblock.complexity.options import NBlock
from keyblock.complexity.perplexity import compute_complexity
from keyblock.evaluation.experiment_dataset import ExperimentDataset, ExperimentSearcher, get_blocks_column
from keyblock.evaluation.measures import P20
from keyblock.evaluation.options import CodebookSizes
from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.index import irm
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.index.keyblocks import compute_keyblock_idf
from keyblock.search.options import Method
from keyblock.search.ranking import REGION_SHORTLIST_SIZE

MODELS: tuple[NBlock, ...] = get_args(NBlock)
KEYBLOCK_METHODS: tuple[Method, ...] = ("vsm", "histogram")
RETRIEVAL_GRID = 6
LARGE_CODEBOOK_SIZE = 1000


def choose_codebook_size(
    dataset: ExperimentDataset, grid: int, rule: CodebookSizes | Literal["large"]
) -> int:
    scaled_size = codebook.compute_default_size(len(dataset.database), grid**2)
    return {"paper": codebook.PAPER_SIZES[grid], "rule": scaled_size, "large": LARGE_CODEBOOK_SIZE}[rule]


def measure_grid(
    dataset: ExperimentDataset, grid: int, size: int, seed: int, with_precision: bool
) -> dict[str, Array]:
    """Return every image's complexity under each of `MODELS`, with a codebook and counts of the database.

    `size` is the codebook's, and `singletons` the fraction of tri-blocks that occur once. With `with_precision`,
    each of `KEYBLOCK_METHODS` has the queries' P@20.
    """
    column, shuffled = get_blocks_column(grid), np.random.default_rng(seed).permutation(dataset.database)
    blocks = dataset.take_rows(
        column, np.sort(shuffled[: codebook.compute_sample_image_count(size, grid**2)])
    )
    keyblocks = codebook.train_codebook(blocks.reshape(-1, blocks.shape[-1]), size, seed)
    codes = np.concatenate(
        [codebook.encode_blocks(batch, keyblocks) for batch in dataset.iter_batches(column)]
    )
    database_codes = [codes[dataset.database]]
    results: dict[str, Array] = {"size": np.array([len(keyblocks)])}
    counts = {
        m: nblocks.count_nblocks(database_codes, len(keyblocks), grid, nblocks.ComplexityVariant(m))
        for m in MODELS
    }
    results |= {model: compute_complexity(codes, counts[model]) for model in MODELS}
    results["singletons"] = np.array([np.mean(counts["tri"].tables["nblocks3"].items()[1] == 1)])
    for method in KEYBLOCK_METHODS if with_precision else ():
        searcher = ExperimentSearcher(
            dataset, method, codes, compute_keyblock_idf(database_codes, len(keyblocks))
        )
        results[method] = searcher.measure_groups(dataset.queries[:, None])[:, P20]
    return results


def measure_irm_precision(dataset: ExperimentDataset, queries: Array) -> Array:
    """Return the P@20 of `queries` under `irm`, which matches regions within a shortlist."""
    columns = {name: dataset.get_column(name) for name in irm.COLUMNS}
    corpus, rankings = dataset.build_corpus(columns), []
    for row in queries.tolist():
        example = RankingExample({name: rows[row] for name, rows in columns.items()})
        [shortlist] = run_first_stage(
            corpus, [RankingQuery([example], "irm", REGION_SHORTLIST_SIZE)], [REGION_SHORTLIST_SIZE]
        )
        distances = irm.compute_irm_distances(example.columns, corpus.segments[0], shortlist.rows)
        rankings.append(shortlist.rows[np.lexsort((shortlist.rows, distances))[:20]])
    return dataset.measure_rankings(queries, rankings)[:, P20]
