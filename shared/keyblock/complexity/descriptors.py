"""The `fit` and `encode` functions of the `codes` and `complexity` entries of the descriptor registry."""

from keyblock.arrays import Array, Columns
from keyblock.complexity import codebook, warm_start
from keyblock.complexity.nblocks import NBlockCounts
from keyblock.complexity.perplexity import compute_complexity
from keyblock.descriptors.training_set import TrainingSet


def fit_codebook(training_set: TrainingSet) -> Columns:
    block_count, initial = training_set.grid**2, training_set.initial_codebook
    size = training_set.codebook_size or codebook.compute_default_size(training_set.image_count, block_count)
    sample = training_set.read_sample("blocks", codebook.compute_sample_image_count(size, block_count))
    blocks = sample.reshape(-1, sample.shape[-1])
    if initial is None:
        return {"codebook": codebook.train_codebook(blocks, size, training_set.seed)}
    return {"codebook": warm_start.retrain_codebook(blocks, initial, size, training_set.seed)}


def encode_blocks(blocks: Array, parameters: Columns) -> Columns:
    return {"codes": codebook.encode_blocks(blocks, parameters["codebook"])}


def encode_complexity(codes: Array, counts: NBlockCounts) -> Columns:
    return {"complexity": compute_complexity(codes, counts)}
