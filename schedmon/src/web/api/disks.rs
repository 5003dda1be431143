//! A group's waits for each disk, as the API has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::json::seconds;
use crate::groups::{DISK_CAUSES, DeviceWaits, DiskWaits};

#[derive(Serialize)]
pub struct Disk {
    device: Arc<str>,
    seconds: f64,
    causes: BTreeMap<&'static str, f64>,
}

impl Disk {
    /// The worst comes first.
    pub fn all(waits: &DiskWaits) -> Vec<Self> {
        let mut all: Vec<_> = waits.devices().iter().map(Self::new).collect();
        all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        all
    }

    fn new(waits: &DeviceWaits) -> Self {
        let causes = DISK_CAUSES.map(|it| (it.name(), seconds(waits.causes[it as usize])));
        Self {
            device: waits.device.clone(),
            seconds: seconds(waits.total()),
            causes: causes.into(),
        }
    }
}
