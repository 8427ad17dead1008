//! Reports of runs that are built by hand.
