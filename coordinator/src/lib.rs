//! Splits a run over workers, holds its budget and merges its results.
