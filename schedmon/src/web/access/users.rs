//! `basic_auth_users`: passwords checked against bcrypt hashes, at a bounded cost to the host.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::os::clock;
use crate::web::refusal::Refusal;
use crate::web::serial_queue::SerialQueue;

/// After a wrong password the queue pauses this many times as long as it worked, so guessers get
/// a fifth of a CPU at most.
const REST: u64 = 4;
/// Those that bcrypt defines.
const COSTS: std::ops::RangeInclusive<u32> = 4..=31;

pub struct Users {
    by_name: BTreeMap<Vec<u8>, Arc<User>>,
    /// Checked for an unknown name, so that it takes as long to refuse as a known one.
    decoy: String,
    queue: SerialQueue,
}

struct User {
    hash: String,
    /// A password that has passed. Its requests skip bcrypt, and the queue.
    accepted: OnceLock<Vec<u8>>,
}

impl Users {
    /// `None` when there are no users.
    pub fn new(hashes: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let mut by_name = BTreeMap::new();
        for (name, hash) in hashes {
            let hash = hash.trim().to_owned();
            ensure!(
                hash.parse::<bcrypt::HashParts>().is_ok_and(|it| COSTS.contains(&it.get_cost())),
                "basic_auth_users: the value for {name:?} is not a bcrypt hash; make one with `htpasswd -nBC 10 ''`"
            );
            by_name.insert(name.clone().into(), Arc::new(User { hash, accepted: OnceLock::new() }));
        }
        let decoy = by_name.values().next().map(|user| user.hash.clone());
        Ok(decoy.map(|decoy| Self { by_name, decoy, queue: SerialQueue::default() }))
    }

    /// `credentials` are what follows `Basic` in the header.
    pub async fn admit(&self, credentials: Option<&str>) -> Result<bool, Refusal> {
        let Some((name, password)) = credentials.and_then(decode) else { return Ok(false) };
        let user = self.by_name.get(&name).cloned();
        let is_accepted = || {
            let accepted = user.as_ref().and_then(|user| user.accepted.get());
            accepted.is_some_and(|accepted| accepted.ct_eq(&password).into())
        };
        if is_accepted() {
            return Ok(true);
        }
        let permit = self.queue.enter().await?;
        if is_accepted() {
            return Ok(true);
        }
        let hash = user.as_ref().map_or(&self.decoy, |user| &user.hash).clone();
        permit
            .run(move || {
                let before = clock::thread_cpu_time();
                let matches = bcrypt::verify(&password, &hash).unwrap_or(false);
                let Some(user) = user.filter(|_| matches) else {
                    thread::sleep(Duration::from_nanos((clock::thread_cpu_time() - before) * REST));
                    return Ok(false);
                };
                user.accepted.get_or_init(|| password);
                Ok(true)
            })
            .await
    }
}

fn decode(credentials: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let pair = BASE64_STANDARD.decode(credentials).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some((pair[..colon].into(), pair[colon + 1..].into()))
}
