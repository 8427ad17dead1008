//! A profile file, checked and resolved into a plan.
