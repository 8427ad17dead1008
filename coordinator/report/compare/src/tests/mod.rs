//! The method, on simulated queues whose truth is known; and the gate's rules.

mod calibration;
mod change_points;
mod queue;
mod rules;
