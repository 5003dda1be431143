//! Sources, `trace` and `record`, against workloads of known size and against perf.

mod formats;
mod live;
mod recordings;
mod selection;
mod tracer;
