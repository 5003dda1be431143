//! What `deploy/`, the packages and the manual hold, and the names that workloads get, without a
//! cluster.

mod chart;
mod manual;
mod names;
mod package;
mod rules;
