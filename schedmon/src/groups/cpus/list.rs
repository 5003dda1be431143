//! A set of CPUs as people write it.

use std::fmt;

/// Ranges of CPUs, each with its first and its last. It prints as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuList {
    pub ranges: Vec<(u32, u32)>,
}

impl CpuList {
    pub fn count(&self) -> usize {
        self.ranges.iter().map(|&(first, last)| last.saturating_sub(first) as usize + 1).sum()
    }
}

/// The CPUs must come in ascending order.
impl FromIterator<usize> for CpuList {
    fn from_iter<T: IntoIterator<Item = usize>>(cpus: T) -> Self {
        let mut ranges: Vec<(u32, u32)> = Vec::new();
        for cpu in cpus.into_iter().map(|cpu| cpu as u32) {
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == cpu => *last = cpu,
                _ => ranges.push((cpu, cpu)),
            }
        }
        Self { ranges }
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, (first, last)) in self.ranges.iter().enumerate() {
            write!(out, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_prints_as_taskset_reads_it() {
        let list: super::CpuList = [0, 1, 2, 5, 70, 71].into_iter().collect();
        assert_eq!((list.to_string(), list.count()), ("0-2,5,70-71".into(), 6));
    }
}
