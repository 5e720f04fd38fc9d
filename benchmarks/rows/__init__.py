"""Everything that is measured, as data."""

from benchmarks.rows import features, memory, operating, scale, stores

ROWS = [*memory.ROWS, *stores.ROWS, *features.ROWS, *scale.ROWS, *operating.ROWS]
