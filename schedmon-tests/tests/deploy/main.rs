//! What `deploy/` and the packages hold, and the names that workloads get, without a cluster.

mod chart;
mod names;
mod package;
mod rules;
