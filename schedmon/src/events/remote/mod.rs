//! `push=`, `pull=` and `vm=`: events that cross between machines, in perf's pipe format.

mod client;
mod endpoint;
mod merge;
mod pull;
mod push;
mod vm;

pub use endpoint::Endpoint;
pub use merge::{Part, merge};
pub use pull::pull;
pub use push::Push;

use super::Request;

/// Each endpoint once, with the places of the requests that name it. They share one stream.
fn by_endpoint(requests: &[Request], list: fn(&Request) -> &[String]) -> Vec<(&str, Vec<usize>)> {
    let mut endpoints: Vec<(&str, Vec<usize>)> = Vec::new();
    for endpoint in requests.iter().flat_map(list) {
        if endpoints.iter().all(|(known, _)| known != endpoint) {
            let places = (0..requests.len()).filter(|&at| list(&requests[at]).contains(endpoint));
            endpoints.push((endpoint, places.collect()));
        }
    }
    endpoints
}
