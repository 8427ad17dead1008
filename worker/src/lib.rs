//! Sends its share of a run's load and reports what it measured.
