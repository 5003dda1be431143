//! Folds records that come from a recording, as the reader folds those from the kernel.

use schedmon_common::log::Record;

use super::SPARE_HASHES;
use super::fold::Folder;
use super::sums::{GroupSums, Sums};
use super::worst::WorstWait;
use crate::chains::Picker;

pub struct BatchFolder {
    folder: Folder,
    pub cpus: usize,
}

impl BatchFolder {
    pub fn new(cpus: usize) -> Self {
        Self { folder: Folder::new(cpus, Sums::new(SPARE_HASHES)), cpus }
    }

    /// Takes each CPU's new records, all up to one instant.
    pub fn fold<'a>(&mut self, batches: impl Iterator<Item = &'a [Record]>) {
        for (cpu, records) in batches.enumerate() {
            for record in records {
                self.folder.fold(cpu, record);
            }
        }
        self.folder.finish_pass();
    }

    /// What has been folded since the last call.
    pub fn collect(&mut self, hashes: usize) -> (Vec<GroupSums>, Vec<WorstWait>, Picker) {
        let Folder { sums, worst, picker, .. } = &mut self.folder;
        worst.end_poll();
        let sums = std::mem::replace(sums, Sums::new(hashes + SPARE_HASHES));
        (sums.into_groups(), worst.take(), picker.take())
    }
}
